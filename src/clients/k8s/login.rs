//! The credentials of a connection. Those from a program or a file are renewed as kubectl does it:
//! before they expire, and when the server refuses them.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use crate::support::secrets::mask;

/// Credentials are renewed this long before they expire, or halfway there if that is later.
const MARGIN: SignedDuration = SignedDuration::from_secs(60);
/// Whoever rotates a token file does not say when.
const FILE_LIFETIME: SignedDuration = SignedDuration::from_secs(120);

/// A person may have to answer in a browser.
const LONGEST_LOGIN: Duration = Duration::from_secs(300);

pub struct Login {
    /// This is `None` if the kubeconfig holds the credentials itself.
    source: Option<(Source, kube::Config)>,
    current: Mutex<Arc<Credentials>>,
}

enum Source {
    File(PathBuf),
    Program(Box<ExecConfig>),
}

pub(super) struct Credentials {
    pub client: kube::Client,
    pub authorization: Option<HeaderValue>,
    renew_at: Option<Timestamp>,
    expires: Option<Timestamp>,
    is_refused: AtomicBool,
}

/// The `status` of an ExecCredential.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl From<kube::Client> for Login {
    fn from(client: kube::Client) -> Self {
        let fixed = Credentials {
            client,
            authorization: None,
            renew_at: None,
            expires: None,
            is_refused: false.into(),
        };
        Self { source: None, current: Arc::new(fixed).into() }
    }
}

impl Login {
    pub(super) async fn new(mut config: kube::Config) -> Result<Self, String> {
        let user = &mut config.auth_info;
        let has_own = user.token.is_some()
            || user.username.is_some()
            || user.client_certificate.is_some()
            || user.client_certificate_data.is_some();
        let source = match (user.token_file.take().map(PathBuf::from), user.exec.take()) {
            (Some(file), _) if file.exists() || user.token.is_none() => Source::File(file),
            (_, Some(program)) if !has_own => Source::Program(program.into()),
            _ => {
                return kube::Client::try_from(config).map(Self::from).map_err(|it| it.to_string());
            }
        };
        user.token = None;
        let first = Credentials::of(source.ask().await?, &config)?;
        Ok(Self { source: Some((source, config)), current: Arc::new(first).into() })
    }

    pub(super) fn is_renewable(&self) -> bool {
        self.source.is_some()
    }

    pub(super) async fn credentials(&self) -> Result<Arc<Credentials>, String> {
        let mut current = self.current.lock().await;
        let has_come = |time: Option<Timestamp>| time.is_some_and(|at| at <= Timestamp::now());
        let is_over = current.is_refused.load(Ordering::Relaxed) || has_come(current.expires);
        if let Some((source, config)) =
            self.source.as_ref().filter(|_| is_over || has_come(current.renew_at))
        {
            *current = Arc::new(
                match source.ask().await.and_then(|issued| Credentials::of(issued, config)) {
                    Ok(renewed) => renewed,
                    Err(cause) if is_over => return Err(cause),
                    // The old ones serve until they expire.
                    Err(_) => Credentials {
                        client: current.client.clone(),
                        authorization: current.authorization.clone(),
                        renew_at: None,
                        expires: current.expires,
                        is_refused: false.into(),
                    },
                },
            );
        }
        Ok(current.clone())
    }
}

impl Credentials {
    /// A certificate belongs to a connection, so each renewal makes a new client.
    fn of(issued: Issued, config: &kube::Config) -> Result<Self, String> {
        let mut config = config.clone();
        if let Some((certificate, key)) = issued.client_certificate_data.zip(issued.client_key_data)
        {
            config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        } else if issued.token.as_ref().is_none_or(|token| token.trim().is_empty()) {
            return Err("it has neither a token nor a certificate to log in with".to_owned());
        }
        let header = |token: String| {
            let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))
                .map_err(|_| "its token is not one line of text".to_owned())?;
            header.set_sensitive(true);
            Ok::<_, String>(header)
        };
        let renew_at = |end: Timestamp| {
            end.checked_sub(MARGIN.min(end.duration_since(Timestamp::now()) / 2)).unwrap_or(end)
        };
        Ok(Self {
            client: kube::Client::try_from(config).map_err(|cause| cause.to_string())?,
            authorization: issued
                .token
                .filter(|token| !token.is_empty())
                .map(header)
                .transpose()?,
            renew_at: issued.expiration_timestamp.map(renew_at),
            expires: issued.expiration_timestamp,
            is_refused: false.into(),
        })
    }

    /// Has the next request renew them. Many refusals of the same ones lead to one renewal.
    pub fn mark_refused(&self) {
        self.is_refused.store(true, Ordering::Relaxed);
    }
}

impl Source {
    async fn ask(&self) -> Result<Issued, String> {
        match self {
            Self::Program(program) => tokio::time::timeout(LONGEST_LOGIN, run(program))
                .await
                .map_err(|_| "its credential program has not finished".to_owned())?,
            Self::File(path) => Ok(Issued {
                token: Some(
                    std::fs::read_to_string(path)
                        .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?,
                ),
                expiration_timestamp: Timestamp::now().checked_add(FILE_LIFETIME).ok(),
                ..Issued::default()
            }),
        }
    }
}

async fn run(program: &ExecConfig) -> Result<Issued, String> {
    #[derive(Deserialize)]
    struct Reply {
        status: Issued,
    }

    let name = program.command.as_deref().ok_or("its `exec` has no `command`")?;
    let may_speak = program.interactive_mode != Some(ExecInteractiveMode::Never);
    let is_interactive = may_speak && std::io::stdin().is_terminal();
    let cluster = program.cluster.as_ref().filter(|_| program.provide_cluster_info);
    let spec = json!({"interactive": is_interactive, "cluster": cluster});
    let request =
        json!({"apiVersion": program.api_version, "kind": "ExecCredential", "spec": spec});
    let variables =
        program.env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value")));
    let child = tokio::process::Command::new(name)
        .args(program.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        // It may tell the operator to open a browser.
        .stderr(if may_speak { Stdio::inherit() } else { Stdio::piped() })
        .kill_on_drop(true)
        .spawn();
    let unstarted = |cause| {
        let hint = program.install_hint.as_ref().map(|hint| format!("; {}", hint.trim()));
        format!("cannot run its credential program `{name}`: {cause}{}", hint.unwrap_or_default())
    };
    let output = child.map_err(unstarted)?.wait_with_output().await.map_err(unstarted)?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let failure = format!(
            "its credential program `{name}` failed ({}): {}",
            output.status,
            mask::hide_content(said.trim())
        );
        return Err(failure.trim_end_matches([':', ' ']).to_owned());
    }
    // The parser's own message could quote the token.
    let reply = serde_saphyr::from_slice::<Reply>(&output.stdout);
    reply
        .map(|reply| reply.status)
        .map_err(|_| format!("its credential program `{name}` did not print an ExecCredential"))
}
