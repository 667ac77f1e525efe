//! Checks the IAM actions of a plan and its rollback, so that no run stops halfway for want of one.

use super::StepPreview;
use crate::engine::codes::{PERMISSION_IAM_MISSING, PERMISSION_IAM_UNCHECKED};
use crate::engine::plan::Body;
use crate::engine::{GrantContext, Runner};
use crate::error::Result;
use crate::model::finding::Finding;

impl Runner<'_> {
    /// Adds to each step the actions that it lacks. Returns a finding if IAM would not say.
    pub(super) async fn check_iam(&self, steps: &mut [StepPreview]) -> Result<Option<Finding>> {
        let view = &self.session.live;
        let Some((aws, eks)) = view.aws().zip(self.session.cluster.eks.as_ref()) else {
            return Ok(None);
        };
        let unchecked = |why: &str, remedy| {
            let cause = format!("a missing IAM action would stop the run midway, and {why}");
            let mut finding = Finding::new(PERMISSION_IAM_UNCHECKED, &eks.name, cause, remedy);
            finding.apply_accept(&self.plan.header.accept);
            finding
        };
        let mut is_partial = false;
        for step in steps.iter_mut().filter(|step| step.changes().next().is_some()) {
            let planned = &self.plan.steps[step.position];
            let Body::Run(body) = &planned.body else { continue };
            if !body.calls_aws() {
                continue;
            }
            let cx =
                GrantContext { view, eks, effects: step.effects().collect(), passed_roles: None };
            let mut grants = body.iam_grants(&cx).await?;
            grants.retain(|grant| !grant.is_empty());
            let simulation = match aws.simulate(&grants).await {
                Ok(simulation) => simulation,
                Err(error) => {
                    let remedy = "allow yourself iam:SimulatePrincipalPolicy, or compare your policy with the one that `migrate job PLAN` prints";
                    return Ok(Some(unchecked(&format!("none could be checked: {error}"), remedy)));
                }
            };
            is_partial |= simulation.is_partial;
            for (action, resource) in simulation.denials {
                let cause = format!(
                    "IAM's simulator denies it on {resource}, and the step or its rollback needs it"
                );
                let remedy = "allow it; `migrate job PLAN` prints the whole policy. The simulator can be wrong about a narrower one";
                let mut finding = Finding::new(PERMISSION_IAM_MISSING, action, cause, remedy)
                    .in_group("simulated");
                finding.apply_accept(&planned.accept);
                step.findings.push(finding);
            }
        }
        let why = "a service control policy hides the simulator's verdict on some";
        let remedy = "compare that policy, and yours, with the one that `migrate job PLAN` prints";
        Ok(is_partial.then(|| unchecked(why, remedy)))
    }
}
