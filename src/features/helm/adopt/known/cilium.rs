//! Cilium is the network: a wrong default or a clashing override stops every agent that restarts.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde_json::{Map, Value};

use super::KnownChart;
use crate::clients::helm::{Installation, values};
use crate::clients::k8s::Query;
use crate::error::Result;
use crate::features::helm::adopt::loss::{Adopted, Review};
use crate::features::helm::codes::{
    CILIUM_CONFIG_DORMANT, CILIUM_NODE_CONFIG_CLASH, CILIUM_UPGRADE_COMPATIBILITY,
};
use crate::model::finding::Finding;
use crate::model::object::container::image_parts;
use crate::model::object::meaning::is_cosmetic;
use crate::model::object::{FieldPath, Object, Resource, Selector, items, text};
use crate::support::text::{count, some_of};

const COMPATIBILITY: &str = "upgradeCompatibility";

pub struct Cilium;

#[async_trait(?Send)]
impl KnownChart for Cilium {
    fn check_values(&self, what: &Installation) -> Option<Finding> {
        let given = what
            .values
            .get(COMPATIBILITY)
            .filter(|given| !given.is_null() && !given.is_string())?;
        let cause = format!(
            "it is {given}, not text, so the chart cannot compare it; unquoted, 1.10 reads as 1.1"
        );
        let finding = Finding::new(
            CILIUM_UPGRADE_COMPATIBILITY,
            format!("values#{COMPATIBILITY}"),
            cause,
            "put it in quotes",
        );
        Some(finding.into_final())
    }

    async fn check(&self, review: &Review<'_>) -> Result<Vec<Finding>> {
        let agent = review.adopted.iter().find(|adopted| {
            adopted.target.resource.kind == "DaemonSet" && agent_image(&adopted.original).is_some()
        });
        let mut findings = node_config_clashes(review).await?;
        if let Some(agent) = agent {
            findings.extend(moving_defaults(review, agent).await);
            findings.extend(dormant_config(review, agent));
        }
        Ok(findings)
    }
}

fn agent_image(daemon_set: &Object) -> Option<&str> {
    let mut containers = items(&daemon_set["spec"]["template"]["spec"]["containers"]).iter();
    containers.find(|container| container["name"] == "cilium-agent")?["image"].as_str()
}

fn minor_version(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.trim_start_matches('v').split(['.', '-']).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Reports defaults that would change: without `upgradeCompatibility` the chart uses its newest.
async fn moving_defaults(review: &Review<'_>, agent: &Adopted<'_>) -> Option<Finding> {
    let trials = &review.trials;
    let given = &review.trials.what.values;
    let running = minor_version(image_parts(agent_image(&agent.original)?).1)?;
    let state = match given[COMPATIBILITY].as_str() {
        Some(set) if minor_version(set).is_some_and(|set| set <= running) => return None,
        Some(set) => format!("it is {set}"),
        None => "it is not set".to_owned(),
    };
    let running = format!("{}.{}", running.0, running.1);
    let pinned = values::with(given, &FieldPath::of([COMPATIBILITY]), running.as_str().into());
    let (volatile, pinned) = tokio::join!(trials.volatile(), trials.render(&pinned));
    let pinned = pinned?;
    let planned = trials.baseline().await?;
    let moves = volatile
        .differences(&pinned, &planned)
        .into_iter()
        .filter(|(_, change)| !is_cosmetic(&change.path));
    let moves: Vec<_> = moves
        .map(|(document, change)| {
            let show =
                |value: Option<Value>| value.map_or("unset".to_owned(), |value| value.to_string());
            match (document.kind.as_str(), change.path.0.is_empty()) {
                (kind, true) => format!(
                    "{kind} {} {}",
                    document.name,
                    if change.after.is_some() { "is added" } else { "goes" }
                ),
                ("ConfigMap", _) => format!(
                    "{} {} -> {}",
                    change.path.last_name(),
                    show(change.before),
                    show(change.after)
                ),
                (kind, _) => format!("{kind} {} {}", document.name, change.path),
            }
        })
        .collect();
    let subject = format!("values#{COMPATIBILITY}");
    let remedy = format!("set `{COMPATIBILITY}: \"{running}\"`, or the version first installed");
    let cause = format!(
        "{state} and Cilium {running} is running, so the defaults of a later version apply"
    );
    Some(match moves.as_slice() {
        [] => Finding::new(
            CILIUM_UPGRADE_COMPATIBILITY,
            subject,
            cause + ". None moves with this chart, but may with the next",
            remedy,
        )
        .into_warning(),
        moves => Finding::new(
            CILIUM_UPGRADE_COMPATIBILITY,
            subject,
            format!("{cause}. These would move: {}", some_of(moves, 12)),
            remedy,
        ),
    })
}

/// Reports a config change that restarts no agent. Agents read their config only when they start.
fn dormant_config(review: &Review<'_>, agent: &Adopted<'_>) -> Option<Finding> {
    let config = review.find("ConfigMap", "cilium-config")?;
    let mut changed = Vec::from_iter(config.fields().into_iter().map(|field| field.path));
    changed.retain(|path| path.is_under(&["data"]));
    (!changed.is_empty() && !agent.restarts_pods()).then(|| {
        let keys = some_of(changed.iter().map(FieldPath::last_name), 5);
        let cause = format!("the agents do not restart, so a mistake in {keys} would show only when one does, days later");
        Finding::new(CILIUM_CONFIG_DORMANT, config.target, cause, "set `rollOutCiliumPods: true` to try the change now")
    })
}

/// Returns the setting that stops the agent from starting together with BPF masquerading, if any.
fn clash(config: &Map<String, Value>) -> Option<&'static str> {
    let setting = |key: &str| config.get(key).map(text);
    // Masquerading is on unless it is turned off, and counts only for a family that is in use.
    let masquerades = |family: &str| {
        setting(&format!("enable-{family}")).map_or(family == "ipv4", |on| on == "true")
            && setting(&format!("enable-{family}-masquerade")) != Some("false")
    };
    let interfaces = "egress-masquerade-interfaces";
    let route_source = "enable-masquerade-to-route-source";
    if setting("enable-bpf-masquerade") != Some("true")
        || !(masquerades("ipv4") || masquerades("ipv6"))
    {
        None
    } else if setting(interfaces).is_some_and(|names| !names.trim().is_empty()) {
        Some(interfaces)
    } else {
        (setting(route_source) == Some("true")).then_some(route_source)
    }
}

/// Reports nodes whose config would clash: the global one, with overrides applied in name order.
async fn node_config_clashes(review: &Review<'_>) -> Result<Vec<Finding>> {
    let (view, Some(config)) = (review.view, review.find("ConfigMap", "cilium-config")) else {
        return Ok(Vec::new());
    };
    let overrides = match view
        .served(|served| served.resource.is("cilium.io", &["CiliumNodeConfig"]))
        .await?
        .first()
    {
        Some(served) => {
            view.list(&Query::new(&served.resource, config.target.namespace.as_deref())).await?
        }
        None => Vec::new(),
    };
    let mut affected: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in view.list(&Query::new(&Resource::nodes(), None).metadata_only()).await? {
        let mut effective = config.predicted["data"].as_object().cloned().unwrap_or_default();
        let mut culprit = config.target.to_string();
        for applied in &overrides {
            // With no selector at all, an override applies to no node.
            let selector = &applied["spec"]["nodeSelector"];
            if selector.is_object() && Selector::from_spec(selector).matches(&node) {
                let clashed = clash(&effective).is_some();
                effective
                    .extend(applied["spec"]["defaults"].as_object().cloned().unwrap_or_default());
                if !clashed && clash(&effective).is_some() {
                    culprit = format!(
                        "ciliumnodeconfig/{}/{}",
                        applied.namespace().unwrap_or_default(),
                        applied.name()
                    );
                }
            }
        }
        if let Some(setting) = clash(&effective) {
            affected.entry((culprit, setting)).or_default().push(node.name().to_owned());
        }
    }
    let finding = |((culprit, setting), nodes): ((String, &str), Vec<String>)| {
        let cause = format!(
            "with `{setting}` and BPF masquerading both on, the agent would not start on {}: {}",
            count(nodes.len(), "node"),
            some_of(&nodes, 10)
        );
        Finding::new(
            CILIUM_NODE_CONFIG_CLASH,
            culprit,
            cause,
            "remove that setting or override in an earlier step, or leave `bpf.masquerade` off",
        )
    };
    Ok(affected.into_iter().map(finding).collect())
}
