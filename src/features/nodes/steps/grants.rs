//! The IAM statements of the steps that replace machines. Each write is limited to the groups that it names.

use super::replace::Replace;
use super::spot::in_place::{Group, InPlace};
use crate::clients::aws::Grant;
use crate::engine::GrantContext;
use crate::error::{Error, Result};
use crate::features::nodes::aws::nodegroup::Nodegroup;
use crate::features::nodes::drain::machines::scaling_group;

pub async fn to_replace(step: &Replace, cx: &GrantContext<'_>) -> Result<Vec<Grant>> {
    let eks = cx.eks;
    let [old, new] = [&step.old, &step.new].map(|name| eks.part("nodegroup", &format!("{name}/*")));
    let deleted = [new.clone()].into_iter().chain(step.delete_old.then(|| old.clone()));
    let mut grants = nodegroup_reads(cx);
    grants.extend([
        Grant::on(&["eks:CreateNodegroup"], [eks.arn.clone()]),
        Grant::on(&["eks:TagResource"], [eks.arn.clone(), new.clone()]),
        Grant::on(&["eks:DeleteNodegroup"], deleted),
        Grant::on(&["eks:DescribeUpdate", "eks:UpdateNodegroupConfig"], [old, new]),
        Grant::reads(&[
            "autoscaling:DescribeAutoScalingGroups",
            "autoscaling:DescribeAutoScalingInstances",
            "autoscaling:DescribeLifecycleHooks",
            "autoscaling:DescribeScalingActivities",
            "autoscaling:DescribeScheduledActions",
            "autoscaling:DescribeTrafficSources",
            "ec2:DescribeImages",
            "ec2:DescribeInstanceTypes",
            "ec2:DescribeLaunchTemplateVersions",
        ]),
        // EKS reads these on the caller's behalf.
        Grant::reads(&[
            "ec2:DescribeKeyPairs",
            "ec2:DescribeLaunchTemplates",
            "ec2:DescribeRouteTables",
            "ec2:DescribeSecurityGroups",
            "ec2:DescribeSubnets",
            "ec2:DescribeVpcs",
        ]),
    ]);
    let old = nodegroup(cx, &step.old).await?;
    // EKS names an Auto Scaling group after its node group, but once did not.
    let generated = old.iter().filter_map(|it| it.status.auto_scaling_group.clone());
    let generated = generated.chain([format!("eks-{}-*", step.new)]);
    grants.push(Grant::on(
        &["autoscaling:SetInstanceProtection"],
        generated.map(|it| group_arn(cx, &it)),
    ));
    let live = old.or(nodegroup(cx, &step.new).await?);
    if let Some(Nodegroup { spec, .. }) = live {
        // EKS reads these roles on the caller's behalf.
        let linked = eks.sibling("iam", "role/*AWSServiceRoleForAmazonEKSNodegroup");
        let roles = [spec.node_role.clone(), linked];
        grants.push(Grant::on(&["iam:GetRole", "iam:ListAttachedRolePolicies"], roles));
        grants.extend(to_launch(
            cx,
            spec.launch_template.and_then(|it| it.id),
            vec![spec.node_role],
        ));
    }
    Ok(grants)
}

pub async fn in_place(step: &InPlace, cx: &GrantContext<'_>) -> Result<Vec<Grant>> {
    let mut grants = vec![Grant::reads(&[
        "autoscaling:DescribeAutoScalingGroups",
        "autoscaling:DescribeAutoScalingInstances",
        "autoscaling:DescribeInstanceRefreshes",
        "autoscaling:DescribeScalingActivities",
        "ec2:DescribeInstanceTypes",
    ])];
    let name = match &step.subject {
        Group::ScalingGroup(name) => Some(name.clone()),
        Group::Nodegroup(name) => {
            grants.extend(nodegroup_reads(cx));
            nodegroup(cx, name).await?.and_then(|group| group.status.auto_scaling_group)
        }
    };
    let Some(name) = name else { return Ok(grants) };
    let Some(group) = scaling_group(cx.view, &name).await? else { return Ok(grants) };
    let managed = match (&step.subject, &group.status.nodegroup) {
        (Group::Nodegroup(name), _) | (_, Some(name)) => nodegroup(cx, name).await?,
        _ => None,
    };
    let roles = managed
        .map_or_else(|| cx.passed_roles.unwrap_or_default().to_vec(), |it| vec![it.spec.node_role]);
    if roles.is_empty() && cx.passed_roles.is_some() {
        return Err(Error::new(format!(
            "the Job must pass the role of the instances in {}, and only that; it is not known",
            group.target()
        ))
        .hint("name the role of their instance profile with `--node-role ARN`"));
    }

    let writes = [
        "autoscaling:SetInstanceProtection",
        "autoscaling:TerminateInstanceInAutoScalingGroup",
        "autoscaling:UpdateAutoScalingGroup",
    ];
    grants.push(Grant::on(&writes, [group_arn(cx, &name)]));
    grants.extend(to_launch(cx, group.spec.launch_template.id, roles));
    Ok(grants)
}

fn group_arn(cx: &GrantContext<'_>, name: &str) -> String {
    cx.eks.sibling("autoscaling", &format!("autoScalingGroup:*:autoScalingGroupName/{name}"))
}

async fn nodegroup(cx: &GrantContext<'_>, name: &str) -> Result<Option<Nodegroup>> {
    Ok(cx.view.get(&Nodegroup::named(name)).await?.as_ref().map(Nodegroup::from))
}

fn nodegroup_reads(GrantContext { eks, .. }: &GrantContext<'_>) -> Vec<Grant> {
    let resources = [eks.arn.clone(), eks.part("nodegroup", "*")];
    vec![Grant::on(&["eks:DescribeNodegroup", "eks:ListNodegroups"], resources)]
}

/// Returns what EKS and Auto Scaling check on the caller's behalf, before they launch instances.
fn to_launch(cx: &GrantContext<'_>, template: Option<String>, roles: Vec<String>) -> Vec<Grant> {
    let mut grants = vec![Grant::on(&["iam:PassRole"], roles)];
    if let Some(id) = template {
        let template = cx.eks.sibling("ec2", &format!("launch-template/{id}"));
        let on_ec2 = |action| Grant::on(&[action], [cx.eks.ec2_resources()]);
        grants.extend([
            on_ec2("ec2:RunInstances").only_if("ArnEquals", "ec2:LaunchTemplate", template),
            on_ec2("ec2:CreateTags").only_if("StringEquals", "ec2:CreateAction", "RunInstances"),
        ]);
    }
    grants
}
