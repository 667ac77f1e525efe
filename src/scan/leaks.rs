//! What the load balancer controller has left in AWS for Ingresses that are gone.

use std::collections::BTreeSet;

use super::reader::Reader;
use crate::features::ingress::alb;
use crate::features::ingress::aws::{group_parts, removal_advice, tagged_groups};
use crate::features::ingress::codes::INGRESS_LEAKED;
use crate::model::finding::Finding;
use crate::model::object::Object;
use crate::support::text::some_of;

const LEAKS: &str = "leaked load balancers";

/// Lists the Ingress groups tagged in AWS. `--namespace` skips named groups, which may span others.
pub async fn ingress_groups(reader: &Reader<'_>) -> BTreeSet<String> {
    let Some(aws) = reader.view.aws() else { return BTreeSet::new() };
    let mut groups = reader.attempt(LEAKS, tagged_groups(aws).await).unwrap_or_default();
    if let Some(namespace) = reader.namespace {
        if groups.iter().any(|group| !group.contains('/')) {
            reader.leave_out("leaked load balancers of named groups");
        }
        groups.retain(|group| group.split_once('/').is_some_and(|(own, _)| own == namespace));
    }
    groups
}

pub async fn check(
    reader: &Reader<'_>,
    mut groups: BTreeSet<String>,
    ingresses: &[Object],
) -> Vec<Finding> {
    let Some(aws) = reader.view.aws() else { return Vec::new() };
    for ingress in ingresses {
        let asked = alb::setting(ingress, "group.name").map(str::to_owned);
        for group in
            alb::finalizer_groups(ingress).into_iter().chain(asked).chain([alb::own_group(ingress)])
        {
            groups.remove(&group);
        }
    }
    let mut findings = Vec::new();
    for group in groups {
        let parts = reader.attempt(LEAKS, group_parts(aws, &aws.cluster, &group, &[]).await);
        let Some(parts) = parts.filter(|parts| !parts.is_empty()) else { continue };
        let (subject, why) = if group.contains('/') {
            (format!("ingress/{group}"), "this Ingress is gone")
        } else {
            (format!("ingress-group/{group}"), "this group has no Ingress any more")
        };
        let cause = format!("{why}; left in AWS: {}", some_of(&parts, 12));
        let remedy = format!("if nothing uses them, {}", removal_advice(&parts, "", &aws.region));
        findings.push(Finding::new(INGRESS_LEAKED, subject, cause, remedy));
    }
    findings
}
