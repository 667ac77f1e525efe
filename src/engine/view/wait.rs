//! Waits as data: the engine polls them, and the preview lists them.

use std::fmt;
use std::rc::Rc;

use super::View;
use crate::clients::k8s::{Catalog, Query};
use crate::engine::{Effect, Hold, Verb};
use crate::error::Result;
use crate::model::object::health::{self, Condition, Progress};
use crate::model::object::{Object, ObjectRef, Resource, Selector};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wait {
    pub target: ObjectRef,
    pub condition: Condition,
}

impl Wait {
    pub fn new(target: &ObjectRef, condition: Condition) -> Self {
        Self { target: target.clone(), condition }
    }

    pub fn gone(target: &ObjectRef, object: &Object) -> Self {
        Self::new(target, Condition::Deleted(Some(object.uid().to_owned())))
    }

    /// Describes the state that this waits for, as a statement.
    pub fn achieved(&self) -> String {
        let target = &self.target;
        match &self.condition {
            Condition::Rollout => format!("{target} is rolled out"),
            Condition::Finished { .. } => format!("{target} has finished"),
            Condition::Deleted(_) => format!("{target} is gone"),
            Condition::Status { kind, status } => format!("{target} has {kind}={status}"),
        }
    }
}

/// Shows the words that follow "waiting for" in a message.
impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.target, self.condition)
    }
}

impl View {
    pub fn assume_met(&mut self, waits: impl IntoIterator<Item = Wait>) {
        Rc::make_mut(&mut self.assumed_met).extend(waits);
    }

    pub fn assume_over(&mut self, hold: &Hold) {
        self.ended_holds.insert(hold.key.clone());
    }

    /// Returns the hold, unless this is a preview that has already shown it.
    pub fn unless_over(&self, hold: Hold) -> Option<Hold> {
        Some(hold).filter(|hold| !self.ended_holds.contains(&hold.key))
    }

    pub async fn assume_gone(&mut self, target: &ObjectRef) -> Result<()> {
        let deletion = Effect::new(target, self.get(target).await?, None, "");
        self.assume([&deletion]);
        Ok(())
    }

    /// Returns those of `waits` that are not over, each with its progress.
    pub async fn unmet(
        &self,
        waits: impl IntoIterator<Item = Wait>,
    ) -> Result<Vec<(Wait, Progress)>> {
        let is_over =
            |wait: &Wait| self.assumed_met.contains(wait) || self.is_superseded(&wait.target);
        let waits: Vec<_> = waits.into_iter().filter(|wait| !is_over(wait)).collect();
        let live = self.read_all(&Vec::from_iter(waits.iter().map(|wait| &wait.target))).await;
        let mut unmet = Vec::new();
        for (wait, live) in waits.into_iter().zip(live) {
            let progress = self.progress(&wait, live?).await?;
            unmet.extend((progress != Progress::Met).then_some((wait, progress)));
        }
        Ok(unmet)
    }

    async fn progress(&self, wait: &Wait, live: Option<Object>) -> Result<Progress> {
        let object = self.foresee(&wait.target, live);
        let progress = wait.condition.check(object.as_ref());
        if let Some(definition) = object
            && wait.target.resource == Resource::definitions()
            && progress == Progress::Met
            && !self.is_foreseen(&wait.target)
            && !self.is_discoverable(&definition).await?
        {
            return Ok(Progress::Pending("the server does not list its kind yet".into()));
        }
        Ok(progress)
    }

    /// Whether a dependent has changed the object, which proves that this wait ended before. If an
    /// earlier step has new work, the wait repeats, unless the dependent created or deleted it.
    fn is_superseded(&self, target: &ObjectRef) -> bool {
        let later = self.rewound.of(target);
        later.iter().any(|effect| self.is_up_to_date() || effect.verb() != Verb::Update)
    }

    /// Whether discovery lists a CRD's kind. Helm relies on it, and it lags behind `Established`.
    async fn is_discoverable(&self, definition: &Object) -> Result<bool> {
        let versions = Resource::defined_by(definition);
        let lists_all = |catalog: &Catalog| {
            versions.iter().all(|defined| {
                catalog
                    .served
                    .iter()
                    .any(|s| s.resource == *defined && s.resource.version == defined.version)
            })
        };
        Ok(lists_all(&*self.reader.catalog(&lists_all).await?))
    }

    /// Returns the pods of a workload that are not ready.
    pub async fn unready_pods(&self, workload: &ObjectRef) -> Result<Vec<Object>> {
        let Some(object) = self.get(workload).await?.filter(|_| workload.resource.is_workload())
        else {
            return Ok(Vec::new());
        };
        let query = Query::new(&Resource::pods(), workload.namespace.as_deref());
        let mut pods =
            self.list(&query.selecting(Selector::from_spec(&object["spec"]["selector"]))).await?;
        pods.retain(|pod| !health::is_ready(pod) && !pod.is_terminating());
        Ok(pods)
    }
}
