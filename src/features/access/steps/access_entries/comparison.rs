//! Compares each mapping with IAM and the existing entries, to find what to create or report.

use crate::clients::aws::{Aws, RUN_TAG};
use crate::clients::k8s;
use crate::engine::View;
use crate::error::{Error, Result};
use crate::features::access::aws::{
    ADMIN_POLICY, AccessEntry, AdminPolicy, AuthMode, IamPrincipal, iam_role, iam_user,
};
use crate::features::access::aws_auth::{
    Equivalent, Mapping, Principal, PrincipalKind, username_fault,
};
use crate::features::access::bridge;
use crate::features::access::codes::{
    ACCESS_CALLER, ACCESS_ENTRY_DIFFERS, ACCESS_ENTRY_STALE, ACCESS_NO_EQUIVALENT,
    ACCESS_NOT_MIGRATED, ACCESS_UNCOVERED, ACCESS_USERNAME_CHANGED,
};
use crate::features::access::entries::ExistingEntries;
use crate::model::finding::Finding;
use crate::model::object::{Object, ObjectRef, text};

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

/// What IAM knows of a mapping's principal.
enum Identity {
    Found(IamPrincipal),
    Missing(String),
    /// The principal may exist, but this tool cannot create an entry for it.
    Unsupported(&'static str),
}

/// One mapping, and all that was looked up for it.
struct MappingLookup<'a> {
    mapping: &'a Mapping,
    identity: Identity,
    entry: Option<Object>,
    has_policy: bool,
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
        let caller: Principal = arn
            .parse()
            .map_err(|why| Error::new(format!("STS says that you are {arn}, and {why}")))?;
        let mut comparison = Self::default();
        for lookup_result in
            k8s::each(mappings, |mapping| look_up(view, aws, entries, &caller, mapping)).await
        {
            comparison.judge(lookup_result?, goal);
        }
        let is_moving = comparison.moves.iter().any(|each| caller.is(&each.target.name));
        if goal == AuthMode::Api && !is_moving && entries.find(&arn).is_none() {
            // The first switch gives the cluster's creator an entry, but EKS does not name them.
            let may_get_entry = entries.mode == AuthMode::ConfigMap
                || view.is_foreseen(&AuthMode::Both.stage())
                || view
                    .get(&AuthMode::Both.stage())
                    .await?
                    .is_some_and(|it| AuthMode::is_pending(&it));
            comparison.findings.push(caller_uncovered(&caller, may_get_entry));
        }
        Ok(comparison)
    }

    fn judge(
        &mut self,
        MappingLookup { mapping, identity, entry, has_policy }: MappingLookup<'_>,
        goal: AuthMode,
    ) {
        self.mappings += 1;
        let wanted = Equivalent::of(mapping);
        let subject = mapping.subject();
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
            (_, Some(entry), wanted) => {
                self.covered += 1;
                self.findings
                    .extend(wanted.ok().and_then(|wanted| differs(&entry, has_policy, &wanted)));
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

async fn look_up<'a>(
    view: &View,
    aws: &Aws,
    entries: &ExistingEntries,
    caller: &Principal,
    mapping: &'a Mapping,
) -> Result<MappingLookup<'a>> {
    let identity = identify(aws, caller, mapping).await?;
    let arn = match &identity {
        Identity::Found(principal) => Some(principal.arn.as_str()),
        _ => None,
    };
    let mut entry = None;
    let mut has_policy = false;
    if let Some(arn) = entries.find(&mapping.arn).or(arn) {
        entry = view.get(&AccessEntry::of(arn)).await?;
        has_policy = entry.is_some() && view.get(&AdminPolicy::of(arn)).await?.is_some();
    }
    Ok(MappingLookup { mapping, identity, entry, has_policy })
}

/// Looks the principal up in IAM. An entry needs a role's path, which aws-auth leaves out.
async fn identify(aws: &Aws, caller: &Principal, mapping: &Mapping) -> Result<Identity> {
    let found = match mapping.arn.parse::<Principal>() {
        Ok(principal) if principal.account != caller.account => {
            return Ok(Identity::Unsupported(
                "it is in another account, where its true ARN cannot be looked up",
            ));
        }
        Ok(Principal { kind: PrincipalKind::Role, name, .. }) => iam_role(aws, &name).await?,
        Ok(Principal { kind: PrincipalKind::User, name, .. }) => iam_user(aws, &name).await?,
        _ => return Ok(Identity::Unsupported("it is neither an IAM role nor an IAM user")),
    };
    Ok(match found {
        None => Identity::Missing(format!("{} is not in IAM", mapping.arn)),
        Some(found) if found.arn.contains(":role/aws-service-role/") => {
            Identity::Unsupported("EKS makes no entry for a service-linked role")
        }
        Some(found) if found.arn.parse::<Principal>().is_ok_and(|it| it.is(&mapping.arn)) => {
            Identity::Found(found)
        }
        Some(found) => Identity::Missing(format!("the principal of that name is {}", found.arn)),
    })
}

fn is_on_bridge(entry: &Object) -> bool {
    entry["spec"]["tags"][RUN_TAG].is_string()
        && AccessEntry::groups(entry).into_iter().any(bridge::is_group)
}

fn differs(entry: &Object, has_policy: bool, wanted: &Equivalent) -> Option<Finding> {
    let spec = &entry["spec"];
    let mut policies = AccessEntry::policies(entry);
    policies.retain(|policy| *policy != ADMIN_POLICY);
    policies.extend(has_policy.then_some(ADMIN_POLICY));
    let mut groups = AccessEntry::groups(entry);
    groups.sort_unstable();
    let username = text(&spec["username"]);
    let aspects = [
        ("type", vec![text(&spec["type"])], vec![wanted.entry_type()]),
        ("groups", groups, wanted.groups.iter().map(String::as_str).collect()),
        ("policies", policies, Vec::from_iter(wanted.is_admin.then_some(ADMIN_POLICY))),
        ("username", vec![username], vec![wanted.username.as_deref().unwrap_or(username)]),
    ];
    // For a node's entry, EKS fills in everything except the type.
    let compared = aspects.iter().take(if wanted.node.is_some() { 1 } else { aspects.len() });
    let different: Vec<_> = compared.filter(|(_, has, wants)| has != wants).collect();
    let is_only_a_name = wanted.is_admin && different.first()?.0 == "username";
    let list = |names: &[&str]| if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    let words: Vec<_> = (different.iter())
        .map(|(aspect, has, wants)| {
            format!("{aspect} {} where aws-auth means {}", list(has), list(wants))
        })
        .collect();
    let cause = format!("it exists already and overrides aws-auth, with {}", words.join("; "));
    let remedy =
        "it is never overwritten: correct the entry or the mapping, or accept the entry as it is";
    let finding = Finding::new(ACCESS_ENTRY_DIFFERS, AccessEntry::of(entry.name()), cause, remedy);
    (!words.is_empty()).then(|| if is_only_a_name { finding.into_warning() } else { finding })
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
