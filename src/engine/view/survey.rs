//! Everything in a namespace or in the cluster as a view has it, to see what depends on what.

use std::collections::HashSet;
use std::rc::Rc;

use super::View;
use super::inventory::{Found, Indexed, Inventory, is_surveyed};
use crate::error::Result;
use crate::model::object::ownership::Ownership;
use crate::model::object::{Object, ObjectRef, Selector};

/// The metadata of every object in a namespace, or in the cluster.
pub struct Survey {
    live: Rc<Inventory>,
    /// The objects that the view shows differently.
    layered: HashSet<ObjectRef>,
    /// Those of them that it has.
    shown: Indexed,
    /// The kinds and API groups that could not be listed.
    pub unchecked: Vec<String>,
}

impl View {
    /// Makes a survey, or shares one of the last few seconds, since which the run has only deleted.
    pub async fn survey(&self, namespace: Option<&str>) -> Result<Survey> {
        let live = self.shared_inventory(namespace).await?;
        Ok(self.lay_over(live, namespace, None).await)
    }

    /// Makes a survey that is shared with no one.
    pub async fn survey_anew(
        &self,
        namespace: Option<&str>,
        labels: Option<&Selector>,
    ) -> Result<Survey> {
        let live = Rc::new(self.inventory(namespace, labels).await?);
        Ok(self.lay_over(live, namespace, labels).await)
    }

    async fn lay_over(
        &self,
        live: Rc<Inventory>,
        namespace: Option<&str>,
        labels: Option<&Selector>,
    ) -> Survey {
        self.log_rights_to(&live, namespace);
        let layered = self.layered_among(None, |target| {
            is_surveyed(&target.resource)
                && (namespace.is_none() || target.namespace.as_deref() == namespace)
        });
        let mut targets = Vec::from_iter(layered.iter().filter(|target| !self.shows_gone(target)));
        targets.sort_by_cached_key(ToString::to_string);
        let mut unchecked = live.unchecked.clone();
        let mut shown = Vec::new();
        for (target, object) in targets.iter().zip(self.get_all(targets.iter().copied()).await) {
            match object {
                Ok(object) => {
                    let object = object.filter(|it| labels.is_none_or(|labels| labels.matches(it)));
                    shown.extend(object.map(|object| ((*target).clone(), object)));
                }
                Err(_) if unchecked.contains(&target.resource.to_string()) => {}
                Err(_) => unchecked.push(target.resource.to_string()),
            }
        }
        Survey { live, layered, shown: Indexed::new(shown), unchecked }
    }
}

impl Survey {
    fn merged<'a>(
        &'a self,
        live: impl Iterator<Item = &'a Found>,
        shown: impl Iterator<Item = &'a Found>,
    ) -> impl Iterator<Item = &'a Found> {
        live.filter(|(target, _)| !self.layered.contains(target)).chain(shown)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Found> {
        self.merged(self.live.found.objects.iter(), self.shown.objects.iter())
    }

    pub fn dependents_of<'a>(
        &'a self,
        owner: &Object,
    ) -> impl Iterator<Item = &'a Found> + use<'a> {
        self.merged(
            self.live.found.dependents_of(owner.uid()),
            self.shown.dependents_of(owner.uid()),
        )
    }

    /// Returns the objects in a Namespace, or those of a CRD's kind.
    pub fn inside(&self, container: &ObjectRef) -> impl Iterator<Item = &Found> {
        let all = container.resource.deletes_contents().then(|| self.objects());
        all.into_iter().flatten().filter(move |(target, _)| {
            target.parent_namespace().as_ref() == Some(container)
                || target.resource.definition() == *container
        })
    }

    /// Returns the objects that Kubernetes did not create by itself and is not already deleting.
    pub fn user_objects(&self) -> impl Iterator<Item = &Found> {
        self.objects()
            .filter(|(target, object)| !is_automatic(target, object) && !object.is_terminating())
    }
}

/// Whether one of Kubernetes' own controllers made this, and would make it again.
pub fn is_automatic(target: &ObjectRef, object: &Object) -> bool {
    match (target.resource.kind.as_str(), target.name.as_str()) {
        ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt") => true,
        ("Pod" | "ReplicaSet" | "ControllerRevision" | "EndpointSlice", _) => {
            object.controller().is_some()
        }
        ("Job", _) => object.controller().is_some_and(|owner| owner.starts_with("cronjob/")),
        ("Endpoints", _) => Ownership::of(object).has("kube-controller-manager"),
        _ => false,
    }
}
