//! The IAM statements for a release and its undo, and for asking which add-on keeps an object.

use super::addon::AddonSpec;
use crate::clients::aws::Grant;
use crate::clients::k8s::Eks;
use crate::engine::{Effect, Rules};
use crate::model::object::provenance::has_eks_marks;

pub struct KeeperRules;

impl Rules for KeeperRules {
    fn grants_for_effect(&self, eks: &Eks, effect: &Effect) -> Vec<Grant> {
        if effect.before.as_ref().is_some_and(has_eks_marks) { to_look_up(eks) } else { Vec::new() }
    }
}

fn to_look_up(eks: &Eks) -> Vec<Grant> {
    vec![
        Grant::on(&["eks:ListAddons"], [eks.arn.clone()]),
        Grant::reads(&["eks:DescribeAddonVersions"]),
    ]
}

/// IAM cannot limit a creation to one name, and an association gets its id only when it is made.
pub fn to_release(eks: &Eks, name: &str, spec: &AddonSpec) -> Vec<Grant> {
    let cluster = || eks.arn.clone();
    let addon = || eks.part("addon", &format!("{name}/*"));
    let associations = || eks.part("podidentityassociation", "*");
    let writes = ["eks:DeleteAddon", "eks:UpdateAddon"];
    let associated = spec.pod_identities.iter().map(|identity| &identity.role);
    let roles = Vec::from_iter(spec.service_account_role.iter().chain(associated).cloned());
    let mut grants = to_look_up(eks);
    grants.extend([
        Grant::on(&["eks:DescribeAddon"], [addon()]),
        Grant::on(&["eks:DescribePodIdentityAssociation"], [associations()]),
        Grant::on(&["eks:CreateAddon"], [cluster()]),
        Grant::on(&writes, [addon()]),
        Grant::on(&["iam:GetRole", "iam:PassRole"], roles),
    ]);
    if !spec.tags.is_empty() {
        grants.push(Grant::on(&["eks:TagResource"], [cluster(), addon()]));
    }
    if !spec.pod_identities.is_empty() {
        let on_cluster = ["eks:CreatePodIdentityAssociation", "eks:ListPodIdentityAssociations"];
        grants.extend([
            Grant::on(&on_cluster, [cluster()]),
            // IAM checks a call about an add-on against the associations that it owns too.
            Grant::on(&["eks:CreateAddon", writes[0], writes[1]], [associations()]),
        ]);
    }
    grants
}
