//! Workloads and their configuration, grouped by what they are and who owns them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::owner::Tool;
use super::pods::PodGroups;
use super::workloads::{Recognised, WorkloadSummary};
use crate::model::object::items;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    pub name: String,
    pub namespace: String,
    pub owner: Tool,
    pub evidence: String,
    /// The running versions of a recognised component. There are several during a rollout.
    pub versions: Vec<String>,
    /// The component's chart, or `None` if the component is not recognised.
    pub chart: Option<ChartInfo>,
    pub workloads: Vec<String>,
    /// The ConfigMaps and Secrets that they read.
    pub config: BTreeSet<String>,
    /// The workloads. The one that runs the main image comes first.
    #[serde(skip)]
    pub(super) members: Vec<WorkloadSummary>,
}

impl Component {
    /// Whether it has a known chart, and an owner that a plan can take it from.
    pub(super) fn is_adoptable(&self) -> bool {
        matches!(self.owner, Tool::HandInstalled | Tool::EksAddOn) && self.chart.is_some()
    }
}

#[derive(Serialize)]
pub struct ChartInfo {
    pub name: String,
    pub repo: Option<String>,
    /// The chart version that matches what is running, if that can be known.
    pub version: Option<String>,
}

/// Groups workloads into components. Recognised ones come first, led by the hand-installed ones.
pub fn group(mut workloads: Vec<WorkloadSummary>, pod_groups: &PodGroups) -> Vec<Component> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut known_apps = BTreeMap::new();
    workloads.sort_by_key(|workload| workload.recognised.is_none());
    for workload in workloads {
        let WorkloadSummary { target, owner, app, recognised, .. } = &workload;
        let (name, unit) = match recognised {
            Some(it) => (&it.known.name, owner.unit.as_ref().or(it.instance.as_ref())),
            None => (owner.unit.as_ref().or(app.as_ref()).unwrap_or(&target.name), None),
        };
        let namespace = target.namespace.clone().unwrap_or_default();
        let mut key = (recognised.is_none(), owner.tool, namespace, name.clone(), unit.cloned());
        // A workload that is labelled as part of a recognised one belongs to it, whatever it runs.
        if owner.tool == Tool::HandInstalled
            && let Some(app) = app
        {
            let app_key = (target.namespace.clone(), app.clone());
            if recognised.is_some() {
                known_apps.insert(app_key, key.clone());
            } else {
                key = known_apps.get(&app_key).cloned().unwrap_or(key);
            }
        }
        groups.entry(key).or_default().push(workload);
    }
    let component = |((_, owner, namespace, name, _), mut members): (_, Vec<WorkloadSummary>)| {
        members.sort_by_key(|member| {
            member.recognised.as_ref().map_or(2, |it| u8::from(it.main.is_none()))
        });
        let first = &members[0];
        let versions = versions(&members, pod_groups);
        let chart =
            first.recognised.as_ref().map(|Recognised { known, chart_label, .. }| ChartInfo {
                name: known.chart.clone(),
                repo: known.repo.clone(),
                version: known.chart_version(chart_label.as_deref(), &versions),
            });
        let uses = members.iter().flat_map(|member| &member.uses);
        Component {
            name,
            namespace,
            owner,
            evidence: first.owner.evidence.clone(),
            versions,
            chart,
            workloads: members.iter().map(|member| member.target.to_string()).collect(),
            config: uses.map(|used| used.source.to_string()).collect(),
            members,
        }
    };
    groups.into_iter().map(component).collect()
}

/// Returns the versions that the pods run or, if no pod is visible, those in the pod template.
fn versions(members: &[WorkloadSummary], pod_groups: &PodGroups) -> Vec<String> {
    let mut versions = BTreeSet::new();
    for member in members {
        let Some(Recognised { known, main: Some(main), .. }) = &member.recognised else { continue };
        let mut running: Vec<_> = pod_groups
            .of(&member.target)
            .map(|it| items(&it.sample["spec"]["containers"]))
            .collect();
        if running.is_empty() {
            running.push(std::slice::from_ref(main));
        }
        versions.extend(running.into_iter().filter_map(|containers| known.version(containers)));
    }
    versions.into_iter().map(str::to_owned).collect()
}
