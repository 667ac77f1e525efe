//! `--notify`: one JSON notice, which chat services can show as it is.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use http::Uri;
use kube::config::KubeConfigOptions;
use serde_json::json;

use crate::cli::conclusion::Conclusion;
use crate::engine::report::FORMAT_VERSION;
use crate::error::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(10);

type Failure = Box<dyn std::error::Error>;

/// Its URL is a secret, so no message quotes it.
pub struct Webhook(Uri);

impl Webhook {
    pub fn at(url: &str) -> Result<Self> {
        let is_web = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
        let url = url.parse().ok().filter(is_web).map(Self);
        url.ok_or_else(|| Error::new("--notify is not a URL").hint("it starts with https://"))
    }

    pub async fn notify(&self, plan: &str, all: &[Conclusion]) -> Result<(), String> {
        let body = notice(plan, all);
        let post = || self.post(&body);
        post.retry(ExponentialBuilder::new().with_max_times(2)).await.map_err(|failure| {
            let causes = std::iter::successors(Some(&*failure), |error| error.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        })
    }

    async fn post(&self, body: &str) -> Result<(), Failure> {
        let path = self.0.path_and_query().map_or("/", |path| path.as_str());
        let request = http::Request::post(path).header("content-type", "application/json");
        let request = request.body(body.as_bytes().to_vec().into())?;
        let reply = tokio::time::timeout(PATIENCE, self.client().await?.send(request)).await;
        match reply.map_err(|_| "the webhook did not answer")??.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the webhook answered {status}").into()),
        }
    }

    /// The Kubernetes client is a plain HTTP client too, with the system's certificates. Made from
    /// a kubeconfig, it follows `HTTPS_PROXY` and `NO_PROXY`.
    async fn client(&self) -> Result<kube::Client, Failure> {
        let mut server = self.0.clone().into_parts();
        server.path_and_query = Some(http::uri::PathAndQuery::from_static("/"));
        let server = Uri::from_parts(server)?;
        let mut config = match server.scheme_str() {
            Some("https") => {
                let kubeconfig = serde_json::from_value(json!({
                    "clusters": [{"name": "hook", "cluster": {"server": server.to_string()}}],
                    "contexts": [{"name": "hook", "context": {"cluster": "hook"}}],
                    "current-context": "hook",
                }))?;
                kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                    .await?
            }
            _ => kube::Config::new(server),
        };
        config.default_retry = false;
        Ok(config.try_into()?)
    }
}

fn notice(plan: &str, all: &[Conclusion]) -> String {
    let line = |one: &Conclusion| {
        let on =
            if one.cluster.is_empty() { String::new() } else { format!(" on {}", one.cluster) };
        let detail =
            if one.message.is_empty() { String::new() } else { format!(": {}", one.message) };
        format!("{plan}{on}: {}{detail}", one.verdict.words())
    };
    // Chat services show `text`, and would take `<!channel>` in it for markup.
    let text = all.iter().map(line).collect::<Vec<_>>().join("\n");
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let exit = Conclusion::worst(all) as u8;
    json!({"formatVersion": FORMAT_VERSION, "text": text, "plan": plan, "exitCode": exit, "clusters": all}).to_string()
}
