//! The live objects that a chart is fitted to. Each is read when a render first names it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;

use super::renders::Render;
use crate::engine::View;
use crate::error::{ErrorKind, Result};
use crate::features::helm::adopt::component::{Inventory, Member};
use crate::model::finding::CheckError;
use crate::model::object::document::Document;
use crate::model::object::meaning::canonical;
use crate::model::object::{Object, ObjectRef, Resource};

pub struct LiveObject {
    pub target: ObjectRef,
    pub object: Object,
    /// The canonical form, which is used for comparing.
    pub body: Value,
}

#[derive(Clone)]
pub enum Lookup {
    Found(Rc<LiveObject>),
    Absent,
    /// The user has no permission to read the object.
    Unknown,
}

pub struct Live<'a> {
    view: &'a View,
    pub namespace: &'a str,
    pub inventory: Inventory,
    known: RefCell<HashMap<ObjectRef, Lookup>>,
    /// The component's objects, as far as they are known by now.
    pub members: Vec<Rc<LiveObject>>,
}

impl LiveObject {
    fn new((target, object): Member) -> Rc<Self> {
        let body = canonical(&object, target.namespace.as_deref());
        Rc::new(Self { target, object, body })
    }
}

impl<'a> Live<'a> {
    /// Reads the inventory. `members` are the component's known objects, in the state to keep.
    pub async fn read(view: &'a View, namespace: &'a str, members: Vec<Member>) -> Result<Self> {
        let members: Vec<_> = members.into_iter().map(LiveObject::new).collect();
        let known =
            members.iter().map(|it| (it.target.clone(), Lookup::Found(it.clone()))).collect();
        let inventory = Inventory::read(view, namespace).await?;
        Ok(Self { view, namespace, inventory, known: RefCell::new(known), members })
    }

    /// Finds the live object that has a rendered object's name.
    pub async fn find_by_name(&self, document: &Document) -> Result<Lookup> {
        match self.view.locate(document, Some(self.namespace)).await {
            Ok(target) => self.get(&target).await,
            Err(CheckError::Finding(_)) => Ok(Lookup::Absent),
            Err(CheckError::Error(error)) => Err(error),
        }
    }

    async fn get(&self, target: &ObjectRef) -> Result<Lookup> {
        if let Some(known) = self.known.borrow().get(target) {
            return Ok(known.clone());
        }
        let lookup = match self.view.get(target).await {
            Err(error) if error.kind == ErrorKind::Forbidden => Lookup::Unknown,
            object => object?
                .map_or(Lookup::Absent, |it| Lookup::Found(LiveObject::new((target.clone(), it)))),
        };
        self.known.borrow_mut().insert(target.clone(), lookup.clone());
        Ok(lookup)
    }

    pub fn exists(&self, target: &ObjectRef) -> bool {
        self.inventory.unreadable.contains(&target.resource)
            || self.inventory.objects.iter().any(|(known, _)| known == target)
    }

    /// Adds the objects that a render names, and what belongs with the workloads among them.
    pub async fn add_members(&mut self, render: &Render) -> Result<()> {
        for object in &render.objects {
            let lookup = self.find_by_name(&object.document).await?;
            self.add(lookup);
        }
        let workloads = self.members.iter().filter(|it| it.target.resource.is_workload());
        let workloads: Vec<_> =
            workloads.map(|it| (it.target.clone(), it.object.clone())).collect();
        let mut targets: Vec<_> =
            self.inventory.component(&workloads).iter().map(|it| it.0.clone()).collect();
        // Read a Secret only if the chart adopts it. An object with a hook's name is never adopted.
        targets.retain(|target| {
            target.resource != Resource::secrets()
                && !render.hooks.iter().any(|hook| hook.is(target))
        });
        for lookup in crate::clients::k8s::each(&targets, |target| self.get(target)).await {
            self.add(lookup?);
        }
        Ok(())
    }

    fn add(&mut self, lookup: Lookup) {
        if let Lookup::Found(object) = lookup
            && self.members.iter().all(|member| member.target != object.target)
        {
            self.members.push(object);
        }
    }
}
