//! `approval`: holds its dependents back until someone has run `migrate approve`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::{Compile, CompileContext, Context, Decision, Feature, Role, Step, StepKind};
use crate::error::Result;
use crate::model::finding::Checked;

pub const FEATURE: Feature =
    Feature { steps: &[StepKind::of::<Spec>("approval", Role::Gate)], ..Feature::EMPTY };

/// Pauses until someone approves the steps that need this one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// What the approver should check first.
    message: Option<String>,
}

impl Compile for Spec {
    fn compile(self, _: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        Ok(Box::new(self))
    }
}

#[async_trait(?Send)]
impl Step for Spec {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let rolled_back = cx.shared.history.borrow().last_rollback_of(cx.step);
        let state = match cx.approval().await? {
            None => "it needs approval".to_owned(),
            Some(approval) if let Some(difference) = cx.uncovered(&approval) => {
                format!("the plan has changed since {} approved it: {difference}", approval.by)
            }
            Some(approval) if rolled_back > Some(approval.at) => {
                format!("it has been rolled back since {} approved it", approval.by)
            }
            Some(approval) => {
                return Ok(Decision::done(format!(
                    "approved by {} at {:.0}",
                    approval.by, approval.at
                )));
            }
        };
        let message = self
            .message
            .as_ref()
            .map(|message| format!("{}; ", message.trim().trim_end_matches('.')));
        let pause = format!("{}{state}", message.unwrap_or_default());
        Ok(Decision { pause: Some(pause), ..Decision::default() })
    }
}
