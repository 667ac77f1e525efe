//! What the load balancer controller has left in AWS for Ingresses that are gone.

use std::collections::{BTreeMap, BTreeSet};

use super::reader::Reader;
use crate::clients::aws::Aws;
use crate::clients::k8s::Query;
use crate::features::ingress::alb::{self, Controller};
use crate::features::ingress::aws::{group_parts, removal_advice, tagged_groups};
use crate::features::ingress::codes::INGRESS_LEAKED;
use crate::model::finding::Finding;
use crate::model::object::Object;
use crate::support::text::some_of;

const LEAKS: &str = "leaked load balancers";

/// The Ingress groups that have resources in AWS.
#[derive(Default)]
pub struct TaggedGroups {
    /// They are filed by the cluster's name in their tags.
    groups: BTreeMap<String, BTreeSet<String>>,
    /// Whether there is no controller, so that the name is only that of the cluster in EKS.
    is_guess: bool,
}

/// Goes by the controller's `--cluster-name`, since another cluster's may use this one's EKS name.
pub async fn ingress_groups(reader: &Reader<'_>) -> TaggedGroups {
    let Some(aws) = reader.view.aws() else { return TaggedGroups::default() };
    let everywhere = Query::new(&Controller::resource(), None);
    let recognise = |deployment| Controller::recognise(&deployment);
    let Some(controllers) = reader.keep(LEAKS, everywhere, recognise).await else {
        return TaggedGroups::default();
    };
    let is_guess = controllers.is_empty();
    let mut names = BTreeSet::from_iter(is_guess.then_some(aws.cluster.as_str()));
    for controller in &controllers {
        let name = controller.cluster_name();
        if name.is_none() {
            let cause = format!("the --cluster-name of {} is not in its spec", controller.target);
            reader.note(LEAKS, cause, true);
        }
        names.extend(name);
    }
    let mut groups = BTreeMap::new();
    for name in names {
        groups.insert(name.to_owned(), groups_in_scope(reader, aws, name).await);
    }
    TaggedGroups { groups, is_guess }
}

/// `--namespace` skips named groups, which may span others.
async fn groups_in_scope(reader: &Reader<'_>, aws: &Aws, cluster: &str) -> BTreeSet<String> {
    let mut groups = reader.attempt(LEAKS, tagged_groups(aws, cluster).await).unwrap_or_default();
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
    tagged: TaggedGroups,
    ingresses: &[Object],
) -> Vec<Finding> {
    let Some(aws) = reader.view.aws() else { return Vec::new() };
    let mut in_use = BTreeSet::new();
    for ingress in ingresses {
        in_use.extend(alb::finalizer_groups(ingress));
        in_use.extend(alb::setting(ingress, "group.name").map(str::to_owned));
        in_use.insert(alb::own_group(ingress));
    }
    let mut findings = Vec::new();
    let mut doubtful = Vec::new();
    for (cluster, groups) in &tagged.groups {
        for group in groups.difference(&in_use) {
            let parts = reader.attempt(LEAKS, group_parts(aws, cluster, group, &[]).await);
            let Some(parts) = parts.filter(|parts| !parts.is_empty()) else { continue };
            if tagged.is_guess {
                doubtful.push(group);
                continue;
            }
            let (subject, why) = if group.contains('/') {
                (format!("ingress/{group}"), "this Ingress is gone")
            } else {
                (format!("ingress-group/{group}"), "this group has no Ingress any more")
            };
            let cause = format!("{why}; left in AWS: {}", some_of(&parts, 12));
            let remedy = format!(
                "if nothing uses them, and no other cluster's controller is called `{cluster}` too, {}",
                removal_advice(&parts, "", &aws.region)
            );
            findings.push(Finding::new(INGRESS_LEAKED, subject, cause, remedy));
        }
    }
    if !doubtful.is_empty() {
        let cause = format!(
            "no controller here shows that the name `{}` is this cluster's; AWS has resources with it in the tag elbv2.k8s.aws/cluster for {}, so find out whether another cluster uses them",
            aws.cluster,
            some_of(doubtful, 12)
        );
        reader.note(LEAKS, cause, true);
    }
    findings
}
