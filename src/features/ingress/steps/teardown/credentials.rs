//! Checks that the controller can assume its IAM role. If not, it is ready but deletes nothing.

use super::trust::{self, Caller, Trust};
use super::{if_allowed, unchecked};
use crate::clients::aws::{Aws, AwsError};
use crate::engine::View;
use crate::error::Result;
use crate::features::ingress::alb::Controller;
use crate::features::ingress::aws::{
    Issuer, associated_role, audiences, cluster_issuer, trust_policy,
};
use crate::features::ingress::codes::INGRESS_CREDENTIALS;
use crate::model::finding::Finding;
use crate::model::object::ObjectRef;

const ROLE: &str = "eks.amazonaws.com/role-arn";
const AUDIENCE: &str = "eks.amazonaws.com/audience";

pub async fn check(view: &View, controller: &Controller) -> Result<Vec<Finding>> {
    let Some(aws) = view.aws() else { return Ok(Vec::new()) };
    let mut findings = Vec::new();
    let target = controller.service_account();
    let account = view.get(&target).await?;
    let annotation = |key| account.as_ref().and_then(|account| account.annotation(key));
    let namespace = target.namespace.as_deref().unwrap_or_default();
    let lookup = associated_role(aws, namespace, &target.name).await;
    let associated = if_allowed(lookup, &target, "its Pod Identity association", &mut findings)?;
    let issuer = cluster_issuer(aws).await?;
    // If both Pod Identity and IRSA are set up, EKS uses Pod Identity.
    let (role, caller) = match (&associated, annotation(ROLE)) {
        (Some(Some(role)), _) => (role.as_str(), Caller::PodIdentity),
        (_, Some(role)) => {
            let subject = format!("system:serviceaccount:{namespace}:{}", target.name);
            let audience = annotation(AUDIENCE).unwrap_or("sts.amazonaws.com");
            (role, Caller::Irsa { issuer: &issuer, subject, audience })
        }
        (Some(None), None) => {
            let cause = format!("it has neither {ROLE} nor a Pod Identity association");
            let remedy =
                "give it a role, unless the controller is meant to use its node's or static keys";
            return Ok(vec![
                Finding::new(INGRESS_CREDENTIALS, target, cause, remedy).into_warning(),
            ]);
        }
        (None, None) => return Ok(findings),
    };
    let lookup = judge(aws, &issuer, role, &caller).await;
    let trust = if_allowed(lookup, &target, "its role", &mut findings)?;
    findings.extend(trust.and_then(|trust| finding(&target, role, trust)));
    Ok(findings)
}

async fn judge(
    aws: &Aws,
    issuer: &Issuer,
    role: &str,
    caller: &Caller<'_>,
) -> Result<Trust, AwsError> {
    if role.starts_with("arn:") && !role.starts_with(&issuer.account) {
        return Ok(Trust::Unknown("it is in another account".to_owned()));
    }
    let Some(policy) = trust_policy(aws, role).await? else {
        return Ok(Trust::Refused("there is no such role".to_owned()));
    };
    let trust = trust::evaluate(&policy, caller);
    let (Trust::Granted, Caller::Irsa { audience, .. }) = (&trust, caller) else {
        return Ok(trust);
    };
    Ok(match audiences(aws, issuer).await? {
        None => Trust::Refused(format!("IAM has no OIDC provider for {}", issuer.host)),
        Some(audiences) if audiences.iter().any(|known| known == audience) => Trust::Granted,
        Some(_) => Trust::Refused(format!("the OIDC provider lacks the audience {audience}")),
    })
}

fn finding(account: &ObjectRef, role: &str, trust: Trust) -> Option<Finding> {
    match trust {
        Trust::Granted => None,
        Trust::Unknown(why) => {
            let cause = format!("whether the controller can assume {role} is not known: {why}");
            Some(unchecked(account, "role", cause, "look for AccessDenied in the controller's log"))
        }
        Trust::Refused(why) => {
            let cause = format!("the controller cannot assume {role}: {why}");
            let remedy = "correct that in IAM, or give the service account another role and restart the controller";
            Some(Finding::new(INGRESS_CREDENTIALS, account, cause, remedy))
        }
    }
}
