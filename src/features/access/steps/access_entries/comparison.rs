//! Compares each mapping with IAM and the existing entries, to find what to create or report.

use super::lookup::{Identity, MappingLookup, look_up};
use super::{mode, overrides};
use crate::clients::aws::{self, Aws, RUN_TAG};
use crate::engine::View;
use crate::error::{Error, Result};
use crate::features::access::aws::{
    AccessEntry, AuthMode, ManagedRole, fargate_roles, nodegroup_roles,
};
use crate::features::access::aws_auth::{Equivalent, Mapping, Principal, username_fault};
use crate::features::access::codes::{
    ACCESS_CALLER, ACCESS_ENTRY_STALE, ACCESS_NO_EQUIVALENT, ACCESS_NOT_MIGRATED, ACCESS_UNCOVERED,
    ACCESS_USERNAME_CHANGED,
};
use crate::features::access::entries::ExistingEntries;
use crate::features::access::{bridge, caller};
use crate::model::finding::Finding;
use crate::model::object::{Object, ObjectRef};

/// An entry that is still to be created, or one that still uses the temporary admin binding.
pub struct EntryMove {
    pub target: ObjectRef,
    pub wanted: Equivalent,
    pub entry: Option<Object>,
    pub has_policy: bool,
}

#[derive(Default)]
pub struct Comparison {
    pub moves: Vec<EntryMove>,
    pub findings: Vec<Finding>,
    pub mappings: usize,
    /// How many of the mappings have an access entry.
    pub covered: usize,
}

impl Comparison {
    pub async fn take<'a>(
        view: &View,
        aws: &Aws,
        entries: &ExistingEntries,
        mappings: impl Iterator<Item = &'a Mapping>,
        goal: AuthMode,
    ) -> Result<Self> {
        let arn = aws.caller().await?;
        let login: Principal = arn
            .parse()
            .map_err(|why| Error::new(format!("STS says that you are {arn}, and {why}")))?;
        let is_switch_ahead = mode::is_first_switch_ahead(view, entries.mode).await?;
        let mut managed = Vec::new();
        if is_switch_ahead {
            managed.extend(nodegroup_roles(aws).await?);
            managed.extend(fargate_roles(aws).await?);
        }
        let mut comparison = Self::default();
        for lookup_result in
            aws::each(mappings, |mapping| look_up(view, aws, entries, &login, mapping)).await
        {
            comparison.judge(lookup_result?, &managed, goal);
        }
        if goal == AuthMode::Api {
            let finding = comparison.check_caller(view, entries, is_switch_ahead).await;
            comparison.findings.extend(finding);
        }
        Ok(comparison)
    }

    /// Reports a caller whom mode `API` would shut out.
    async fn check_caller(
        &self,
        view: &View,
        entries: &ExistingEntries,
        is_switch_ahead: bool,
    ) -> Option<Finding> {
        let caller = match caller::identify(view).await {
            Ok(caller) => caller?,
            Err(why) => {
                let cause = format!("there is no telling whether you have an access entry: {why}");
                return Some(Finding::new(ACCESS_CALLER, "caller", cause, caller::IDENTIFY));
            }
        };
        let is_covered = self.moves.iter().any(|each| caller.is(&each.target.name))
            || entries.find(&caller.to_string()).is_some();
        // The first switch gives the cluster's creator an entry, but EKS does not name them.
        (!is_covered).then(|| caller_uncovered(&caller, is_switch_ahead))
    }

    /// `managed` has the roles to which EKS is still to give an entry.
    fn judge(
        &mut self,
        MappingLookup { mapping, identity, entry, has_policy }: MappingLookup<'_>,
        managed: &[ManagedRole],
        goal: AuthMode,
    ) {
        self.mappings += 1;
        let wanted = Equivalent::of(mapping);
        let subject = mapping.subject();
        let principal = mapping.arn.parse::<Principal>();
        let is_own = |role: &&ManagedRole| principal.as_ref().is_ok_and(|it| it.is(&role.arn));
        let managed: Vec<_> = managed.iter().filter(is_own).collect();
        // If groups of two kinds share the role, its entry may be of either.
        let overridden = managed.iter().find_map(|role| overrides::by_switch(mapping, role));
        match (identity, entry, wanted) {
            (Identity::Missing(why), ..) => {
                let cause = format!("it lets no one in, so it gets no access entry: {why}");
                self.findings.push(Finding::new(
                    ACCESS_NOT_MIGRATED,
                    subject,
                    cause,
                    "correct it, or remove it",
                ));
            }
            (Identity::Found(principal), Some(entry), _)
                if AccessEntry::predates(&entry, &principal) =>
            {
                let cause = "its access entry is older than the principal, so it is a deleted namesake's and lets no one in";
                let remedy = "delete the entry with `aws eks delete-access-entry`, and apply again";
                self.findings.push(Finding::new(
                    ACCESS_ENTRY_STALE,
                    subject.clone(),
                    cause,
                    remedy,
                ));
                self.findings.extend((goal == AuthMode::Api).then(|| uncovered(mapping, cause)));
            }
            (_, Some(entry), Ok(wanted)) if wanted.is_admin && is_on_bridge(&entry) => {
                let target = AccessEntry::of(entry.name());
                self.moves.push(EntryMove { target, wanted, entry: Some(entry), has_policy });
            }
            (_, Some(entry), _) => {
                self.covered += 1;
                self.findings.extend(overrides::by_entry(mapping, &entry, has_policy));
            }
            // An equivalent entry is planned below instead, in case EKS does not make it after all.
            (_, None, wanted)
                if overridden.is_some() || (wanted.is_err() && !managed.is_empty()) =>
            {
                self.covered += 1;
                self.findings.extend(overridden);
            }
            (Identity::Found(principal), None, Ok(wanted)) => {
                if wanted.is_admin
                    && let Some(fault) = username_fault(&mapping.username)
                {
                    let cause =
                        format!("{fault}; EKS will name it after its ARN, with the same rights");
                    let remedy = "expect that name in audit logs";
                    let finding = Finding::new(ACCESS_USERNAME_CHANGED, subject, cause, remedy);
                    self.findings.push(finding);
                }
                let target = AccessEntry::of(&principal.arn);
                let has_policy = !wanted.is_admin;
                self.moves.push(EntryMove { target, wanted, entry: None, has_policy });
            }
            (_, None, Err(why)) => self.findings.push(stays(mapping, &why, goal)),
            (Identity::Unsupported(why), None, _) => self.findings.push(stays(mapping, why, goal)),
        }
    }
}

fn is_on_bridge(entry: &Object) -> bool {
    entry["spec"]["tags"][RUN_TAG].is_string()
        && AccessEntry::groups(entry).into_iter().any(bridge::is_group)
}

fn stays(mapping: &Mapping, why: &str, goal: AuthMode) -> Finding {
    if goal == AuthMode::Api {
        return uncovered(mapping, why);
    }
    let cause = format!("{} stays in aws-auth: {why}", mapping.arn);
    let remedy = "it goes on working; before mode API, change the mapping or make an entry by hand";
    Finding::new(ACCESS_NO_EQUIVALENT, mapping.subject(), cause, remedy)
}

fn uncovered(mapping: &Mapping, why: &str) -> Finding {
    let cause = format!("mode API would shut {} out: {why}", mapping.arn);
    let remedy = "make its entry by hand, or change or remove the mapping in an `awsAuth` step before this one";
    Finding::new(ACCESS_UNCOVERED, mapping.subject(), cause, remedy)
}

fn caller_uncovered(caller: &Principal, may_get_entry: bool) -> Finding {
    let remedy = "map yourself in an `awsAuth` step before this one";
    if may_get_entry {
        let cause = "you would have no access entry, unless EKS makes one because you created the cluster; if it does not, the run stops before mode API";
        return Finding::new(ACCESS_CALLER, caller.to_string(), cause, remedy).into_warning();
    }
    Finding::new(
        ACCESS_CALLER,
        caller.to_string(),
        "you have no access entry, so mode API would shut you out",
        remedy,
    )
}
