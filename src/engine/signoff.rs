//! `migrate approve`: records a person's decision on one step.

use jiff::Timestamp;

use super::Runner;
use super::session::operator;
use crate::error::{Error, Result};
use crate::k8s::signoff::{Ruling, Signoff};
use crate::plan::PlanStep;
use crate::steps::Role;

impl Runner<'_> {
    /// Returns what was recorded, and the steps that wait behind it.
    pub async fn sign_off(&self, position: usize, ruling: Ruling) -> Result<(Signoff, Vec<&str>)> {
        let PlanStep { id, kind, role, fingerprint, .. } = &self.plan.steps[position];
        let digest = match (self.shared.gated.get(id.as_str()), ruling) {
            (Some(gated), Ruling::Approve) => gated.clone(),
            (None, Ruling::Rerun | Ruling::Skip) if *role == Role::Runs => fingerprint.clone(),
            _ => {
                let hint =
                    "an `approval` is approved, and an interrupted `exec` takes --rerun or --skip";
                return Err(Error::new(format!(
                    "that does not apply to `{id}`, whose kind is `{kind}`"
                ))
                .hint(hint));
            }
        };
        let api = &self.session.reach.api;
        let by =
            api.whoami().await.map_or_else(operator, |user| format!("{user} ({})", operator()));
        let signoff = Signoff { ruling, digest, by, at: Timestamp::now() };
        api.sign_off(&self.shared.signoffs, [&self.session.plan, id], &signoff).await?;
        let behind =
            self.lineage.descendants(position).map(|step| self.plan.steps[step].id.as_str());
        Ok((signoff, behind.collect()))
    }
}
