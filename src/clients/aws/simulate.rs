//! Asks IAM's simulator which actions the caller lacks.

use aws_sdk_iam::types as sdk;

use super::{Aws, AwsError, Grant, IamContext};
use crate::clients::k8s;

#[derive(Default)]
pub struct Simulation {
    /// Each action that is denied, with a resource that it is denied on.
    pub denials: Vec<(String, String)>,
    /// Whether a service control policy hid a verdict. The simulator misreads their conditions.
    pub is_partial: bool,
}

impl Aws {
    pub async fn simulate(&self, grants: &[Grant]) -> Result<Simulation, AwsError> {
        let iam = aws_sdk_iam::Client::new(&self.config);
        let Some((principal, (first, others))) =
            self.principal(&iam).await?.zip(grants.split_first())
        else {
            return Ok(Simulation::default());
        };
        let ask = |grant| simulate(&iam, &principal, &self.region, grant);
        // If the caller may not simulate, one call shows that.
        let mut whole = ask(first).await?;
        for part in k8s::each(others, ask).await {
            let part = part?;
            whole.denials.extend(part.denials);
            whole.is_partial |= part.is_partial;
        }
        Ok(whole)
    }

    /// Returns the user or the role that has the caller's policies. The root user has none.
    async fn principal(&self, iam: &aws_sdk_iam::Client) -> Result<Option<String>, AwsError> {
        let caller = self.caller().await?;
        let Some((head, session)) = caller.split_once(":assumed-role/") else {
            return Ok(Some(caller).filter(|caller| !caller.ends_with(":root")));
        };
        // A session's ARN lacks the role's path, which only IAM can tell.
        let name = session.split('/').next().unwrap_or_default();
        let role = iam.get_role().role_name(name).send().await.ok().and_then(|reply| reply.role);
        let pathless = || format!("{}:role/{name}", head.replace(":sts:", ":iam:"));
        Ok(Some(role.map_or_else(pathless, |role| role.arn)))
    }
}

async fn simulate(
    iam: &aws_sdk_iam::Client,
    principal: &str,
    region: &str,
    grant: &Grant,
) -> Result<Simulation, AwsError> {
    let context =
        grant.context().into_iter().chain([("aws:RequestedRegion", region)]).map(|(key, value)| {
            sdk::ContextEntry::builder()
                .context_key_name(key)
                .context_key_values(value)
                .context_key_type(sdk::ContextKeyTypeEnum::String)
                .build()
        });
    let call = (iam.simulate_principal_policy().policy_source_arn(principal))
        .set_action_names(Some(grant.action.iter().map(|&action| action.to_owned()).collect()))
        .set_resource_arns(Some(grant.resource.clone()))
        .set_context_entries(Some(context.collect()));
    let results = call.into_paginator().items().send().try_collect().await;
    let mut results = results.for_action("iam:SimulatePrincipalPolicy")?;
    let is_hidden = |it: &mut sdk::EvaluationResult| {
        it.organizations_decision_detail().is_some_and(|it| !it.allowed_by_organizations)
    };
    let is_partial = results.extract_if(.., is_hidden).count() > 0;
    let denial = |action: &&str| {
        let of_action = results.iter().filter(|result| result.eval_action_name == *action);
        denied_resource(&of_action.flat_map(verdicts).collect::<Vec<_>>())
            .map(|it| ((*action).to_owned(), it))
    };
    Ok(Simulation { denials: grant.action.iter().filter_map(denial).collect(), is_partial })
}

/// A resource, the decision on it, and whether that rests on a condition which was not given.
type Verdict<'a> = (&'a str, &'a sdk::PolicyEvaluationDecisionType, bool);

fn verdicts(result: &sdk::EvaluationResult) -> Vec<Verdict<'_>> {
    let is_unsure = !result.missing_context_values().is_empty();
    match result.resource_specific_results() {
        [] => vec![(result.eval_resource_name().unwrap_or("*"), &result.eval_decision, is_unsure)],
        each => (each.iter())
            .map(|it| {
                let is_unsure = is_unsure || !it.missing_context_values().is_empty();
                (it.eval_resource_name.as_str(), &it.eval_resource_decision, is_unsure)
            })
            .collect(),
    }
}

/// A statement lists resources of several types, and an action may apply to only one of them. So it
/// is denied if it is allowed on none, or if a policy forbids it on any.
fn denied_resource(verdicts: &[Verdict<'_>]) -> Option<String> {
    use sdk::PolicyEvaluationDecisionType::{Allowed, ExplicitDeny};
    let is_denied = |(_, decision, is_unsure): &Verdict<'_>| **decision != Allowed && !is_unsure;
    let forbidden = verdicts.iter().find(|it| is_denied(it) && *it.1 == ExplicitDeny);
    let nowhere = verdicts.first().filter(|_| verdicts.iter().all(is_denied));
    forbidden.or(nowhere).map(|(resource, ..)| (*resource).to_owned())
}
