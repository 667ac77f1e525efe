//! `approval`: holds its dependents back until someone has run `migrate approve`.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Compile, Context, Decision, Site, Step};
use crate::error::Result;
use crate::finding::Checked;

/// Pauses until someone approves the steps that need this one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// What the approver should check first.
    message: Option<String>,
}

impl Compile for Spec {
    fn compile(self, _: &Site<'_>) -> Result<Box<dyn Step>> {
        Ok(Box::new(self))
    }
}

#[async_trait(?Send)]
impl Step for Spec {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let rolled_back = cx.shared.history.borrow().last_rollback_of(cx.step);
        let state = match cx.signoff().await? {
            None => "it needs approval".to_owned(),
            Some(signoff) if cx.shared.gated.get(cx.step) != Some(&signoff.digest) => {
                format!("the plan has changed since {} approved it", signoff.by)
            }
            Some(signoff) if rolled_back > Some(signoff.at) => {
                format!("it has been rolled back since {} approved it", signoff.by)
            }
            Some(signoff) => {
                return Ok(Decision::done(format!(
                    "approved by {} at {:.0}",
                    signoff.by, signoff.at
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

    fn is_gate(&self) -> bool {
        true
    }
}
