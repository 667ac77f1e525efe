//! Finds whom a change to aws-auth would lock out: nodes, the caller, or the last administrator.

use jiff::Timestamp;
use serde_json::Value;

use super::aws::AdminPolicy;
use super::aws_auth::{AuthMap, MASTERS, Mapping};
use super::bridge::bindings;
use super::caller;
use super::codes::{AWSAUTH_CALLER, AWSAUTH_CALLER_UNKNOWN, AWSAUTH_LAST_ADMIN, AWSAUTH_NODE_ROLE};
use super::entries::ExistingEntries;
use super::node_roles::relying_on;
use crate::clients::aws;
use crate::clients::k8s::{Query, Right};
use crate::engine::View;
use crate::model::finding::{Code, Finding};
use crate::model::object::{FieldPath, Resource, items, text};
use crate::support::text::some_of;

/// The path of the entry whose change locks someone out, and the finding that says why.
pub type Lockout = (FieldPath, Finding);

/// Checks one change to aws-auth. Where it cannot find something out, it assumes the worst.
pub struct LockoutCheck<'a> {
    view: &'a View,
    after: &'a AuthMap,
    entries: ExistingEntries,
    /// Each effective mapping that is removed or weakened, with what it loses.
    losses: Vec<(&'a Mapping, String)>,
}

fn lockout(mapping: &Mapping, code: Code, cause: String, remedy: &str) -> Lockout {
    (mapping.path(), Finding::new(code, mapping.subject(), cause, remedy))
}

impl<'a> LockoutCheck<'a> {
    pub async fn new(view: &'a View, before: &'a AuthMap, after: &'a AuthMap) -> Self {
        let loss = |old: &'a Mapping| Some((old, old.loss(after.lookup(&old.arn))?));
        let losses: Vec<_> = before.effective().filter_map(loss).collect();
        let entries = if losses.is_empty() {
            ExistingEntries::none()
        } else {
            ExistingEntries::if_known(view).await
        };
        let mut in_force = Vec::new();
        for (mapping, loss) in losses {
            if entries.overrides(&mapping.arn).is_none()
                || entries.may_be_stale(view, &mapping.arn).await
            {
                in_force.push((mapping, loss));
            }
        }
        Self { view, after, entries, losses: in_force }
    }

    pub fn rights() -> [Right; 2] {
        [Resource::nodes(), bindings()].map(|resource| Right::on_all("list", &resource, None))
    }

    /// Finds the nodes that would be locked out. `added` says when a mapping was added, if known.
    pub async fn nodes(&self, added: impl Fn(&Mapping) -> Option<Timestamp>) -> Vec<Lockout> {
        let mut lockouts = Vec::new();
        for (mapping, loss) in &self.losses {
            let users = relying_on(self.view, mapping, added(mapping)).await;
            if !users.is_empty() {
                let arn = &mapping.arn;
                let users = some_of(users, 3);
                let cause =
                    format!("the node role {arn} would lose {loss}, and {users} may be using it");
                let remedy = "remove its nodes and whatever starts them first; accept this only if none has that role";
                lockouts.push(lockout(mapping, AWSAUTH_NODE_ROLE, cause, remedy));
            }
        }
        lockouts
    }

    /// Checks the caller's mapping. If the caller is unknown, `Err` has all that may be theirs.
    pub async fn caller(&self) -> Result<Vec<Lockout>, Vec<Lockout>> {
        if self.losses.is_empty() {
            return Ok(Vec::new());
        }
        match caller::identify(self.view).await {
            Ok(None) => Ok(Vec::new()),
            Ok(Some(caller)) => {
                // An account's entry lets in those of its principals that have none of their own.
                let has_own = self.after.lookup(&caller.to_string()).is_some()
                    || self.entries.find(&caller.to_string()).is_some();
                let own = self.losses.iter().filter(|(mapping, _)| {
                    caller.is(&mapping.arn) || (mapping.arn == caller.account && !has_own)
                });
                let finding = |(mapping, loss): &(&Mapping, String)| {
                    let cause = format!("you are {caller}, which would lose {loss}");
                    let remedy =
                        "run this as another administrator, who can then also take it back";
                    lockout(mapping, AWSAUTH_CALLER, cause, remedy)
                };
                Ok(own.map(finding).collect())
            }
            Err(why) => {
                let people =
                    self.losses.iter().filter(|(mapping, _)| mapping.node_kind().is_none());
                let finding = |(mapping, loss): &(&Mapping, String)| {
                    let cause =
                        format!("{} would lose {loss}, and it may be you: {why}", mapping.arn);
                    lockout(mapping, AWSAUTH_CALLER_UNKNOWN, cause, caller::IDENTIFY)
                };
                Err(people.map(finding).collect())
            }
        }
    }

    pub async fn last_administrators(&self) -> Vec<Lockout> {
        if self.losses.is_empty() {
            return Vec::new();
        }
        let admins = Administrators::read(self.view).await;
        let lost: Vec<_> = self.losses.iter().filter(|(old, _)| admins.include(old)).collect();
        let counts = |mapping: &Mapping| self.entries.overrides(&mapping.arn).is_none();
        if lost.is_empty()
            || self.after.effective().any(|mapping| counts(mapping) && admins.include(mapping))
            || self.has_admin_entry().await
        {
            return Vec::new();
        }
        let finding = |(mapping, loss): &(&Mapping, String)| {
            let cause =
                format!("{} would lose {loss}, and no other administrator is mapped", mapping.arn);
            lockout(mapping, AWSAUTH_LAST_ADMIN, cause, "map another to system:masters first")
        };
        lost.into_iter().map(finding).collect()
    }

    pub async fn has_administrator(&self, map: &AuthMap) -> bool {
        let admins = Administrators::read(self.view).await;
        map.effective().any(|mapping| admins.include(mapping))
    }

    async fn has_admin_entry(&self) -> bool {
        let policies: Vec<_> =
            self.entries.principals.iter().map(|arn| AdminPolicy::of(arn)).collect();
        let found = aws::each(&policies, |policy| self.view.get(policy)).await;
        found.iter().any(|policy| matches!(policy, Ok(Some(_))))
    }
}

/// The subjects that are bound to `cluster-admin`.
struct Administrators(Vec<Value>);

impl Administrators {
    async fn read(view: &View) -> Self {
        let bindings = view.list(&Query::new(&bindings(), None)).await.unwrap_or_default();
        let admin = bindings.iter().filter(|binding| binding["roleRef"]["name"] == "cluster-admin");
        Self(admin.flat_map(|binding| items(&binding["subjects"])).cloned().collect())
    }

    fn include(&self, mapping: &Mapping) -> bool {
        mapping.has(MASTERS)
            || self.0.iter().any(|subject| match text(&subject["kind"]) {
                "Group" => mapping.has(text(&subject["name"])),
                kind => kind == "User" && subject["name"] == *mapping.username,
            })
    }
}
