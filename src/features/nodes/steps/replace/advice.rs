//! Says what to change in the tool that keeps the old group, so that its next run undoes nothing.

use super::Replace;
use crate::features::nodes::aws::nodegroup::NodegroupSpec;
use crate::model::object::provenance::EKSCTL_NODEGROUP;

/// The old group and the new have the same role, template and maker, so `spec` may be of either.
pub fn reminder(step: &Replace, cluster: &str, spec: &NodegroupSpec) -> String {
    let Replace { old, new: name, .. } = step;
    let shared = shared_parts(spec);
    if spec.labels.contains_key(EKSCTL_NODEGROUP) {
        format!(
            "In eksctl's config file, take `{old}` out of `managedNodeGroups`. Do not run `eksctl delete nodegroup` on it, or delete its CloudFormation stack: the stack may own {shared}, which `{name}` uses."
        )
    } else {
        format!(
            "If Terraform keeps `{old}`, its next apply brings it back, and removing the block destroys {shared}, which `{name}` uses. So keep the block, and set {} in it, with no name prefix. Then run `terraform state rm ADDRESS` and `terraform import ADDRESS {cluster}:{name}` for its `aws_eks_node_group`, and see that `terraform plan` replaces nothing.",
            settings(step)
        )
    }
}

fn shared_parts(spec: &NodegroupSpec) -> String {
    let role = format!("the role {}", spec.node_role.rsplit('/').next().unwrap_or_default());
    match spec.launch_template.as_ref().and_then(|template| template.id.as_ref()) {
        Some(id) => format!("{role} and the launch template {id}"),
        None => role,
    }
}

/// Lists what the step has changed, by the names of Terraform's arguments.
fn settings(Replace { new, wanted, .. }: &Replace) -> String {
    let text = |value: &Option<String>| value.as_ref().map(|it| format!("{it:?}"));
    let all = [
        ("node_group_name", Some(format!("{new:?}"))),
        ("ami_type", text(&wanted.ami_type)),
        ("instance_types", wanted.instance_types.as_ref().map(|it| format!("{it:?}"))),
        ("capacity_type", text(&wanted.capacity_type)),
        ("version", text(&wanted.version)),
        ("release_version", text(&wanted.release_version)),
        ("launch_template.version", text(&wanted.template_version)),
    ];
    let set = all.into_iter().filter_map(|(name, value)| Some(format!("`{name} = {}`", value?)));
    set.collect::<Vec<_>>().join(", ")
}
