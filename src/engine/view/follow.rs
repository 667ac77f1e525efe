//! Follows objects by watching them, for work that looks at the same ones again and again.
//!
//! What is followed may be a moment behind the cluster, and is never behind what has been noted.
//! An object that cannot be watched is read from the server each time.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;

use super::View;
use super::dry_runs::DryRunCache;
use crate::clients::k8s::{self, Mirror, Query, WORTH_LISTING};
use crate::model::object::{Object, ObjectRef};

/// Each watch takes a connection of its own.
const MAX_WATCHES: usize = 16;

#[derive(Default)]
pub(super) struct Follower {
    /// Each object that was asked for, with its mirror if it has got one.
    targets: RefCell<HashMap<ObjectRef, Option<Rc<Mirror>>>>,
    mirrors: RefCell<Vec<(Query, Rc<Mirror>)>>,
    on_change: Arc<Notify>,
}

impl View {
    /// Returns a view that can follow objects. Its watches end when it and its copies are dropped.
    pub fn following(&self) -> Self {
        let follower = Some(self.follower.clone().unwrap_or_default());
        Self { follower, look: None, dry_run_cache: DryRunCache::None, ..self.clone() }
    }

    /// Returns this view with every read going to the server.
    pub fn not_following(&self) -> Self {
        Self { follower: None, ..self.clone() }
    }

    /// Starts to watch these objects: many of a kind together, and others by name.
    pub async fn follow<'a>(&self, targets: impl IntoIterator<Item = &'a ObjectRef>) {
        let Some(follower) = &self.follower else { return };
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        for target in targets.into_iter().filter(|target| target.resource.is_in_cluster()) {
            if !follower.targets.borrow().contains_key(target) {
                follower.targets.borrow_mut().insert(target.clone(), None);
                groups
                    .entry((&target.resource, target.namespace.as_deref()))
                    .or_default()
                    .push(target);
            }
        }
        let mut watches = Vec::new();
        for ((resource, namespace), group) in groups {
            let query = Query::new(resource, namespace);
            if group.len() >= WORTH_LISTING {
                watches.push((query, group));
            } else {
                watches
                    .extend(group.into_iter().map(|it| (query.clone().named(&it.name), vec![it])));
            }
        }
        watches.sort_by_key(|(_, group)| std::cmp::Reverse(group.len()));
        watches.truncate(MAX_WATCHES - follower.mirrors.borrow().len());
        let start = async |(query, group): (Query, Vec<&ObjectRef>)| {
            let mirror =
                Rc::new(self.reader.mirror(&query, group.len(), &follower.on_change).await?);
            let entries = group.into_iter().map(|target| (target.clone(), Some(mirror.clone())));
            follower.targets.borrow_mut().extend(entries);
            Some((query, mirror))
        };
        let started = k8s::each(watches, start).await;
        follower.mirrors.borrow_mut().extend(started.into_iter().flatten());
    }

    fn mirror_of(&self, target: &ObjectRef) -> Option<Rc<Mirror>> {
        let targets = self.follower.as_ref()?.targets.borrow();
        let (followed, mirror) = targets.get_key_value(target)?;
        let is_same_version = followed.resource.version == target.resource.version;
        mirror.clone().filter(|mirror| is_same_version && mirror.is_current())
    }

    pub fn is_following(&self, target: &ObjectRef) -> bool {
        self.mirror_of(target).is_some()
    }

    pub(super) fn followed(&self, target: &ObjectRef) -> Option<Option<Object>> {
        Some(self.mirror_of(target)?.get(&target.name))
    }

    /// Makes sure that what is followed is no older than `object`, which the server has returned.
    pub fn note_version(&self, target: &ObjectRef, object: &Object) {
        if let Some(mirror) = self.mirror_of(target) {
            mirror.note(object);
        }
    }

    /// Returns every object that may have changed since the last call. That includes all that were
    /// to be followed and cannot be.
    pub fn take_changes(&self) -> HashSet<ObjectRef> {
        let Some(follower) = &self.follower else { return HashSet::new() };
        let mut changed = HashSet::new();
        for (query, mirror) in follower.mirrors.borrow().iter() {
            let named = |name: String| query.resource.named(query.namespace.as_deref(), &name);
            changed.extend(mirror.take_changes().into_iter().map(named));
        }
        let targets = follower.targets.borrow();
        let unseen =
            targets.iter().filter(|(_, it)| !it.as_ref().is_some_and(|it| it.is_current()));
        changed.extend(unseen.map(|(target, _)| target.clone()));
        changed
    }

    /// Returns once anything that is followed may have changed since this last returned.
    pub async fn changed(&self) {
        match &self.follower {
            Some(follower) => follower.on_change.notified().await,
            None => std::future::pending().await,
        }
    }
}
