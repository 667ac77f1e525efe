//! Reads each object and each listing once, for as long as the run itself writes nothing.
//!
//! A look lasts for one preview, or for one decision of a step. What it has is as good as what was
//! read at its start: every write names the version that it was built on.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::OnceCell;

use super::View;
use crate::clients::k8s::{Query, Right};
use crate::error::Result;
use crate::model::object::{Object, ObjectRef};

type Listing = Rc<OnceCell<Vec<Object>>>;

#[derive(Default)]
pub struct Look {
    /// Each object, with the API version in which it was read.
    objects: RefCell<HashMap<ObjectRef, (String, Option<Object>)>>,
    listings: RefCell<HashMap<(String, bool), Listing>>,
}

impl Look {
    fn get(&self, target: &ObjectRef) -> Option<Option<Object>> {
        let objects = self.objects.borrow();
        let (version, object) = objects.get(target)?;
        (*version == target.resource.version).then(|| object.clone())
    }

    fn keep(&self, target: &ObjectRef, object: Option<&Object>) {
        // A read from AWS may miss a write, so there a second one means something.
        if target.resource.is_in_cluster() {
            let known = (target.resource.version.clone(), object.cloned());
            self.objects.borrow_mut().insert(target.clone(), known);
        }
    }
}

impl View {
    /// Returns this view, which from now on reads nothing twice within `look`.
    pub fn within(self, look: &Rc<Look>) -> Self {
        // A reviewer's refused reads look like answers, and each step has to learn of its own.
        Self { look: (!self.is_read_only).then(|| look.clone()), ..self }
    }

    /// Returns this view within a new look, unless it is within one already.
    pub fn looking_once(&self) -> Self {
        self.clone().within(&self.look.clone().unwrap_or_default())
    }

    /// Forgets all that the look has read, since some of it has proved out of date.
    pub fn look_again(&self) {
        if let Some(look) = &self.look {
            look.objects.take();
            look.listings.take();
        }
    }

    /// Reads objects as the cluster has them, with no layer on top.
    pub(super) async fn read_all(&self, targets: &[&ObjectRef]) -> Vec<Result<Option<Object>>> {
        let recall = |target: &&ObjectRef| {
            let known = self.followed(target).or_else(|| self.look.as_ref()?.get(target))?;
            self.log_right(|| Right::on("get", target));
            Some(known)
        };
        let known: Vec<_> = targets.iter().map(recall).collect();
        let unknown = targets.iter().zip(&known).filter(|(_, known)| known.is_none());
        let unknown: Vec<_> = unknown.map(|(target, _)| *target).collect();
        let mut read = self.read_anew(&unknown).await.into_iter();
        known.into_iter().filter_map(|known| known.map(Ok).or_else(|| read.next())).collect()
    }

    /// Asks the server, whatever is known already.
    pub(super) async fn read_anew(&self, targets: &[&ObjectRef]) -> Vec<Result<Option<Object>>> {
        let read = self.reader.get_all(targets).await;
        for (target, object) in targets.iter().zip(&read) {
            let Ok(object) = object else { continue };
            self.look.iter().for_each(|look| look.keep(target, object.as_ref()));
            object.iter().for_each(|object| self.note_version(target, object));
        }
        read
    }

    /// Lists objects as the cluster has them, with no layer on top.
    pub(super) async fn list_live(&self, query: &Query) -> Result<Vec<Object>> {
        let read = || self.fold(query, Vec::push);
        let Some(look) = &self.look else { return read().await };
        let listing = look.listings.borrow_mut().entry(query.identity()).or_default().clone();
        let objects = listing.get_or_try_init(read).await?.clone();
        self.log_right(|| Right::on_all("list", &query.resource, query.namespace.as_deref()));
        Ok(objects)
    }

    /// Notes the right to a request that was spared. A later run may have to send it.
    pub fn log_right(&self, right: impl FnOnce() -> Right) {
        if let Some(log) = &self.rights_log {
            log.add(vec![right()], false);
        }
    }
}
