//! Finds what Kubernetes removes when objects are deleted: their content and their dependents.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::json;

use super::{Losses, Scene};
use crate::clients::k8s::{Method, Request};
use crate::engine::{Action, Change, Effect, Purpose, Survey, is_automatic};
use crate::error::Result;
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, Segment, text};
use crate::support::text::some_of;

/// What a deletion does to another object.
enum Fate {
    Deleted,
    /// It has further owners, and loses only its reference to the one with this UID.
    LosesOwner(String),
}

/// Adds to each deletion a saved copy of every object that it changes or takes along.
pub(super) async fn add(
    scene: &Scene<'_>,
    changes: &mut [&mut Change],
    losses: &mut [Losses],
) -> Result<()> {
    let root_uid = |change: &&mut Change| Some(deleted_by(change)?.1.uid().to_owned());
    let roots: HashSet<_> = changes.iter().filter_map(root_uid).collect();
    let mut collector = Collector { scene, roots, gone: HashSet::new() };
    for (change, losses) in changes.iter_mut().zip(losses) {
        let Some((target, object)) = deleted_by(change) else { continue };
        let survey = scene.survey(target.namespace.as_deref()).await?;
        let fates = collector.fates(&survey, &target, &object).await?;
        let saved = scene.view.get_all(fates.iter().map(|(target, _)| target)).await;
        let mut effects = Vec::new();
        for ((dependent, fate), saved) in fates.iter().zip(saved) {
            let saved = losses.unless_refused(&target, saved)?;
            effects.extend(saved.map(|saved| effect(dependent, saved, fate)));
        }
        if !survey.unchecked.is_empty() && !is_safe_unseen(scene, &survey, change, &effects) {
            let kinds = some_of(&survey.unchecked, 4);
            let cause =
                format!("its dependents go unseen and unsaved, as {kinds} cannot be listed");
            losses.add(&target, cause);
        }
        change.add_consequences(effects);
    }
    Ok(())
}

/// Returns the object that a change deletes, unless nothing can go with it.
fn deleted_by(change: &Change) -> Option<(ObjectRef, Object)> {
    let effect = change.effects.first()?;
    let cascades = matches!(change.action, Action::Write(Request { method: Method::Delete, .. }))
        && effect.purpose == Purpose::Ordinary
        && !effect.is_release_record();
    Some((effect.target.clone(), effect.before.clone().filter(|_| cascades)?))
}

/// Lets a rollback remove what its run made, though some kinds cannot be listed. An object that no
/// controller builds on is deleted alone. For any other, it is enough that no claim goes unseen.
fn is_safe_unseen(
    scene: &Scene<'_>,
    survey: &Survey,
    change: &mut Change,
    seen: &[Effect],
) -> bool {
    let (Action::Write(request), true) = (&mut change.action, scene.is_undo) else { return false };
    if request.target.resource.is_built_on() || !seen.is_empty() {
        return !survey.unchecked.contains(&Resource::of::<PersistentVolumeClaim>().to_string());
    }
    request.body = json!({"propagationPolicy": "Orphan"}).into();
    true
}

fn effect(target: &ObjectRef, saved: Object, fate: &Fate) -> Effect {
    let after = match fate {
        Fate::Deleted => None,
        Fate::LosesOwner(uid) => {
            let reference = Segment::Item { key: "uid".into(), value: uid.as_str().into() };
            Some(saved.with(&FieldPath::of(["metadata", "ownerReferences"]).join(reference), None))
        }
    };
    Effect::new(target, Some(saved), after, "")
}

/// Plays the garbage collector through several deletions, one after another.
struct Collector<'a> {
    scene: &'a Scene<'a>,
    /// The UIDs of the objects that have a change of their own.
    roots: HashSet<String>,
    gone: HashSet<String>,
}

impl Collector<'_> {
    /// Returns what deleting one more object does to others, owners first. It leaves out those that
    /// Kubernetes would make again.
    async fn fates(
        &mut self,
        survey: &Survey,
        root: &ObjectRef,
        object: &Object,
    ) -> Result<Vec<(ObjectRef, Fate)>> {
        let mut fates = Vec::new();
        let mut bereaved = HashMap::new();
        let mut doomed = vec![(root, object)];
        doomed.extend(survey.inside(root).map(|(target, object)| (target, object)));
        self.gone.extend(doomed.iter().map(|(_, object)| object.uid().to_owned()));
        let mut next = 0;
        while let Some(&(target, owner)) = doomed.get(next) {
            if next > 0 && !is_automatic(target, owner) {
                fates.push((target.clone(), Fate::Deleted));
            }
            next += 1;
            for (target, dependent) in survey.dependents_of(owner) {
                let uid = dependent.uid();
                if self.gone.contains(uid) || self.roots.contains(uid) {
                    continue;
                }
                if self.keeps_an_owner(target, dependent).await? {
                    bereaved.insert(uid, (target.clone(), Fate::LosesOwner(owner.uid().into())));
                } else {
                    self.gone.insert(uid.to_owned());
                    doomed.push((target, dependent));
                }
            }
        }
        let mut bereaved: Vec<_> = (bereaved.into_iter())
            .filter_map(|(uid, fate)| (!self.gone.contains(uid)).then_some(fate))
            .collect();
        bereaved.sort_by_cached_key(|(target, _)| target.to_string());
        Ok(fates.into_iter().chain(bereaved).collect())
    }

    async fn keeps_an_owner(&self, target: &ObjectRef, dependent: &Object) -> Result<bool> {
        let mut others = dependent.owner_references().to_vec();
        others.retain(|owner| !self.gone.contains(text(&owner["uid"])));
        Ok(!others.is_empty() && !self.scene.view.is_orphaned(target, &others).await?)
    }
}
