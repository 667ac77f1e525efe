//! Tells other systems how a run came out. A failure to tell them does not change its result.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use jiff::Timestamp;
use serde_json::json;

use super::args::UnattendedArgs;
use super::conclusion::{Conclusion, Verdict};
use super::terminal::Terminal;
use crate::engine::report::FORMAT_VERSION;
use crate::error::{Error, IoContext, Result};
use crate::text::printable;

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Tidings<'a> {
    webhook: Option<http::Uri>,
    metrics_file: Option<&'a Path>,
    started: Timestamp,
}

impl<'a> Tidings<'a> {
    /// A webhook's URL is a secret, so no message quotes it.
    pub fn new(args: &'a UnattendedArgs) -> Result<Self> {
        let parse = |url: &String| {
            let url = url
                .parse::<http::Uri>()
                .ok()
                .filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
            url.ok_or_else(|| Error::new("--notify is not a URL").hint("it starts with https://"))
        };
        let webhook = args.notify.as_ref().map(parse).transpose()?;
        Ok(Self { webhook, metrics_file: args.metrics_file.as_deref(), started: Timestamp::now() })
    }

    pub async fn spread(&self, plan: &str, all: &[Conclusion], terminal: &Terminal) {
        let warn = |what: &str, cause: &str| {
            terminal.err(&printable(&format!("warning: {what}: {cause}\n")))
        };
        if let Some(Err(error)) =
            self.metrics_file.map(|path| publish(path, &self.metrics(plan, all)))
        {
            warn("the metrics are not written", &error.message);
        }
        let is_news = |one: &Conclusion| {
            ![Verdict::NothingToDo, Verdict::NotStarted, Verdict::Locked].contains(&one.verdict)
        };
        if let Some(url) = self.webhook.as_ref().filter(|_| all.iter().any(is_news)) {
            let body = notice(plan, all);
            let post = || post(url, &body);
            if let Err(cause) = post.retry(ExponentialBuilder::new().with_max_times(2)).await {
                warn("the notice is not delivered", &cause);
            }
        }
    }

    fn metrics(&self, plan: &str, all: &[Conclusion]) -> String {
        type Gauge<'a> = (&'a str, &'a str, &'a dyn Fn(&Conclusion) -> i64);
        let now = Timestamp::now();
        let gauges: [Gauge<'_>; 4] = [
            ("exit_code", "The exit code of the last apply.", &|one| one.exit as i64),
            ("success", "Whether the last apply left nothing to do.", &|one| {
                [Verdict::Done, Verdict::NothingToDo].contains(&one.verdict).into()
            }),
            ("timestamp_seconds", "When the last apply ended.", &|_| now.as_second()),
            ("duration_seconds", "How long the last apply took.", &|_| {
                now.as_second() - self.started.as_second()
            }),
        ];
        let quoted =
            |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let mut text = String::new();
        for (name, help, value) in gauges {
            let name = format!("migrate_last_apply_{name}");
            text += &format!("# HELP {name} {help}\n# TYPE {name} gauge\n");
            for one in all {
                text += &format!(
                    "{name}{{plan=\"{}\",cluster=\"{}\"}} {}\n",
                    quoted(plan),
                    quoted(&one.cluster),
                    value(one)
                );
            }
        }
        text
    }
}

/// The collector runs as another user, and must never see half a file.
fn publish(path: &Path, text: &str) -> Result<()> {
    let partial = path.with_added_extension("partial");
    std::fs::write(&partial, text)
        .and_then(|()| std::fs::set_permissions(&partial, std::fs::Permissions::from_mode(0o644)))
        .and_then(|()| std::fs::rename(&partial, path))
        .doing("write", path)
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

/// By the Kubernetes client, which is a plain HTTP client too, with the system's certificates.
async fn post(url: &http::Uri, body: &str) -> Result<(), String> {
    let cause = |error: &(dyn std::error::Error + 'static)| {
        std::iter::successors(Some(error), |error| error.source())
            .last()
            .map(ToString::to_string)
            .unwrap_or_default()
    };
    let mut server = url.clone().into_parts();
    let path = server.path_and_query.replace(http::uri::PathAndQuery::from_static("/"));
    let mut config =
        kube::Config::new(http::Uri::from_parts(server).map_err(|error| cause(&error))?);
    config.default_retry = false;
    let proxy = std::env::var("HTTPS_PROXY").or_else(|_| std::env::var("https_proxy")).ok();
    config.proxy_url =
        proxy.and_then(|proxy| proxy.parse().ok()).filter(|_| url.scheme_str() == Some("https"));
    let client = kube::Client::try_from(config).map_err(|error| cause(&error))?;
    let request = http::Request::post(path.as_ref().map_or("/", |path| path.as_str()))
        .header("content-type", "application/json");
    let request = request.body(body.as_bytes().to_vec().into()).map_err(|error| cause(&error))?;
    match tokio::time::timeout(PATIENCE, client.send(request)).await {
        Ok(Ok(reply)) if reply.status().is_success() => Ok(()),
        Ok(Ok(reply)) => Err(format!("the webhook answered {}", reply.status())),
        Ok(Err(error)) => Err(cause(&error)),
        Err(_) => Err("the webhook did not answer".to_owned()),
    }
}
