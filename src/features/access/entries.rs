//! The cluster's existing access entries, and which aws-auth mappings they override.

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
    /// The ARNs of the principals that have an entry, including IAM paths.
    pub principals: BTreeSet<String>,
}

impl ExistingEntries {
    /// Reads the mode and the entries. Without AWS, it assumes that only aws-auth gives access.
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

    /// Reads the entries, or assumes the worst (that there are none) if AWS cannot be read.
    pub(super) async fn if_known(view: &View) -> Self {
        Self::read(view).await.unwrap_or_else(|_| Self::none())
    }

    pub(super) fn none() -> Self {
        Self { mode: AuthMode::ConfigMap, principals: BTreeSet::new() }
    }

    /// Returns the entry's ARN for the principal that `arn` names, in whichever form.
    pub fn find(&self, arn: &str) -> Option<&str> {
        let principal: Principal = arn.parse().ok()?;
        self.principals.iter().map(String::as_str).find(|known| principal.is(known))
    }

    /// Whether this ARN's entry may be for a deleted principal, while aws-auth still counts.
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

    /// Returns why this ARN's mapping in aws-auth has no effect, if it has none.
    pub fn overrides(&self, arn: &str) -> Option<&'static str> {
        match self.mode {
            AuthMode::Api => Some("the cluster is in mode API, and ignores aws-auth"),
            _ => self.find(arn).map(|_| "its principal has an access entry, which comes first"),
        }
    }
}

/// Reports each of `mappings` that would have no effect.
pub async fn overridden(view: &View, mappings: &[Mapping]) -> Vec<Finding> {
    let entries = ExistingEntries::if_known(view).await;
    let finding = |mapping: &Mapping| {
        let cause = format!("this mapping has no effect: {}", entries.overrides(&mapping.arn)?);
        let remedy = "grant the access in an access entry";
        Some(Finding::new(AWSAUTH_OVERRIDDEN, mapping.subject(), cause, remedy))
    };
    mappings.iter().filter_map(finding).collect()
}
