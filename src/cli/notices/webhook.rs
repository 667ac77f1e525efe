//! `--notify`: one JSON notice, which chat services can show as it is.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::Url;
use reqwest::redirect::Policy;
use serde_json::json;

use crate::cli::conclusion::Conclusion;
use crate::engine::report::FORMAT_VERSION;
use crate::error::{Error, Result, innermost_cause};
use crate::support::secrets::mask;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The URL is a secret, so no message quotes it.
pub struct Webhook(Url);

impl Webhook {
    pub fn at(url: &str) -> Result<Self> {
        mask::learn(url, mask::Origin::Seen);
        let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
        let url = url.parse().ok().filter(is_web).map(Self);
        url.ok_or_else(|| Error::new("--notify is not a URL").hint("it starts with https://"))
    }

    pub async fn notify(&self, plan: &str, all: &[Conclusion]) -> Result<(), String> {
        let body = notice(plan, all);
        let post = async || match self.post(&body).await {
            Ok(reply) if reply.status().is_success() => Ok(()),
            Ok(reply) => Err(format!("the webhook answered {}", reply.status())),
            Err(failure) if failure.is_timeout() => Err("the webhook did not answer".to_owned()),
            Err(failure) => Err(innermost_cause(&failure.without_url())),
        };
        post.retry(ExponentialBuilder::new().with_max_times(2)).await
    }

    async fn post(&self, body: &str) -> reqwest::Result<reqwest::Response> {
        let client =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(Policy::none()).build()?;
        let request = client.post(self.0.clone()).header("content-type", "application/json");
        request.body(body.to_owned()).send().await
    }
}

fn notice(plan: &str, all: &[Conclusion]) -> String {
    let line = |one: &Conclusion| {
        let on =
            if one.cluster.is_empty() { String::new() } else { format!(" on {}", one.cluster) };
        let detail =
            if one.message.is_empty() { String::new() } else { format!(": {}", one.message) };
        format!("{plan}{on}: {}{detail}", one.result.words())
    };
    // Chat services show `text`, and would take `<!channel>` in it for markup.
    let text = all.iter().map(line).collect::<Vec<_>>().join("\n");
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let exit = Conclusion::worst(all) as u8;
    json!({"formatVersion": FORMAT_VERSION, "text": text, "plan": plan, "exitCode": exit, "clusters": all}).to_string()
}
