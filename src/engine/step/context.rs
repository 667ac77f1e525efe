//! Everything that a step may know: the cluster, its plan, and what the journal says of its run.

use std::any::Any;
use std::cell::{Ref, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Attempt, Declared, Step, Turn};
use crate::clients::helm::{Helm, Installation, Rendered};
use crate::clients::k8s::approval::Approval;
use crate::engine::backup_file::Save;
use crate::engine::journal::{History, Run, RunHeader};
use crate::engine::plan::{Body, Plan};
use crate::engine::review::Approvable;
use crate::engine::{CREATED_BY, Effect, Verb, View};
use crate::error::Result;
use crate::model::finding::Acceptance;
use crate::model::object::diff::leaves;
use crate::model::object::document::Document;
use crate::model::object::{FieldPath, Object, ObjectRef};
use crate::support::secrets::public_digest::PublicDigest;
use crate::support::secrets::vault::Vault;

/// A backup that the preview predicts: the cluster as it will be then, and the files.
pub type ForeseenBackup = (View, Vec<Save>);

/// The plan's history, which the engine adds to and steps only read.
pub struct ReadOnlyHistory<'a>(&'a RefCell<History>);

impl<'a> ReadOnlyHistory<'a> {
    pub fn of(history: &'a RefCell<History>) -> Self {
        Self(history)
    }

    pub fn borrow(&self) -> Ref<'a, History> {
        self.0.borrow()
    }
}

/// The data that all steps of a run share.
pub struct Shared<'a> {
    pub helm: &'a Helm,
    pub history: ReadOnlyHistory<'a>,
    pub run: RunHeader,
    pub backups: PathBuf,
    /// Where people find those, which may be in a bucket.
    pub backups_shown: String,
    /// The field manager of the whole plan.
    pub manager: String,
    pub fingerprints: HashMap<&'a str, &'a str>,
    pub declared: Declared<'a>,
    pub plan: &'a Plan,
    pub vault: &'a Vault,
    /// The ConfigMap that holds people's decisions.
    pub approvals: ObjectRef,
    /// Each gate, with itself and the steps behind it. The preview fills this in at its end.
    pub gated: RefCell<HashMap<String, Vec<(String, Approvable)>>>,
    /// The environment variables that point a command at this run's cluster.
    pub environment: Vec<(&'static str, String)>,
    /// Whether Helm values are asked for even where nothing blocks.
    pub suggests_values: bool,
    pub foreseen_backups: RefCell<HashMap<String, ForeseenBackup>>,
    pub turns: Arc<Mutex<()>>,
}

impl Shared<'_> {
    /// Returns the digest by which a decision on an interrupted command names that command.
    pub fn command_digest(&self, step: &str) -> PublicDigest {
        PublicDigest::new(&json!(self.fingerprints.get(step)), &self.run.cluster.uid, true)
    }
}

pub struct Context<'a> {
    pub step: &'a str,
    pub view: &'a View,
    pub shared: &'a Shared<'a>,
    pub accept: &'a [Acceptance],
    pub attempt: &'a Attempt,
    /// How long the attempt may take.
    pub timeout: Duration,
}

impl Context<'_> {
    pub fn manager(&self) -> &str {
        &self.shared.manager
    }

    /// Annotates an object that is to be created, if it has no field that would show it is ours.
    pub fn annotate_if_empty(&self, body: &mut Value) {
        if leaves(body).is_empty() {
            FieldPath::annotation(CREATED_BY).set(body, Some(self.shared.run.plan.as_str().into()));
        }
    }

    /// Whether this journal has a run of this UID, which proves that what it labelled is ours.
    pub fn knows_run(&self, uid: &str) -> bool {
        self.shared.history.borrow().knows(uid)
    }

    /// Whether any run has finished this step as it is written now.
    pub fn was_done_before(&self) -> bool {
        self.shared.history.borrow().last_done(self.step, self.fingerprint(self.step)).is_some()
    }

    /// Returns what this step has done in this run and when, oldest first.
    pub fn own_effects(&self) -> Vec<(Timestamp, Effect)> {
        self.read_run(|run| {
            run.effects_of(self.step).map(|(change, effect)| (change.at, effect.clone())).collect()
        })
    }

    /// Returns this step's confirmed effects in this run, and its effects so far in this preview.
    pub fn done_so_far(&self) -> Vec<Effect> {
        let real = self.own_effects().into_iter().map(|(_, effect)| effect);
        real.filter(|effect| !effect.is_unconfirmed)
            .chain(self.view.assumptions().cloned())
            .collect()
    }

    /// Returns the chosen effects of all of this run's steps, oldest first.
    pub fn effects_of_run(&self, chosen: impl Fn(&Effect) -> bool) -> Vec<Effect> {
        self.read_run(|run| {
            let in_place = run.changes.values().flat_map(|change| change.effects_in_place());
            in_place.map(|(_, effect)| effect).filter(|effect| chosen(effect)).cloned().collect()
        })
    }

    /// Waits until no other step is between its look at the cluster and its changes. It is for
    /// changes that are safe one at a time, and not together. A preview needs no turn.
    pub async fn take_turn(&self) -> Option<Turn> {
        if self.view.is_preview() {
            return None;
        }
        let turn = self.shared.turns.clone().lock_owned().await;
        self.view.look_again();
        Some(Rc::new(turn))
    }

    /// Whether this run has changed more than an object's metadata, or will before this step.
    pub fn run_changes_data(&self, target: &ObjectRef) -> bool {
        let changes_data =
            |effect: &Effect| effect.paths().iter().any(|path| !path.is_under(&["metadata"]));
        let has_changed = |run: &Run| run.effects_on(target).any(changes_data);
        self.view.foreseen(target).iter().any(changes_data) || self.read_run(has_changed)
    }

    /// Returns an object as this run has last written it, if it has.
    pub fn last_written(&self, target: &ObjectRef) -> Option<Object> {
        self.read_run(|run| {
            run.effects_on(target).filter(|it| !it.is_unconfirmed).last()?.after.clone()
        })
    }

    /// Returns the deletion of each target that the run has deleted, or will have by this step.
    pub fn deletions<'t>(
        &self,
        targets: impl IntoIterator<Item = &'t ObjectRef>,
    ) -> HashMap<ObjectRef, Effect> {
        let targets: HashSet<_> = targets.into_iter().collect();
        if targets.is_empty() {
            return HashMap::new();
        }
        let is_deletion = |effect: &Effect| effect.verb() == Verb::Delete && effect.is_lasting();
        let mut effects: Vec<_> = self.read_run(|run| {
            let in_place = targets.iter().flat_map(|target| run.effects_on(target));
            in_place.filter(|it| is_deletion(it)).cloned().collect()
        });
        effects.extend(
            targets.iter().flat_map(|target| self.view.foreseen(target)).filter(is_deletion),
        );
        // The first one has the object as it was before the run.
        effects.into_iter().rev().map(|effect| (effect.target.clone(), effect)).collect()
    }

    /// Returns this step's effects from any run that are still in place, and those in this preview.
    pub fn effects_in_any_run(&self) -> Vec<Effect> {
        let history = self.shared.history.borrow();
        let real =
            history.0.iter().flat_map(|run| run.effects_of(self.step)).map(|(_, effect)| effect);
        real.chain(self.view.assumptions()).cloned().collect()
    }

    /// Returns the latest decision that anyone has recorded on this step.
    pub async fn approval(&self) -> Result<Option<Approval>> {
        let all = self.view.get(&self.shared.approvals).await?;
        Ok(all.and_then(|all| Approval::find(&all, &self.shared.run.plan, self.step)))
    }

    /// Returns the plan's steps of one type.
    pub fn steps_of_type<S: Step>(&self) -> impl Iterator<Item = &S> {
        self.shared.plan.steps.iter().filter_map(|step| match &step.body {
            Body::Run(body) => (body.as_ref() as &dyn Any).downcast_ref(),
            Body::Skipped(_) => None,
        })
    }

    pub fn fingerprint(&self, step: &str) -> &str {
        self.shared.fingerprints.get(step).copied().unwrap_or_default()
    }

    /// Returns the files that a backup step, as it is written now, has saved in this run.
    pub fn saved_by(&self, step: &str) -> Vec<(Save, usize)> {
        self.read_run(|run| {
            let saved = run.steps.get(step).into_iter().flat_map(|step| &step.saved);
            saved.filter(|(save, _)| save.fingerprint == self.fingerprint(step)).cloned().collect()
        })
    }

    /// Returns every document in the plan for one object.
    pub fn declarations<'t>(&'t self, target: &'t ObjectRef) -> impl Iterator<Item = &'t Document> {
        self.shared.declared.about(target)
    }

    /// Renders a chart as its install will. The flag is true if it needed the cluster for that and
    /// had to do without, as when it uses kinds that are not served yet.
    pub async fn render(&self, what: &Installation) -> Result<(Rendered, bool)> {
        let helm = self.shared.helm;
        let needs_cluster = what.chart.may_ask_cluster(&what.values)?;
        if needs_cluster && !self.view.is_read_only() {
            match helm.render(what, None).await {
                Err(error) if error.message.contains("no matches for kind") => {}
                rendered => return Ok((rendered?, false)),
            }
        }
        Ok((helm.render(what, Some(&self.view.capabilities().await?)).await?, needs_cluster))
    }

    fn read_run<T: Default>(&self, read: impl FnOnce(&Run) -> T) -> T {
        self.shared.history.borrow().run(self.shared.run.id).map(read).unwrap_or_default()
    }
}
