//! Dangers that lie in a change itself, whichever step asked for it.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::change::{Change, Effect, Verb};
use crate::error::Result;
use crate::finding::{Code, Finding};
use crate::k8s::Query;
use crate::object::ownership::{is_controller, owners};
use crate::object::provenance::{Keeper, keeper};
use crate::object::{FieldPath, Object, ObjectRef, Resource, Selector, gitops, items, text};
use crate::view::View;

pub(super) async fn check(
    view: &View,
    changes: &[Change],
    lease: &ObjectRef,
) -> Result<Vec<Finding>> {
    let mut findings = super::ingress::stranded(view, changes).await?;
    let mut autoscalers = HashMap::new();
    findings.extend(changes.iter().filter_map(|change| kept_in_git(change.effects.first()?)));
    for effect in changes.iter().flat_map(|change| &change.effects) {
        findings.extend(locks_out(view, effect, lease).await?);
        let Some(before) =
            effect.before.as_ref().filter(|_| !effect.spent && effect.transfer.is_none())
        else {
            continue;
        };
        for field in effect.fields() {
            let mut by = owners(before, &field.path)
                .into_iter()
                .find(|owner| is_controller(owner) && !gitops::MANAGERS.contains(owner))
                .map(str::to_owned);
            if field.path == FieldPath::of(["spec", "replicas"]) {
                by = autoscaler(view, &effect.target, &mut autoscalers).await.or(by);
            }
            let by =
                by.or_else(|| before.controller().filter(|_| !field.path.is_under(&["metadata"])));
            findings.extend(by.map(|controller| {
                let cause = format!("{controller} keeps this field in shape, and would fight the change");
                let remedy = "change it through that controller, or leave the field to it: `cede` in a manifest, values in a chart";
                Finding::new(Code::FieldReconciled, effect.target.field(&field.path), cause, remedy)
            }));
        }
    }
    Ok(findings)
}

fn kept_in_git(effect: &Effect) -> Option<Finding> {
    // An adoption and a handover have blockers of their own for this.
    let is_judged = effect.release.is_some() || effect.agent.is_some();
    if is_judged || effect.spent || effect.only_moves_ownership() {
        return None;
    }
    let (tool, evidence) =
        keeper(effect.before.as_ref()?).filter(|(tool, _)| *tool != Keeper::EksAddOn)?;
    let cause = format!("{} manages it, going by {evidence}, and will revert this", tool.name());
    Some(Finding::new(Code::GitOpsReverted, &effect.target, cause, "make the same change in Git"))
}

/// An autoscaler owns no field until it first scales, so it has to be looked for.
async fn autoscaler(
    view: &View,
    target: &ObjectRef,
    known: &mut HashMap<Option<String>, Vec<Object>>,
) -> Option<String> {
    if !known.contains_key(&target.namespace) {
        // Without the right to list them, the field's owners still tell of one that has acted.
        let listed =
            view.list(&Query::new(&Resource::autoscalers(), target.namespace.as_deref())).await;
        known.insert(target.namespace.clone(), listed.unwrap_or_default());
    }
    let scales_it = |autoscaler: &&Object| {
        let scaled = &autoscaler["spec"]["scaleTargetRef"];
        scaled["kind"] == *target.resource.kind && scaled["name"] == *target.name
    };
    let found = known.get(&target.namespace)?.iter().find(scales_it)?;
    Some(Resource::autoscalers().reference(found).to_string())
}

/// Without the Lease there is no rollback, so a plan must not put the Lease at risk.
async fn locks_out(view: &View, effect: &Effect, lease: &ObjectRef) -> Result<Option<Finding>> {
    let target = &effect.target;
    let Some(namespace) = lease.parent_namespace() else { return Ok(None) };
    if target == lease || (*target == namespace && effect.verb() == Verb::Delete) {
        let cause = "this run's lock is kept there";
        return Ok(Some(Finding::new(
            Code::PlanLocksItselfOut,
            target,
            cause,
            "leave it out of the plan",
        )));
    }
    if !target.resource.is_webhook() {
        return Ok(None);
    }
    let Some(namespace) = view.get(&namespace).await? else { return Ok(None) };
    let guarding = |configuration: &Option<Object>| {
        let mut webhooks = items(&configuration.as_ref()?["webhooks"]).iter();
        webhooks.find(|webhook| guards_leases(webhook, &namespace)).cloned()
    };
    Ok(guarding(&effect.after).filter(|webhook| guarding(&effect.before).as_ref() != Some(webhook)).map(|webhook| {
        let cause = format!(
            "the webhook {} fails closed and covers {lease}; while it is down, nothing could be resumed or rolled back",
            text(&webhook["name"])
        );
        let remedy = format!("exempt Leases from its rules, or {} with its `namespaceSelector`", namespace.name());
        Finding::new(Code::PlanLocksItselfOut, target, cause, remedy)
    }))
}

fn guards_leases(webhook: &Value, namespace: &Object) -> bool {
    let leases = Resource::leases();
    let covers = |rule: &Value| {
        let has = |field: &str, wanted: &[&str]| {
            items(&rule[field]).iter().any(|entry| entry == "*" || wanted.contains(&text(entry)))
        };
        rule["scope"] != "Cluster"
            && has("apiGroups", &[&leases.group])
            && has("resources", &[&leases.plural, "*/*"])
            && has("operations", &["CREATE", "UPDATE"])
    };
    webhook["failurePolicy"] != "Ignore"
        && items(&webhook["rules"]).iter().any(covers)
        && Selector::from_spec(&webhook["namespaceSelector"]).matches(namespace)
        && Selector::from_spec(&webhook["objectSelector"]).matches(&json!({}).into())
}
