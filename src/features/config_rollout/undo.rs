//! Makes sure that a rollback leaves pods running the old configuration, or says that it cannot.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::checksum::short_name;
use super::stale_pods::{Interlude, Restarts, replace_next};
use super::workload::Workload;
use crate::engine::codes::ROLLBACK_CHANGED;
use crate::engine::journal::{Ending, History, RunState};
use crate::engine::{Decision, Effect, Undo, UndoItem, Undoer, Verb, View};
use crate::error::Result;
use crate::features::nodes::drain::refused_pod;
use crate::model::finding::Finding;
use crate::model::object::config::{SOURCE_HASHES, used_by};
use crate::model::object::diff::FieldChange;
use crate::model::object::health::{Condition, Progress};
use crate::model::object::{Object, ObjectRef};
use crate::support::text::some_of;

pub struct ConfigUndo {
    /// The runs' updates of each object, with their times.
    written: HashMap<ObjectRef, Vec<(Timestamp, Effect)>>,
    /// What unfinished rollbacks have done to configuration and to pod templates, oldest first.
    undone: RefCell<Vec<(Timestamp, Effect)>>,
    /// This command's evictions that a webhook has refused.
    refusals: RefCell<Vec<Effect>>,
}

impl ConfigUndo {
    pub fn new(history: &History) -> Self {
        let (mut written, mut undone) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for run in &history.0 {
            let is_closed =
                matches!(run.state, RunState::Rollback { ending: Some(Ending::Complete), .. });
            for change in run.changes.values().filter(|change| !(change.undoing && is_closed)) {
                let effects = change.effects().filter(|it| !it.is_unconfirmed && matters(it));
                for effect in effects {
                    let list = if change.undoing {
                        &mut undone
                    } else {
                        written.entry(effect.target.clone()).or_default()
                    };
                    list.push((change.at, effect.clone()));
                }
            }
        }
        undone.sort_by_key(|(at, _)| *at);
        Self { written, undone: undone.into(), refusals: RefCell::default() }
    }

    /// Returns the times during which configuration had the values that are now taken back.
    fn interludes(&self) -> Vec<Interlude> {
        let undone = self.undone.borrow();
        let mut restarts = Restarts::default();
        for (at, (_, effect)) in
            undone.iter().enumerate().filter(|(_, (_, it))| it.target.resource.is_workload())
        {
            restarts.add(at, effect);
        }
        let restarts = Rc::new(restarts);
        let interlude = |(at, (until, undo)): (usize, &(Timestamp, Effect))| {
            let mut fields = undo.fields();
            fields.retain(|field| field.path.is_under(&["data"]));
            let is_undone = |(from, write): &&(Timestamp, Effect)| {
                let was_overwritten = |field: &FieldChange| {
                    write.after.as_ref().and_then(|it| field.path.get(it)) != field.after.as_ref()
                        && write.overwritten(&field.path) == field.after
                };
                from < until && fields.iter().any(was_overwritten)
            };
            let (from, write) = self.written.get(&undo.target)?.iter().rfind(is_undone)?;
            Some(Interlude {
                source: undo.target.clone(),
                written: write.after.clone()?,
                keys: fields.iter().map(|field| field.path.last_name().to_owned()).collect(),
                from: *from,
                until: *until,
                ended: at,
                restarts: restarts.clone(),
            })
        };
        undone
            .iter()
            .enumerate()
            .filter(|(_, (_, it))| it.target.resource.is_config())
            .filter_map(interlude)
            .collect()
    }
}

fn matters(effect: &Effect) -> bool {
    effect.verb() == Verb::Update && (effect.target.resource.is_config() || effect.restarts_pods())
}

#[async_trait(?Send)]
impl Undo for ConfigUndo {
    fn note(&self, effect: &Effect) {
        self.refusals.borrow_mut().extend(refused_pod(effect).map(|_| effect.clone()));
        self.undone
            .borrow_mut()
            .extend(matters(effect).then(|| (Timestamp::now(), effect.clone())));
    }

    /// Leaves a finished rollout whose cause is not this rollback's to undo. Its pods would only
    /// restart with the same configuration, under a checksum that says otherwise.
    async fn objection(
        &self,
        undoer: &Undoer,
        view: &View,
        item: &UndoItem,
        live: Option<&Object>,
    ) -> Result<Option<Finding>> {
        let Effect { target, before: Some(before), after: Some(after), .. } = &item.effect else {
            return Ok(None);
        };
        let hashes = [Some(before), Some(after), live].map(|it| it?.annotation(SOURCE_HASHES));
        let [Some(old), Some(new), Some(now)] = hashes else { return Ok(None) };
        if old == new || now != new || Condition::Rollout.check(live) != Progress::Met {
            return Ok(None);
        }
        let unchanged: HashSet<_> =
            old.split(',').filter(|entry| new.split(',').any(|it| it == *entry)).collect();
        let may_be_stuck = |source: &ObjectRef| {
            let name = short_name(source);
            let has_hash = |entry: &str| entry.split_once('=').is_some_and(|(it, _)| it == name);
            let caused_it =
                old.split(',').any(|entry| has_hash(entry) && !unchanged.contains(entry));
            caused_it && undoer.effects_on(source).is_empty()
        };
        let mut stuck: Vec<_> =
            used_by(before).into_iter().map(|it| it.source).filter(may_be_stuck).collect();
        if !stuck.is_empty() {
            let found = Workload::read_all(view, vec![(target.clone(), before.clone())]).await?;
            let differing: HashSet<_> =
                found.iter().flat_map(|it| it.contents.changed_since(old, &undoer.vault)).collect();
            stuck.retain(|source| differing.contains(&short_name(source)));
        }
        Ok((!stuck.is_empty()).then(|| {
            let cause = format!("its pods cannot get their old configuration, as this rollback does not restore {}", some_of(stuck, 3));
            let remedy = "if an earlier run changed that, add `--run ID`; otherwise put it back, and roll back again";
            Finding::new(ROLLBACK_CHANGED, target, cause, remedy)
        }))
    }

    async fn finish(&self, undoer: &Undoer, view: &View) -> Result<Decision> {
        let refusals = self.refusals.borrow().clone();
        replace_next(undoer, view, &self.interludes(), &refusals).await
    }
}
