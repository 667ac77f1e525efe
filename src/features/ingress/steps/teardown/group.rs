//! Finds the other Ingresses that keep the controller from releasing one.

use std::collections::{BTreeSet, HashSet};

use super::evidence;
use crate::engine::View;
use crate::features::ingress::alb::{self, AlbInventory, Class};
use crate::features::ingress::codes::{INGRESS_CLASS_MISSING, INGRESS_GROUP_BROKEN};
use crate::model::finding::Finding;
use crate::model::object::Object;
use crate::support::text::some_of;

/// `inventory` is the cluster without the Ingresses that are to be deleted.
pub async fn obstacles(view: &View, inventory: &AlbInventory, ingress: &Object) -> Vec<Finding> {
    if let Some(finding) = two_defaults(inventory, ingress) {
        return vec![finding];
    }
    let mut findings = Vec::new();
    for group in alb::finalizer_groups(ingress) {
        findings.extend(broken_members(view, inventory, &group).await.into_iter().map(|(member, problem)| {
            let cause = format!(
                "the controller releases no member of the group `{group}` while this one fails: {problem}"
            );
            let remedy = "repair it in an earlier step, or tear it down in the same one";
            Finding::new(INGRESS_GROUP_BROKEN, alb::ingresses().reference(member), cause, remedy)
        }));
    }
    findings
}

/// The controller finds the class of every Ingress to load any group, and gives up on this error.
fn two_defaults(inventory: &AlbInventory, ingress: &Object) -> Option<Finding> {
    let defaults: Vec<_> = inventory.classes.iter().filter(|it| alb::is_default(it)).collect();
    let [first, _, ..] = defaults[..] else { return None };
    let controller = inventory.controller_for(ingress)?;
    let classless = inventory.ingresses.iter().filter(|other| {
        !other.is_terminating() && alb::class_name(other).is_none() && controller.watches(other)
    });
    let classless: Vec<_> = classless.map(|other| alb::ingresses().reference(other)).collect();
    if classless.is_empty() {
        return None;
    }
    let cause = format!(
        "the controller releases no Ingress while several IngressClasses are the default ({}) and there is one with no class: {}",
        some_of(defaults.iter().map(|class| format!("`{}`", class.name())), 4),
        some_of(classless, 3)
    );
    let remedy = "in an earlier step, leave one default, or give every Ingress a class";
    Some(Finding::new(INGRESS_CLASS_MISSING, alb::classes().reference(first), cause, remedy))
}

/// Finds a group's failing members. The controller releases one only if all the others deploy.
async fn broken_members<'a>(
    view: &View,
    inventory: &'a AlbInventory,
    group: &str,
) -> Vec<(&'a Object, String)> {
    let members = inventory.members(group);
    let schemes: BTreeSet<_> =
        members.iter().filter_map(|member| inventory.own_scheme(member)).collect();
    let problem = |member| {
        let order = alb::setting(member, "group.order");
        let is_legal =
            |order: &&str| order.parse::<i32>().is_ok_and(|order| (-1000..=1000).contains(&order));
        match (inventory.class_of(member), order.filter(|order| !is_legal(order))) {
            (Class::Invalid(cause), _) => Some(cause),
            (_, Some(order)) => {
                Some(format!("its group.order, `{order}`, is not from -1000 to 1000"))
            }
            _ if schemes.len() > 1 && inventory.own_scheme(member).is_some() => {
                Some(format!("the members ask for different schemes: {}", some_of(&schemes, 2)))
            }
            _ => inventory.why_barred(member),
        }
    };
    let mut problems: Vec<_> =
        members.iter().filter_map(|&member| Some((member, problem(member)?))).collect();
    let is_stuck = |other: &&Object| {
        other.is_terminating()
            && alb::finalizer_groups(other).iter().any(|held| held == group)
            && alb::annotated_protection(other) == Some(true)
    };
    let stuck = inventory.ingresses.iter().filter(is_stuck);
    problems
        .extend(stuck.map(|other| (other, "it is terminating with deletion protection on".into())));
    if problems.is_empty() { reported_failures(view, &members).await } else { problems }
}

/// The controller records a group's failure on every member, and often names the one at fault.
async fn reported_failures<'a>(view: &View, members: &[&'a Object]) -> Vec<(&'a Object, String)> {
    let mut failures = Vec::new();
    for &member in members {
        let Some(failure) = evidence::current_failure(view, member).await else { continue };
        let named = failure.split_once("ingress: ").and_then(|(_, rest)| rest.split(':').next());
        let at_fault = match named {
            // One that is named and is no member is on its way out, and its fault goes with it.
            Some(named) => members.iter().copied().find(|it| alb::own_group(it) == named),
            None => Some(member),
        };
        failures.extend(at_fault.map(|member| (member, failure)));
    }
    let mut seen = HashSet::new();
    failures.retain(|(_, failure)| seen.insert(failure.clone()));
    failures
}
