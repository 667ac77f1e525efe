//! The bridge: a temporary admin binding that administrators use as they move to access entries.
//!
//! An entry overrides aws-auth at once, cannot have `system:masters`, and gets its policy in a
//! second call. So it starts in a group that is bound to `cluster-admin` until it has the policy.

use std::time::Duration;

use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use serde_json::{Value, json};

use crate::model::object::{Object, ObjectRef, Resource};
use crate::support::digest::digest;

const PREFIX: &str = "eks-migrate-bridge-";
const RBAC: &str = "rbac.authorization.k8s.io";
/// The annotation that keeps the plan's `settle` on the binding, because a rollback has no plan.
const SETTLE: &str = "eks-migrate/settle";

pub(super) fn bindings() -> Resource {
    Resource::of::<ClusterRoleBinding>()
}

/// Returns the reference to a plan's binding. The group that it binds has the same name.
pub fn of(plan: &str) -> ObjectRef {
    bindings().named(None, &format!("{PREFIX}{}", &digest(plan)[..8]))
}

pub fn is_group(name: &str) -> bool {
    name.starts_with(PREFIX)
}

pub fn is_binding(target: &ObjectRef) -> bool {
    target.resource == bindings() && is_group(&target.name)
}

pub fn binding(target: &ObjectRef, settle: Duration) -> Value {
    let settle = humantime::format_duration(settle).to_string();
    json!({
        "apiVersion": target.resource.api_version(),
        "kind": target.resource.kind,
        "metadata": {"name": target.name, "annotations": {SETTLE: settle}},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": target.name}],
    })
}

pub fn settle(binding: &Object) -> Duration {
    binding
        .annotation(SETTLE)
        .and_then(|text| humantime::parse_duration(text).ok())
        .unwrap_or_default()
}
