//! Finds risks to load balancers, whichever step makes the change.

use async_trait::async_trait;

use super::alb::{self, AlbInventory, Class, Controller};
use super::codes::{INGRESS_STRANDED, INGRESS_TEARDOWN_ORDER};
use super::lookup::read_inventory;
use super::losses;
use super::steps::teardown::{Footprint, why_delete_hangs, why_service_hangs};
use crate::engine::Scene;
use crate::engine::{Change, Effect, PreviewedPlan, Rules, Verb, View};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::{Object, ObjectRef};

pub struct IngressRules;

#[async_trait(?Send)]
impl Rules for IngressRules {
    async fn check_changes(&self, view: &View, changes: &[Change]) -> Result<Vec<Finding>> {
        let mut findings = stranded(view, changes).await?;
        findings.extend(hanging_deletes(view, changes).await?);
        Ok(findings)
    }

    async fn loss(&self, scene: &Scene<'_>, effect: &Effect) -> Result<Option<String>> {
        losses::loss(scene, effect).await
    }

    fn knows_finalizer(&self, _: &ObjectRef, name: &str) -> bool {
        losses::knows_finalizer(name)
    }

    async fn check_plan(&self, plan: &PreviewedPlan<'_>) -> Result<Vec<(usize, Finding)>> {
        Ok(unordered_teardowns(plan))
    }
}

fn deleted<'a>(
    effects: impl Iterator<Item = &'a Effect>,
) -> impl Iterator<Item = (&'a ObjectRef, &'a Object)> {
    let deletions = effects.filter(|effect| effect.verb() == Verb::Delete);
    deletions.filter_map(|effect| Some((&effect.target, effect.before.as_ref()?)))
}

/// Makes a teardown's checks for the Ingresses and Services that any other step deletes.
async fn hanging_deletes(view: &View, changes: &[Change]) -> Result<Vec<Finding>> {
    let effects = || changes.iter().flat_map(|change| &change.effects);
    let going = || deleted(effects()).filter(|(_, object)| !object.is_terminating());
    let ingresses: Vec<_> = going()
        .filter(|(target, _)| target.resource == alb::ingresses())
        .map(|(_, ingress)| ingress)
        .filter(|ingress| alb::has_finalizer(ingress) && Footprint::recorded(ingress).is_empty())
        .collect();
    let services: Vec<_> = going()
        .filter(|(_, it)| it.finalizers().any(|name| name == alb::SERVICE_FINALIZER))
        .collect();
    let Some(first) = effects().next().filter(|_| ingresses.len() + services.len() > 0) else {
        return Ok(Vec::new());
    };
    let now = read_inventory(view).await?;
    let mut then = now.clone();
    then.ingresses.retain(|other| ingresses.iter().all(|own| own.uid() != other.uid()));
    let mut findings = why_delete_hangs(view, [&now, &then], &ingresses, &first.writer).await?;
    for (target, service) in services {
        findings.extend(why_service_hangs(view, &now, target, service).await?);
    }
    Ok(findings)
}

/// Finds the Ingresses that these changes would leave without their controller or their class.
async fn stranded(view: &View, changes: &[Change]) -> Result<Vec<Finding>> {
    let is_needed = |(target, object): &(&ObjectRef, &Object)| {
        target.resource == alb::class_params()
            || (target.resource == alb::classes() && alb::is_controllers_class(object))
            || (target.resource == Controller::resource()
                && Controller::recognise(object).is_some())
    };
    let effects = changes.iter().flat_map(|change| &change.effects);
    let going: Vec<_> = deleted(effects).filter(is_needed).map(|(target, _)| target).collect();
    if going.is_empty() {
        return Ok(Vec::new());
    }
    let now = read_inventory(view).await?;
    let mut then = now.clone();
    then.controllers.retain(|controller| !going.contains(&&controller.target));
    then.classes.retain(|class| !going.contains(&&alb::classes().reference(class)));
    then.params.retain(|params| !going.contains(&&alb::class_params().reference(params)));
    let finding = |ingress: &Object| {
        let cause = format!(
            "this step deletes {}, without which the Ingress could never be deleted cleanly",
            loss(&now, &then, ingress)?
        );
        let remedy = "make this step need an `ingressTeardown` of it";
        Some(Finding::new(INGRESS_STRANDED, alb::ingresses().reference(ingress), cause, remedy))
    };
    let held = now.ingresses.iter().filter(|ingress| alb::has_finalizer(ingress));
    Ok(held.filter_map(finding).collect())
}

fn loss(now: &AlbInventory, then: &AlbInventory, ingress: &Object) -> Option<String> {
    let rank = |inventory: &AlbInventory| Some(inventory.controller_for(ingress)?.rank(ingress));
    let is_served =
        |inventory: &AlbInventory| matches!(inventory.class_of(ingress), Class::Served(_));
    match now.controller_for(ingress) {
        Some(controller) if controller.watches(ingress) && rank(then) < rank(now) => {
            Some(format!("its controller, {}", controller.target))
        }
        _ => (is_served(now) && !is_served(then))
            .then(|| "its class or that class's parameters".into()),
    }
}

/// Finds unordered steps that each count on the other's Ingress to keep a shared load balancer.
fn unordered_teardowns(plan: &PreviewedPlan<'_>) -> Vec<(usize, Finding)> {
    let mut leaving = Vec::new();
    for (step, effect) in plan.effects().filter(|(_, it)| it.target.resource == alb::ingresses()) {
        if let (Some(ingress), None) = (&effect.before, &effect.after) {
            leaving.extend(alb::finalizer_groups(ingress).into_iter().map(|group| (step, group)));
        }
    }
    leaving.sort();
    leaving.dedup();
    let finding = |(later, group): &(usize, String)| {
        let (earlier, _) = leaving.iter().find(|(earlier, other)| {
            earlier < later && other == group && !plan.precedes(*earlier, *later)
        })?;
        let [first, second] = [earlier, later].map(|step| plan.id(*step));
        let cause = format!(
            "`{first}` and `{second}` both delete members of this group in either order, so neither can tell whether its load balancer goes"
        );
        let remedy = format!(
            "add `{first}` to the `needs` of `{second}`, or use one step with a `selector`"
        );
        Some((
            *later,
            Finding::new(INGRESS_TEARDOWN_ORDER, format!("group/{group}"), cause, remedy),
        ))
    };
    leaving.iter().filter_map(finding).collect()
}
