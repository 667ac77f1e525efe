//! The state as one command has found it.

use super::bucket::{self, Chain, Writer};
use super::{RunHeader, StateDir, Store};
use crate::clients::aws::SCHEME;
use crate::clients::k8s::lease::{Lease, Reached};
use crate::error::{Error, Result};
use crate::support::text::shell_word;

pub struct Reading {
    /// This is `None` if there has been no run.
    pub store: Option<Store>,
    /// Names the state. A copy of it has the same name.
    pub id: String,
    /// The plan that is being run now, on any machine that can be known of.
    pub active_plan: Option<String>,
    pub(super) chain: Option<Chain>,
    /// Where it has been moved, after which it is only a copy.
    pub(super) moved_to: Option<String>,
}

impl StateDir {
    /// Reads the state. With a bucket, that brings the working copy up to date.
    pub async fn read(&self) -> Result<Reading> {
        let reading = self.read_even_if_moved().await?;
        if self.is_working_copy() {
            return Err(Error::new(format!(
                "{self} is only the working copy of a state in a bucket"
            ))
            .hint("name that with --state"));
        }
        match &reading.moved_to {
            Some(place) => {
                Err(Error::new(format!("the state in {self} has been moved to {place}"))
                    .hint(how_to_use(place)))
            }
            None => Ok(reading),
        }
    }

    pub(super) async fn read_even_if_moved(&self) -> Result<Reading> {
        let active_plan = self.holder().map(|(plan, _)| plan);
        let Some(bucket) = self.bucket() else {
            let moved_to = std::fs::read_to_string(self.moved_note()).ok();
            let moved_to = moved_to.map(|place| place.trim().to_owned());
            let id = bucket::state_id(&self.journal()).unwrap_or_else(|| self.id());
            return Ok(Reading {
                store: self.local_store()?,
                id,
                active_plan,
                chain: None,
                moved_to,
            });
        };
        let chain = Chain::pull(bucket, self).await?;
        let elsewhere = chain
            .writer()
            .filter(|(writer, _)| Some(&writer.lock) != self.lock_identity().as_ref());
        Ok(Reading {
            store: self.local_store()?,
            id: chain.state_id().to_owned(),
            active_plan: active_plan.or(elsewhere.map(|(writer, _)| writer.plan.clone())),
            moved_to: chain.moved_to().map(str::to_owned),
            chain: Some(chain),
        })
    }
}

impl Reading {
    /// Returns the headers of all runs, or of one plan's, oldest first.
    pub fn headers(&self, plan: Option<&str>) -> Result<Vec<RunHeader>> {
        self.store.as_ref().map_or(Ok(Vec::new()), |store| store.headers(plan))
    }

    pub(in crate::engine) fn check_free_for(&self, writer: &Writer) -> Result<()> {
        self.chain.as_ref().map_or(Ok(()), |chain| chain.check_free_for(writer))
    }

    /// Returns the entry that the cluster has seen of this state, if this copy lacks it.
    pub fn behind(&self, lease: &Lease, state: &StateDir) -> Result<Option<Reached>> {
        let mut all = lease.reached();
        match (all.remove(&self.id), &self.store) {
            (Some(seen), Some(store)) => Ok((!store.has_had(seen.entry, seen.at)?).then_some(seen)),
            // A folder may be emptied to start afresh, but the same prefix is meant to be the same state.
            _ => Ok(all
                .into_values()
                .find(|seen| self.chain.is_some() && seen.place == state.place())),
        }
    }
}

/// Says how to point a command at the state in `place`, which is a URL or `HOST:PATH`.
pub fn how_to_use(place: &str) -> String {
    if place.starts_with(SCHEME) {
        format!("pass --state {}", shell_word(place))
    } else {
        "pass that directory as --state-dir".to_owned()
    }
}
