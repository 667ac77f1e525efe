//! Finds the nodes that use a role. A Node does not name its role, so when unsure it counts.

use std::fmt::Display;

use jiff::Timestamp;

use super::aws::{ManagedRole, fargate_roles, instance_profiles, nodegroup_roles};
use super::aws_auth::{Mapping, NodeKind, Principal};
use crate::clients::aws::{Aws, AwsError};
use crate::clients::k8s::Query;
use crate::engine::View;
use crate::model::object::provenance::NODEGROUP_LABEL;
use crate::model::object::{Object, Resource, items, text};

/// Names what may sign in with `mapping`, now or when it next starts a node. If the mapping is known
/// to date from `added`, what has done without it since before then does not need it.
pub async fn relying_on(view: &View, mapping: &Mapping, added: Option<Timestamp>) -> Vec<String> {
    let (Some(kind), Ok(role)) = (mapping.node_kind(), mapping.arn.parse::<Principal>()) else {
        return Vec::new();
    };
    let Ok(nodes) = view.list(&Query::new(&Resource::nodes(), None)).await else {
        return vec!["nodes that could not be listed".to_owned()];
    };
    let nodes_outside = |groups: &[ManagedRole]| {
        let users = nodes.iter().filter(|node| may_use(node, kind, groups, added));
        Vec::from_iter(users.map(|node| format!("node/{}", node.name())))
    };
    // A group that is scaled to zero has no Node, so only AWS can rule it out.
    let unseen = |why: &dyn Display| {
        let groups = added.is_none().then(|| format!("groups without nodes ({why})"));
        groups.into_iter().chain(nodes_outside(&[])).collect()
    };
    let Some(aws) = view.aws() else { return unseen(&"only `cluster.eks` shows them") };
    let users = async {
        let mut groups = nodegroup_roles(aws).await?;
        if kind == NodeKind::Fargate {
            groups.extend(fargate_roles(aws).await?);
        }
        let managed = groups.iter().filter(|group| role.is(&group.arn)).map(ToString::to_string);
        let users = Vec::from_iter(managed.chain(nodes_outside(&groups)));
        if users.is_empty() { launchers(aws, &role, added).await } else { Ok(users) }
    };
    users.await.unwrap_or_else(|error| unseen(&error))
}

/// Names the role's instance profiles. A self-managed group and Karpenter both need one.
async fn launchers(
    aws: &Aws,
    role: &Principal,
    added: Option<Timestamp>,
) -> Result<Vec<String>, AwsError> {
    let mut profiles = instance_profiles(aws, &role.name).await?;
    profiles.retain(|(_, created)| added.is_none_or(|added| *created >= added.as_second()));
    let launcher = |(name, _)| format!("whatever starts nodes with the instance profile {name}");
    Ok(profiles.into_iter().map(launcher).collect())
}

/// Whether the node may use the role. A node of one of `groups` is judged by its group instead.
fn may_use(
    node: &Object,
    kind: NodeKind,
    groups: &[ManagedRole],
    added: Option<Timestamp>,
) -> bool {
    let is_fargate = node.label("eks.amazonaws.com/compute-type") == Some("fargate");
    let group = node.label(NODEGROUP_LABEL);
    let ready_since = (items(&node["status"]["conditions"]).iter())
        .find(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        .and_then(|ready| text(&ready["lastTransitionTime"]).parse::<Timestamp>().ok());
    is_fargate == (kind == NodeKind::Fargate)
        && !groups.iter().any(|managed| Some(managed.owner.as_str()) == group)
        && ready_since.zip(added).is_none_or(|(ready, added)| ready >= added)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_counts_unless_it_provably_has_another_role() {
        let node = |label: &str, value: &str| -> Object {
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-02T00:00:00Z"});
            let labels = json!({format!("eks.amazonaws.com/{label}"): value});
            json!({"metadata": {"labels": labels}, "status": {"conditions": [ready]}}).into()
        };
        let (managed, fargate) = (node("nodegroup", "a"), node("compute-type", "fargate"));
        let uses = |node, kind, added: &str| may_use(node, kind, &[], added.parse().ok());
        assert!(uses(&managed, NodeKind::Windows, "") && !uses(&managed, NodeKind::Fargate, ""));
        assert!(uses(&fargate, NodeKind::Fargate, "") && !uses(&fargate, NodeKind::Linux, ""));
        assert!(uses(&managed, NodeKind::Linux, "2026-01-01T00:00:00Z"));
        assert!(!uses(&managed, NodeKind::Linux, "2026-01-03T00:00:00Z"));
        let group = ManagedRole { owner: "a".into(), arn: "role".into(), kind: NodeKind::Linux };
        assert!(!may_use(&managed, NodeKind::Linux, &[group], None));
    }
}
