//! The instances behind nodes, and their protection from scale-in.

use crate::clients::aws::Aws;
use crate::engine::{Change, Effect, Key, View};
use crate::error::Result;
use crate::features::nodes::aws::activity::Activities;
use crate::features::nodes::aws::instance::Instance;
use crate::features::nodes::aws::scaling_group::ScalingGroup;
use crate::features::nodes::codes::NODES_SHRUNK;
use crate::model::finding::Finding;
use crate::model::object::{Object, ObjectRef, text};

/// Reads a group, including the changes that a preview has made to its instances.
pub async fn scaling_group(view: &View, name: &str) -> Result<Option<ScalingGroup>> {
    let Some(group) = view.get(&ScalingGroup::named(name)).await? else { return Ok(None) };
    let mut group = ScalingGroup::from(&group);
    let foresee = |instance: Instance| match view.foreseen(&instance.target()).pop() {
        Some(latest) => latest.after.as_ref().map(Instance::from),
        None => Some(instance),
    };
    group.status.instances = group.status.instances.into_iter().filter_map(foresee).collect();
    Ok(Some(group))
}

/// Returns the node's instance id, which is the end of `aws:///eu-west-1a/i-0123`.
pub fn instance_of(node: &Object) -> &str {
    text(&node["spec"]["providerID"]).rsplit('/').next().unwrap_or_default()
}

/// Returns the changes that protect the chosen instances, so that AWS cannot end them undrained.
pub fn protect(
    group: &ScalingGroup,
    scope: &Key,
    chosen: impl Fn(&Instance) -> bool,
) -> Vec<Change> {
    let open = group.in_service().filter(|it| !it.is_protected && chosen(it));
    open.map(|it| protection(it, true).within(scope)).collect()
}

/// Returns the changes that lift the protection which `done` has put on, and no one else's.
pub fn lift_protection(group: &ScalingGroup, scope: &Key, done: &[Effect]) -> Vec<Change> {
    let latest = |it: &Instance| done.iter().rfind(|effect| effect.target == it.target());
    let ours = group
        .in_service()
        .filter(|it| it.is_protected && latest(it).is_some_and(|it| it.after.is_some()));
    ours.map(|it| protection(it, false).within(scope)).collect()
}

fn protection(instance: &Instance, is_protected: bool) -> Change {
    let after = Instance { is_protected, ..instance.clone() }.object();
    let verb = if is_protected { "protect" } else { "stop protecting" };
    Change::aws(&instance.target(), Some(instance.object()), Some(after)).called(verb)
}

/// Reports a group that had `size` nodes, and looks whole with fewer. An autoscaler lowers the
/// desired size when instances fail to come.
pub async fn shrunk(
    aws: &Aws,
    group: &ScalingGroup,
    subject: ObjectRef,
    size: usize,
) -> Result<Finding> {
    let mut cause = format!(
        "its desired size has fallen from {size} to {}, and the new nodes have not all come",
        group.status.desired
    );
    cause.extend(
        Activities::of(aws, &group.name).await?.launch_failure().map(|why| format!("; {why}")),
    );
    let remedy = "raise the size again once instances can be had, or roll back";
    Ok(Finding::new(NODES_SHRUNK, subject, cause, remedy))
}
