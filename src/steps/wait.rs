//! `wait`: holds its dependents back until an object is ready, or gone.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Compile, Context, Decision, Site, Step};
use crate::error::Result;
use crate::finding::{Checked, Code, Finding};
use crate::object::Name;
use crate::object::health::Condition;
use crate::view::Wait;

/// Waits for an object, up to the step's timeout.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// A kind, as kubectl takes it.
    resource: String,
    name: Name,
    namespace: Option<Name>,
    /// `rollout`, `deleted`, `condition=Ready` or `condition=Ready=False`.
    #[serde(rename = "for")]
    condition: Condition,
}

impl Compile for Spec {
    fn compile(self, _: &Site<'_>) -> Result<Box<dyn Step>> {
        Ok(Box::new(self))
    }
}

#[async_trait(?Send)]
impl Step for Spec {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let target = cx.view.find(&self.resource, self.namespace.as_deref(), &self.name).await?;
        if self.condition == Condition::Rollout && !target.resource.is_workload() {
            let cause = "only Deployments, StatefulSets and DaemonSets roll out";
            return Err(Finding::new(
                Code::ObjectInvalid,
                target,
                cause,
                "wait for `condition=NAME`",
            )
            .into());
        }
        let wait = Wait::new(&target, self.condition.clone());
        let mut decision = Decision::done(wait.achieved());
        decision.wait_for(cx.view, [wait]).await?;
        Ok(decision)
    }
}
