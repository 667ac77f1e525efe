//! The fields of `awsAuth`, and the checks of them that need no cluster.

use schemars::JsonSchema;
use serde::Deserialize;

use super::AwsAuth;
use crate::engine::{Compile, CompileContext, Step};
use crate::error::{Error, Result};
use crate::features::access::aws_auth::diagnose::suspect_name;
use crate::features::access::aws_auth::{ListName, Mapping, Principal, PrincipalKind, is_account};
use crate::features::access::codes::{AWSAUTH_ARN_REWRITTEN, AWSAUTH_NEVER_MATCHES};
use crate::model::finding::Finding;
use crate::support::yaml::Node;

/// Adds, replaces and removes entries of kube-system/aws-auth, and leaves all others as they are.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    #[serde(default)]
    map_roles: Vec<Role>,
    #[serde(default)]
    map_users: Vec<User>,
    /// Account ids.
    #[serde(default)]
    map_accounts: Vec<String>,
    /// The ARNs and account ids whose entries are to go.
    #[serde(default)]
    remove: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Role {
    rolearn: String,
    #[serde(default)]
    username: String,
    #[serde(default)]
    groups: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct User {
    userarn: String,
    #[serde(default)]
    username: String,
    #[serde(default)]
    groups: Vec<String>,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        let roles = self.map_roles.into_iter().map(|it| (it.rolearn, it.username, it.groups));
        let users = self.map_users.into_iter().map(|it| (it.userarn, it.username, it.groups));
        let accounts = self.map_accounts.into_iter().map(|id| (id, String::new(), Vec::new()));
        let lists: [Vec<_>; 3] = [roles.collect(), users.collect(), accounts.collect()];

        let mut step = AwsAuth::default();
        for (key, list) in ListName::ALL.into_iter().zip(lists) {
            for ((arn, username, groups), node) in
                list.into_iter().zip(cx.field(key.name()).items())
            {
                let place: &Node = node.get(key.id_field()).unwrap_or(node);
                step.map(Mapping { key, arn, username, groups })
                    .map_err(|error| cx.error_at(place, error))?;
            }
        }
        for (arn, node) in self.remove.into_iter().zip(cx.field("remove").items()) {
            step.remove(arn).map_err(|error| cx.error_at(node, error))?;
        }
        if cx.node.entries().is_empty() {
            let hint = "give `mapRoles`, `mapUsers`, `mapAccounts` or `remove`";
            return Err(cx.error("", "this step changes nothing", hint));
        }
        Ok(Box::new(step))
    }
}

impl AwsAuth {
    fn maps(&self, arn: &str) -> bool {
        self.wanted.iter().any(|mapping| mapping.is_for(arn))
    }

    fn map(&mut self, mut mapping: Mapping) -> Result<()> {
        let typed = mapping.arn.clone();
        if mapping.key != ListName::Accounts {
            let principal = principal(mapping.key, &typed)?;
            mapping.arn = principal.to_string();
            self.lints.extend(principal.flaw.map(|why| {
                let cause =
                    format!("{typed} would never match, so it is written as {principal}: {why}");
                Finding::new(
                    AWSAUTH_ARN_REWRITTEN,
                    mapping.subject(),
                    cause,
                    "write it so in the plan",
                )
            }));
        } else if !is_account(&typed) {
            return Err(
                Error::new(format!("`{typed}` is not an account id")).hint("write all 12 digits")
            );
        }
        if self.maps(&mapping.arn) {
            return Err(Error::new(format!("{} is mapped twice", mapping.arn))
                .hint("only the last would count; give one entry all the groups"));
        }
        if mapping.groups.iter().any(|group| group.trim().is_empty()) {
            return Err(
                Error::new("one of this entry's groups is empty").hint("name it, or leave it out")
            );
        }
        self.lints.extend(suspect_name(&mapping));
        self.wanted.push(mapping);
        Ok(())
    }

    /// Adds an entry to remove. Any text is accepted, because the entry may be a broken one.
    fn remove(&mut self, typed: String) -> Result<()> {
        if self.maps(&typed) {
            return Err(Error::new(format!("{typed} is both mapped and removed"))
                .hint("an entry in the plan replaces the old one whole, so leave this out"));
        }
        match typed.parse::<Principal>() {
            Ok(principal) if principal.flaw.is_some() && !self.maps(&principal.to_string()) => {
                let cause =
                    format!("its access comes from {principal}, so that entry goes as well");
                let remedy =
                    "to remove only the entry that never matches, map the other in this step";
                self.lints.push(Finding::new(AWSAUTH_ARN_REWRITTEN, &typed, cause, remedy));
                self.unwanted.push(principal.to_string());
            }
            Err(why) if !is_account(&typed) => {
                let cause = format!("only an entry with just this text is removed, and {why}");
                let remedy = "to take someone's access away, give their whole ARN";
                self.lints.push(Finding::new(AWSAUTH_NEVER_MATCHES, &typed, cause, remedy));
            }
            _ => {}
        }
        self.unwanted.push(typed);
        Ok(())
    }
}

fn principal(key: ListName, arn: &str) -> Result<Principal> {
    let principal: Principal = arn.parse().map_err(|why| {
        Error::new(format!("`{arn}` can never match: {why}")).hint(
            "`aws sts get-caller-identity`, run by whoever needs access, prints an ARN that works",
        )
    })?;
    match (principal.kind, key) {
        (PrincipalKind::Role, ListName::Users) => {
            Err(Error::new("this is a role").hint("put it under `mapRoles`, as `rolearn`"))
        }
        (PrincipalKind::User, ListName::Roles) => {
            Err(Error::new("this is a user").hint("put it under `mapUsers`, as `userarn`"))
        }
        _ => Ok(principal),
    }
}
