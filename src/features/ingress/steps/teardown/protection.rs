//! Checks deletion protection. Set by annotation, it hangs the delete; otherwise it is overridden.

use super::if_allowed;
use crate::engine::View;
use crate::error::Result;
use crate::features::ingress::alb::AlbInventory;
use crate::features::ingress::alb::{self, ATTRIBUTES, PROTECTION};
use crate::features::ingress::aws::AlbResource;
use crate::features::ingress::aws::is_deletion_protected;
use crate::features::ingress::codes::INGRESS_DELETION_PROTECTION;
use crate::model::finding::{Finding, Subject};
use crate::model::object::ObjectRef;
use crate::model::object::{FieldPath, Object};
use crate::support::text::shell_word;

const OVERRIDDEN: &str = "the controller would switch that off and delete it all the same";

pub fn by_annotation(ingress: &Object) -> Option<Finding> {
    annotated(&alb::ingresses().reference(ingress), ingress, ATTRIBUTES)
}

pub fn annotated(target: &ObjectRef, object: &Object, annotation: &str) -> Option<Finding> {
    (alb::protection_in(object.annotation(annotation)?) == Some(true)).then(|| {
        Finding::new(
            INGRESS_DELETION_PROTECTION,
            target.field(&FieldPath::annotation(annotation)),
            "with deletion protection in this annotation, the controller never removes its finalizer",
            format!("set {PROTECTION}=false in it: `kubectl edit {}`", target.for_kubectl()),
        )
    })
}

/// Checks the protection of a group's load balancer. `remaining` is the cluster after the delete.
pub(super) async fn check(
    view: &View,
    [inventory, remaining]: [&AlbInventory; 2],
    ingress: &Object,
    (group, balancer): (&str, Option<&AlbResource>),
    findings: &mut Vec<Finding>,
) -> Result<()> {
    let target = alb::ingresses().reference(ingress);
    let finding = |subject: Subject, cause: String, remedy: String| {
        Finding::new(INGRESS_DELETION_PROTECTION, subject, cause, remedy)
    };
    let annotated = alb::annotated_protection(ingress);
    findings.extend(by_annotation(ingress));
    if !remaining.members(group).is_empty() {
        return Ok(());
    }
    let params = inventory.params_of(ingress);
    let imposed = params.and_then(|params| alb::params_protection(params));
    if imposed == Some(true)
        && let Some(params) = params
    {
        findings.push(finding(
            alb::class_params().reference(params).into(),
            format!("it protects the load balancer of {target} from deletion; {OVERRIDDEN}"),
            format!("if it is meant to go, accept this, or set {PROTECTION} to false there"),
        ));
    }
    // If the annotation or the class sets it, the value in AWS only follows that.
    let is_set_here = annotated.or(imposed).is_some();
    if !is_set_here && let Some((aws, balancer)) = view.aws().zip(balancer) {
        let lookup = is_deletion_protected(aws, balancer).await;
        if if_allowed(lookup, &target, "deletion protection in AWS", findings)? == Some(true) {
            findings.push(finding(
                    target.field(&FieldPath::of(["aws"])),
                    format!("{balancer} has deletion protection in AWS; {OVERRIDDEN}"),
                    format!(
                        "if it is meant to go, accept this, or run\n  aws elbv2 modify-load-balancer-attributes --load-balancer-arn {} --attributes Key={PROTECTION},Value=false --region {}",
                        shell_word(&balancer.arn),
                        shell_word(&aws.region),
                    ),
                ));
        }
    }
    Ok(())
}
