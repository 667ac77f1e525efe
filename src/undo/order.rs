//! Which effects to undo, and in what order. That is mostly the reverse of doing, but not always.

use std::collections::{HashMap, HashSet};

use crate::change::{Effect, Transfer, Verb};
use crate::journal::{EffectId, Run, Seq};
use crate::object::document::tier_of;
use crate::object::{FieldPath, Object, ObjectRef, config, gitops, text};

#[derive(Clone)]
pub struct Item {
    pub step: String,
    pub effect: Effect,
    /// Its own id, and those of later effects that undoing it makes moot.
    pub covers: Vec<EffectId>,
    /// The field managers of all those effects.
    pub writers: Vec<String>,
    /// If an earlier rollback restored part of it, the fields that remain.
    pub remaining: Option<Vec<FieldPath>>,
    /// What was deleted along with a Namespace or a CRD, and cannot come back without it.
    pub contents: Vec<Object>,
    /// For a workload that was made around running pods: the one that they had before.
    pub replaced: Option<Object>,
}

impl Item {
    /// Whether it would be unsafe to undo the rest while this is left.
    pub fn is_gate(&self) -> bool {
        (self.effect.verb() == Verb::Create && gitops::is_agent(&self.effect.target.resource))
            || super::moves_capacity(&self.effect)
            || self.replaced.is_some()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// GitOps objects and webhooks that the run added, which could revert or refuse the rest; and
    /// release records, so that a stray `helm uninstall` finds nothing.
    Disarm,
    /// Workloads that were made around running pods. Those need their old labels before any Service
    /// has its old selector.
    Detach,
    /// Before any workload, so that pods which restart find their old configuration.
    Configuration,
    Rest,
}

/// Groups that are undone one after another. Within a group, order does not matter.
pub fn waves(run: &Run, in_scope: impl Fn(&str) -> bool) -> Vec<Vec<Item>> {
    let mut batches: HashMap<&str, Seq> = HashMap::new();
    for (seq, deed) in &run.deeds {
        batches.entry(&deed.batch).or_insert(*seq);
    }
    let items = items(run, in_scope);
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

    let batch_of = |item: &Item| {
        run.deeds
            .get(&item.covers[0].intent)
            .and_then(|deed| batches.get(deed.batch.as_str()))
            .copied()
    };
    let detached = items.iter().rev().filter(|item| item.effect.transfer == Some(Transfer::Detach));
    let first_detach: HashMap<_, _> =
        detached.map(|item| (item.step.clone(), batch_of(item))).collect();

    let mut latest_phase: HashMap<ObjectRef, Phase> = HashMap::new();
    let mut keyed = Vec::new();
    for item in items.into_iter().rev() {
        // An object's own history always unwinds newest first.
        let phase = latest_phase.entry(item.effect.target.clone()).or_insert(Phase::Disarm);
        let own = if item.replaced.is_some() {
            Phase::Detach
        } else {
            phase_of(&item.effect, &optional_config)
        };
        *phase = own.max(*phase);
        // The new pods need what the step created until the old workload has replaced them.
        let batch = match first_detach.get(&item.step) {
            Some(detach) if item.effect.verb() == Verb::Create => batch_of(&item).min(*detach),
            _ => batch_of(&item),
        };
        keyed.push(((*phase, std::cmp::Reverse(batch), rank(&item.effect, &deleted)), item));
    }
    keyed.sort_by_key(|(key, _)| *key);
    keyed
        .chunk_by(|a, b| a.0 == b.0)
        .map(|wave| wave.iter().rev().map(|(_, item)| item.clone()).collect())
        .collect()
}

/// The standing effects, oldest first. Whatever the run went on to do to an object that it had
/// created is moot, since that object is to be deleted.
fn items(run: &Run, in_scope: impl Fn(&str) -> bool) -> Vec<Item> {
    let mut items: Vec<Item> = Vec::new();
    let mut creations: HashMap<String, usize> = HashMap::new();
    let mut detached: HashMap<&ObjectRef, &Option<Object>> = HashMap::new();
    for (&intent, deed) in run.deeds.iter().filter(|(_, deed)| in_scope(&deed.step)) {
        let mut container: Option<usize> = None;
        for (index, effect) in deed.standing().filter(|(_, effect)| !effect.in_doubt) {
            let id = EffectId { intent, index };
            let uid = effect.before.as_ref().or(effect.after.as_ref()).map_or("", Object::uid);
            if let Some(&position) = creations.get(uid).or(container.as_ref()) {
                let item = &mut items[position];
                item.covers.push(id);
                item.writers.push(effect.writer.clone());
                item.contents.extend(effect.before.clone().filter(|_| container == Some(position)));
                continue;
            }
            match effect.verb() {
                // Each write to aws-auth is undone by itself, since the ConfigMap may have to stay.
                Verb::Create if effect.entrywise().is_some() => {}
                Verb::Create => drop(creations.insert(uid.to_owned(), items.len())),
                Verb::Delete if effect.target.resource.is_container() => {
                    container = Some(items.len())
                }
                Verb::Delete | Verb::Update => {}
            }
            if effect.transfer == Some(Transfer::Detach) {
                detached.insert(&effect.target, &effect.before);
            }
            let replaced = detached.get(&effect.target).filter(|_| effect.verb() == Verb::Create);
            items.push(Item {
                replaced: replaced.copied().cloned().flatten(),
                step: deed.step.clone(),
                effect: effect.clone(),
                covers: vec![id],
                writers: vec![effect.writer.clone()],
                remaining: deed.left.get(&index).cloned(),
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
        Verb::Create
            if effect.is_release_record()
                || resource.is_webhook()
                || gitops::is_agent(resource) =>
        {
            Phase::Disarm
        }
        Verb::Delete if effect.is_release_record() || has_owner => Phase::Rest,
        // No pod reads it, and access entries that were made from it have to go first.
        Verb::Update if effect.entrywise().is_some() => Phase::Rest,
        Verb::Update | Verb::Delete if resource.is_config() => Phase::Configuration,
        // Restored pods would read it if it were still there.
        Verb::Create if optional_config.contains(&effect.target) => Phase::Configuration,
        _ => Phase::Rest,
    }
}

/// The order among effects that were decided together: owners come back before their dependents,
/// and new objects go after whatever may refer to them.
fn rank(effect: &Effect, deleted: &HashMap<String, Object>) -> usize {
    let deleted_owner = |object: &&Object| {
        object.owner_references().iter().find_map(|owner| deleted.get(text(&owner["uid"])))
    };
    match effect.verb() {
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
