//! Finds why the controller would keep its finalizer. This runs first, as a delete is final.

use std::collections::{BTreeSet, HashSet};

use super::footprint::Footprint;
use super::{TeardownContext, credentials, evidence, protection, unchecked};
use crate::engine::View;
use crate::error::Result;
use crate::features::ingress::alb::{self, AlbInventory, Class, Controller};
use crate::features::ingress::codes::{
    INGRESS_CLASS_MISMATCH, INGRESS_CONTROLLER_ABSENT, INGRESS_CONTROLLER_UNREADY,
    INGRESS_GROUP_BROKEN, INGRESS_STUCK, INGRESS_UNWATCHED, INGRESS_WEBHOOK,
};
use crate::features::ingress::lookup::refusal_to_release;
use crate::features::ingress::steps::class_finding;
use crate::model::finding::Finding;
use crate::model::object::{Object, ObjectRef};
use crate::support::text::some_of;

impl TeardownContext<'_> {
    pub(super) async fn diagnose(
        &self,
        ingresses: &[(&Object, Vec<Footprint>)],
    ) -> Result<Vec<Finding>> {
        let view = self.cx.view;
        let mut findings = Vec::new();
        let mut examined = HashSet::new();
        for (ingress, footprints) in ingresses {
            let remedy =
                "correct the class; for an Ingress of another controller, use a `delete` step";
            let class = class_finding(self.inventory, ingress, remedy);
            if !alb::has_finalizer(ingress) {
                findings.extend(class.filter(|finding| finding.code == INGRESS_CLASS_MISMATCH));
                continue;
            }
            let mut causes = Vec::from_iter(class);
            causes.extend(
                controller_problems(
                    view,
                    self.inventory,
                    (&alb::ingresses().reference(ingress), ingress),
                    &mut examined,
                )
                .await?,
            );
            for footprint in footprints {
                causes.extend(broken_members(view, self.remaining, &footprint.group).await?);
                protection::check(
                    view,
                    [self.inventory, self.remaining],
                    ingress,
                    (&footprint.group, footprint.balancer()),
                    &mut findings,
                )
                .await?;
            }
            // `removeFinalizer` exists for exactly these cases, so they become warnings.
            let is_excused = self.step.last_resort.is_some();
            findings.extend(
                causes.into_iter().map(|each| if is_excused { each.into_warning() } else { each }),
            );
            findings.extend(refusal(view, ingress, self.cx.manager(), is_excused).await?);
        }
        Ok(findings)
    }
}

/// Finds why the controller would not let go of Ingresses that another kind of step deletes.
/// `remaining` is the cluster without them.
pub async fn why_delete_hangs(
    view: &View,
    [inventory, remaining]: [&AlbInventory; 2],
    ingresses: &[&Object],
    manager: &str,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let mut examined = HashSet::new();
    for ingress in ingresses {
        findings.extend(class_finding(inventory, ingress, "correct the class"));
        findings.extend(
            controller_problems(
                view,
                inventory,
                (&alb::ingresses().reference(ingress), ingress),
                &mut examined,
            )
            .await?,
        );
        for group in alb::finalizer_groups(ingress) {
            findings.extend(broken_members(view, remaining, &group).await?);
            protection::check(view, [inventory, remaining], ingress, (&group, None), &mut findings)
                .await?;
        }
        findings.extend(refusal(view, ingress, manager, false).await?);
    }
    Ok(findings)
}

/// Finds why the controller would not let go of a Service that has its finalizer.
pub async fn why_service_hangs(
    view: &View,
    inventory: &AlbInventory,
    target: &ObjectRef,
    service: &Object,
) -> Result<Vec<Finding>> {
    let mut findings =
        controller_problems(view, inventory, (target, service), &mut HashSet::new()).await?;
    findings.extend(protection::annotated(target, service, alb::SERVICE_ATTRIBUTES));
    Ok(findings)
}

/// Tries the finalizer's removal. With `strips_it`, this user must be allowed to make it too.
async fn refusal(
    view: &View,
    ingress: &Object,
    manager: &str,
    strips_it: bool,
) -> Result<Option<Finding>> {
    let target = alb::ingresses().reference(ingress);
    let Some(error) = refusal_to_release(view, &target, manager).await? else {
        return Ok(None);
    };
    let is_about_us = error.is_unauthorized() && !strips_it;
    Ok(Some(if is_about_us || error.lacks_dry_run() {
        let cause = format!("the finalizer's removal cannot be tried: {}", error.message);
        unchecked(target, "webhooks", cause, "make sure that the controller's webhook answers")
    } else {
        let cause = format!(
            "the finalizer could not be removed, by the controller or by hand: {}",
            error.message
        );
        let remedy = "repair the webhook's service in an earlier step, or exempt this Ingress in the webhook's `matchConditions`";
        Finding::new(INGRESS_WEBHOOK, target, cause, remedy)
    }))
}

/// Finds why a terminating Ingress is stuck. It only reads, so it leaves out the webhooks, which
/// only a dry run can test. Classes are checked only if `knows_classes` is set.
pub async fn why_stuck(
    view: &View,
    inventory: &AlbInventory,
    knows_classes: bool,
    ingress: &Object,
) -> Result<Vec<Finding>> {
    let mut findings = controller_problems(
        view,
        inventory,
        (&alb::ingresses().reference(ingress), ingress),
        &mut HashSet::new(),
    )
    .await?;
    findings.extend(protection::by_annotation(ingress));
    if knows_classes {
        findings.extend(class_finding(inventory, ingress, "correct the class"));
        for group in alb::finalizer_groups(ingress) {
            findings.extend(broken_members(view, inventory, &group).await?);
        }
    }
    findings.extend(evidence::current_failure(view, ingress).await.map(|failure| {
        let cause = format!("the controller's last event on it is {failure}");
        let target = alb::ingresses().reference(ingress);
        Finding::new(INGRESS_STUCK, target, cause, "fix what the event names")
    }));
    Ok(findings)
}

/// Finds problems with the Ingress's controller. `examined` keeps each from being checked twice.
async fn controller_problems<'a>(
    view: &View,
    inventory: &'a AlbInventory,
    (target, ingress): (&ObjectRef, &Object),
    examined: &mut HashSet<&'a ObjectRef>,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::from_iter(missing_controller(inventory, target, ingress));
    let controller = inventory.controller_for(ingress).filter(|each| each.watches(ingress));
    if let Some(controller) = controller.filter(|each| examined.insert(&each.target)) {
        findings.extend(unready(view, controller).await?);
        findings.extend(credentials::check(view, controller).await?);
    }
    Ok(findings)
}

fn missing_controller(
    inventory: &AlbInventory,
    target: &ObjectRef,
    ingress: &Object,
) -> Option<Finding> {
    let Some(controller) = inventory.controller_for(ingress) else {
        let cause = "no Deployment runs the AWS Load Balancer Controller, so nothing would remove the finalizer or the load balancer";
        let remedy = "install the controller in an earlier step, and remove it after its Ingresses";
        return Some(Finding::new(INGRESS_CONTROLLER_ABSENT, target, cause, remedy));
    };
    if controller.watches(ingress) {
        return None;
    }
    let watched = controller.watched_namespace()?;
    let cause =
        format!("{} has --watch-namespace={watched}, and does not see it", controller.target);
    Some(Finding::new(INGRESS_UNWATCHED, target, cause, "remove that flag in an earlier step"))
}

async fn unready(view: &View, controller: &Controller) -> Result<Option<Finding>> {
    if controller.is_ready() {
        return Ok(None);
    }
    let name = controller.target.for_kubectl();
    let (cause, remedy) = if controller.deployment["spec"]["replicas"] == 0 {
        (
            "it is scaled to zero".to_owned(),
            format!("scale it up in an earlier step, or `kubectl scale {name} --replicas=1`"),
        )
    } else {
        let evidence = evidence::controller_errors(view, controller).await?;
        let cause = evidence
            .iter()
            .fold("it has no ready pod".to_owned(), |cause, line| format!("{cause}\n{line}"));
        (cause, format!("repair it in an earlier step; see `kubectl describe {name}`"))
    };
    Ok(Some(Finding::new(INGRESS_CONTROLLER_UNREADY, &controller.target, cause, remedy)))
}

/// Finds a group's failing members. The controller releases one only if all the others deploy.
async fn broken_members(
    view: &View,
    inventory: &AlbInventory,
    group: &str,
) -> Result<Vec<Finding>> {
    let members = inventory.members(group);
    let schemes: BTreeSet<_> =
        members.iter().filter_map(|member| inventory.own_scheme(member)).collect();
    let mut problems = Vec::new();
    for &member in &members {
        let order = alb::setting(member, "group.order");
        let is_legal =
            |order: &&str| order.parse::<i32>().is_ok_and(|order| (-1000..=1000).contains(&order));
        let problem = match (inventory.class_of(member), order.filter(|order| !is_legal(order))) {
            (Class::Invalid(cause), _) => Some(cause),
            (_, Some(order)) => {
                Some(format!("its group.order, `{order}`, is not from -1000 to 1000"))
            }
            _ if schemes.len() > 1 && inventory.own_scheme(member).is_some() => {
                Some(format!("the members ask for different schemes: {}", some_of(&schemes, 2)))
            }
            _ => evidence::current_failure(view, member).await,
        };
        problems.extend(problem.map(|problem| (member, problem)));
    }
    let is_stuck = |other: &&Object| {
        other.is_terminating()
            && alb::finalizer_groups(other).iter().any(|held| held == group)
            && alb::annotated_protection(other) == Some(true)
    };
    let stuck = inventory.ingresses.iter().filter(is_stuck);
    problems
        .extend(stuck.map(|other| (other, "it is terminating with deletion protection on".into())));
    let finding = |(member, problem)| {
        let cause = format!(
            "the controller releases no member of the group `{group}` while this one fails: {problem}"
        );
        let remedy = "repair it in an earlier step, or tear it down in the same one";
        Finding::new(INGRESS_GROUP_BROKEN, alb::ingresses().reference(member), cause, remedy)
    };
    Ok(problems.into_iter().map(finding).collect())
}
