//! Which effects to undo, and in what order. That is mostly the reverse of doing, but not always.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::Undoer;
use crate::engine::journal::{EffectId, Run, RunId, Seq};
use crate::engine::{Effect, Purpose, Verb};
use crate::model::object::document::tier_of;
use crate::model::object::ownership::{Ownership, UNDO_MANAGER};
use crate::model::object::{FieldPath, Object, ObjectRef, config, text};

#[derive(Clone)]
pub struct UndoItem {
    pub run: RunId,
    /// The first entry of the changes that were decided together with it.
    pub batch: Seq,
    pub step: String,
    pub effect: Effect,
    /// The effect's own id, and the ids of later effects that are undone along with it.
    pub covers: Vec<EffectId>,
    /// The field managers of all those effects.
    pub writers: Vec<String>,
    /// If an earlier rollback restored part of it, the fields that remain.
    pub remaining: Option<Vec<FieldPath>>,
    /// What was deleted along with a Namespace or a CRD, and cannot come back without it.
    pub contents: Vec<Object>,
    /// For a workload that was created to adopt running pods, the workload that they had before.
    pub replaced: Option<Object>,
}

impl UndoItem {
    /// Returns those outside the run who have written to an object that it created.
    pub fn other_authors(&self, live: &Object) -> Vec<String> {
        let is_ours = |manager: &str| {
            manager == UNDO_MANAGER || self.writers.iter().any(|writer| writer == manager)
        };
        Ownership::of(live)
            .authors()
            .filter(|manager| !is_ours(manager))
            .map(str::to_owned)
            .collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Objects that the run added and that could revert or refuse other undos, such as a webhook.
    First,
    /// Workloads that were created to adopt running pods. The pods need their old labels before any
    /// Service gets its old selector.
    ReplacedWorkloads,
    /// Like the rest, but it moves ahead of workloads, so that restarted pods find their old settings.
    Configuration,
    Rest,
}

/// Returns groups that are undone one after another. Within a group, order does not matter.
///
/// `older` has the items of earlier runs that the same rollback undoes, oldest first. Those that
/// are configuration for this run's workloads join its groups.
pub fn waves(own: Vec<UndoItem>, older: Vec<UndoItem>, undoer: &Undoer) -> Vec<Vec<UndoItem>> {
    let Some(start) = own.iter().map(|item| item.batch).min() else { return Vec::new() };
    let items = [older, own].concat();
    let mut restarts = Restarts::of(&items);
    let deleted: HashMap<_, _> = (items.iter().map(|item| &item.effect))
        .filter(|effect| effect.verb() == Verb::Delete)
        .filter_map(|effect| {
            effect.before.as_ref().map(|object| (object.uid().to_owned(), object.clone()))
        })
        .collect();

    let workloads = items.iter().filter(|item| item.effect.target.resource.is_workload());
    let optional_config: HashSet<_> = workloads
        .filter_map(|item| item.effect.before.as_ref())
        .flat_map(config::used_by)
        .filter(|used| !used.required)
        .map(|used| used.source)
        .collect();

    let detached = items.iter().rev().filter(|item| item.effect.purpose == Purpose::Detach);
    let first_detach: HashMap<_, _> =
        detached.map(|item| ((item.run, item.step.clone()), item.batch)).collect();

    let mut latest_phase: HashMap<ObjectRef, Phase> = HashMap::new();
    let mut keyed = Vec::new();
    for item in items.into_iter().rev() {
        // The effects on one object are always undone newest first.
        let phase = latest_phase.entry(item.effect.target.clone()).or_insert(Phase::First);
        let own = if item.replaced.is_some() {
            Phase::ReplacedWorkloads
        } else {
            let by_feature =
                undoer.features().filter_map(|feature| feature.phase(&item.effect)).min();
            by_feature.unwrap_or_else(|| phase_of(&item.effect, &optional_config))
        };
        *phase = own.max(*phase);
        // The new pods need what the step created until the old workload has replaced them.
        let batch = match first_detach.get(&(item.run, item.step.clone())) {
            Some(&detach) if item.effect.verb() == Verb::Create => item.batch.min(detach),
            _ => item.batch,
        };
        let (phase, ahead_of) = match *phase {
            Phase::Configuration => (Phase::Rest, restarts.first_to_undo_after(item.batch)),
            phase => (phase, None),
        };
        if ahead_of.unwrap_or(item.batch) >= start {
            let place = (phase, Reverse(ahead_of.unwrap_or(batch)), ahead_of.is_none());
            keyed.push(((place, Reverse(batch), rank(&item.effect, &deleted)), item));
        }
    }
    keyed.sort_by_key(|(key, _)| *key);
    keyed
        .chunk_by(|a, b| a.0 == b.0)
        .map(|wave| wave.iter().rev().map(|(_, item)| item.clone()).collect())
        .collect()
}

/// The places in a rollback at which pods may restart, and at which commands run.
struct Restarts {
    workloads: Vec<(Seq, ObjectRef)>,
    commands: Vec<Seq>,
    known: HashMap<Seq, Option<Seq>>,
}

impl Restarts {
    fn of(items: &[UndoItem]) -> Self {
        let restarts = |item: &&UndoItem| {
            item.effect.target.resource.is_workload() && item.effect.before.is_some()
        };
        let commands = items.iter().filter(|item| item.effect.is_command());
        Self {
            workloads: items
                .iter()
                .filter(restarts)
                .map(|it| (it.batch, it.effect.target.clone()))
                .collect(),
            commands: commands.map(|item| item.batch).collect(),
            known: HashMap::new(),
        }
    }

    /// Returns the batch that configuration from `batch` has to be back for: the latest in which a
    /// workload first changed after it. It never passes a command, whose undo may rely on it.
    fn first_to_undo_after(&mut self, batch: Seq) -> Option<Seq> {
        *self.known.entry(batch).or_insert_with(|| {
            let command = self.commands.iter().copied().find(|at| *at > batch);
            let mut seen = HashSet::new();
            let later = self
                .workloads
                .iter()
                .filter(|(at, _)| (batch..command.unwrap_or(Seq::MAX)).contains(at));
            later.filter(|(_, workload)| seen.insert(workload)).map(|(at, _)| *at).max()
        })
    }
}

/// Returns the effects that are still in place, oldest first. Later changes to an object that the
/// run created need no item of their own, since that object will be deleted.
pub fn items(run: &Run, in_scope: impl Fn(&str) -> bool) -> Vec<UndoItem> {
    let mut batches: HashMap<&str, Seq> = HashMap::new();
    let mut items: Vec<UndoItem> = Vec::new();
    let mut creations: HashMap<String, usize> = HashMap::new();
    let mut detached: HashMap<&ObjectRef, &Option<Object>> = HashMap::new();
    for (&intent, change) in run.changes.iter().filter(|(_, change)| in_scope(&change.step)) {
        let batch = *batches.entry(&change.batch).or_insert(intent);
        let mut container: Option<usize> = None;
        for (index, effect) in
            change.effects_in_place().filter(|(_, effect)| !effect.is_unconfirmed)
        {
            let id = EffectId { intent, index };
            let uid = effect.before.as_ref().or(effect.after.as_ref()).map_or("", Object::uid);
            if let Some(&position) = creations.get(uid).or(container.as_ref()) {
                let item = &mut items[position];
                item.covers.push(id);
                item.writers.push(effect.writer.clone());
                if container == Some(position) {
                    item.contents.extend(effect.before.clone());
                }
                continue;
            }
            match effect.verb() {
                // Each custom edit is undone by itself, since the object may have to stay.
                Verb::Create if effect.field_verb() == Verb::Update => {}
                Verb::Create => {
                    creations.insert(uid.to_owned(), items.len());
                }
                Verb::Delete if effect.target.resource.deletes_contents() => {
                    container = Some(items.len())
                }
                Verb::Delete | Verb::Update => {}
            }
            if effect.purpose == Purpose::Detach {
                detached.insert(&effect.target, &effect.before);
            }
            let replaced = detached.get(&effect.target).filter(|_| effect.verb() == Verb::Create);
            items.push(UndoItem {
                run: run.header.id,
                batch,
                replaced: replaced.copied().cloned().flatten(),
                step: change.step.clone(),
                effect: effect.clone(),
                covers: vec![id],
                writers: vec![effect.writer.clone()],
                remaining: change.left.get(&index).cloned(),
                contents: Vec::new(),
            });
        }
    }
    items
}

fn phase_of(effect: &Effect, optional_config: &HashSet<ObjectRef>) -> Phase {
    let resource = &effect.target.resource;
    let has_owner =
        effect.before.as_ref().is_some_and(|object| !object.owner_references().is_empty());
    match effect.verb() {
        Verb::Create if resource.is_webhook() => Phase::First,
        Verb::Delete if has_owner => Phase::Rest,
        Verb::Update | Verb::Delete if resource.is_config() => Phase::Configuration,
        // Restored pods would read it if it were still there.
        Verb::Create if optional_config.contains(&effect.target) => Phase::Configuration,
        _ => Phase::Rest,
    }
}

/// Orders effects that were decided together: owners are restored before their dependents, and new
/// objects are deleted after whatever may refer to them.
fn rank(effect: &Effect, deleted: &HashMap<String, Object>) -> usize {
    let deleted_owner = |object: &&Object| {
        object.owner_references().iter().find_map(|owner| deleted.get(text(&owner["uid"])))
    };
    // What followed from another effect could only happen again before that is undone.
    const FOLLOWS: usize = usize::MAX / 2;
    match effect.verb() {
        Verb::Update if effect.is_consequence() => FOLLOWS + 1,
        Verb::Delete
            if effect.is_consequence()
                && effect.before.iter().all(|it| it.owner_references().is_empty()) =>
        {
            FOLLOWS
        }
        Verb::Delete => {
            std::iter::successors(effect.before.as_ref(), deleted_owner).take(deleted.len()).count()
        }
        // A Service gets its old selector before the pods that lack the new one's labels come back.
        Verb::Update => {
            usize::from(effect.release.is_some() && effect.target.resource.is_workload())
        }
        Verb::Create => {
            let kind = &effect.target.resource.kind;
            usize::MAX - 2 * usize::from(tier_of(kind)) - usize::from(kind == "Service")
        }
    }
}
