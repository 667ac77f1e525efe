//! Undoes the parts of an adoption that the default undo does not cover.

mod replacement;

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::clients::helm::release::RUN_LABEL;
use crate::clients::helm::{Release, ReleaseRecord};
use crate::engine::codes::ROLLBACK_CHANGED;
use crate::engine::journal::History;
use crate::engine::{Effect, Phase, Purpose, Undo, UndoDecision, UndoItem, Undoer, Verb, View};
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::Object;

pub struct ReleaseUndo {
    /// The UIDs of the runs in the journal.
    our_runs: HashSet<String>,
    /// For each release, the revision that a handover's controller is expected to create.
    expected_revisions: HashMap<Release, u32>,
    releases: Mutex<HashMap<Release, Option<Finding>>>,
}

#[async_trait(?Send)]
impl Undo for ReleaseUndo {
    fn claims(&self, UndoItem { effect, replaced, .. }: &UndoItem) -> bool {
        effect.delegated_to().is_none()
            && (creates_record(effect)
                || replaced.is_some()
                || effect.purpose == Purpose::Detach
                || replacement::may_pin_ports(effect))
    }

    async fn decide(
        &self,
        undoer: &Undoer,
        view: &View,
        item: &UndoItem,
        live: Option<Object>,
    ) -> Checked<UndoDecision> {
        match (&item.effect.before, &item.effect.after, &item.replaced) {
            (None, Some(made), Some(old)) => {
                replacement::detach(view, item, [made, old], undoer.if_same(made, live)).await
            }
            (None, Some(record), None) => {
                let is_it =
                    |live: &Object| undoer.is_same(record, live) || is_recreated(record, live);
                undoer.undo_creation(view, item, live.filter(is_it)).await
            }
            (Some(saved), None, _) => replacement::reattach(undoer, view, item, saved, live).await,
            _ => match replacement::await_ports(view, &item.effect).await? {
                Some(hold) => Ok(UndoDecision::Hold(hold)),
                None => undoer.default_undo(view, item, live).await,
            },
        }
    }

    /// Deletes a new record first and restores an old one last, so `helm uninstall` finds nothing.
    fn phase(&self, effect: &Effect) -> Option<Phase> {
        match effect.verb() {
            Verb::Create if effect.is_release_record() => Some(Phase::First),
            Verb::Delete if effect.is_release_record() => Some(Phase::Rest),
            _ => None,
        }
    }

    async fn objection(
        &self,
        _: &Undoer,
        view: &View,
        item: &UndoItem,
        _: Option<&Object>,
    ) -> Result<Option<Finding>> {
        let Some(release) = &item.effect.release else { return Ok(None) };
        self.moved_on(view, release).await
    }
}

impl ReleaseUndo {
    pub fn new(history: &History) -> Self {
        Self {
            our_runs: history.0.iter().map(|run| run.header.uid.clone()).collect(),
            expected_revisions: expected_revisions(history),
            releases: Mutex::default(),
        }
    }

    /// Reports a release that someone else has upgraded since. Its objects must be left alone.
    async fn moved_on(&self, view: &View, release: &Release) -> Result<Option<Finding>> {
        let mut releases = self.releases.lock().await;
        if let Some(known) = releases.get(release) {
            return Ok(known.clone());
        }
        let latest = ReleaseRecord::latest(view.list(&release.records()).await?);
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
            Finding::new(ROLLBACK_CHANGED, release, cause, remedy)
        });
        Ok(releases.entry(release.clone()).or_insert(finding).clone())
    }
}

fn creates_record(effect: &Effect) -> bool {
    effect.verb() == Verb::Create && effect.is_release_record()
}

fn expected_revisions(history: &History) -> HashMap<Release, u32> {
    let changes = history.0.iter().flat_map(|run| run.changes.values());
    let in_place = changes.filter(|change| change.effects_in_place().next().is_some());
    let revision = |effect: &Effect| {
        let is_expected = effect.delegated_to().is_some() && effect.is_release_record();
        let record =
            ReleaseRecord(effect.after.clone().filter(|_| is_expected && effect.before.is_none())?);
        Some((effect.release.clone()?, record.revision()))
    };
    in_place.flat_map(|change| change.effects()).filter_map(revision).collect()
}

/// Whether `live` is the release record `made`, which another plan's handover has deleted and
/// restored under a new UID.
fn is_recreated(made: &Object, live: &Object) -> bool {
    made.label(RUN_LABEL).is_some() && made.label(RUN_LABEL) == live.label(RUN_LABEL)
}
