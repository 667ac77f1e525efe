//! Limits a running step to what its preview showed, and stops it from fighting another writer.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use crate::engine::preview::StepPreview;
use crate::engine::{Change, Effect, Key, Verb};
use crate::error::{Error, Result};
use crate::model::object::ownership::{is_controller, is_ours, owners};
use crate::model::object::{FieldPath, Object, ObjectRef, PathSet};
use crate::support::text::some_of;

/// The fields that are written, by object.
#[derive(Default)]
struct Writes(HashMap<ObjectRef, ObjectWrites>);

#[derive(Default)]
struct ObjectWrites {
    paths: Vec<(Verb, PathSet)>,
    latest: Option<Verb>,
}

impl Writes {
    fn add(&mut self, effect: &Effect) {
        self.add_paths(&effect.target, effect.field_verb(), effect.paths());
    }

    fn add_anything(&mut self, target: &ObjectRef, verb: Verb) {
        self.add_paths(target, verb, vec![FieldPath::default()]);
    }

    fn add_paths(&mut self, target: &ObjectRef, verb: Verb, paths: Vec<FieldPath>) {
        let writes = self.0.entry(target.clone()).or_default();
        if paths.is_empty() {
            return;
        }
        writes.latest = Some(verb);
        match writes.paths.iter_mut().find(|(known, _)| *known == verb) {
            Some((_, known)) => paths.into_iter().for_each(|path| known.insert(path)),
            None => {
                writes.paths.reserve_exact(1);
                writes.paths.push((verb, PathSet::from_iter(paths)));
            }
        }
    }

    fn has(&self, target: &ObjectRef) -> bool {
        self.0.contains_key(target)
    }

    /// Returns the paths of an object that are written with a verb.
    fn of(&self, target: &ObjectRef, verb: Verb) -> Option<&PathSet> {
        self.0.get(target)?.paths.iter().find(|(known, _)| *known == verb).map(|(_, paths)| paths)
    }
}

fn includes(paths: Option<&PathSet>, path: &FieldPath) -> bool {
    paths.is_some_and(|paths| paths.overlaps(path))
}

/// Whether a field has been written as often as the preview showed, which is usually once.
fn is_fully_written([shown, written]: [Option<&PathSet>; 2], path: &FieldPath) -> bool {
    let written = written.map_or(0, |it| it.count_overlapping(path));
    written > 0 && written >= shown.map_or(0, |it| it.count_overlapping(path) - it.count_whole())
}

/// Returns a key that is equal for two effects that make the same change to the same object.
fn effect_signature(effect: &Effect) -> String {
    let values: Vec<_> = effect.fields().into_iter().map(|field| field.after).collect();
    json!([effect.target.to_string(), effect.before.as_ref().map(Object::uid), values]).to_string()
}

/// Checks writes against the preview by object and field, since the server may choose values.
pub(super) struct PreviewGuard {
    shown: Writes,
    /// The value that the preview showed for each field that will be overwritten.
    shown_values: HashMap<(ObjectRef, FieldPath), Option<Value>>,
    /// The UIDs of the objects that it showed as deleted, unless one is still to be made.
    shown_uids: HashMap<ObjectRef, Vec<String>>,
    /// Whether the step was deferred, so that its preview could not show all of its objects.
    is_partial: bool,
    scopes: HashSet<Key>,
    written: Writes,
    /// Each object's latest effect within a scope. Several objects in turn may have the same name.
    scoped_effects: HashMap<ObjectRef, String>,
    rounds: usize,
}

const RETRY_HINT: &str = "run the same command again to see how things stand now";
const MAX_ROUNDS: usize = 100;

impl PreviewGuard {
    pub fn of(preview: &StepPreview, foreseen: &HashSet<String>) -> Self {
        let mut shown = Writes::default();
        let mut shown_values = HashMap::new();
        for change in preview.changes() {
            for effect in &change.effects {
                shown.add(effect);
                if change.unverified.is_none() {
                    for field in effect.fields() {
                        shown_values
                            .entry((effect.target.clone(), field.path))
                            .or_insert(field.before);
                    }
                } else if effect.verb() == Verb::Update {
                    // The server may add defaults that could not be predicted.
                    shown.add_anything(&effect.target, Verb::Update);
                }
            }
        }
        let mut shown_uids: HashMap<_, Vec<_>> = HashMap::new();
        for effect in preview.effects().filter(|it| it.after.is_none() && !it.is_consequence()) {
            let stored =
                effect.before.iter().map(Object::uid).filter(|uid| !foreseen.contains(*uid));
            shown_uids.entry(effect.target.clone()).or_default().extend(stored.map(str::to_owned));
        }
        Self {
            shown,
            shown_uids,
            shown_values,
            is_partial: preview.is_deferred(),
            scopes: preview.changes().filter_map(|change| change.scope.clone()).collect(),
            written: Writes::default(),
            scoped_effects: HashMap::new(),
            rounds: 0,
        }
    }

    /// Resets the guard for a retry, which may update or delete what the failed attempt created.
    pub fn retry(&mut self, made: impl IntoIterator<Item = Effect>) {
        self.written = Writes::default();
        self.rounds = 0;
        self.scoped_effects.clear();
        for effect in made.into_iter().filter(|effect| effect.verb() == Verb::Create) {
            self.shown_uids.remove(&effect.target);
            self.shown.add_anything(&effect.target, Verb::Update);
            self.shown.add_anything(&effect.target, Verb::Delete);
        }
    }

    pub fn check(&mut self, changes: &[Change]) -> Result<()> {
        let (scoped, changes): (Vec<_>, Vec<_>) =
            changes.iter().partition(|change| self.is_in_scope(change));
        for effect in scoped.iter().flat_map(|change| &change.effects) {
            if self.scoped_effects.get(&effect.target) == Some(&effect_signature(effect)) {
                return Err(reverted(effect, &effect.paths().pop().unwrap_or_default()));
            }
        }
        if !changes.is_empty() {
            self.rounds += 1;
        }
        if let Some(change) = changes.first()
            && self.rounds > MAX_ROUNDS
        {
            return Err(Error::new(format!("it keeps having to {}", change.title()))
                .hint("find out what else writes to it"));
        }
        for effect in changes
            .iter()
            .filter(|change| !change.is_transient())
            .flat_map(|change| &change.effects)
        {
            let verb = effect.field_verb();
            let [shown, written] =
                [&self.shown, &self.written].map(|it| it.of(&effect.target, verb));
            for (path, overwritten) in effect.overwrites() {
                let rewrites = effect.verb() == Verb::Update
                    && self.created(effect)
                    && !includes(shown, &path);
                if is_fully_written([shown, written], &path) || rewrites {
                    return Err(reverted(effect, &path));
                }
                if self.deletes_another(effect) {
                    let message = format!(
                        "{} has been made anew since the preview, and it is not deleted unseen",
                        effect.target
                    );
                    return Err(Error::new(message).hint(RETRY_HINT));
                }
                if let Some(writer) = self.newer_writer(effect, &path, overwritten) {
                    let message = format!(
                        "{writer} has changed {} since the preview, and it is not overwritten unseen",
                        effect.target.field(&path)
                    );
                    return Err(Error::new(message).hint(RETRY_HINT));
                }
                let was_deferred = self.is_partial && !self.shown.has(&effect.target);
                if !was_deferred && !includes(shown, &path) {
                    let message = format!(
                        "it would {} {}, which the preview did not show",
                        effect.verb().name(),
                        effect.target.field(&path)
                    );
                    return Err(Error::new(message).hint(RETRY_HINT));
                }
            }
        }
        Ok(())
    }

    fn deletes_another(&self, effect: &Effect) -> bool {
        let Some(deleted) = effect.before.as_ref().filter(|_| effect.after.is_none()) else {
            return false;
        };
        let shown = self.shown_uids.get(&effect.target).filter(|uids| !uids.is_empty());
        !self.created(effect)
            && shown.is_some_and(|uids| uids.iter().all(|uid| uid != deleted.uid()))
    }

    fn is_in_scope(&self, change: &Change) -> bool {
        change.scope.as_ref().is_some_and(|scope| self.scopes.contains(scope))
    }

    /// Returns the other field manager that has changed a field since the preview, if any.
    fn newer_writer<'e>(
        &self,
        effect: &'e Effect,
        path: &FieldPath,
        overwritten: Option<Value>,
    ) -> Option<&'e str> {
        let now = effect.before.as_ref()?;
        let shown = self.shown_values.get(&(effect.target.clone(), path.clone()))?;
        let is_other = |owner: &&str| {
            !is_controller(owner)
                && !is_ours(owner)
                && !owner.eq_ignore_ascii_case(crate::clients::helm::MANAGER)
        };
        let has_changed = !path.is_order() && overwritten != *shown;
        has_changed.then(|| owners(now, path).into_iter().find(is_other))?
    }

    fn created(&self, effect: &Effect) -> bool {
        self.written.0.get(&effect.target).is_some_and(|it| it.latest == Some(Verb::Create))
    }

    /// Notes a change as made, and fails if it did more than was predicted for it.
    pub fn performed(&mut self, change: &Change, actual: &[Effect]) -> Result<()> {
        let mut predicted = Writes::default();
        for effect in &change.effects {
            // A write to a new object is progress, so it resets the count of rounds.
            if !effect.is_transient() && !self.written.has(&effect.target) {
                self.rounds = 0;
            }
            self.written.add(effect);
            predicted.add(effect);
            // An eviction that a webhook has put off leaves its pod, and may be sent again.
            let is_put_off = effect.after.is_none() && actual.iter().all(|it| it.after.is_some());
            if change.scope.is_some() && !is_put_off {
                self.scoped_effects.insert(effect.target.clone(), effect_signature(effect));
            }
        }
        let surprises = actual.iter().flat_map(|effect| {
            let predicted = predicted.of(&effect.target, effect.field_verb());
            let unforeseen = effect.paths().into_iter().filter(|path| !includes(predicted, path));
            unforeseen.map(|path| effect.target.field(&path)).collect::<Vec<_>>()
        });
        match surprises.collect::<Vec<_>>() {
            surprises if surprises.is_empty() || change.unverified.is_some() => Ok(()),
            surprises => Err(Error::new(format!(
                "this also changed {}, which was not predicted",
                some_of(surprises, 5)
            ))
            .hint("look at these fields; rollback restores them, and apply accepts them")),
        }
    }
}

fn reverted(effect: &Effect, path: &FieldPath) -> Error {
    let mut writers = effect.before.as_ref().map(|now| owners(now, path)).unwrap_or_default();
    writers.retain(|writer| *writer != effect.writer);
    let what = match effect.verb() {
        Verb::Create => "is not there, though it was just created",
        Verb::Update => "does not hold the value that was just written",
        Verb::Delete => "is back, though it was just deleted",
    };
    let by = if writers.is_empty() {
        String::new()
    } else {
        format!("; it is set by {}", some_of(writers, 3))
    };
    Error::new(format!("{} {what}{by}", effect.target.field(path)))
        .hint("stop the other writer, or make the change through it")
}
