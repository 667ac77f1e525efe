//! Holds a running step to what its preview showed, and stops it from fighting another writer.

use std::collections::HashMap;

use super::preview::StepPreview;
use crate::change::{Change, Effect, Verb};
use crate::error::{Error, Result};
use crate::object::ownership::owners;
use crate::object::{FieldPath, ObjectRef};
use crate::text::some_of;

type Writes = HashMap<ObjectRef, Vec<(Verb, FieldPath)>>;

fn add(writes: &mut Writes, effect: &Effect) {
    let paths = effect.paths().into_iter().map(|path| (effect.verb(), path));
    writes.entry(effect.target.clone()).or_default().extend(paths);
}

fn includes(writes: &Writes, effect: &Effect, path: &FieldPath) -> bool {
    let mut known = writes.get(&effect.target).into_iter().flatten();
    known.any(|(verb, known)| *verb == effect.verb() && known.overlaps(path))
}

fn subject(effect: &Effect, path: &FieldPath) -> String {
    if path.0.is_empty() { effect.target.to_string() } else { effect.target.field(path) }
}

/// Approval is for objects and fields, not for values that only the server could choose.
pub(super) struct Approval {
    /// `None` for a deferred step, whose preview said that it could not be shown yet.
    shown: Option<Writes>,
    written: Writes,
    rounds: usize,
}

const AGAIN: &str =
    "the cluster has changed since the preview; run the same command again to see how";
const MOST_ROUNDS: usize = 100;

impl Approval {
    pub fn of(preview: &StepPreview) -> Self {
        let mut shown = Writes::new();
        for change in preview.changes() {
            for effect in &change.effects {
                add(&mut shown, effect);
                if change.unverified.is_some() && effect.verb() == Verb::Update {
                    // The server may add defaults that could not be foreseen.
                    shown
                        .entry(effect.target.clone())
                        .or_default()
                        .push((Verb::Update, FieldPath::default()));
                }
            }
        }
        Self { shown: (!preview.is_deferred()).then_some(shown), written: Writes::new(), rounds: 0 }
    }

    /// Starts afresh after a failure, when what the failed attempt made may have to be cleared.
    pub fn retry(&mut self, made: impl IntoIterator<Item = Effect>) {
        (self.written, self.rounds) = (Writes::new(), 0);
        if let Some(shown) = &mut self.shown {
            for effect in made.into_iter().filter(|effect| effect.verb() == Verb::Create) {
                let anything =
                    [Verb::Update, Verb::Delete].map(|verb| (verb, FieldPath::default()));
                shown.entry(effect.target).or_default().extend(anything);
            }
        }
    }

    pub fn check(&mut self, changes: &[Change]) -> Result<()> {
        self.rounds += 1;
        if let Some(change) = changes.first().filter(|_| self.rounds > MOST_ROUNDS) {
            return Err(Error::new(format!("it keeps having to {}", change.title()))
                .hint("find out what else writes to it"));
        }
        for effect in changes.iter().flat_map(|change| &change.effects) {
            for path in effect.paths() {
                let rewrites = effect.verb() == Verb::Update && self.created(effect);
                if includes(&self.written, effect, &path) || rewrites {
                    return Err(reverted(effect, &path));
                }
                if self.shown.as_ref().is_some_and(|shown| !includes(shown, effect, &path)) {
                    let message = format!(
                        "it would {} {}, which the preview did not show",
                        effect.verb().name(),
                        subject(effect, &path)
                    );
                    return Err(Error::new(message).hint(AGAIN));
                }
            }
        }
        Ok(())
    }

    fn created(&self, effect: &Effect) -> bool {
        self.written
            .get(&effect.target)
            .and_then(|writes| writes.last())
            .is_some_and(|(verb, _)| *verb == Verb::Create)
    }

    /// Notes a change as made, and fails if it did more than was predicted for it.
    pub fn performed(&mut self, change: &Change, actual: &[Effect]) -> Result<()> {
        let mut predicted = Writes::new();
        for effect in &change.effects {
            add(&mut self.written, effect);
            add(&mut predicted, effect);
        }
        let surprises = actual.iter().flat_map(|effect| {
            let unforeseen =
                effect.paths().into_iter().filter(|path| !includes(&predicted, effect, path));
            unforeseen.map(|path| subject(effect, &path)).collect::<Vec<_>>()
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
    Error::new(format!("{} {what}{by}", subject(effect, path)))
        .hint("stop the other writer, or make the change through it")
}
