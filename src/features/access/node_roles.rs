//! Finds the nodes that use a role. A Node does not name its role, so when unsure it counts.

use jiff::Timestamp;

use super::aws::managed_node_roles;
use super::aws_auth::{Mapping, NodeKind, Principal};
use crate::clients::k8s::Query;
use crate::engine::View;
use crate::model::object::provenance::NODEGROUP_LABEL;
use crate::model::object::{Object, Resource, items, text};

/// Names the node groups and nodes that may sign in with `mapping`. If the mapping is known to date
/// from `added`, a node that has been ready since before then does not need it.
pub async fn relying_on(view: &View, mapping: &Mapping, added: Option<Timestamp>) -> Vec<String> {
    let (Some(kind), Ok(role)) = (mapping.node_kind(), mapping.arn.parse::<Principal>()) else {
        return Vec::new();
    };
    let Ok(nodes) = view.list(&Query::new(&Resource::nodes(), None)).await else {
        return vec!["nodes that could not be listed".to_owned()];
    };
    let groups = match view.aws() {
        Some(aws) => match managed_node_roles(aws).await {
            Ok(groups) => groups,
            // A group that is scaled to zero has no Node, so listing nodes would miss it.
            Err(error) if added.is_none() && kind != NodeKind::Fargate => {
                return vec![format!("node groups that could not be listed ({error})")];
            }
            Err(_) => Vec::new(),
        },
        None => Vec::new(),
    };
    let managed = groups.iter().filter(|(_, arn)| role.is(arn));
    let unknown = nodes.iter().filter(|node| may_use(node, kind, &groups, added));
    (managed.map(|(name, _)| format!("the node group {name}")))
        .chain(unknown.map(|node| format!("node/{}", node.name())))
        .collect()
}

/// Whether the node may use the role. A node of one of `groups` is judged by its group instead.
fn may_use(
    node: &Object,
    kind: NodeKind,
    groups: &[(String, String)],
    added: Option<Timestamp>,
) -> bool {
    let is_fargate = node.label("eks.amazonaws.com/compute-type") == Some("fargate");
    let group = node.label(NODEGROUP_LABEL);
    let ready_since = (items(&node["status"]["conditions"]).iter())
        .find(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        .and_then(|ready| text(&ready["lastTransitionTime"]).parse::<Timestamp>().ok());
    is_fargate == (kind == NodeKind::Fargate)
        && !groups.iter().any(|(name, _)| Some(name.as_str()) == group)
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
        assert!(!may_use(&managed, NodeKind::Linux, &[("a".into(), "role".into())], None));
    }
}
