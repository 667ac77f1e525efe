//! What the stand-in keeps in AWS for one group of Ingresses.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use super::groups::{key, setting};
use super::{Circumstances, ELB};
use crate::lab::aws::{Account, xml_values};

/// The values of the controller's tags.
pub struct Tags<'a> {
    pub cluster: &'a str,
    pub group: &'a str,
    pub role: &'a str,
}

/// The order is that in which they are deleted.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Balancer { scheme: String },
    TargetGroup,
    SecurityGroup,
}

/// A resource's kind and its role. A load balancer with another scheme is another resource.
pub type Part = (Kind, String);

/// Each resource with the reply to its creation.
#[derive(Default)]
pub struct Stack(BTreeMap<Part, String>);

/// Returns the resources that these members need, or why they cannot be deployed.
pub fn model(members: &[(&Value, Value)]) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    for (ingress, _) in members {
        if setting(ingress, "listen-ports").is_some_and(|it| it.parse::<Value>().is_err()) {
            return Err(format!("ingress: {}: failed to parse listen-ports", key(ingress)));
        }
        parts.push((Kind::TargetGroup, format!("{}-web:80", key(ingress))));
    }
    let shared = |name| members.iter().find_map(|(ingress, _)| setting(ingress, name));
    let balancer =
        |scheme: Option<&str>| Kind::Balancer { scheme: scheme.unwrap_or("internal").to_owned() };
    if !members.is_empty() {
        let imposed = members.iter().find_map(|(_, params)| params["scheme"].as_str());
        parts.push((balancer(imposed.or(shared("scheme"))), "LoadBalancer".into()));
        parts.push((Kind::SecurityGroup, "ManagedLBSecurityGroup".into()));
    }
    if shared("enable-frontend-nlb") == Some("true") {
        parts.push((balancer(shared("frontend-nlb-scheme")), "FrontendNlb".into()));
        parts.push((Kind::TargetGroup, "FrontendNlb-tg-TCP-80".into()));
    }
    Ok(parts)
}

/// Makes something in moto with the controller's tags.
pub fn create(
    account: &Account,
    action: &str,
    Tags { cluster, group, role }: Tags<'_>,
    fields: &[(&str, &str)],
) -> Result<String, String> {
    let (service, prefix, mut fields) = match action {
        "CreateSecurityGroup" => (
            "ec2",
            "TagSpecification.1.Tag",
            [fields, &[("TagSpecification.1.ResourceType", "security-group")]].concat(),
        ),
        _ => (ELB, "Tags.member", fields.to_vec()),
    };
    let tags = [
        ("elbv2.k8s.aws/cluster", cluster),
        ("ingress.k8s.aws/stack", group),
        ("ingress.k8s.aws/resource", role),
    ];
    let names = [1, 2, 3].map(|at| ["Key", "Value"].map(|part| format!("{prefix}.{at}.{part}")));
    for ([key_field, value_field], (key, value)) in names.iter().zip(tags) {
        fields.extend([(key_field.as_str(), key), (value_field.as_str(), value)]);
    }
    account.try_moto(service, action, &fields)
}

fn first(xml: &str, element: &str) -> String {
    xml_values(xml, element).into_iter().next().unwrap_or_default()
}

impl Stack {
    /// Makes the parts that are missing, and deletes those that are not wanted.
    pub fn deploy(
        &mut self,
        (account, aws): (&Account, &Circumstances),
        [cluster, group]: [&str; 2],
        wanted: &[Part],
    ) -> Result<(), String> {
        for part @ (kind, role) in wanted {
            if !self.0.contains_key(part) {
                self.0.insert(part.clone(), make(account, kind, Tags { cluster, group, role })?);
            }
        }
        for (part, made) in self.0.clone().iter().filter(|(part, _)| !wanted.contains(part)) {
            delete(account, aws, &part.0, made)?;
            self.0.remove(part);
        }
        Ok(())
    }

    /// Returns the DNS names, with that of a frontend NLB last.
    pub fn addresses(&self) -> Vec<String> {
        let of = |wanted| self.0.iter().find(|((_, role), _)| role == wanted);
        let balancers = ["LoadBalancer", "FrontendNlb"].into_iter().filter_map(of);
        balancers.map(|(_, made)| first(made, "DNSName")).collect()
    }
}

fn make(account: &Account, kind: &Kind, tags: Tags<'_>) -> Result<String, String> {
    // moto makes the DNS name from this one, and no two worlds may share an address.
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = &*format!("k8s-{}", COUNT.fetch_add(1, Ordering::SeqCst));
    match kind {
        Kind::Balancer { scheme } => {
            let subnet = first(&account.try_moto("ec2", "DescribeSubnets", &[])?, "subnetId");
            let fields = [("Name", name), ("Scheme", scheme), ("Subnets.member.1", &subnet)];
            create(account, "CreateLoadBalancer", tags, &fields)
        }
        Kind::TargetGroup => {
            create(account, "CreateTargetGroup", tags, &[("Name", name), ("TargetType", "lambda")])
        }
        Kind::SecurityGroup => {
            let fields = [("GroupName", name), ("GroupDescription", "managed")];
            create(account, "CreateSecurityGroup", tags, &fields)
        }
    }
}

fn delete(
    account: &Account,
    aws: &Circumstances,
    kind: &Kind,
    made: &str,
) -> Result<String, String> {
    let elb = |action, fields: &[(&str, &str)]| aws.call(account, ELB, action, fields);
    match kind {
        Kind::Balancer { .. } => {
            let off = [
                ("LoadBalancerArn", &*first(made, "LoadBalancerArn")),
                ("Attributes.member.1.Key", "deletion_protection.enabled"),
                ("Attributes.member.1.Value", "false"),
            ];
            elb("ModifyLoadBalancerAttributes", &off)?;
            elb("DeleteLoadBalancer", &off[..1])
        }
        Kind::TargetGroup => {
            elb("DeleteTargetGroup", &[("TargetGroupArn", &first(made, "TargetGroupArn"))])
        }
        Kind::SecurityGroup => aws
            .call(account, "ec2", "DeleteSecurityGroup", &[("GroupId", &first(made, "groupId"))])
            .map_err(|error| format!("failed to delete securityGroup: {error}")),
    }
}
