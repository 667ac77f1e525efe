//! Judges changes by all that they destroy, directly and through controllers.
//!
//! Every change of a step or a rollback comes through here, so no two ways of making it can be
//! judged differently. What could not be looked at counts as lost.

mod dependents;
mod scene;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{Change, Effect, Purpose, Reversibility, Verb, View};
use crate::error::{ErrorKind, Result};
use crate::model::object::ObjectRef;
use crate::support::text::some_of;

pub use scene::{Scene, Surveys};

/// The objects of one change that are lost, by the cause.
#[derive(Default)]
struct Losses(BTreeMap<String, BTreeSet<String>>);

impl Losses {
    fn add(&mut self, target: &ObjectRef, cause: String) {
        self.0
            .entry(cause)
            .or_default()
            .extend(target.resource.is_in_cluster().then(|| target.to_string()));
    }

    /// Returns a check's result. One that lacks the right to look adds a loss instead.
    fn unless_refused<T: Default>(&mut self, target: &ObjectRef, checked: Result<T>) -> Result<T> {
        match checked {
            Err(error) if error.kind == ErrorKind::Forbidden => {
                self.add(target, format!("what this destroys is not known: {}", error.message));
                Ok(T::default())
            }
            checked => checked,
        }
    }

    fn describe(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(cause, targets)| match targets.len() {
            0 => cause.clone(),
            _ => format!("{}: {cause}", some_of(targets, 8)),
        })
    }
}

impl View {
    /// Gives each of a step's changes its consequences and its verdict.
    pub async fn judge(&self, changes: &mut [Change]) -> Result<()> {
        let empties =
            |effect: &Effect| effect.after.is_none() && effect.target.resource.deletes_contents();
        // Anyone may put something into a namespace at any time, so no earlier listing will do.
        if !self.is_preview() && changes.iter().flat_map(|change| &change.effects).any(empties) {
            self.forget_shared();
        }
        judge(self, changes, false, &Surveys::default()).await
    }
}

/// Judges changes that are made together. Two of them may destroy what neither would alone.
pub(super) async fn judge(
    view: &View,
    changes: &mut [Change],
    is_undo: bool,
    surveys: &Surveys,
) -> Result<()> {
    let registry = view.registry();
    let effects = changes.iter_mut().flat_map(|change| &mut change.effects);
    effects.for_each(|effect| registry.attach_reader(effect));
    let mut changes: Vec<_> = (changes.iter_mut())
        .filter(|change| change.touches_cluster() && !change.is_cleanup && !change.is_transient())
        .collect();
    let mut losses: Vec<_> = changes.iter().map(|_| Losses::default()).collect();
    let mut scene = Scene::new(view, is_undo, surveys);
    dependents::add(&scene, &mut changes, &mut losses).await?;
    scene.stage(&changes);
    let mut known: HashSet<_> = scene.effects().map(|effect| effect.target.clone()).collect();
    for (change, losses) in changes.iter_mut().zip(&mut losses) {
        let mut more = consequences(&scene, change, losses).await?;
        more.retain(|effect| known.insert(effect.target.clone()));
        change.add_consequences(more);
    }
    scene.stage(&changes);
    for (change, losses) in changes.into_iter().zip(losses) {
        give_verdict(&scene, change, losses).await?;
    }
    Ok(())
}

async fn consequences(
    scene: &Scene<'_>,
    change: &Change,
    losses: &mut Losses,
) -> Result<Vec<Effect>> {
    let mut found = Vec::new();
    for effect in change.effects.iter().filter(|effect| may_destroy(effect)) {
        for rules in scene.view.registry().rules() {
            let checked = rules.consequences(scene, effect).await;
            found.extend(losses.unless_refused(&effect.target, checked)?);
        }
    }
    Ok(found)
}

async fn give_verdict(scene: &Scene<'_>, change: &mut Change, mut losses: Losses) -> Result<()> {
    let registry = scene.view.registry();
    for effect in change.effects.iter().filter(|effect| may_destroy(effect)) {
        let mut found = Vec::new();
        for rules in registry.rules() {
            found.extend(losses.unless_refused(&effect.target, rules.loss(scene, effect).await)?);
        }
        if found.is_empty() {
            found.extend(unknown_finalizers(scene, effect));
        }
        found.into_iter().for_each(|cause| losses.add(&effect.target, cause));
    }
    change.destroys = !losses.0.is_empty();
    // To say that a namespace goes with its content is enough for all that only cannot come back.
    let is_container = change.effects[0].target.resource.deletes_contents();
    let own = change.effects.iter().filter(|effect| !is_container || !effect.is_consequence());
    for effect in own {
        match registry.reversibility_by_rules(effect)? {
            Some(Reversibility::Irreversible(cause)) => losses.add(&effect.target, cause),
            Some(milder) => change.reversibility = milder.min(change.reversibility.clone()),
            None => {}
        }
    }
    let mut causes = Vec::from_iter(change.reversibility.loss().map(str::to_owned));
    causes.extend(losses.describe());
    if !causes.is_empty() {
        change.reversibility = Reversibility::Irreversible(causes.join("; "));
    }
    Ok(())
}

/// Whether an effect is for the rules to judge. An eviction or a handover of pods loses nothing that
/// its own step has not checked.
fn may_destroy(effect: &Effect) -> bool {
    let is_checked = matches!(effect.purpose, Purpose::NoUndo | Purpose::Detach | Purpose::Relabel);
    effect.target.resource.is_in_cluster() && !is_checked
}

/// A finalizer exists to remove something else, so one that no feature knows counts as a loss.
fn unknown_finalizers(scene: &Scene<'_>, effect: &Effect) -> Option<String> {
    let is_known = |name: &&str| {
        scene.view.registry().rules().any(|rules| rules.knows_finalizer(&effect.target, name))
    };
    let object = effect.before.as_ref().filter(|object| !object.is_terminating())?;
    let unknown: Vec<_> = object.finalizers().filter(|name| !is_known(name)).collect();
    (effect.verb() == Verb::Delete && !unknown.is_empty()).then(|| {
        format!("whatever its finalizer {} guards is removed with it", some_of(unknown, 3))
    })
}
