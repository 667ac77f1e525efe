//! `ingressTeardown`: deletes Ingresses only if that can finish, and confirms that AWS is clean.

mod after_delete;
mod credentials;
mod deletion;
mod diagnosis;
mod evidence;
mod footprint;
mod group;
mod log;
mod protection;
mod trust;

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::IngressSelection;
use crate::clients::aws::AwsError;
use crate::clients::aws::Grant;
use crate::clients::k8s::Query;
use crate::engine::{Compile, CompileContext, Context, Decision, GrantContext, Step, Verb, Wait};
use crate::error::Result;
use crate::features::ingress::alb::{self, AlbInventory, Controller};
use crate::features::ingress::codes::INGRESS_UNCHECKED;
use crate::features::ingress::lookup::read_inventory;
use crate::model::finding::{Checked, Finding};
use crate::model::object::health::{Condition, Progress};
use crate::model::object::{FieldPath, Name, Object, Selector};
use crate::support::timeout::Timeout;

pub use diagnosis::{why_delete_hangs, why_service_hangs, why_stuck};
pub use footprint::Footprint;
pub use log::ControllerLogs;

/// Deletes Ingresses of the AWS Load Balancer Controller, and confirms that AWS is clean.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    namespace: Name,
    /// The one Ingress.
    name: Option<Name>,
    /// The labels of the Ingresses.
    selector: Option<Selector>,
    /// As a last resort, strip the controller's finalizer. That leaves its resources in AWS.
    #[serde(default)]
    remove_finalizer: bool,
    /// How long the controller is given before that. By default, most of the step's timeout.
    remove_finalizer_after: Option<Timeout>,
}

struct Teardown {
    selection: IngressSelection,
    /// How long to wait before stripping the finalizer, if that is allowed.
    last_resort: Option<Duration>,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        if self.remove_finalizer_after.is_some() && !self.remove_finalizer {
            let message = "this has no effect without `removeFinalizer: true`";
            return Err(cx.error("removeFinalizerAfter", message, "add that, or leave this out"));
        }
        let grace_period = self.remove_finalizer_after.map_or(Duration::MAX, |after| after.0);
        let selection = IngressSelection::new(cx, self.namespace, self.name, self.selector)?;
        Ok(Box::new(Teardown {
            selection,
            last_resort: self.remove_finalizer.then_some(grace_period),
        }))
    }
}

/// The step and the state of the cluster, for one decision.
struct TeardownContext<'a> {
    cx: &'a Context<'a>,
    step: &'a Teardown,
    /// The cluster now.
    inventory: &'a AlbInventory,
    /// The cluster once the chosen Ingresses are gone.
    remaining: &'a AlbInventory,
}

#[async_trait(?Send)]
impl Step for Teardown {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let inventory = read_inventory(cx.view).await?;
        let mut pending = self.selection.among(&inventory);
        // An Ingress that a later step has made keeps a load balancer like any other.
        let mut remaining = inventory.clone();
        remaining.ingresses = cx.view.actual().list(&Query::new(&alb::ingresses(), None)).await?;
        remaining.ingresses.retain(|other| pending.iter().all(|own| own.uid() != other.uid()));

        let effects = cx.done_so_far().into_iter();
        let deletions = effects.filter(|effect| {
            effect.verb() == Verb::Delete && effect.target.resource == alb::ingresses()
        });
        let deleted: Vec<_> = deletions.filter_map(|effect| effect.before).collect();
        pending.retain(|ingress| deleted.iter().all(|saved| saved.uid() != ingress.uid()));

        let teardown =
            TeardownContext { cx, step: self, inventory: &inventory, remaining: &remaining };
        let mut decision = Decision::default();
        for ingress in pending.iter().copied().chain(&deleted) {
            decision.claim(&alb::ingresses().reference(ingress), vec![FieldPath::default()]);
        }
        if !pending.is_empty() {
            decision.waits = teardown.rollout_waits(&pending);
            if !decision.has_work() {
                teardown.delete(&pending, &mut decision).await?;
            }
        } else if deleted.is_empty() {
            teardown.confirm_absent(&mut decision).await?;
        } else {
            teardown.await_cleanup(&deleted, &mut decision).await?;
        }
        Ok(decision)
    }

    fn calls_aws(&self) -> bool {
        true
    }

    async fn iam_grants(&self, cx: &GrantContext<'_>) -> Result<Vec<Grant>> {
        let eks = cx.eks;
        let identities = ["eks:DescribePodIdentityAssociation", "eks:ListPodIdentityAssociations"];
        let in_iam = ["oidc-provider/*", "role/*"].map(|it| eks.sibling("iam", it));
        Ok(vec![
            Grant::on(&identities, [eks.arn.clone(), eks.part("podidentityassociation", "*")]),
            Grant::on(&["iam:GetOpenIDConnectProvider", "iam:GetRole"], in_iam),
            Grant::reads(&[
                "ec2:DescribeSecurityGroups",
                "elasticloadbalancing:DescribeLoadBalancerAttributes",
                "elasticloadbalancing:DescribeLoadBalancers",
                "elasticloadbalancing:DescribeTargetGroups",
                "tag:GetResources",
            ]),
        ])
    }
}

impl TeardownContext<'_> {
    /// Returns a wait for a controller that this run has changed, so it is checked after rollout.
    fn rollout_waits(&self, ingresses: &[&Object]) -> Vec<Wait> {
        let TeardownContext { cx, inventory, .. } = self;
        let is_rolling = |controller: &&Controller| {
            cx.run_changes_data(&controller.target)
                && !cx.view.is_preview()
                && !cx.view.is_rewound(&controller.target)
                && Condition::Rollout.check(Some(&controller.deployment)) != Progress::Met
        };
        let mut controllers =
            ingresses.iter().filter_map(|ingress| inventory.controller_for(ingress));
        let rolling = controllers.find(is_rolling);
        Vec::from_iter(rolling.map(|controller| Wait::new(&controller.target, Condition::Rollout)))
    }
}

fn unchecked(
    subject: impl std::fmt::Display,
    topic: &str,
    cause: impl Into<String>,
    remedy: impl Into<String>,
) -> Finding {
    Finding::new(INGRESS_UNCHECKED, format!("{subject}#{topic}"), cause, remedy)
}

/// Turns a lookup that IAM denies into a finding, so that it never counts as a clean result.
fn if_allowed<T>(
    lookup: Result<T, AwsError>,
    subject: impl std::fmt::Display,
    what: &str,
    findings: &mut Vec<Finding>,
) -> Result<Option<T>> {
    match lookup {
        Err(error) if error.is_denied() => {
            let cause = format!("{what} cannot be checked: {error}");
            let remedy = format!("allow the IAM action {}", error.action);
            findings.push(unchecked(subject, error.action, cause, remedy));
            Ok(None)
        }
        lookup => Ok(Some(lookup?)),
    }
}
