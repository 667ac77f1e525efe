//! Inverts effects, from the journal alone.
//!
//! Like a step, undo only looks and decides. Each verdict compares three states (before the run,
//! after it, and now), so asking again after a crash is always safe.

mod access;
mod aws;
mod aws_auth;
mod capacity;
mod command;
mod created;
mod deleted;
mod handover;
mod ingress;
mod order;
mod transfer;
mod updated;

use std::cell::{OnceCell, RefCell};
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Instant;

use tokio::sync::Mutex;

use crate::change::{Change, Effect};
use crate::command::{Ending, ending_of};
use crate::decision::{Decision, Hold};
use crate::error::Result;
use crate::finding::{Code, Finding, Obstacle};
use crate::helm::{Record, Release};
use crate::journal::History;
use crate::object::{FieldPath, Object, ObjectRef, gitops};
use crate::view::{Survey, View, Wait};

pub use capacity::moves_capacity;
pub use handover::obstacles;
pub use order::{Item, waves};

pub enum Verdict {
    Done,
    /// With anything that the operator should know about it.
    Change(Box<Change>, Option<Finding>),
    Wait(Wait),
    Hold(Hold),
    /// A round of a drain: changes, or else a hold, and warnings.
    Work(Box<Decision>),
    /// All that can be undone is. The paths are what remains; the empty path is the whole effect.
    Left(Vec<(FieldPath, Finding)>),
}

impl Verdict {
    fn change(change: Change) -> Self {
        Self::Change(Box::new(change), None)
    }

    pub fn left(finding: Finding) -> Self {
        Self::Left(vec![(FieldPath::default(), finding)])
    }
}

/// Each item's object as it is now. One that has nothing to undo is not looked for.
pub async fn look(view: &View, items: &[&Item]) -> Vec<Result<Option<Object>>> {
    let lasting = items.iter().filter(|item| !item.effect.spent);
    let mut found = view.get_all(lasting.map(|item| &item.effect.target)).await.into_iter();
    let next = |item: &&Item| if item.effect.spent { Some(Ok(None)) } else { found.next() };
    items.iter().filter_map(next).collect()
}

/// What one rollback has learnt so far. Its preview has one of its own.
pub struct Undoer {
    /// The new UID of each deleted object that has been made again from its saved copy.
    successors: RefCell<HashMap<String, String>>,
    /// Objects that had to be left. What they refer to has to stay as well.
    kept: RefCell<Vec<(ObjectRef, Object)>>,
    /// Evictions and writes to Auto Scaling, oldest first. Draining goes on from them.
    capacity_moves: RefCell<Vec<Effect>>,
    /// The UIDs of the runs in the journal.
    our_runs: HashSet<String>,
    /// For each release, the revision that a standing handover has had Flux make.
    expected_revisions: HashMap<Release, u32>,
    /// Since when no access entry has leant on the bridge.
    unbridging: OnceCell<Instant>,
    releases: Mutex<HashMap<Release, Option<Finding>>>,
    surveys: Mutex<HashMap<Option<String>, Rc<Survey>>>,
}

impl Undoer {
    pub fn new(history: &History) -> Self {
        let undoer = Self {
            successors: RefCell::default(),
            kept: RefCell::default(),
            capacity_moves: RefCell::default(),
            our_runs: history.0.iter().map(|run| run.header.uid.clone()).collect(),
            expected_revisions: handover::expected_revisions(history),
            unbridging: OnceCell::new(),
            releases: Mutex::default(),
            surveys: Mutex::default(),
        };
        let deeds = history.0.iter().flat_map(|run| run.deeds.values());
        let has_taken = |effect: &&Effect| {
            let ending = effect.after.as_ref().filter(|_| effect.is_command()).map(ending_of);
            !effect.in_doubt && ending.is_none_or(|ending| ending == Ending::Succeeded)
        };
        undoer.note(deeds.flat_map(|deed| deed.effects.values()).filter(has_taken));
        undoer
    }

    /// Takes note of what a verdict's change has done.
    pub fn note<'a>(&self, effects: impl IntoIterator<Item = &'a Effect>) {
        for effect in effects {
            if capacity::is_memorable(effect) {
                self.capacity_moves.borrow_mut().push(effect.clone());
            }
            if let (Some(old), Some(new)) = (&effect.restores, &effect.after) {
                self.successors.borrow_mut().insert(old.clone(), new.uid().to_owned());
            }
        }
    }

    /// What to do next about one item, whose object is `live` now.
    pub async fn decide(&self, view: &View, item: &Item, live: Option<Object>) -> Result<Verdict> {
        if item.effect.spent {
            return Ok(Verdict::Done);
        }
        if let Some(release) = &item.effect.release
            && let Some(finding) = self.moved_on(view, release).await?
        {
            return Ok(Verdict::left(finding));
        }
        let Effect { target, before, after, .. } = &item.effect;
        let live_as = |known: &Object| live.clone().filter(|live| self.is_same(known, live));
        let verdict = match (before, after) {
            _ if capacity::is_moot(&item.effect, live.as_ref()) => Ok(Verdict::Done),
            _ if moves_capacity(&item.effect) => capacity::undo(self, view, item).await,
            (None, Some(made)) if access::concerns(target) => {
                access::undo(self, view, item, made, live.clone()).await
            }
            _ if let Some(refusal) = aws_auth::would_break(item, live.as_ref()) => {
                Ok(Verdict::left(refusal))
            }
            _ if let Some((edit, live)) = aws_auth::edit_of(self, item, live.as_ref()) => {
                aws_auth::undo(self, view, item, &edit, live).await
            }
            (_, Some(record)) if item.effect.is_command() => {
                Ok(command::undo(self, &item.effect, record))
            }
            _ if crate::aws::holds(target) => Ok(aws::undo(&item.effect, live.clone())),
            _ if item.effect.agent.is_some() => {
                handover::undo_delegated(self, view, item, live.clone()).await
            }
            (None, Some(made)) if gitops::is_agent(&target.resource) => {
                handover::dismiss(view, target, live_as(made)).await
            }
            (None, Some(made)) if item.effect.is_release_record() => {
                let is_it =
                    |live: &Object| self.is_same(made, live) || handover::is_revived(made, live);
                created::undo(self, view, item, live.clone().filter(is_it)).await
            }
            (None, Some(made)) if let Some(old) = &item.replaced => {
                transfer::detach(view, item, [made, old], live_as(made)).await
            }
            (Some(saved), None) if item.effect.transfer.is_some() => {
                transfer::reattach(self, view, item, saved, live.clone()).await
            }
            _ if let Some(hold) = transfer::await_ports(view, &item.effect).await? => {
                Ok(Verdict::Hold(hold))
            }
            (None, Some(made)) => created::undo(self, view, item, live_as(made)).await,
            (Some(before), Some(after)) => {
                updated::undo(view, item, (before, after), live_as(after)).await
            }
            (Some(saved), None) => deleted::undo(self, view, item, saved, live.clone()).await,
            (None, None) => Ok(Verdict::Done),
        };
        let verdict = match verdict {
            Ok(verdict) => verdict,
            Err(Obstacle::Error(error)) => return Err(error),
            Err(Obstacle::Finding(refusal)) => {
                // What is gone will not come back by trying again, so it is no failure of ours.
                let is_lasting = matches!(refusal.code, Code::ObjectMissing | Code::KindUnknown);
                let code = if is_lasting { Code::RollbackChanged } else { Code::RollbackFailed };
                let remedy = "remove the cause and roll back again, or restore it by hand from the saved copy";
                Verdict::left(Finding::new(code, refusal.subject, refusal.cause, remedy))
            }
        };
        if let (Verdict::Left(_), Some(live)) = (&verdict, live) {
            self.kept.borrow_mut().push((target.clone(), live));
        }
        Ok(verdict)
    }

    fn latest_uid(&self, uid: &str) -> String {
        let successors = self.successors.borrow();
        let line = std::iter::successors(Some(uid), |uid| successors.get(*uid).map(String::as_str));
        line.take(successors.len() + 1).last().unwrap_or(uid).to_owned()
    }

    /// Whether `live` is the object `known`, or its restored self.
    fn is_same(&self, known: &Object, live: &Object) -> bool {
        self.latest_uid(known.uid()) == live.uid()
    }

    /// Where `owner`'s dependents could be. It is listed once, however many objects are deleted.
    async fn survey(&self, view: &View, owner: &ObjectRef) -> Result<Rc<Survey>> {
        let mut surveys = self.surveys.lock().await;
        Ok(match surveys.entry(owner.namespace.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => {
                slot.insert(Rc::new(view.survey(owner.namespace.as_deref()).await?)).clone()
            }
        })
    }

    /// Objects of a release that has had other revisions since are Helm's now, and must be left.
    async fn moved_on(&self, view: &View, release: &Release) -> Result<Option<Finding>> {
        let mut releases = self.releases.lock().await;
        if let Some(known) = releases.get(release) {
            return Ok(known.clone());
        }
        let latest = Record::latest(view.list(&release.records()).await?);
        let expected = self.expected_revisions.get(release).copied().unwrap_or_default();
        let foreign = latest.filter(|record| {
            record.revision() > expected
                && !record.installed_by().is_some_and(|run| self.our_runs.contains(run))
        });
        let finding = foreign.map(|record| {
            let cause = format!("someone else has installed revision {} since, so the release and its objects stay", record.revision());
            let remedy = format!(
                "to give that up, `kubectl delete secret -n {} -l owner=helm,name={}` and roll back again; never `helm uninstall`",
                release.namespace, release.name
            );
            Finding::new(Code::RollbackChanged, release, cause, remedy)
        });
        Ok(releases.entry(release.clone()).or_insert(finding).clone())
    }
}
