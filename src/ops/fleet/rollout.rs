//! Which runs belong to a fleet's latest change.
//!
//! A cluster that the change never reached also has a latest run, from an earlier change. A
//! rollback of the fleet must not undo that run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::engine::journal::{Claim, RunId, StateDir};
use crate::error::{Error, IoContext, Result};
use crate::support::digest::file_name;
use crate::support::files::write_atomically;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetRollout {
    /// For each cluster that had anything to change, the lowest number that its run can have.
    pub first_runs: BTreeMap<String, RunId>,
    /// Whether it has been finished or rolled back, so that the next change is a new one.
    pub is_over: bool,
    /// The previous rollout, which is still the latest change until this one has had a run.
    pub earlier: Option<Box<FleetRollout>>,
}

fn path(state: &StateDir, plan: &str) -> PathBuf {
    state.path().join("campaigns").join(file_name(plan) + ".json")
}

impl FleetRollout {
    pub async fn read(state: &StateDir, plan: &str) -> Result<Option<Self>> {
        let path = path(state, plan);
        if !state.fetch(&path).await? {
            return Ok(None);
        }
        serde_json::from_slice(&std::fs::read(&path).doing("read", &path)?).map_err(|_| {
            Error::new(format!("{} is damaged", state.shown(&path)))
                .hint("remove it; clusters can still be rolled back with --member")
        })
    }

    /// Returns this rollout if it is unfinished, and otherwise a new one that follows it.
    pub fn resume_or_next(self) -> Self {
        if !self.is_over {
            return self;
        }
        Self { earlier: Some(Box::new(Self { earlier: None, ..self })), ..Self::default() }
    }

    pub async fn save(&self, (state, claim): (&StateDir, &Claim), plan: &str) -> Result<()> {
        claim.confirm().await?;
        let path = path(state, plan);
        write_atomically(&path, &serde_json::json!(self).to_string())?;
        state.publish(&path).await
    }

    /// Returns a cluster's oldest run within the rollout, if it has had one.
    pub async fn run_of(
        &self,
        member: &str,
        state: &StateDir,
        plan: &str,
    ) -> Result<Option<RunId>> {
        let Some(first) = self.first_runs.get(member) else { return Ok(None) };
        Ok(state.read().await?.headers(Some(plan))?.iter().map(|run| run.id).find(|id| id >= first))
    }
}
