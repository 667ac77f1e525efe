//! Pods that outlive a ConfigMap or a Secret which they need to start.

use std::collections::{HashMap, HashSet};

use super::pods::Pod;
use super::workload::Workloads;
use crate::clients::k8s::{self, Query, RightsLog};
use crate::engine::View;
use crate::error::{ErrorKind, Result};
use crate::features::nodes::codes::{DRAIN_CONFIG_MISSING, DRAIN_CONFIG_UNCHECKED};
use crate::model::finding::Finding;
use crate::model::object::ObjectRef;
use crate::model::object::config::used_by;
use crate::model::object::health::is_ready;

pub async fn check(view: &View, leaving: &[&Pod], workloads: &Workloads) -> Result<Vec<Finding>> {
    let mut seen = HashSet::new();
    let serving = leaving.iter().filter(|pod| is_ready(pod)).filter_map(|pod| workloads.of(pod));
    let mut needed: HashMap<_, Vec<(&str, ObjectRef)>> = HashMap::new();
    for workload in serving.filter(|it| seen.insert(&it.name)) {
        for used in used_by(&workload.object).into_iter().filter(|it| it.required) {
            let place = (used.source.resource.clone(), used.source.namespace.clone());
            needed.entry(place).or_default().push((&workload.name, used.source));
        }
    }
    // A drain has to run without the right to list Secrets, so that is not asked for.
    let view = view.clone().logging_rights(&RightsLog::default());
    let listings = k8s::each(needed.keys(), async |(kind, namespace)| {
        view.list(&Query::new(kind, namespace.as_deref()).metadata_only()).await
    });
    let mut findings = Vec::new();
    for (((kind, _), needs), listing) in needed.iter().zip(listings.await) {
        let present = match listing {
            Err(error) if error.kind == ErrorKind::Forbidden => {
                let cause = "you may not list them, so it is not known whether evicted pods can start again";
                let remedy =
                    "have someone who may run `migrate scan`, which reports the missing ones";
                findings.push(Finding::new(
                    DRAIN_CONFIG_UNCHECKED,
                    kind.to_string(),
                    cause,
                    remedy,
                ));
                continue;
            }
            listing => listing?,
        };
        let present: HashSet<_> = present.iter().map(|it| it.name()).collect();
        for (workload, source) in needs.iter().filter(|(_, it)| !present.contains(&*it.name)) {
            let cause =
                format!("{source} is gone, so the replacement of an evicted pod cannot start");
            findings.push(Finding::new(
                DRAIN_CONFIG_MISSING,
                *workload,
                cause,
                "make it again first",
            ));
        }
    }
    findings.sort_by_cached_key(|it| (it.subject.to_string(), it.cause.clone()));
    Ok(findings)
}
