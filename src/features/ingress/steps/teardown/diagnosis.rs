//! Finds why the controller would keep its finalizer. This runs first, as a delete is final.

use std::collections::HashSet;

use super::log::ControllerLogs;
use super::protection::Overrides;
use super::{TeardownContext, credentials, evidence, group, protection, unchecked};
use crate::engine::View;
use crate::error::Result;
use crate::features::ingress::alb::{self, AlbInventory, Controller};
use crate::features::ingress::codes::{
    INGRESS_CLASS_MISMATCH, INGRESS_CONTROLLER_ABSENT, INGRESS_CONTROLLER_UNREADY,
    INGRESS_UNWATCHED, INGRESS_WEBHOOK,
};
use crate::features::ingress::lookup::refusal_to_release;
use crate::features::ingress::steps::class_finding;
use crate::model::finding::Finding;
use crate::model::object::{Object, ObjectRef};

impl TeardownContext<'_> {
    pub(super) async fn diagnose(&self, ingresses: &[&Object]) -> Result<Vec<Finding>> {
        let view = self.cx.view;
        let mut findings = Vec::new();
        let mut examined = HashSet::new();
        let mut logs = ControllerLogs::default();
        for ingress in ingresses {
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
            causes.extend(group::obstacles(view, self.remaining, ingress).await);
            let protected = protection::by_annotation(ingress);
            // Where the cause is known, the log would only repeat it.
            if protected.is_none() && !causes.iter().any(Finding::blocks) {
                causes.extend(logs.why_held(view, self.inventory, ingress).await);
            }
            findings.extend(protected);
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
    let mut overrides = Overrides::new(view, [inventory, remaining]);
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
        findings.extend(group::obstacles(view, remaining, ingress).await);
        findings.extend(protection::by_annotation(ingress));
        overrides.check(ingress, &[]).await?;
        findings.extend(refusal(view, ingress, manager, false).await?);
    }
    findings.extend(overrides.into_findings());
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
    logs: &mut ControllerLogs,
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
        findings.extend(group::obstacles(view, inventory, ingress).await);
    }
    if !findings.iter().any(Finding::blocks) {
        findings.extend(logs.why_held(view, inventory, ingress).await);
    }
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
