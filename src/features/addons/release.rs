//! `addonRelease`: EKS lets go of an add-on, and its objects stay as they are.

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::addon::{Addon, AddonSpec, PodIdentity};
use super::aws::{installed, is_addon_name, kept_and_lost, why_not_offered};
use super::codes::{ADDON_BEING_DELETED, ADDON_IDENTITY_LOST, ADDON_UNKNOWN};
use super::{grants, workloads};
use crate::clients::aws::{Aws, Grant};
use crate::engine::{
    Change, Compile, CompileContext, Context, Decision, Effect, GrantContext, Reversibility, Step,
    View,
};
use crate::error::{Error, Result};
use crate::model::finding::{Checked, Finding};
use crate::model::object::Resource;
use crate::support::text::suggest;

const ROLE_ANNOTATION: &str = "eks.amazonaws.com/role-arn";

/// Has EKS stop managing an add-on. Its objects stay, and its pods keep running.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The add-on's name in EKS, such as `vpc-cni`.
    addon: String,
}

struct AddonRelease {
    name: String,
}

/// The step's latest request to let go of the add-on.
struct Request {
    addon: Addon,
    is_confirmed: bool,
    is_of_this_run: bool,
    is_of_this_attempt: bool,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        if self.addon.trim().is_empty() {
            return Err(cx.error("addon", "this is empty", "name the add-on, such as `vpc-cni`"));
        }
        Ok(Box::new(AddonRelease { name: self.addon }))
    }
}

#[async_trait(?Send)]
impl Step for AddonRelease {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let aws = cx.view.require_aws(cx.step)?;
        let target = Addon::named(&self.name);
        let mut decision = Decision::done(format!("EKS does not manage {}", self.name));
        if cx.view.is_foreseen(&target) {
            return Ok(decision);
        }
        let installed = installed(aws).await?;
        let request = self.latest_request(cx);
        // The listing may lag behind the description, and later steps go by the listing.
        let listed = request.as_ref().filter(|_| installed.contains(&self.name));
        let live = cx.view.get(&target).await?.as_ref().map(Addon::from);
        let Some(addon) = live.or_else(|| Some(listed?.addon.clone())) else {
            decision.findings = self.check_absence(aws, request, &installed).await?;
            return Ok(decision);
        };

        let request = request.filter(|request| request.addon.is_same(&addon));
        if addon.is("DELETING") && request.is_none() {
            let cause = "someone else is deleting it, and its objects may go with it";
            let remedy =
                "wait until it is gone, look at its objects, and run the same command again";
            return Err(Finding::new(ADDON_BEING_DELETED, target, cause, remedy).into());
        }
        let hold = match request {
            // A preview shows the deletion instead, so that later steps can count on it.
            Some(request) if request.is_under_way(&addon)? => {
                (!cx.view.is_preview()).then(|| addon.await_release())
            }
            _ => addon.is_busy().then(|| addon.await_rest()),
        };
        if hold.is_some_and(|hold| decision.holds(cx.view, hold)) {
            return Ok(decision);
        }
        Ok(decision.with(propose(cx.view, aws, addon, &installed).await?))
    }

    fn reminder(&self, _: &str, _: &[&Effect]) -> Option<String> {
        Some(format!(
            "If Terraform (aws_eks_addon), eksctl (addons) or CloudFormation declares the add-on {}, \
             take it out there now, and keep its IAM role. Their next run could create it again, over your changes.",
            self.name
        ))
    }

    fn default_timeout(&self) -> Duration {
        super::undo::TIMEOUT
    }

    fn calls_aws(&self) -> bool {
        true
    }

    async fn iam_grants(&self, cx: &GrantContext<'_>) -> Result<Vec<Grant>> {
        let released = cx.effects.iter().find_map(|effect| effect.before.as_ref());
        let spec = released.map(|it| Addon::from(it).spec).unwrap_or_default();
        Ok(grants::to_release(cx.eks, &self.name, &spec))
    }
}

impl AddonRelease {
    fn latest_request(&self, cx: &Context<'_>) -> Option<Request> {
        let (run, at, effect) = cx.shared.history.borrow().latest_effect_of(cx.step)?;
        let before = effect.before.as_ref().filter(|_| effect.target == Addon::named(&self.name));
        Some(Request {
            addon: before?.into(),
            is_confirmed: !effect.is_unconfirmed,
            is_of_this_run: run == cx.shared.run.id,
            is_of_this_attempt: at >= cx.attempt.started,
        })
    }

    /// Checks that an add-on which is not there is no typo, and has left its associations behind.
    async fn check_absence(
        &self,
        aws: &Aws,
        request: Option<Request>,
        installed: &[String],
    ) -> Result<Vec<Finding>> {
        Ok(match request {
            Some(request) if request.is_of_this_run => {
                let [_, lost] = kept_and_lost(aws, &request.addon).await?;
                lost.iter().map(|identity| lost_identity(aws, identity)).collect()
            }
            None if !is_addon_name(aws, &self.name).await? => {
                let remedy = suggest(&self.name, installed.iter().map(String::as_str));
                let cause = "the cluster has no such add-on, and EKS offers none";
                vec![Finding::new(ADDON_UNKNOWN, Addon::named(&self.name), cause, remedy)]
            }
            _ => Vec::new(),
        })
    }
}

impl Request {
    /// Whether EKS is still at work on it. Fails if EKS has given up during this attempt.
    fn is_under_way(&self, live: &Addon) -> Result<bool> {
        if !live.is("DELETE_FAILED") {
            return Ok(self.is_confirmed || live.is("DELETING"));
        }
        if self.is_of_this_attempt && !live.lags_behind(&self.addon) {
            return Err(Error::new(format!(
                "{} is not released: {}",
                live.target(),
                live.condition()
            ))
            .hint("remove the cause, and run the same command again"));
        }
        Ok(self.is_of_this_attempt)
    }
}

/// Proposes the release, with all that its undo needs to know.
async fn propose(view: &View, aws: &Aws, mut addon: Addon, installed: &[String]) -> Result<Change> {
    addon.status.workloads = workloads::of(view, &addon, installed).await?;
    addon.status.ignores_role = ignores_role(view, &addon.spec).await?;
    let reversibility = match why_not_offered(aws, &addon).await? {
        Some(why) => Reversibility::Irreversible(format!(
            "{why}, so a rollback could not create it again; to keep a way back, update the add-on first"
        )),
        None => Reversibility::Compensable("the add-on comes back with a new ARN".to_owned()),
    };
    Ok(Change {
        reversibility,
        reason: Some("EKS only lets go of it: its objects and its pods stay".to_owned()),
        ..Change::aws(&addon.target(), Some(addon.object()), None)
    })
}

/// Whether an add-on has both a role and Pod Identity, and EKS has not put the role to use.
async fn ignores_role(view: &View, spec: &AddonSpec) -> Result<bool> {
    let Some(role) = &spec.service_account_role else { return Ok(false) };
    for PodIdentity { namespace, service_account, .. } in &spec.pod_identities {
        let target = Resource::service_accounts().named(Some(namespace), service_account);
        if view.get(&target).await?.is_some_and(|it| it.annotation(ROLE_ANNOTATION) == Some(role)) {
            return Ok(false);
        }
    }
    Ok(!spec.pod_identities.is_empty())
}

fn lost_identity(
    aws: &Aws,
    PodIdentity { namespace, service_account, role }: &PodIdentity,
) -> Finding {
    let account = Resource::service_accounts().named(Some(namespace), service_account);
    let cause = format!("its association with {role} is gone, so its pods lose their credentials");
    let remedy = format!(
        "roll back, or run `aws eks create-pod-identity-association --region {} --cluster-name {} \
         --namespace {namespace} --service-account {service_account} --role-arn {role}` and resume",
        aws.region, aws.cluster
    );
    Finding::new(ADDON_IDENTITY_LOST, account, cause, remedy)
}
