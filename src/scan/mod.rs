//! Looks at a cluster that has no plan yet: who owns what, and what is wrong now.
//!
//! It only reads. Each kind is listed once, in pages, and only a summary of each object is kept.

mod access;
mod account;
mod addons;
mod budgets;
mod components;
pub mod draft;
mod ingresses;
mod known;
mod leaks;
mod namespaces;
mod owner;
mod pods;
mod reader;
mod releases;
mod stale;
mod workloads;

use std::collections::HashSet;

use serde::Serialize;

use crate::engine::View;
use crate::features::config_rollout::codes::CONFIG_MAYBE_STALE;
use crate::features::ingress::alb;
use crate::features::ingress::codes::INGRESS_STUCK;
use crate::model::finding::Finding;
use crate::model::object::{Object, ObjectRef};
use reader::Reader;

pub use account::{AwsSummary, OutdatedGroup, SpotCandidate};
pub use components::Component;
pub use known::KnownComponents;
pub use owner::Tool;
pub use reader::Unchecked;

#[derive(Serialize)]
pub struct Scan {
    /// The namespace that was scanned, or `None` for all of them.
    pub namespace: Option<String>,
    pub components: Vec<Component>,
    /// All findings are warnings, because a scan changes nothing.
    pub findings: Vec<Finding>,
    pub aws: Option<AwsSummary>,
    pub unchecked: Vec<Unchecked>,
    /// Whether the scan could see neither workloads nor pods, and has nothing else to report.
    #[serde(skip)]
    pub is_blind: bool,
    #[serde(skip)]
    stale_workloads: Vec<ObjectRef>,
    /// The load balancer controller's Ingresses that still use the class annotation.
    #[serde(skip)]
    old_class_ingresses: Vec<ObjectRef>,
}

impl Scan {
    /// Scans the cluster. It cannot fail: what cannot be read is listed as unchecked.
    pub async fn of(view: &View, namespace: Option<&str>, table: &KnownComponents) -> Self {
        let reader = &Reader::new(view, namespace);
        // Read the tags first, so that a load balancer made in between is not taken for a leak.
        let tagged = leaks::ingress_groups(reader).await;
        let ingresses = ingresses::read(reader).await;
        let mut workloads = workloads::read(reader, table).await;
        let pod_groups = pods::read(reader).await;
        let aws = account::read(reader, &workloads, &pod_groups).await;

        let mut findings = releases::check(reader, &mut workloads).await;
        findings.extend(access::check(reader, aws.as_ref()).await);
        if let Some(ingresses) = &ingresses {
            findings.extend(ingresses::check(reader, ingresses).await);
            findings.extend(leaks::check(reader, tagged, ingresses).await);
        }
        let ingresses = ingresses.unwrap_or_default();
        let is_stuck = |ingress: &&Object| {
            let target = alb::ingresses().reference(ingress);
            findings.iter().any(|it| it.code == INGRESS_STUCK && it.subject.is_about(&target))
        };
        let stuck: Vec<_> =
            ingresses.iter().filter(|it| it.is_terminating()).filter(is_stuck).collect();
        findings.extend(namespaces::check(reader, &stuck).await);
        pods::note_other_pods(reader, &workloads, &pod_groups);
        let stale = stale::check(reader, &workloads, &pod_groups).await;
        findings.extend(stale.findings);
        findings.extend(budgets::check(reader, &workloads, &pod_groups).await);
        let mut seen = HashSet::new();
        findings.retain(|finding| seen.insert(finding.identity()));

        let mut components = components::group(workloads, &pod_groups);
        addons::mark_released(view, &mut components).await;

        Self {
            namespace: namespace.map(str::to_owned),
            is_blind: pod_groups.are_unknown
                && components.is_empty()
                && findings.is_empty()
                && aws.is_none(),
            components,
            findings: findings.into_iter().map(Finding::into_warning).collect(),
            aws,
            unchecked: reader.unchecked(),
            stale_workloads: stale.certain,
            old_class_ingresses: ingresses::to_reclass(&ingresses),
        }
    }

    /// Returns how many findings are problems, and how many are only guesses.
    pub fn tally(&self) -> (usize, usize) {
        let guesses = self.findings.iter().filter(|it| it.code == CONFIG_MAYBE_STALE).count();
        (self.findings.len() - guesses, guesses)
    }

    /// Whether there is anything to draft a plan for.
    pub fn has_drafts(&self) -> bool {
        self.adoptable().next().is_some()
            || self.spot_candidates().next().is_some()
            || self.outdated_groups().next().is_some()
            || !(self.stale_workloads.is_empty() && self.old_class_ingresses.is_empty())
    }

    fn adoptable(&self) -> impl Iterator<Item = &Component> {
        self.components.iter().filter(|it| it.is_adoptable())
    }

    fn outdated_groups(&self) -> impl Iterator<Item = &OutdatedGroup> {
        self.aws.iter().flat_map(|aws| aws.outdated_groups.iter().flatten())
    }

    fn spot_candidates(&self) -> impl Iterator<Item = &SpotCandidate> {
        self.aws.iter().flat_map(|aws| aws.on_demand_groups.iter().flatten())
    }
}
