//! `accessEntries`: creates an access entry for each aws-auth mapping, and switches the mode.

mod comparison;
mod lookup;
mod mode;
mod overrides;
mod writes;

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::clients::aws::Grant;
use crate::engine::{Compile, CompileContext, Context, Decision, GrantContext, Step};
use crate::error::Result;
use crate::features::access::aws::AuthMode;
use crate::features::access::aws_auth::diagnose::diagnose;
use crate::features::access::aws_auth::{AuthMap, location};
use crate::features::access::entries::ExistingEntries;
use crate::features::access::grants;
use crate::model::finding::Checked;
use crate::support::text::count;
use comparison::Comparison;

const SETTLE: Duration = Duration::from_secs(30);

/// Moves aws-auth to EKS access entries. aws-auth itself is left as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// `API_AND_CONFIG_MAP`, the default, or `API`. Neither can be taken back.
    mode: Option<AuthMode>,
    /// How long EKS is given to put new entries into effect. 30s by default.
    settle: Option<String>,
}

struct AccessEntries {
    mode: AuthMode,
    settle: Duration,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        let mode = self.mode.unwrap_or(AuthMode::Both);
        if mode == AuthMode::ConfigMap {
            let message = "there are no access entries in mode CONFIG_MAP, and no way back to it";
            return Err(cx.error("mode", message, "write `API_AND_CONFIG_MAP` or `API`"));
        }
        let settle = self.settle.map_or(Ok(SETTLE), |text| humantime::parse_duration(&text));
        let settle = settle
            .map_err(|_| cx.error("settle", "this is not a duration", "write it as `30s`"))?;
        Ok(Box::new(AccessEntries { mode, settle }))
    }
}

#[async_trait(?Send)]
impl Step for AccessEntries {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let aws = cx.view.require_aws(cx.step)?;
        let view = cx.view.actual();
        // A switch is polled for minutes, and the comparison takes several calls for each mapping.
        if let Some(hold) = mode::under_way(&view, self.mode).await? {
            return Ok(Decision { hold: Some(hold), ..Decision::default() });
        }
        let entries = ExistingEntries::read(&view).await?;
        if entries.mode == AuthMode::Api {
            // aws-auth grants nothing any more, so there is nothing left to carry over.
            let mut decision = Decision::done("the cluster is in mode API, and ignores aws-auth");
            mode::switch_to(cx, aws, AuthMode::Api, &mut decision).await?;
            return Ok(decision);
        }
        let config_map = view.get(&location()).await?;
        let findings = config_map.as_deref().map(diagnose).unwrap_or_default();
        let mut decision = Decision { findings, ..Decision::default() };
        let Ok(map) = AuthMap::read(config_map.as_deref()) else { return Ok(decision) };
        // This step does not move the mappings that a later step has written since.
        let mut as_it_was = None;
        if cx.view.is_rewound(&location()) {
            as_it_was = AuthMap::read(cx.view.get(&location()).await?.as_deref()).ok();
        }
        let mappings = map.effective().filter(|mapping| {
            as_it_was.as_ref().is_none_or(|then| then.lookup(&mapping.arn) == Some(*mapping))
        });

        let mut comparison = Comparison::take(&view, aws, &entries, mappings, self.mode).await?;
        decision.findings.append(&mut comparison.findings);
        decision.summary = format!(
            "the mode is {}, and access entries cover {} of {}",
            self.mode,
            comparison.covered,
            count(comparison.mappings, "mapping")
        );
        let is_covered = mode::switch_to(cx, aws, AuthMode::Both, &mut decision).await?
            && writes::advance(cx, &comparison.moves, self.settle, &mut decision).await?
            && writes::have_settled(cx, self.settle, &mut decision);
        if is_covered && self.mode == AuthMode::Api {
            mode::switch_to(cx, aws, AuthMode::Api, &mut decision).await?;
        }
        Ok(decision)
    }

    fn default_timeout(&self) -> Duration {
        Duration::from_secs(30 * 60)
    }

    fn calls_aws(&self) -> bool {
        true
    }

    async fn iam_grants(&self, cx: &GrantContext<'_>) -> Result<Vec<Grant>> {
        Ok(grants::to_move(cx))
    }
}
