//! What the rules may look at when they judge an effect. Each listing is read only once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::OnceCell;

use crate::clients::k8s::Query;
use crate::engine::{Change, Effect, Survey, View};
use crate::error::{ErrorKind, Result};
use crate::model::object::{Object, ObjectRef, Resource};

/// The surveys that have been made, by namespace. A rollback shares them between its items.
#[derive(Default)]
pub struct Surveys(RefCell<HashMap<Option<String>, Rc<SurveySlot>>>);

type SurveySlot = OnceCell<Rc<Survey>>;

impl Surveys {
    pub async fn of(&self, view: &View, namespace: Option<&str>) -> Result<Rc<Survey>> {
        let slot = self.0.borrow_mut().entry(namespace.map(str::to_owned)).or_default().clone();
        slot.get_or_try_init(async || view.survey(namespace).await.map(Rc::new)).await.cloned()
    }
}

type Listings = HashMap<(Resource, Option<String>), Rc<[Object]>>;

pub struct Scene<'a> {
    /// The cluster just before the changes.
    pub view: &'a View,
    /// Whether the changes are a rollback's.
    pub is_undo: bool,
    surveys: &'a Surveys,
    effects: HashMap<ObjectRef, Effect>,
    listings: RefCell<Listings>,
}

impl<'a> Scene<'a> {
    pub(super) fn new(view: &'a View, is_undo: bool, surveys: &'a Surveys) -> Self {
        Self { view, is_undo, surveys, effects: HashMap::new(), listings: RefCell::default() }
    }

    pub(super) fn stage(&mut self, changes: &[&mut Change]) {
        let effects = changes.iter().flat_map(|change| &change.effects);
        self.effects = effects.map(|effect| (effect.target.clone(), effect.clone())).collect();
    }

    /// Returns the effects of all the changes that are made together.
    pub fn effects(&self) -> impl Iterator<Item = &Effect> {
        self.effects.values()
    }

    /// Returns the metadata of everything in a namespace, or in the cluster.
    pub async fn survey(&self, namespace: Option<&str>) -> Result<Rc<Survey>> {
        self.surveys.of(self.view, namespace).await
    }

    /// Lists a kind as it is before the changes. A kind that the cluster lacks has no objects.
    pub async fn list(&self, resource: &Resource, namespace: Option<&str>) -> Result<Rc<[Object]>> {
        let key = (resource.clone(), namespace.map(str::to_owned));
        if let Some(known) = self.listings.borrow().get(&key) {
            return Ok(known.clone());
        }
        let listed = match self.view.actual().list(&Query::new(resource, namespace)).await {
            Err(error) if error.kind == ErrorKind::NotFound => Vec::new(),
            listed => listed?,
        };
        Ok(self.listings.borrow_mut().entry(key).or_insert(listed.into()).clone())
    }

    /// Returns all objects of a kind as they will be after the changes.
    pub fn after(&self, resource: &Resource, before: &[Object]) -> Vec<Object> {
        let stays = |object: &&Object| !self.effects.contains_key(&resource.reference(object));
        let changed = self.effects().filter(|effect| effect.target.resource == *resource);
        let changed = changed.filter_map(|effect| effect.after.as_ref());
        before.iter().filter(stays).chain(changed).cloned().collect()
    }
}
