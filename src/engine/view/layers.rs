//! Effects, indexed by the object that they change.

use std::cell::RefCell;
use std::collections::HashMap;

use fixedbitset::FixedBitSet;

use crate::engine::Effect;
use crate::model::object::{ObjectRef, Resource};

#[derive(Clone)]
pub(super) struct Layers<T>(HashMap<Resource, HashMap<ObjectRef, Vec<T>>>);

impl<T> Default for Layers<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Layers<T> {
    pub fn push(&mut self, target: ObjectRef, layer: T) {
        self.0.entry(target.resource.clone()).or_default().entry(target).or_default().push(layer);
    }

    pub fn of(&self, target: &ObjectRef) -> &[T] {
        self.0
            .get(&target.resource)
            .and_then(|objects| objects.get(target))
            .map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(HashMap::values).flatten()
    }

    pub fn targets<'a>(
        &'a self,
        resource: &Resource,
    ) -> impl Iterator<Item = &'a ObjectRef> + use<'a, T> {
        self.0.get(resource).into_iter().flat_map(HashMap::keys)
    }
}

/// What each step previewed so far will do. A step sees only the steps that it needs.
#[derive(Default)]
pub struct Forecast {
    effects: RefCell<Layers<(usize, Effect)>>,
    /// The steps with effects that last.
    changing: RefCell<FixedBitSet>,
}

impl Forecast {
    pub fn add<'a>(&self, step: usize, effects: impl IntoIterator<Item = &'a Effect>) {
        for effect in effects {
            self.effects.borrow_mut().push(effect.target.clone(), (step, effect.clone()));
            if !effect.is_transient() {
                self.changing.borrow_mut().grow_and_insert(step);
            }
        }
    }

    pub(super) fn has_changes(&self, steps: &FixedBitSet) -> bool {
        !self.changing.borrow().is_disjoint(steps)
    }

    pub(super) fn of(&self, target: &ObjectRef, steps: &FixedBitSet) -> Vec<Effect> {
        let layers = self.effects.borrow();
        let visible = layers.of(target).iter().filter(|(step, _)| steps.contains(*step));
        visible.map(|(_, effect)| effect.clone()).collect()
    }

    pub(super) fn targets(&self, resource: &Resource, steps: &FixedBitSet) -> Vec<ObjectRef> {
        let layers = self.effects.borrow();
        let visible =
            |target: &&ObjectRef| layers.of(target).iter().any(|(step, _)| steps.contains(*step));
        layers.targets(resource).filter(visible).cloned().collect()
    }
}
