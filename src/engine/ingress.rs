//! Dangers to load balancers that lie in the order of a plan's steps.

use super::Runner;
use super::preview::StepPreview;
use crate::change::{Change, Effect, Verb};
use crate::error::Result;
use crate::finding::{Code, Finding};
use crate::object::alb::{self, Class, Controller, Estate};
use crate::object::{Object, ObjectRef};
use crate::view::View;

fn deleted<'a>(
    effects: impl Iterator<Item = &'a Effect>,
) -> impl Iterator<Item = (&'a ObjectRef, &'a Object)> {
    let deletions = effects.filter(|effect| effect.verb() == Verb::Delete);
    deletions.filter_map(|effect| Some((&effect.target, effect.before.as_ref()?)))
}

/// The Ingresses that these changes would leave without their controller or their class.
pub(super) async fn stranded(view: &View, changes: &[Change]) -> Result<Vec<Finding>> {
    let is_needed = |(target, object): &(&ObjectRef, &Object)| {
        target.resource == alb::class_params()
            || (target.resource == alb::classes()
                && object["spec"]["controller"] == alb::CONTROLLER)
            || (target.resource == Controller::resource()
                && Controller::recognise(object).is_some())
    };
    let effects = changes.iter().flat_map(|change| &change.effects);
    let going: Vec<_> = deleted(effects).filter(is_needed).map(|(target, _)| target).collect();
    if going.is_empty() {
        return Ok(Vec::new());
    }
    let now = view.alb_estate().await?;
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
        Some(Finding::new(
            Code::IngressStranded,
            alb::ingresses().reference(ingress),
            cause,
            remedy,
        ))
    };
    Ok(now.ingresses.iter().filter(|ingress| alb::is_held(ingress)).filter_map(finding).collect())
}

fn loss(now: &Estate, then: &Estate, ingress: &Object) -> Option<String> {
    let fitness = |estate: &Estate| Some(estate.controller_for(ingress)?.fitness(ingress));
    let is_served = |estate: &Estate| matches!(estate.class_of(ingress), Class::Served(_));
    match now.controller_for(ingress) {
        Some(controller) if controller.watches(ingress) && fitness(then) < fitness(now) => {
            Some(format!("its controller, {}", controller.target))
        }
        _ => (is_served(now) && !is_served(then))
            .then(|| "its class or that class's parameters".into()),
    }
}

impl Runner<'_> {
    /// Each of two unordered steps would count on the other's Ingress to keep their load balancer.
    pub(super) fn unordered_teardowns(&self, steps: &[StepPreview]) -> Vec<(usize, Finding)> {
        let mut leaving = Vec::new();
        for step in steps {
            let ingresses =
                deleted(step.effects()).filter(|(target, _)| target.resource == alb::ingresses());
            leaving.extend(
                ingresses
                    .flat_map(|(_, ingress)| alb::held_for(ingress))
                    .map(|group| (step.position, group)),
            );
        }
        leaving.sort();
        leaving.dedup();
        let finding = |(later, group): &(usize, String)| {
            let (earlier, _) = leaving.iter().find(|(earlier, other)| {
                earlier < later && other == group && !self.lineage.precedes(*earlier, *later)
            })?;
            let [first, second] = [earlier, later].map(|step| &self.plan.steps[*step].id);
            let cause = format!(
                "`{first}` and `{second}` both delete members of this group in either order, so neither can tell whether its load balancer goes"
            );
            let remedy = format!(
                "add `{first}` to the `needs` of `{second}`, or use one step with a `selector`"
            );
            Some((
                *later,
                Finding::new(Code::IngressTeardownOrder, format!("group/{group}"), cause, remedy),
            ))
        };
        leaving.iter().filter_map(finding).collect()
    }
}
