//! Tells other systems the result of a run. If that fails, the result does not change.

mod metrics;
mod webhook;

use std::path::Path;

use jiff::Timestamp;

use super::args::UnattendedArgs;
use super::conclusion::{Conclusion, RunResult};
use super::terminal::Terminal;
use crate::error::Result;
use crate::support::text::printable;
use webhook::Webhook;

pub struct Notifier<'a> {
    webhook: Option<Webhook>,
    metrics_file: Option<&'a Path>,
    started: Timestamp,
}

impl<'a> Notifier<'a> {
    pub fn new(args: &'a UnattendedArgs) -> Result<Self> {
        let webhook = args.notify.as_deref().map(Webhook::at).transpose()?;
        Ok(Self { webhook, metrics_file: args.metrics_file.as_deref(), started: Timestamp::now() })
    }

    pub async fn send(&self, plan: &str, all: &[Conclusion], terminal: &Terminal) {
        let warn = |what: &str, cause: &str| {
            terminal.err(&printable(&format!("warning: {what}: {cause}\n")))
        };
        if let Some(path) = self.metrics_file
            && let Err(error) = metrics::publish(path, &metrics::text(plan, all, self.started))
        {
            warn("the metrics are not written", &error.message);
        }
        let is_news = |one: &Conclusion| {
            ![RunResult::NothingToDo, RunResult::NotStarted, RunResult::Locked]
                .contains(&one.result)
        };
        if let Some(webhook) = &self.webhook
            && all.iter().any(is_news)
            && let Err(cause) = webhook.notify(plan, all).await
        {
            warn("the notice is not delivered", &cause);
        }
    }
}
