//! Deletes the old group. EKS then removes its role from aws-auth unless another managed group has
//! it, which cuts off any self-managed node that has it too.

use crate::clients::k8s::Query;
use crate::engine::{Change, Context, Decision, Reversibility, View};
use crate::error::Result;
use crate::features::access::aws_auth::{self, AuthMap};
use crate::features::nodes::aws::nodegroup::Nodegroup;
use crate::features::nodes::codes::{SPOT_ROLE_UNMAPPED, SPOT_SHARED_ROLE};
use crate::model::finding::{Checked, Finding};
use crate::model::object::provenance::NODEGROUP_LABEL;
use crate::model::object::{Object, Resource};
use crate::support::text::some_of;

pub async fn delete(
    cx: &Context<'_>,
    old: &Nodegroup,
    new: &Nodegroup,
    decision: &mut Decision,
) -> Checked<()> {
    let mut saved = old.clone();
    saved.status.role_was_mapped = Some(is_mapped(cx.view, &old.spec.node_role).await?);
    decision.findings.extend(shared_role(cx, old, new).await?);
    let loss = format!("{}: without it, a rollback has nowhere to move the pods", old.target());
    decision.changes.push(Change {
        reversibility: Reversibility::Irreversible(loss),
        ..Change::aws(&old.target(), Some(saved.object()), None)
    });
    Ok(())
}

/// Reports self-managed nodes that may share the role. Only EC2 knows, so all are assumed to.
async fn shared_role(
    cx: &Context<'_>,
    old: &Nodegroup,
    new: &Nodegroup,
) -> Checked<Option<Finding>> {
    let mut nodes = cx.view.list(&Query::new(&Resource::nodes(), None)).await?;
    // Fargate and Auto Mode nodes have roles of their own kind.
    let is_managed = |node: &Object| {
        node.label(NODEGROUP_LABEL).is_some()
            || matches!(node.label("eks.amazonaws.com/compute-type"), Some("fargate" | "auto"))
    };
    nodes.retain(|node| !is_managed(node));
    if nodes.is_empty() {
        return Ok(None);
    }
    let role = &old.spec.node_role;
    for name in cx.view.require_aws(cx.step)?.nodegroup_names().await? {
        let group = cx.view.get(&Nodegroup::named(&name)).await?.as_ref().map(Nodegroup::from);
        let keeps_it = |it: &Nodegroup| it.spec.node_role == *role && !it.is_being_deleted();
        if name != old.name && name != new.name && group.as_ref().is_some_and(keeps_it) {
            return Ok(None);
        }
    }
    let nodes = some_of(nodes.iter().map(Object::name), 3);
    let finding = |cause| {
        let remedy = "give the self-managed nodes a role of their own, if they do not have one";
        Finding::new(SPOT_SHARED_ROLE, old.target(), cause, remedy)
    };
    Ok(Some(if new.spec.node_role == *role {
        finding(format!(
            "{role} will stay mapped only while `{}` exists, and {nodes} may use it",
            new.name
        ))
        .into_warning()
    } else {
        finding(format!("EKS unmaps {role} with its last managed group, and {nodes} may use it"))
    }))
}

/// Reports a role that the new group needs, if EKS unmapped it when the run deleted the old group.
pub async fn check_unmapped(cx: &Context<'_>, new: &Nodegroup) -> Result<Option<Finding>> {
    let role = &new.spec.node_role;
    let done = cx.done_so_far();
    let groups = done.iter().filter(|effect| Nodegroup::is_at(&effect.target));
    let mut groups = groups.filter_map(|effect| effect.before.as_ref()).map(Nodegroup::from);
    let had_it =
        groups.any(|old| old.status.role_was_mapped == Some(true) && old.spec.node_role == *role);
    if !had_it || is_mapped(cx.view, role).await? {
        return Ok(None);
    }
    let cause = "it left aws-auth with the old group, so the nodes that use it are being cut off";
    let remedy = "map it again at once, to `system:bootstrappers` and `system:nodes`";
    Ok(Some(Finding::new(SPOT_ROLE_UNMAPPED, role, cause, remedy)))
}

async fn is_mapped(view: &View, role: &str) -> Result<bool> {
    // aws-auth lists a role without its IAM path.
    let pathless = role.split_once('/').zip(role.rsplit('/').next());
    let arn =
        pathless.map_or_else(|| role.to_owned(), |((head, _), name)| format!("{head}/{name}"));
    let config_map = view.get(&aws_auth::location()).await?;
    Ok(AuthMap::read(config_map.as_deref()).is_ok_and(|map| map.lookup(&arn).is_some()))
}
