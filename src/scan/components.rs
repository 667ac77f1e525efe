//! Workloads and their configuration, grouped by what they are and who owns them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::owner::Tool;
use super::pods::PodGroups;
use super::workloads::{Recognised, Workload};
use crate::model::object::items;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    pub name: String,
    pub namespace: String,
    pub owner: Tool,
    pub evidence: String,
    /// Of a recognised one. There are several while it rolls out.
    pub versions: Vec<String>,
    /// `None` unless it is recognised.
    pub chart: Option<Chart>,
    pub workloads: Vec<String>,
    /// The ConfigMaps and Secrets that they read.
    pub config: BTreeSet<String>,
    /// The one that runs the main image comes first.
    #[serde(skip)]
    pub(super) members: Vec<Workload>,
}

#[derive(Serialize)]
pub struct Chart {
    pub name: String,
    pub repo: Option<String>,
    /// The one that matches what runs, if that can be known.
    pub version: Option<String>,
}

/// Those that are recognised come first, and among them those that no tool looks after.
pub fn group(mut workloads: Vec<Workload>, pod_groups: &PodGroups) -> Vec<Component> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut known_apps = BTreeMap::new();
    workloads.sort_by_key(|workload| workload.recognised.is_none());
    for workload in workloads {
        let Workload { target, owner, app, recognised, .. } = &workload;
        let (name, unit) = match recognised {
            Some(it) => (&it.known.name, owner.unit.as_ref().or(it.instance.as_ref())),
            None => (owner.unit.as_ref().or(app.as_ref()).unwrap_or(&target.name), None),
        };
        let namespace = target.namespace.clone().unwrap_or_default();
        let mut key = (recognised.is_none(), owner.tool, namespace, name.clone(), unit.cloned());
        // A workload that is labelled as part of a recognised one belongs to it, whatever it runs.
        if let Some(app) = app.clone().filter(|_| owner.tool == Tool::HandInstalled) {
            match recognised {
                Some(_) => drop(known_apps.insert((target.namespace.clone(), app), key.clone())),
                None => {
                    key = known_apps.get(&(target.namespace.clone(), app)).cloned().unwrap_or(key)
                }
            }
        }
        groups.entry(key).or_default().push(workload);
    }
    let component = |((_, owner, namespace, name, _), mut members): (_, Vec<Workload>)| {
        members.sort_by_key(|member| {
            member.recognised.as_ref().map_or(2, |it| u8::from(it.main.is_none()))
        });
        let first = &members[0];
        let versions = versions(&members, pod_groups);
        let chart = first.recognised.as_ref().map(|Recognised { known, chart_label, .. }| Chart {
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

/// What the pods run or, where there are none to be seen, what they would.
fn versions(members: &[Workload], pod_groups: &PodGroups) -> Vec<String> {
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
