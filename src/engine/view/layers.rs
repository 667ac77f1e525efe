//! Effects, indexed by the object that they change.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;

use crate::engine::Effect;
use crate::model::object::{ObjectRef, Resource};

/// A copy shares them until it gets one of its own.
#[derive(Clone)]
pub(super) struct Layers<T>(Rc<HashMap<Resource, HashMap<ObjectRef, Vec<T>>>>);

impl<T> Default for Layers<T> {
    fn default() -> Self {
        Self(Rc::default())
    }
}

impl<T: Clone> Layers<T> {
    pub fn push(&mut self, target: ObjectRef, layer: T) {
        let objects = Rc::make_mut(&mut self.0).entry(target.resource.clone()).or_default();
        // Most objects get one layer, and a vector would make room for four.
        objects.entry(target).or_insert_with(|| Vec::with_capacity(1)).push(layer);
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

    /// Returns the objects of one kind, or of all.
    pub fn targets(&self, resource: Option<&Resource>) -> impl Iterator<Item = &ObjectRef> {
        let of_kind = resource.and_then(|resource| self.0.get(resource));
        let of_all = resource.is_none().then(|| self.0.values()).into_iter().flatten();
        of_kind.into_iter().chain(of_all).flat_map(HashMap::keys)
    }
}

/// What each step previewed so far will do. A step sees only the steps that it needs.
#[derive(Default)]
pub struct Forecast {
    effects: RefCell<Layers<(usize, Effect)>>,
    /// The steps with any effect.
    acting: RefCell<FixedBitSet>,
    /// The steps with effects that last.
    changing: RefCell<FixedBitSet>,
}

impl Forecast {
    pub fn add<'a>(&self, step: usize, effects: impl IntoIterator<Item = &'a Effect>) {
        for effect in effects {
            self.effects.borrow_mut().push(effect.target.clone(), (step, effect.clone()));
            self.acting.borrow_mut().grow_and_insert(step);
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

    /// Returns the chosen objects that these steps change, of one kind or of any.
    pub(super) fn targets(
        &self,
        resource: Option<&Resource>,
        steps: &FixedBitSet,
        chosen: impl Fn(&ObjectRef) -> bool,
    ) -> Vec<ObjectRef> {
        if self.acting.borrow().is_disjoint(steps) {
            return Vec::new();
        }
        let layers = self.effects.borrow();
        let visible = |target: &&ObjectRef| {
            chosen(target) && layers.of(target).iter().any(|(step, _)| steps.contains(*step))
        };
        layers.targets(resource).filter(visible).cloned().collect()
    }
}
