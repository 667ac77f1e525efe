//! Finds the live objects that make up a component, starting from its workloads.

use std::collections::HashSet;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;

use crate::clients::k8s::{self, Query};
use crate::engine::{View, is_automatic};
use crate::error::{ErrorKind, Result};
use crate::model::object::config::needs_of;
use crate::model::object::selection::{self, selects, template};
use crate::model::object::{Object, ObjectRef, Resource, items, text};

pub type Member = (ObjectRef, Object);

const RBAC: &str = "rbac.authorization.k8s.io";
const IDENTITY_LABELS: [&str; 5] = [
    "app.kubernetes.io/part-of",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/name",
    "app",
    "k8s-app",
];

/// The objects that a component in one namespace could consist of.
pub struct Inventory {
    /// For roles, CRDs, ConfigMaps and Secrets, only the metadata is read.
    pub objects: Vec<Member>,
    /// The kinds that this user may not list.
    pub unreadable: Vec<Resource>,
}

pub fn role_bindings() -> Resource {
    Resource::of::<RoleBinding>()
}

pub fn is_binding(resource: &Resource) -> bool {
    resource.is(RBAC, &["RoleBinding", "ClusterRoleBinding"])
}

pub fn is_role(resource: &Resource) -> bool {
    resource.is(RBAC, &["Role", "ClusterRole"])
}

/// Returns the role that a binding grants.
pub fn role_of(binding: &Object) -> ObjectRef {
    let is_local = binding["roleRef"]["kind"] == "Role";
    let kind = if is_local { Resource::of::<Role>() } else { Resource::of::<ClusterRole>() };
    kind.named(binding.namespace(), text(&binding["roleRef"]["name"]))
}

/// Returns a binding's subjects as ServiceAccounts. A user or a group is `None`.
pub fn accounts_of(binding: &Object) -> impl Iterator<Item = Option<ObjectRef>> {
    items(&binding["subjects"]).iter().map(|subject| {
        let namespace = subject["namespace"].as_str().or(binding.namespace());
        let account = Resource::service_accounts().named(namespace, text(&subject["name"]));
        (subject["kind"] == "ServiceAccount").then_some(account)
    })
}

impl Inventory {
    pub async fn read(view: &View, namespace: &str) -> Result<Self> {
        let whole = [
            Resource::service_accounts(),
            Resource::of::<HorizontalPodAutoscaler>(),
            role_bindings(),
            Resource::of::<ClusterRoleBinding>(),
            Resource::of::<ValidatingWebhookConfiguration>(),
            Resource::of::<MutatingWebhookConfiguration>(),
            Resource::of::<APIService>(),
        ];
        let large = [
            Resource::config_maps(),
            Resource::secrets(),
            Resource::definitions(),
            Resource::of::<Role>(),
            Resource::of::<ClusterRole>(),
        ];
        let query = |resource| Query::new(&resource, Some(namespace));
        let whole = selection::workload_kinds()
            .into_iter()
            .chain(selection::selecting_kinds())
            .chain(whole);
        let queries: Vec<_> =
            whole.map(query).chain(large.map(|resource| query(resource).metadata_only())).collect();
        let mut inventory = Self { objects: Vec::new(), unreadable: Vec::new() };
        let listings = k8s::each(&queries, |query| view.list(query)).await;
        for (Query { resource, .. }, listed) in queries.iter().zip(listings) {
            match listed {
                Err(error) if error.kind == ErrorKind::Forbidden => {
                    inventory.unreadable.push(resource.clone())
                }
                listed => inventory
                    .objects
                    .extend(listed?.into_iter().map(|it| (resource.reference(&it), it))),
            }
        }
        Ok(inventory)
    }

    pub fn of_kind(&self, is_wanted: impl Fn(&Resource) -> bool) -> impl Iterator<Item = &Member> {
        self.objects.iter().filter(move |(target, _)| is_wanted(&target.resource))
    }

    /// Returns the objects that these workloads use, that serve only them, or have their labels.
    pub fn component(&self, workloads: &[Member]) -> Vec<&Member> {
        let is_ours = |target: &ObjectRef| workloads.iter().any(|(ours, _)| ours == target);
        let others: Vec<_> =
            self.of_kind(Resource::is_workload).filter(|(it, _)| !is_ours(it)).collect();
        let shared: HashSet<_> = others.iter().flat_map(|(_, other)| needs_of(other)).collect();
        let mut found: HashSet<_> = workloads.iter().flat_map(|(_, it)| needs_of(it)).collect();
        let labels: Vec<_> = (workloads.iter())
            .flat_map(|(_, it)| {
                IDENTITY_LABELS.into_iter().filter_map(|key| Some((key, it.label(key)?)))
            })
            .filter(|&(key, value)| others.iter().all(|(_, other)| other.label(key) != Some(value)))
            .collect();
        let is_labelled =
            |object: &Object| labels.iter().any(|&(key, value)| object.label(key) == Some(value));
        for (target, object) in &self.objects {
            let resource = &target.resource;
            let selects = |(_, workload): &Member| selects(resource, object, template(workload));
            let scales = |(workload, _): &Member| {
                let scaled = &object["spec"]["scaleTargetRef"];
                scaled["kind"] == *workload.resource.kind && scaled["name"] == *workload.name
            };
            let serves_us = !resource.is_workload()
                && workloads.iter().any(|workload| selects(workload) || scales(workload))
                && !others.iter().copied().any(selects);
            let goes_by_label = !is_binding(resource)
                && (resource.namespaced
                    || is_role(resource)
                    || *resource == Resource::definitions());
            if is_ours(target) || serves_us || (goes_by_label && is_labelled(object)) {
                found.insert(target.clone());
            }
        }
        found.retain(|target| !shared.contains(target) && target.name != "default");
        self.add_callers(&mut found);
        self.add_rights(&mut found);
        let is_member = |(target, object): &&Member| {
            let is_part_of_kubernetes = is_role(&target.resource)
                && object.annotation("rbac.authorization.kubernetes.io/autoupdate").is_some();
            found.contains(target)
                && !is_automatic(target, object)
                && !is_part_of_kubernetes
                && object.controller().is_none()
        };
        self.objects.iter().filter(is_member).collect()
    }

    /// Adds the webhooks and API services that lead to the component's Services.
    fn add_callers(&self, found: &mut HashSet<ObjectRef>) {
        for (target, object) in &self.objects {
            let webhooks =
                items(&object["webhooks"]).iter().map(|it| &it["clientConfig"]["service"]);
            let mut called = webhooks.chain([&object["spec"]["service"]]).map(|service| {
                selection::services().named(service["namespace"].as_str(), text(&service["name"]))
            });
            if called.any(|service| found.contains(&service)) {
                found.insert(target.clone());
            }
        }
    }

    /// Adds bindings that name only the component's accounts, and roles that only those grant.
    fn add_rights(&self, found: &mut HashSet<ObjectRef>) {
        let (ours, others): (Vec<_>, Vec<_>) =
            self.of_kind(is_binding).partition(|(_, binding)| {
                let mut accounts = accounts_of(binding).peekable();
                accounts.peek().is_some()
                    && accounts.all(|it| it.is_some_and(|it| found.contains(&it)))
            });
        found.extend(ours.iter().flat_map(|(target, binding)| [target.clone(), role_of(binding)]));
        for (_, binding) in others {
            found.remove(&role_of(binding));
        }
    }
}
