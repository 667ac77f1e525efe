//! `wait`: holds its dependents back until an object is ready, or gone.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::codes::WAIT_DOUBTFUL;
use crate::engine::codes::OBJECT_INVALID;
use crate::engine::{Compile, CompileContext, Context, Decision, Step, Wait};
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::health::{Condition, find_condition};
use crate::model::object::{Name, items, text};
use crate::support::text::suggest;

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
    fn compile(self, _: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        Ok(Box::new(self))
    }
}

#[async_trait(?Send)]
impl Step for Spec {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let target = cx.view.find(&self.resource, self.namespace.as_deref(), &self.name).await?;
        if self.condition == Condition::Rollout && !target.resource.is_workload() {
            let cause = "only Deployments, StatefulSets and DaemonSets roll out";
            return Err(
                Finding::new(OBJECT_INVALID, target, cause, "wait for `condition=NAME`").into()
            );
        }
        let wait = Wait::new(&target, self.condition.clone());
        let mut decision = Decision::done(wait.achieved());
        // A Job that was seen to finish may have been removed since, by its TTL.
        let is_settled = target.resource.is("batch", &["Job"]) && cx.view.is_up_to_date();
        if is_settled && cx.view.get(&target).await?.is_none() {
            return Ok(decision);
        }
        decision.wait_for(cx.view, [wait]).await?;
        if decision.has_work() && !cx.view.is_foreseen(&target) {
            let problem = match (cx.view.get(&target).await?, &self.condition) {
                (None, _) => Some("it does not exist, and no earlier step creates it".to_owned()),
                (Some(object), Condition::Status { kind, .. })
                    if find_condition(&object, kind).is_none() =>
                {
                    let known = items(&object["status"]["conditions"])
                        .iter()
                        .map(|condition| text(&condition["type"]));
                    Some(format!("it has no condition {kind} now; {}", suggest(kind, known)))
                }
                _ => None,
            };
            decision.findings.extend(problem.map(|cause| {
                Finding::new(
                    WAIT_DOUBTFUL,
                    target,
                    cause,
                    "unless something else brings that about, this will time out",
                )
            }));
        }
        Ok(decision)
    }
}
