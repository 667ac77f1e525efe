//! What should happen next, as a step or an undo sees it.

use std::rc::Rc;

use tokio::sync::OwnedMutexGuard;

use crate::clients::helm::values::CommentedValues;
use crate::engine::{Change, Key, View, Wait};
use crate::error::Result;
use crate::model::finding::{CheckError, Checked, Finding};
use crate::model::object::health::Condition;
use crate::model::object::{FieldPath, ObjectRef, Resource};

/// A wait for something that no single object shows. The step or undo is asked again after a while.
#[derive(Clone)]
pub struct Hold {
    pub key: Key,
    /// The words that follow "waiting for" in a message.
    pub what: String,
    pub state: String,
    /// What to do if the time runs out.
    pub hint: String,
}

impl Hold {
    pub fn new(
        key: Key,
        what: impl Into<String>,
        state: impl Into<String>,
        hint: impl Into<String>,
    ) -> Self {
        Self { key, what: what.into(), state: state.into(), hint: hint.into() }
    }
}

/// While a step holds this, no other step that asks for a turn gets one.
pub type Turn = Rc<OwnedMutexGuard<()>>;

/// Changes come first, then waits, a hold or a pause. With none of them, the step is done.
#[derive(Default)]
pub struct Decision {
    /// These may be made in any order, and at the same time.
    pub changes: Vec<Change>,
    pub waits: Vec<Wait>,
    /// A view that is following what `waits` are for, so that they need no watch of their own.
    pub following: Option<View>,
    pub hold: Option<Hold>,
    /// What a person has to do before the run can go on.
    pub pause: Option<String>,
    pub findings: Vec<Finding>,
    /// The fields that the step cares about, whether or not they need changing now.
    pub claims: Vec<(ObjectRef, Vec<FieldPath>)>,
    /// Helm values that would fix some of the findings.
    pub suggested_values: Option<CommentedValues>,
    /// A description of the state once the step is done.
    pub summary: String,
    /// The engine keeps this until it has made the changes, and never through a wait.
    pub turn: Option<Turn>,
}

impl Decision {
    pub fn done(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }

    pub fn has_work(&self) -> bool {
        !self.changes.is_empty()
            || !self.waits.is_empty()
            || self.hold.is_some()
            || self.pause.is_some()
    }

    pub fn with(mut self, change: Change) -> Self {
        self.changes.push(change);
        self
    }

    /// Goes on to the next stage's decision, and keeps what this one has found.
    pub fn then(mut self, next: Self) -> Self {
        self.findings.extend(next.findings);
        Self { findings: self.findings, ..next }
    }

    /// Adds a hold and returns true, unless this is a preview that has already shown it.
    pub fn holds(&mut self, view: &View, hold: Hold) -> bool {
        self.hold = view.unless_over(hold);
        self.hold.is_some()
    }

    /// Records a finding and goes on, so that one object's problem does not hide another's.
    pub fn collect_finding<T>(&mut self, checked: Checked<T>) -> Result<Option<T>> {
        match checked {
            Ok(value) => Ok(Some(value)),
            Err(CheckError::Error(error)) => Err(error),
            Err(CheckError::Finding(finding)) => {
                self.findings.push(*finding);
                Ok(None)
            }
        }
    }

    /// Adds those of `waits` that are not over already.
    pub async fn wait_for(
        &mut self,
        view: &View,
        waits: impl IntoIterator<Item = Wait>,
    ) -> Result<()> {
        self.waits.extend(view.unmet(waits).await?.into_iter().map(|(wait, _)| wait));
        Ok(())
    }

    /// Once these objects need no more changes, waits for those that are CRDs to be usable.
    pub async fn await_definitions(&mut self, view: &View, targets: &[ObjectRef]) -> Result<()> {
        let is_due = self.changes.is_empty();
        let definitions =
            targets.iter().filter(|target| is_due && target.resource == Resource::definitions());
        self.wait_for(view, definitions.map(|target| Wait::new(target, Condition::established())))
            .await
    }

    pub fn claim(&mut self, target: &ObjectRef, fields: Vec<FieldPath>) {
        self.claims.extend((!fields.is_empty()).then(|| (target.clone(), fields)));
    }
}
