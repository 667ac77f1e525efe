//! The real `helm` program, pinned to the cluster that this run works on.
//!
//! Only `install` writes. Nothing here can uninstall, roll back on failure or replace by force,
//! because each of those deletes objects that were there before the release.

mod chart;
mod index;
pub mod recipe;
pub mod release;
mod render;
mod revision;
pub mod values;
mod volatile;

use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use tokio::process::Command;
use tokio::sync::{OnceCell, Semaphore};

use super::k8s::{Endpoint, Permit};
use super::process::run_supervised;
use crate::error::{Error, Result};
use crate::model::object::secret::HIDDEN;
use crate::support::secrets::mask;
use crate::support::secrets::names::sounds_secret;

pub use chart::{Chart, ChartSource};
pub use index::version_that_ships;
pub use recipe::Recipe;
pub use release::{Contents, Release, ReleaseRecord};
pub use render::{Capabilities, HOOK, Part, Rendered, Repeat};
pub use volatile::Volatile;

/// The field manager that Helm 3 and Helm 4 both write under.
pub const MANAGER: &str = "helm";

const READ_TIMEOUT: Duration = Duration::from_secs(300);

/// Settings that could send Helm to another cluster, as someone else, or to another store.
const CLEARED: [&str; 5] =
    ["HELM_KUBE", "HELM_NAMESPACE", "HELM_DRIVER", "HELM_DEBUG", "KUBERNETES_"];

pub struct Helm {
    program: PathBuf,
    endpoint: Endpoint,
    recipe: OnceCell<Recipe>,
    /// Limits how many Helm processes run at once. Each takes a core and some hundred MiB.
    slots: Semaphore,
}

/// A chart with its values, for one release.
#[derive(Clone)]
pub struct Installation {
    pub release: Release,
    pub chart: Rc<Chart>,
    pub values: Value,
    pub hooks: bool,
    /// Whether the chart is told that it renders an upgrade.
    pub is_upgrade: bool,
}

/// Everything about one `helm install`.
#[derive(Clone)]
pub struct Install {
    pub what: Installation,
    pub labels: Vec<(&'static str, String)>,
    pub force_conflicts: bool,
    /// Text that must not appear in an error.
    pub secrets: Vec<String>,
}

impl Helm {
    pub fn new(program: PathBuf, endpoint: Endpoint) -> Self {
        Self { program, endpoint, recipe: OnceCell::new(), slots: Semaphore::new(4) }
    }

    /// Returns how this version of Helm writes. It fails if the version is too old or too new.
    pub async fn recipe(&self) -> Result<Recipe> {
        let ask = async || {
            let text = self
                .read("report its version", ["version", "--template={{.Version}}"], b"")
                .await?;
            let text = text.trim().trim_start_matches('v').to_owned();
            let mut numbers = text.split(['.', '+', '-']).map(str::parse::<u32>);
            match (numbers.next(), numbers.next()) {
                (Some(Ok(3)), Some(Ok(18..))) => Ok(Recipe::ClientSide),
                (Some(Ok(4)), _) => Ok(Recipe::ServerSide),
                _ => Err(Error::new(format!("Helm {text} is not supported"))
                    .hint("install Helm 3.18 or later, or Helm 4, or name one with --helm")),
            }
        };
        self.recipe.get_or_try_init(ask).await.copied()
    }

    /// Installs the release over whatever is there, without waiting for its workloads.
    pub async fn install(
        &self,
        install: &Install,
        limit: Duration,
        permit: &Permit,
    ) -> Result<(), HelmFailure> {
        let labels: Vec<_> =
            install.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let mut flags = vec![
            "--take-ownership".to_owned(),
            "--skip-crds".to_owned(),
            format!("--labels={}", labels.join(",")),
            format!("--timeout={}s", limit.as_secs().max(1)),
        ];
        if install.force_conflicts && self.recipe().await? == Recipe::ServerSide {
            flags.push("--force-conflicts".to_owned());
        }
        let (args, values) = install.what.command_line("install", flags);
        let _slot = self.slots.acquire().await;
        install.what.chart.check_unchanged()?;
        permit.confirm().await.map_err(Error::new)?;
        let action = format!("install {}", install.what.release.name);
        let outcome = tokio::select! {
            outcome = self.run(&action, args, &values, limit) => outcome,
            reason = permit.wait_until_lost() => Err(HelmFailure { error: Error::new(reason), killed: true }),
        };
        outcome.map(drop).map_err(|mut failure| {
            failure.error.message = scrub(&failure.error.message, &install.secrets);
            failure
        })
    }

    /// Runs a command that changes nothing in the cluster.
    async fn read(
        &self,
        action: &str,
        args: impl IntoIterator<Item: Into<OsString>>,
        input: &[u8],
    ) -> Result<String> {
        let _slot = self.slots.acquire().await;
        let args = args.into_iter().map(Into::into).collect();
        self.run(action, args, input, READ_TIMEOUT).await.map_err(|failure| failure.error)
    }

    async fn run(
        &self,
        action: &str,
        args: Vec<OsString>,
        input: &[u8],
        limit: Duration,
    ) -> Result<String, HelmFailure> {
        if mask::holds_variable(&Vec::from_iter(args.iter().map(|word| word.to_string_lossy()))) {
            let message = "Helm's arguments would hold a sensitive variable, for all to read";
            return Err(Error::new(message).hint("use it in `values` alone").into());
        }
        tracing::info!("running helm {}", args.join(" ".as_ref()).display());
        let mut command = Command::new(&self.program);
        for (name, _) in std::env::vars_os() {
            if CLEARED.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
                command.env_remove(name);
            }
        }
        // The server is named as well, in case the kubeconfig is edited while a run goes on.
        command
            .args(args)
            .envs(self.endpoint.credential_env.iter().cloned())
            .env("KUBECONFIG", &self.endpoint.kubeconfig)
            .env("HELM_KUBECONTEXT", &self.endpoint.context)
            .env("HELM_KUBEAPISERVER", &self.endpoint.server)
            .env("HELM_DRIVER", "secret");
        if let Some(name) = &self.endpoint.tls_server_name {
            // When the server is named, Helm ignores the kubeconfig's `tls-server-name`.
            command.env("HELM_KUBETLS_SERVER_NAME", name);
        }
        if let Some(qps) = self.endpoint.qps {
            command.envs(["HELM_QPS", "HELM_BURST_LIMIT"].map(|name| (name, qps.to_string())));
        }
        let Ok(output) = tokio::time::timeout(limit, run_supervised(command, input)).await else {
            let message =
                format!("Helm did not {action} within {}", crate::support::text::duration(limit));
            return Err(HelmFailure { error: Error::new(message), killed: true });
        };
        let output = output.map_err(|cause| {
            Error::io("run", &self.program, &cause)
                .hint("install Helm 3.18 or later, or Helm 4, or name one with --helm")
        })?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let said = stderr.split_once("Error: ").map_or(stderr.as_ref(), |(_, error)| error);
        let said = said.split("\nUse --debug").next().unwrap_or_default().trim();
        let said = if said.is_empty() { output.status.to_string() } else { scrub(said, &[]) };
        let error = Error::new(format!("Helm could not {action}: {said}"));
        Err(HelmFailure { error, killed: output.status.code().is_none() })
    }
}

pub struct HelmFailure {
    pub error: Error,
    /// Whether Helm was killed, so that one of its writes may still arrive.
    pub killed: bool,
}

impl From<Error> for HelmFailure {
    fn from(error: Error) -> Self {
        Self { error, killed: false }
    }
}

impl Installation {
    /// Returns the values to hide in Helm's message `said`: those whose keys suggest a secret. For
    /// a schema error it returns all values, since such an error can quote any of them.
    fn secret_values(&self, said: &str) -> Vec<String> {
        let is_of_schema = said.contains("specifications of the schema");
        let secret = values::leaves(&self.values)
            .filter(|(key, _)| is_of_schema || sounds_secret(&key.to_string()));
        secret.filter_map(|(_, value)| crate::model::object::printed(value)).collect()
    }

    /// Returns Helm's arguments and input. Values go through stdin, never through argv or a file.
    fn command_line(&self, verb: &str, flags: Vec<String>) -> (Vec<OsString>, Vec<u8>) {
        let common = [
            verb.to_owned(),
            format!("--namespace={}", self.release.namespace),
            "--values=-".into(),
        ];
        let no_hooks = (!self.hooks).then(|| "--no-hooks".to_owned());
        let operands = ["--".to_owned(), self.release.name.clone()];
        let args =
            common.into_iter().chain(flags).chain(no_hooks).chain(operands).map(OsString::from);
        (
            args.chain([self.chart.path.clone().into()]).collect(),
            crate::support::yaml::to_json(&self.values).into_bytes(),
        )
    }
}

/// Removes secrets from Helm's message. It passes on server errors, which can quote a whole Secret.
fn scrub(message: &str, secrets: &[String]) -> String {
    let cut = |line: &str| {
        let end =
            ["kind Secret", "Kind=Secret", "unknown anchor", "invalid map key", "cannot decode"]
                .iter()
                .find_map(|m| Some(line.find(m)? + m.len()));
        match end {
            Some(end) => {
                format!("{}; the rest is withheld, as it may quote a secret", &line[..end])
            }
            None => line.to_owned(),
        }
    };
    let message = message.lines().map(cut).collect::<Vec<_>>().join("\n");
    let secrets = secrets.iter().filter(|secret| secret.len() >= mask::SHORTEST);
    secrets.fold(message, |message, secret| message.replace(secret, HIDDEN))
}
