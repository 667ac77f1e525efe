//! The IAM statements of both steps.

use std::collections::BTreeSet;

use super::aws::AccessEntry;
use crate::clients::aws::Grant;
use crate::clients::k8s::Eks;
use crate::engine::GrantContext;

/// Returns the statements to read who has access, and by which means.
fn to_read_access(eks: &Eks) -> Vec<Grant> {
    let reads = [
        "eks:DescribeAccessEntry",
        "eks:DescribeFargateProfile",
        "eks:DescribeNodegroup",
        "eks:ListAccessEntries",
        "eks:ListAssociatedAccessPolicies",
        "eks:ListFargateProfiles",
        "eks:ListNodegroups",
    ];
    let parts = ["access-entry", "fargateprofile", "nodegroup"].map(|kind| eks.part(kind, "*"));
    let principals = ["role/*", "user/*"].map(|kind| eks.sibling("iam", kind));
    vec![
        Grant::on(&reads, [eks.arn.clone()].into_iter().chain(parts)),
        Grant::on(&["iam:GetRole", "iam:GetUser"], principals),
        Grant::reads(&["sts:GetCallerIdentity"]),
    ]
}

/// Returns the statements to check an edit of aws-auth, or its undo.
pub fn to_check_lockouts(eks: &Eks) -> Vec<Grant> {
    let mut grants = to_read_access(eks);
    grants.push(Grant::on(&["iam:ListInstanceProfilesForRole"], [eks.sibling("iam", "role/*")]));
    grants
}

/// Returns the statements to switch the mode, and to write the entries that the preview has shown.
pub fn to_move(cx: &GrantContext<'_>) -> Vec<Grant> {
    let eks = cx.eks;
    let entries =
        cx.effects.iter().filter(|effect| effect.target == AccessEntry::of(&effect.target.name));
    let principals: BTreeSet<_> = entries.clone().map(|effect| &effect.target.name).collect();
    let of_nodes = entries.filter(|it| it.after.as_ref().is_some_and(AccessEntry::is_for_nodes));
    let on_cluster =
        ["eks:DescribeUpdate", "eks:ListUpdates", "eks:TagResource", "eks:UpdateClusterConfig"];
    let on_entries = [
        "eks:AssociateAccessPolicy",
        "eks:DeleteAccessEntry",
        "eks:TagResource",
        "eks:UpdateAccessEntry",
    ];
    let creation =
        Grant::on(&["eks:CreateAccessEntry"], principals.first().map(|_| eks.arn.clone()));
    let mut grants = to_read_access(eks);
    grants.extend([
        Grant::on(&on_cluster, [eks.arn.clone()]),
        Grant::on(&on_entries, principals.iter().filter_map(|arn| entry_pattern(eks, arn))),
        creation.only_if("ArnEquals", "eks:principalArn", &principals),
        Grant::on(&["iam:PassRole"], of_nodes.map(|effect| effect.target.name.clone())),
    ]);
    grants
}

/// An entry's ARN has its principal's kind, account and name, and then an id of its own.
fn entry_pattern(eks: &Eks, principal: &str) -> Option<String> {
    let (start, resource) = principal.rsplit_once(':')?;
    let (kind, name) = (resource.split('/').next()?, resource.rsplit('/').next()?);
    Some(eks.part("access-entry", &format!("{kind}/{}/{name}/*", start.rsplit(':').next()?)))
}
