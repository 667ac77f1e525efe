//! Inverts effects, from the journal alone.
//!
//! Like a step, undo only looks and decides. Each verdict compares three states (before the run,
//! after it, and now), so asking again after a crash is always safe.

mod created;
mod deleted;
mod order;
mod updated;

use std::collections::HashMap;

use crate::change::{Change, Effect};
use crate::error::Result;
use crate::finding::{Checked, Code, Finding, Obstacle};
use crate::helm::{Record, Release};
use crate::journal::History;
use crate::object::{FieldPath, Object};
use crate::view::{View, Wait};

pub use order::{Item, waves};

pub enum Verdict {
    Done,
    /// With anything that the operator should know about it.
    Change(Box<Change>, Option<Finding>),
    Wait(Wait),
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

/// The UIDs of objects that were deleted and have been made again from their saved copies.
#[derive(Clone, Default)]
pub struct Successors(HashMap<String, String>);

impl Successors {
    pub fn of(history: &History) -> Self {
        let mut successors = Self::default();
        let deeds = history.0.iter().flat_map(|run| run.deeds.values());
        successors
            .note(deeds.flat_map(|deed| deed.effects.values()).filter(|effect| !effect.in_doubt));
        successors
    }

    pub fn note<'a>(&mut self, effects: impl IntoIterator<Item = &'a Effect>) {
        for effect in effects {
            if let (Some(old), Some(new)) = (&effect.restores, &effect.after) {
                self.0.insert(old.clone(), new.uid().to_owned());
            }
        }
    }

    pub fn latest<'a>(&'a self, uid: &'a str) -> &'a str {
        let line = std::iter::successors(Some(uid), |uid| self.0.get(*uid).map(String::as_str));
        line.take(self.0.len() + 1).last().unwrap_or(uid)
    }

    /// Whether `live` is the object `known`, or its restored self.
    fn same(&self, known: &Object, live: &Object) -> bool {
        self.latest(known.uid()) == live.uid()
    }
}

/// What to do next about one item.
pub async fn decide(view: &View, item: &Item, successors: &Successors) -> Result<Verdict> {
    let attempt = async || -> Checked<Verdict> {
        let Effect { target, before, after, .. } = &item.effect;
        let live = view.get(target).await?;
        match (before, after) {
            (None, Some(made)) => {
                created::undo(view, item, live.filter(|live| successors.same(made, live))).await
            }
            (Some(before), Some(after)) => {
                let live = live.filter(|live| successors.same(after, live));
                updated::undo(view, item, (before, after), live).await
            }
            (Some(saved), None) => deleted::undo(view, item, saved, live, successors).await,
            (None, None) => Ok(Verdict::Done),
        }
    };
    match attempt().await {
        Ok(verdict) => Ok(verdict),
        Err(Obstacle::Error(error)) => Err(error),
        Err(Obstacle::Finding(refusal)) => {
            let remedy =
                "remove the cause and roll back again, or restore it by hand from the saved copy";
            Ok(Verdict::left(Finding::new(
                Code::RollbackFailed,
                refusal.subject,
                refusal.cause,
                remedy,
            )))
        }
    }
}

/// Objects of a release that has had other revisions since are Helm's now, and must be left.
pub async fn check_release(
    view: &View,
    release: &Release,
    is_our_run: impl Fn(&str) -> bool,
) -> Result<Option<Finding>> {
    let latest = Record::latest(view.list(&release.records()).await?);
    Ok(latest.filter(|record| !record.installed_by().is_some_and(&is_our_run)).map(|record| {
        let cause = format!("someone else has installed revision {} since, so the release and its objects stay", record.revision());
        let remedy = format!(
            "to give that up, `kubectl delete secret -n {} -l owner=helm,name={}` and roll back again; never `helm uninstall`",
            release.namespace, release.name
        );
        Finding::new(Code::RollbackChanged, release, cause, remedy)
    }))
}
