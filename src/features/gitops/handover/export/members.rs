//! Which live objects make up a component that has no chart.

use std::collections::HashSet;

use k8s_openapi::api::batch::v1::CronJob;
use serde_json::json;

use super::{Selection, clean};
use crate::clients::helm::Release;
use crate::clients::k8s::{self, Query, Served};
use crate::engine::{View, is_automatic};
use crate::error::{ErrorKind, Result};
use crate::features::gitops::kinds;
use crate::features::helm::adopt::component::{Inventory, Member};
use crate::model::object::config::needs_of;
use crate::model::object::ownership::Ownership;
use crate::model::object::provenance::managing_tool;
use crate::model::object::selection::template;
use crate::model::object::{Object, ObjectRef, Resource, text};

/// The built-in kinds without a namespace that a component may bring, apart from those that its
/// workloads lead to.
const CLASSES: [&str; 5] =
    ["CSIDriver", "IngressClass", "PriorityClass", "RuntimeClass", "StorageClass"];

pub(super) struct Members {
    pub objects: Vec<Member>,
    /// The kind and the name of each object whose replicas an autoscaler sets.
    pub scaled: HashSet<(String, String)>,
    /// The kinds that could not be listed.
    pub unchecked: Vec<String>,
}

impl Selection {
    /// Returns what has the labels, and what its workloads use or are served by alone.
    pub(super) async fn members(&self, view: &View) -> Result<Members> {
        let namespace = self.namespace.as_str();
        let cron_jobs = Query::new(&Resource::of::<CronJob>(), Some(namespace));
        let (survey, mut inventory, cron_jobs) = futures::try_join!(
            view.survey_anew(Some(namespace), self.selector.as_ref()),
            Inventory::read(view, namespace),
            view.list(&cron_jobs),
        )?;
        let mut unchecked = survey.unchecked.clone();
        unchecked.extend(inventory.unreadable.iter().map(Resource::to_string));
        let cluster_wide = self.cluster_wide(view, &mut unchecked).await?;

        let runners = inventory
            .of_kind(Resource::is_workload)
            .cloned()
            .chain(cron_jobs.iter().map(as_workload));
        let (workloads, others): (Vec<_>, Vec<_>) =
            runners.partition(|(target, it)| self.selects(it) && is_written_by_people(target, it));
        let shared: HashSet<_> = others.iter().flat_map(|(_, other)| needs_of(other)).collect();
        inventory.objects.retain(|(target, _)| !shared.contains(target));
        let related = inventory.component(&workloads).into_iter().chain(&cluster_wide);
        let related = related
            .filter(|(_, it)| managing_tool(it).is_none() && Release::claiming(it).is_none());

        let found = survey.objects().chain(&workloads).chain(related);
        let found = found.filter(|(target, object)| is_written_by_people(target, object));
        let mut targets: Vec<_> = found.map(|(target, _)| target).collect();
        targets.sort_by_cached_key(|it| (it.to_string(), it.resource.group.clone()));
        targets.dedup();
        let mut objects = Vec::new();
        for (target, live) in targets.iter().zip(view.get_all(targets.iter().copied()).await) {
            objects.extend(live?.map(|live| ((*target).clone(), live)));
        }
        let scaled = inventory.objects.iter().map(|(_, object)| &object["spec"]["scaleTargetRef"]);
        let scaled = scaled.map(|it| (text(&it["kind"]).to_owned(), text(&it["name"]).to_owned()));
        Ok(Members { objects, scaled: scaled.collect(), unchecked })
    }

    /// Returns the classes and the custom resources that have the labels and no namespace.
    async fn cluster_wide(&self, view: &View, unchecked: &mut Vec<String>) -> Result<Vec<Member>> {
        // A selector that asks for no label would take all of them.
        let asks = self.selector.as_ref().filter(|it| !it.matches(&json!({}).into()));
        let Some(selector) = asks else { return Ok(Vec::new()) };
        let is_wanted = |Served { resource, stored, .. }: &Served| {
            *stored
                && !resource.namespaced
                && (!resource.is_built_in() || CLASSES.contains(&&*resource.kind))
        };
        let mut seen = HashSet::new();
        let mut resources =
            Vec::from_iter(view.served(is_wanted).await?.into_iter().map(|it| it.resource));
        resources.retain(|resource| seen.insert(resource.clone()));
        let list = async |resource: &Resource| {
            view.list(&Query::new(resource, None).selecting(selector.clone()).metadata_only()).await
        };
        let mut members = Vec::new();
        for (resource, listed) in resources.iter().zip(k8s::each(&resources, list).await) {
            match listed {
                Ok(objects) => {
                    members.extend(objects.into_iter().map(|it| (resource.reference(&it), it)))
                }
                Err(error) if error.kind == ErrorKind::NotFound => {}
                Err(_) => unchecked.push(resource.to_string()),
            }
        }
        Ok(members)
    }

    fn selects(&self, workload: &Object) -> bool {
        let pod = || Object::from(template(workload).clone());
        self.selector.as_ref().is_none_or(|it| it.matches(workload) || it.matches(&pod()))
    }
}

/// Puts a CronJob in the shape of a workload, so that what it uses is found in the same way.
fn as_workload(job: &Object) -> Member {
    let mut shape = job.to_value();
    shape["spec"] = job["spec"]["jobTemplate"]["spec"].clone();
    (Resource::of::<CronJob>().reference(job), shape.into())
}

/// Whether an object says what someone wants, as opposed to what a program has made or recorded.
fn is_written_by_people(target: &ObjectRef, object: &Object) -> bool {
    let resource = &target.resource;
    let ownership = Ownership::of(object);
    let is_record = *resource == Resource::leases()
        || *resource == kinds::helm_charts()
        || target.name.starts_with("eks-migrate-")
        || object.label("owner") == Some("helm");
    !is_record
        && !is_automatic(target, object)
        && !object.is_terminating()
        && object.owner_references().is_empty()
        && (ownership.managers().next().is_none() || !ownership.managers().all(clean::is_program))
}
