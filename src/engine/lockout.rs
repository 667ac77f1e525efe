//! Finds changes that would stop the run from using its own Lease.

use k8s_openapi::api::admissionregistration::v1::{RuleWithOperations, ValidatingWebhook};
use serde_json::json;

use super::codes::PLAN_LOCKS_ITSELF_OUT;
use super::{Change, Effect, Verb, View};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::{Object, ObjectRef, Resource, Selector, items};

pub(super) async fn check(
    view: &View,
    changes: &[Change],
    lease: &ObjectRef,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for effect in changes.iter().flat_map(|change| &change.effects) {
        findings.extend(locks_out(view, effect, lease).await?);
    }
    Ok(findings)
}

/// Returns a finding if an effect puts the Lease at risk. Without the Lease there is no rollback.
async fn locks_out(view: &View, effect: &Effect, lease: &ObjectRef) -> Result<Option<Finding>> {
    let target = &effect.target;
    let Some(namespace) = lease.parent_namespace() else { return Ok(None) };
    if target == lease || (*target == namespace && effect.verb() == Verb::Delete) {
        let cause = "this run's lock is kept there";
        return Ok(Some(Finding::new(
            PLAN_LOCKS_ITSELF_OUT,
            target,
            cause,
            "leave it out of the plan",
        )));
    }
    if !target.resource.is_webhook() {
        return Ok(None);
    }
    let Some(namespace) = view.get(&namespace).await? else { return Ok(None) };
    let before = lease_webhook(&effect.before, &namespace)?;
    let after = lease_webhook(&effect.after, &namespace)?;
    let Some(webhook) = after.filter(|webhook| before.as_ref() != Some(webhook)) else {
        return Ok(None);
    };
    let cause = format!(
        "the webhook {} fails closed and covers {lease}; while it is down, nothing could be resumed or rolled back",
        webhook.name
    );
    let remedy = format!(
        "exempt Leases from its rules, or {} with its `namespaceSelector`",
        namespace.name()
    );
    Ok(Some(Finding::new(PLAN_LOCKS_ITSELF_OUT, target, cause, remedy)))
}

/// Returns the first webhook of a configuration that has to approve writes to the Lease.
fn lease_webhook(
    configuration: &Option<Object>,
    namespace: &Object,
) -> Result<Option<ValidatingWebhook>> {
    // A mutating webhook has all the fields of a validating one.
    for webhook in configuration.iter().flat_map(|it| items(&it["webhooks"])) {
        let webhook = Object::from(webhook.clone()).typed()?;
        if guards_leases(&webhook, namespace) {
            return Ok(Some(webhook));
        }
    }
    Ok(None)
}

fn guards_leases(webhook: &ValidatingWebhook, namespace: &Object) -> bool {
    let leases = Resource::leases();
    let has = |entries: &Option<Vec<String>>, wanted: &[&str]| {
        entries.iter().flatten().any(|entry| entry == "*" || wanted.contains(&entry.as_str()))
    };
    let covers = |rule: &RuleWithOperations| {
        rule.scope.as_deref() != Some("Cluster")
            && has(&rule.api_groups, &[&leases.group])
            && has(&rule.resources, &[&leases.plural, "*/*"])
            && has(&rule.operations, &["CREATE", "UPDATE"])
    };
    webhook.failure_policy.as_deref() != Some("Ignore")
        && webhook.rules.iter().flatten().any(covers)
        && Selector::from_typed(webhook.namespace_selector.as_ref()).matches(namespace)
        && Selector::from_typed(webhook.object_selector.as_ref()).matches(&json!({}).into())
}
