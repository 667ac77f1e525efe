//! Predicts the deletion of an object, and of everything that is deleted with it.

use std::collections::HashSet;

use serde_json::Value;

use super::View;
use super::predict::rejection;
use crate::clients::k8s::{self, Method, Query, Request, WriteError};
use crate::engine::{Action, Change, Effect, Reversibility};
use crate::error::Result;
use crate::model::finding::Checked;
use crate::model::object::{Object, ObjectRef, Resource, Selector, text};

/// The metadata of every object in a namespace, or in the cluster.
#[derive(Default)]
pub struct Survey {
    pub objects: Vec<(ObjectRef, Object)>,
    /// The kinds and API groups that could not be listed.
    pub unchecked: Vec<String>,
    /// The UIDs that the objects name as their owners.
    owners: HashSet<String>,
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
        let mut survey = Survey { unchecked: catalog.broken.clone(), ..Survey::default() };
        for (resource, listed) in resources.iter().zip(k8s::each(&resources, list).await) {
            match listed {
                Ok(objects) => {
                    survey.objects.extend(objects.into_iter().map(|o| (resource.reference(&o), o)))
                }
                Err(_) => survey.unchecked.push(resource.to_string()),
            }
        }
        let owners = survey.objects.iter().flat_map(|(_, object)| object.owner_references());
        survey.owners = owners.map(|owner| text(&owner["uid"]).to_owned()).collect();
        Ok(survey)
    }

    /// Fails with a finding if the server would refuse this deletion.
    pub async fn try_removal(&self, request: &Request, object: &Object) -> Checked<()> {
        if self.is_foreseen(&request.target) {
            return Ok(());
        }
        match self.dry_run(request, Some(object)).await {
            Ok(_) => Ok(()),
            Err(WriteError::Failed(error)) if error.lacks_dry_run() => Ok(()),
            Err(WriteError::Failed(error)) => Err(rejection(&request.target, error)),
            Err(stale) => Err(stale.into_error(&request.target).into()),
        }
    }

    /// Says what deleting an object would lose for good, by the rules of all features.
    pub fn lost_by_deleting(&self, target: &ObjectRef, object: &Object) -> Result<Option<String>> {
        let deletion = Effect::new(target, Some(object.clone()), None, "");
        let worst = self.registry.reversibility_by_rules(&deletion)?;
        Ok(if let Some(Reversibility::Irreversible(loss)) = worst { Some(loss) } else { None })
    }

    /// Returns the deletion of `object`, with a saved copy of each of its dependents in `survey`.
    pub async fn propose_delete(
        &self,
        target: &ObjectRef,
        object: &Object,
        survey: &Survey,
        manager: &str,
    ) -> Checked<Change> {
        let request = Request::new(Method::Delete, target, Value::Null, manager);
        self.try_removal(&request, object).await?;
        let mut effects = vec![Effect::new(target, Some(object.clone()), None, manager)];
        let dependents = survey.deleted_with(target, object);
        for (target, saved) in dependents.iter().zip(self.get_all(dependents.clone()).await) {
            effects.extend(saved?.map(|saved| Effect::new(target, Some(saved), None, manager)));
        }
        Ok(Change::new(Action::Write(request), effects))
    }
}

impl Survey {
    /// Returns what Kubernetes deletes with an object and would not make again, owners first.
    fn deleted_with(&self, root: &ObjectRef, object: &Object) -> Vec<&ObjectRef> {
        if !root.resource.deletes_contents() && !self.owners.contains(object.uid()) {
            return Vec::new();
        }
        let contained = |target: &ObjectRef| {
            target.parent_namespace().as_ref() == Some(root)
                || target.resource.definition() == *root
        };
        let mut deleted = HashSet::from([object.uid()]);
        let mut dependents = Vec::new();
        loop {
            let orphaned = |object: &Object| {
                let owners = object.owner_references();
                !owners.is_empty()
                    && owners.iter().all(|owner| deleted.contains(text(&owner["uid"])))
            };
            let next: Vec<_> = (self.objects.iter())
                .filter(|(target, object)| {
                    !deleted.contains(object.uid()) && (contained(target) || orphaned(object))
                })
                .collect();
            if next.is_empty() {
                return dependents;
            }
            deleted.extend(next.iter().map(|(_, object)| object.uid()));
            dependents.extend(
                next.into_iter().filter(|(t, o)| !is_automatic(t, o)).map(|(target, _)| target),
            );
        }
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
        ("Endpoints", _) => {
            crate::model::object::ownership::Ownership::of(object).has("kube-controller-manager")
        }
        _ => false,
    }
}
