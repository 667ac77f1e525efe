//! Checks deletion protection. Set by annotation, it hangs the delete; otherwise it is overridden.

use super::footprint::Footprint;
use super::{TeardownContext, if_allowed};
use crate::error::Result;
use crate::features::ingress::alb::{self, ATTRIBUTES, PROTECTION};
use crate::features::ingress::aws::is_deletion_protected;
use crate::features::ingress::codes::INGRESS_DELETION_PROTECTION;
use crate::model::finding::{Finding, Subject};
use crate::model::object::{FieldPath, Object};
use crate::support::text::shell_word;

const OVERRIDDEN: &str = "the controller would switch that off and delete it all the same";

pub fn by_annotation(ingress: &Object) -> Option<Finding> {
    let target = alb::ingresses().reference(ingress);
    (alb::annotated_protection(ingress) == Some(true)).then(|| {
        Finding::new(
            INGRESS_DELETION_PROTECTION,
            target.field(&FieldPath::annotation(ATTRIBUTES)),
            "with deletion protection in this annotation, the controller never removes its finalizer",
            format!("set {PROTECTION}=false in it: `kubectl edit {}`", target.for_kubectl()),
        )
    })
}

impl TeardownContext<'_> {
    pub(super) async fn check_protection(
        &self,
        ingress: &Object,
        footprint: &Footprint,
        findings: &mut Vec<Finding>,
    ) -> Result<()> {
        let target = alb::ingresses().reference(ingress);
        let finding = |subject: Subject, cause: String, remedy: String| {
            Finding::new(INGRESS_DELETION_PROTECTION, subject, cause, remedy)
        };
        let annotated = alb::annotated_protection(ingress);
        findings.extend(by_annotation(ingress));
        if !self.remaining.members(&footprint.group).is_empty() {
            return Ok(());
        }
        let params = self.inventory.params_of(ingress);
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
        if !is_set_here && let Some((aws, balancer)) = self.cx.view.aws().zip(footprint.balancer())
        {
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
}
