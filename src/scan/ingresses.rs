//! Ingresses that are stuck in deletion, and those on the old class annotation.

use jiff::{SignedDuration, Timestamp};
use tokio::sync::OnceCell;

use super::reader::Reader;
use crate::clients::k8s::Query;
use crate::features::ingress::alb::{self, AlbInventory, CLASS_ANNOTATION, Controller};
use crate::features::ingress::codes::{
    INGRESS_CREDENTIALS, INGRESS_OLD_CLASS, INGRESS_STUCK, INGRESS_UNCHECKED,
};
use crate::features::ingress::lookup::{alb_namespaces, alb_params};
use crate::features::ingress::steps::teardown::{ControllerLogs, why_stuck};
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, Object, ObjectRef};
use crate::support::text::{age, some_of};

/// A deletion with no known obstacle is reported as stuck only after this long.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(5);

const CAUSES: &str = "why Ingresses are stuck";

pub fn is_overdue(object: &Object) -> bool {
    object.deleted_at().is_some_and(|since| Timestamp::now().duration_since(since) > STUCK_AFTER)
}

pub async fn read(reader: &Reader<'_>) -> Option<Vec<Object>> {
    let purpose = "Ingresses and their load balancers";
    reader.keep(purpose, reader.query(&alb::ingresses()), summarise).await
}

/// Returns the Ingress without its rules.
fn summarise(ingress: Object) -> Option<Object> {
    let spec = serde_json::json!({"ingressClassName": ingress["spec"]["ingressClassName"]});
    Some(ingress.without_ownership().with(&FieldPath::of(["spec"]), Some(spec)))
}

pub async fn check(reader: &Reader<'_>, ingresses: &[Object]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let inventory = OnceCell::new();
    let mut logs = ControllerLogs::default();
    for ingress in ingresses {
        let Some(since) = ingress.deleted_at() else {
            findings.extend(old_class(ingress));
            continue;
        };
        let mut causes = None;
        if alb::has_finalizer(ingress)
            && let Some((inventory, knows_classes)) =
                inventory.get_or_init(|| read_alb_inventory(reader, ingresses)).await
        {
            let found = why_stuck(reader.view, inventory, *knows_classes, &mut logs, ingress).await;
            causes = reader.attempt(CAUSES, found);
        }
        findings.extend(stuck(reader, ingress, since, causes));
    }
    findings
}

/// Reads from all namespaces. The flag is false if classes are unreadable, as for the `view` role.
async fn read_alb_inventory(
    reader: &Reader<'_>,
    ingresses: &[Object],
) -> Option<(AlbInventory, bool)> {
    let everywhere = |resource| Query::new(&resource, None);
    let recognise = |deployment| Controller::recognise(&deployment);
    let controllers = reader.keep(CAUSES, everywhere(Controller::resource()), recognise).await?;
    let ingresses = match reader.namespace {
        Some(_) => reader.keep(CAUSES, everywhere(alb::ingresses()), summarise).await?,
        None => ingresses.to_vec(),
    };
    let purpose = "the classes and groups of stuck Ingresses";
    let classes = reader.keep(purpose, everywhere(alb::classes()), Some).await;
    let params = match &classes {
        Some(classes) => reader.attempt(purpose, alb_params(reader.view, classes).await),
        None => None,
    };
    let namespaces = match &params {
        Some(params) => reader.attempt(purpose, alb_namespaces(reader.view, params).await),
        None => None,
    };
    let knows_classes = namespaces.is_some();
    let namespaces = namespaces.unwrap_or_default();
    let classes = classes.unwrap_or_default();
    let params = params.unwrap_or_default();
    Some((AlbInventory { controllers, classes, params, namespaces, ingresses }, knows_classes))
}

/// Reports a stuck Ingress. `causes` is set if the controller holds it and could be diagnosed.
fn stuck(
    reader: &Reader<'_>,
    ingress: &Object,
    since: Timestamp,
    causes: Option<Vec<Finding>>,
) -> Option<Finding> {
    let target = alb::ingresses().reference(ingress);
    let (unknown, mut causes): (Vec<_>, Vec<_>) =
        causes.into_iter().flatten().partition(|it| it.code == INGRESS_UNCHECKED);
    // A controller with no role of its own may well use its node's.
    causes.retain(|it| it.blocks() || it.code != INGRESS_CREDENTIALS || is_overdue(ingress));
    for finding in unknown {
        reader.note(CAUSES, finding.cause, true);
    }
    if causes.is_empty() && !is_overdue(ingress) {
        return None;
    }
    let finalizers = some_of(ingress.finalizers(), 3);
    let mut cause = format!("it has been terminating for {}, held by {finalizers}", age(since));
    for Finding { subject, cause: why, .. } in &causes {
        let is_about_it = subject.is_about(&target);
        cause += &if is_about_it { format!("\n{why}") } else { format!("\n{subject}: {why}") };
    }
    let remedy = match (alb::has_finalizer(ingress), causes.is_empty()) {
        (false, _) => "look at the controller that the finalizer belongs to",
        (true, true) => {
            "`migrate plan` of an `ingressTeardown` step looks further, at webhooks too; stripping the finalizer would leave the load balancer in AWS"
        }
        (true, false) => {
            "fix that, and let an `ingressTeardown` step see it through; stripping the finalizer would leave the load balancer in AWS"
        }
    };
    Some(Finding::new(INGRESS_STUCK, target, cause, remedy))
}

fn old_class(ingress: &Object) -> Option<Finding> {
    let cause = format!("it has {CLASS_ANNOTATION}: {}", ingress.annotation(CLASS_ANNOTATION)?);
    let remedy = if is_of_the_controller(ingress) {
        "an `ingressClass` step moves that to `spec.ingressClassName`, and keeps the load balancer"
    } else if ingress["spec"]["ingressClassName"].is_string() {
        "remove it, if it agrees with `spec.ingressClassName`"
    } else {
        "set `spec.ingressClassName` in its place"
    };
    Some(Finding::new(INGRESS_OLD_CLASS, alb::ingresses().reference(ingress), cause, remedy))
}

fn is_of_the_controller(ingress: &Object) -> bool {
    alb::has_finalizer(ingress) || alb::class_name(ingress) == Some("alb")
}

/// Returns the Ingresses that an `ingressClass` step can move.
pub fn to_reclass(ingresses: &[Object]) -> Vec<ObjectRef> {
    let is_movable = |it: &&Object| {
        !it.is_terminating()
            && it.annotation(CLASS_ANNOTATION).is_some()
            && is_of_the_controller(it)
    };
    ingresses.iter().filter(is_movable).map(|it| alb::ingresses().reference(it)).collect()
}
