//! Who can get into the cluster, by aws-auth and by access entries, and who relies on which.

use std::collections::BTreeSet;

use super::aws::{AccessEntry, AuthMode, auth_mode, iam_role, iam_user, list_access_entries};
use super::aws_auth::{Mapping, Principal};
use super::codes::AWSAUTH_OVERRIDDEN;
use crate::clients::k8s::Query;
use crate::engine::View;
use crate::error::Result;
use crate::model::finding::Finding;

/// The access entries, and the mode that says whether aws-auth still counts beside them.
pub struct ExistingEntries {
    pub mode: AuthMode,
    /// Their ARNs, with paths.
    pub principals: BTreeSet<String>,
}

impl ExistingEntries {
    /// Without AWS, aws-auth is taken for the only way in.
    pub async fn read(view: &View) -> Result<Self> {
        let mut entries = Self::none();
        let Some(aws) = view.aws() else { return Ok(entries) };
        entries.mode = auth_mode(aws).await?;
        if entries.mode > AuthMode::ConfigMap {
            entries.principals.extend(list_access_entries(aws).await?);
        }
        let foreseen = [AuthMode::Both, AuthMode::Api].into_iter();
        let foreseen = foreseen.filter(|mode| view.is_foreseen(&mode.stage()));
        entries.mode = foreseen.fold(entries.mode, Ord::max);
        for target in view.layered(&Query::new(&AccessEntry::of("").resource, None)) {
            match view.get(&target).await? {
                Some(_) => entries.principals.insert(target.name),
                None => entries.principals.remove(&target.name),
            };
        }
        Ok(entries)
    }

    /// For checks that can do without AWS, by assuming the worst.
    pub(super) async fn if_known(view: &View) -> Self {
        Self::read(view).await.unwrap_or_else(|_| Self::none())
    }

    pub(super) fn none() -> Self {
        Self { mode: AuthMode::ConfigMap, principals: BTreeSet::new() }
    }

    /// The ARN of the entry for whoever `arn` names.
    pub fn find(&self, arn: &str) -> Option<&str> {
        let principal: Principal = arn.parse().ok()?;
        self.principals.iter().map(String::as_str).find(|known| principal.is(known))
    }

    /// Whether this ARN has an entry that cannot be relied on, while aws-auth still could be.
    pub(super) async fn may_be_stale(&self, view: &View, arn: &str) -> bool {
        let (Some(aws), Some(arn), AuthMode::Both) = (view.aws(), self.find(arn), self.mode) else {
            return false;
        };
        let name = arn.rsplit('/').next().unwrap_or(arn);
        let principal = if arn.contains(":role/") {
            iam_role(aws, name).await
        } else {
            iam_user(aws, name).await
        };
        match (view.get(&AccessEntry::of(arn)).await, principal) {
            (Ok(Some(entry)), Ok(principal)) => {
                principal.is_some_and(|it| it.arn == arn && AccessEntry::predates(&entry, &it))
            }
            _ => true,
        }
    }

    /// Why this ARN's mapping in aws-auth has no effect, if it has none.
    pub fn overrides(&self, arn: &str) -> Option<&'static str> {
        match self.mode {
            AuthMode::Api => Some("the cluster is in mode API, and ignores aws-auth"),
            _ => self.find(arn).map(|_| "its principal has an access entry, which comes first"),
        }
    }
}

/// Warns of those among `mappings` that would be written in vain.
pub async fn overridden(view: &View, mappings: &[Mapping]) -> Vec<Finding> {
    let entries = ExistingEntries::if_known(view).await;
    let finding = |mapping: &Mapping| {
        let cause = format!("this mapping has no effect: {}", entries.overrides(&mapping.arn)?);
        let remedy = "grant the access in an access entry";
        Some(Finding::new(AWSAUTH_OVERRIDDEN, mapping.subject(), cause, remedy))
    };
    mappings.iter().filter_map(finding).collect()
}
