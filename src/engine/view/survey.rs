//! Lists everything in a namespace or in the cluster, to see what depends on what.

use std::collections::{HashMap, HashSet};

use super::View;
use crate::clients::k8s::{self, Query};
use crate::error::{ErrorKind, Result};
use crate::model::object::ownership::Ownership;
use crate::model::object::{Object, ObjectRef, Resource, Selector, text};

/// The metadata of every object in a namespace, or in the cluster.
#[derive(Default)]
pub struct Survey {
    pub objects: Vec<(ObjectRef, Object)>,
    /// The kinds and API groups that could not be listed.
    pub unchecked: Vec<String>,
    /// The positions of each owner's dependents, by its UID.
    dependents: HashMap<String, Vec<usize>>,
}

impl View {
    pub async fn survey(&self, namespace: Option<&str>) -> Result<Survey> {
        self.survey_with(namespace, None).await
    }

    pub async fn survey_with(
        &self,
        namespace: Option<&str>,
        labels: Option<Selector>,
    ) -> Result<Survey> {
        // The catalog is read again, since objects of a missed kind would be lost silently.
        let catalog = self.reader.catalog(&|_| false).await?;
        let served = self.served(|served| served.stored).await?;
        let mut seen = HashSet::new();
        let resources: Vec<_> = (served.iter().map(|served| &served.resource))
            .filter(|resource| {
                resource.kind != "Event" && (resource.namespaced || namespace.is_none())
            })
            .filter(|resource| seen.insert(*resource))
            .collect();
        let list = async |resource: &&Resource| {
            self.list(&Query::new(resource, namespace).selecting(labels.clone()).metadata_only())
                .await
        };
        // A metrics API only shows figures, so no object is missed while it is down.
        let broken = catalog.broken.iter().filter(|version| !version.contains("metrics.k8s.io/"));
        let mut survey = Survey { unchecked: broken.cloned().collect(), ..Survey::default() };
        for (resource, listed) in resources.iter().zip(k8s::each(&resources, list).await) {
            match listed {
                Ok(objects) => {
                    survey.objects.extend(objects.into_iter().map(|o| (resource.reference(&o), o)))
                }
                Err(error) if error.kind == ErrorKind::NotFound => {}
                Err(_) => survey.unchecked.push(resource.to_string()),
            }
        }
        for (at, (_, object)) in survey.objects.iter().enumerate() {
            for owner in object.owner_references() {
                survey.dependents.entry(text(&owner["uid"]).to_owned()).or_default().push(at);
            }
        }
        Ok(survey)
    }
}

impl Survey {
    pub fn dependents_of(
        &self,
        owner: &Object,
    ) -> impl Iterator<Item = &(ObjectRef, Object)> + use<'_> {
        self.dependents.get(owner.uid()).into_iter().flatten().map(|&at| &self.objects[at])
    }

    /// Returns the objects in a Namespace, or those of a CRD's kind.
    pub fn inside(&self, container: &ObjectRef) -> impl Iterator<Item = &(ObjectRef, Object)> {
        let all = if container.resource.deletes_contents() { &self.objects[..] } else { &[] };
        all.iter().filter(move |(target, _)| {
            target.parent_namespace().as_ref() == Some(container)
                || target.resource.definition() == *container
        })
    }

    /// Returns the objects that Kubernetes did not create by itself and is not already deleting.
    pub fn user_objects(&self) -> impl Iterator<Item = &(ObjectRef, Object)> {
        self.objects
            .iter()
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
