//! Connects to a cluster through a kubeconfig, and finds out which cluster it is.

use std::ffi::OsString;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::{Deserialize, Serialize};

use super::Api;
use super::login::Login;
use crate::error::{Error, Result};
use crate::model::object::Resource;
use crate::support::text::suggest;

#[derive(Clone)]
pub struct ConnectOptions {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub request_timeout: Duration,
    /// The most requests in a second.
    pub qps: Option<NonZeroU16>,
    /// Whether to fail if `kube-system` cannot be read. If not, the cluster's UID is then empty.
    pub needs_identity: bool,
    /// Variables for the kubeconfig's credential program, such as `aws eks get-token`.
    pub credential_env: Vec<(&'static str, String)>,
}

/// What another program needs to reach the same cluster in the same way.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// A value for `KUBECONFIG`.
    pub kubeconfig: OsString,
    pub context: String,
    pub server: String,
    /// The name that the server's certificate has to have, if that is not its address.
    pub tls_server_name: Option<String>,
    /// The certificates that the server is checked against, in DER.
    pub authorities: Vec<Vec<u8>>,
    pub qps: Option<NonZeroU16>,
    pub credential_env: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cluster {
    /// The UID of `kube-system`, which lasts as long as the cluster does.
    pub uid: String,
    pub context: String,
    pub server: String,
    /// This is kept with each run, so that a rollback finds the AWS account without the plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eks: Option<Eks>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Eks {
    pub name: String,
    pub region: String,
    pub arn: String,
}

/// Loads the kubeconfig itself, because kube's default falls back to another cluster on any error.
pub async fn connect(options: &ConnectOptions) -> Result<(Api, Cluster, Endpoint)> {
    let files = kubeconfig_files(options)?;
    let kubeconfig = files.iter().try_fold(Kubeconfig::default(), |merged, file| {
        // `kubectl config unset` leaves an empty name, which must not hide a later file's.
        let named = |next: Kubeconfig| Kubeconfig {
            current_context: next.current_context.filter(|name| !name.is_empty()),
            ..next
        };
        // The parser's own message can quote a line that holds a credential.
        Kubeconfig::read_from(file).and_then(|next| merged.merge(named(next))).map_err(|_| {
            Error::new(format!("cannot read {} as a kubeconfig", file.display()))
                .hint("`kubectl config view --kubeconfig FILE` says what is wrong with it")
        })
    })?;
    let context = choose_context(&kubeconfig, options)?;
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::new(format!("cannot use the context `{context}`: {cause}"))
            .hint("check that kubectl works with this context; you may need to log in again")
    };
    let own_proxy = own_proxy(&kubeconfig, &context);
    let selection = KubeConfigOptions { context: Some(context.clone()), ..Default::default() };
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &selection)
        .await
        .map_err(|cause| unusable(&cause))?;
    config.default_retry = false;
    config.proxy_url = match own_proxy {
        Some(url) => Some(url.parse().map_err(|_| unusable(&"its `proxy-url` is not a URL"))?),
        None => {
            config.proxy_url.take().and_then(|proxy| from_environment(proxy, &config.cluster_url))
        }
    };
    let credential_env = options.credential_env.clone();
    if let Some(exec) = &mut config.auth_info.exec {
        // Ours go first, so that the kubeconfig's own variables win, as they do under Helm.
        let entry = |(name, value): &(&str, String)| {
            [("name".to_owned(), (*name).to_owned()), ("value".to_owned(), value.clone())].into()
        };
        exec.env.get_or_insert_default().splice(..0, credential_env.iter().map(entry));
    }
    let agent = concat!("migrate/", env!("CARGO_PKG_VERSION"));
    config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(agent)));
    let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
    let authorities = config.root_cert.clone().unwrap_or_default();
    let tls_server_name = config.tls_server_name.clone();
    let login = Login::new(config).await.map_err(|cause| unusable(&cause))?;
    let api = Api::new(login, options.request_timeout, options.qps);

    let system = api.get_with(&Resource::namespaces().named(None, "kube-system"), true).await;
    let uid = match system {
        Ok(Some(system)) => system.uid().to_owned(),
        Ok(None) => return Err(unusable(&format!("{server} is not a Kubernetes API server"))),
        Err(cause) if cause.code == 403 && !options.needs_identity => String::new(),
        Err(cause) => {
            let action = format!("reach `{context}` at {server}");
            return Err(super::ApiError { action, ..cause }.into());
        }
    };
    let cluster = Cluster { uid, context: context.clone(), server: server.clone(), eks: None };
    let kubeconfig = std::env::join_paths(files).map_err(|cause| unusable(&cause))?;
    let qps = options.qps;
    Ok((
        api,
        cluster,
        Endpoint { kubeconfig, context, server, tls_server_name, authorities, qps, credential_env },
    ))
}

/// Returns the kubeconfig's proxy for a context. No variable exempts a server from that one.
fn own_proxy(kubeconfig: &Kubeconfig, context: &str) -> Option<String> {
    let context = kubeconfig.contexts.iter().find(|it| it.name == context)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|it| it.name == context.cluster)?;
    cluster.cluster.as_ref()?.proxy_url.clone().filter(|url| !url.is_empty())
}

/// Reads `HTTPS_PROXY` as kubectl does: it needs no scheme, and is not for the end of a tunnel.
fn from_environment(proxy: http::Uri, server: &http::Uri) -> Option<http::Uri> {
    let host = server.host()?.trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
        return None;
    }
    if proxy.scheme().is_some() { Some(proxy) } else { format!("http://{proxy}").parse().ok() }
}

impl ConnectOptions {
    /// Whether there is no kubeconfig, and nothing says that there should be one.
    pub fn lacks_kubeconfig(&self) -> bool {
        self.kubeconfig.is_none() && kubeconfig_files(self).is_err()
    }
}

fn kubeconfig_files(options: &ConnectOptions) -> Result<Vec<PathBuf>> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let candidates: Vec<_> = match (&options.kubeconfig, listed) {
        (Some(file), _) => vec![file.clone()],
        (None, Some(list)) => std::env::split_paths(&list).collect(),
        (None, None) => vec![std::env::home_dir().unwrap_or_default().join(".kube/config")],
    };
    let files: Vec<_> = candidates.iter().filter(|file| file.exists()).cloned().collect();
    if files.is_empty() {
        let places = crate::support::text::some_of(candidates.iter().map(|file| file.display()), 3);
        return Err(Error::new(format!("there is no kubeconfig at {places}")).hint(
            "pass --kubeconfig, or make one with `aws eks update-kubeconfig --name CLUSTER`",
        ));
    }
    Ok(files)
}

fn choose_context(kubeconfig: &Kubeconfig, options: &ConnectOptions) -> Result<String> {
    let names = || kubeconfig.contexts.iter().map(|context| context.name.as_str());
    match options.context.as_ref().or(kubeconfig.current_context.as_ref()) {
        Some(name) if names().any(|known| known == name) => Ok(name.clone()),
        Some(name) => Err(Error::new(format!("the kubeconfig has no context `{name}`"))
            .hint(suggest(name, names()))),
        None => Err(Error::new("the kubeconfig has no current context")
            .hint("pass --context, or set `cluster.context` in the plan")),
    }
}

#[cfg(test)]
mod tests {
    use super::from_environment;

    #[test]
    fn a_proxy_from_the_environment_is_for_every_server_but_this_machine() {
        let proxy = |server: &str| {
            from_environment("proxy:3128".parse().unwrap(), &server.parse().unwrap())
        };
        for tunnel in ["https://127.0.0.1:8443", "https://localhost", "https://[::1]:1"] {
            assert_eq!(proxy(tunnel), None);
        }
        assert_eq!(proxy("https://10.0.0.1").unwrap(), "http://proxy:3128/");
    }
}
