//! One mapping of aws-auth, from an IAM identity to a username and groups.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Principal, is_account, location};
use crate::model::finding::Subject;
use crate::model::object::{FieldPath, Segment};

pub const MASTERS: &str = "system:masters";
pub const SESSION_NODE: &str = "system:node:{{SessionName}}";
const NODES: &str = "system:nodes";
const WINDOWS: &str = "eks:kube-proxy-windows";

/// The lists of aws-auth, in the order in which the authenticator searches them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListName {
    Roles,
    Users,
    Accounts,
}

impl ListName {
    pub const ALL: [Self; 3] = [Self::Roles, Self::Users, Self::Accounts];

    pub fn name(self) -> &'static str {
        ["mapRoles", "mapUsers", "mapAccounts"][self as usize]
    }

    /// Returns the name of the field that says whom an entry is for.
    pub fn id_field(self) -> &'static str {
        ["rolearn", "userarn", "account"][self as usize]
    }

    pub fn path(self) -> FieldPath {
        FieldPath::of(["data", self.name()])
    }

    /// Returns the path of an entry. It points into a string, so only `changes` can follow it.
    pub fn entry_path(self, arn: &str) -> FieldPath {
        let key = self.id_field().to_owned();
        let value = arn.to_lowercase().into();
        self.path().join(Segment::Item { key, value })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub key: ListName,
    /// The principal's ARN or, in `mapAccounts`, the account id.
    pub arn: String,
    pub username: String,
    pub groups: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    Linux,
    Windows,
    Fargate,
}

impl NodeKind {
    pub const ALL: [Self; 3] = [Self::Linux, Self::Windows, Self::Fargate];

    pub fn entry_type(self) -> &'static str {
        ["EC2_LINUX", "EC2_WINDOWS", "FARGATE_LINUX"][self as usize]
    }

    /// Returns the username and groups that EKS gives such a node.
    pub fn identity(self) -> (&'static str, BTreeSet<&'static str>) {
        let (username, own_group) = match self {
            Self::Linux => ("system:node:{{EC2PrivateDNSName}}", None),
            Self::Windows => ("system:node:{{EC2PrivateDNSName}}", Some(WINDOWS)),
            Self::Fargate => (SESSION_NODE, Some("system:node-proxier")),
        };
        (username, ["system:bootstrappers", NODES].into_iter().chain(own_group).collect())
    }
}

impl Mapping {
    pub fn is_for(&self, arn: &str) -> bool {
        self.arn.eq_ignore_ascii_case(arn)
    }

    pub fn can_match(&self) -> bool {
        match self.key {
            ListName::Accounts => is_account(&self.arn),
            _ => self.arn.parse::<Principal>().is_ok_and(|principal| principal.flaw.is_none()),
        }
    }

    pub fn group_set(&self) -> BTreeSet<&str> {
        self.groups.iter().map(String::as_str).collect()
    }

    pub fn has(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }

    pub fn grants_the_same(&self, other: &Self) -> bool {
        self.username == other.username && self.group_set() == other.group_set()
    }

    /// Describes what is lost if this mapping becomes `next`, in words that follow "it loses".
    pub fn loss(&self, next: Option<&Self>) -> Option<String> {
        let Some(next) = next else { return Some("its mapping".to_owned()) };
        let lost = self.groups.iter().filter(|group| !next.has(group));
        let mut losses: Vec<_> = lost.map(|group| format!("the group {group}")).collect();
        if self.username != next.username && !self.username.is_empty() {
            losses.push(format!("the username {}", self.username));
        }
        (!losses.is_empty()).then(|| losses.join(" and "))
    }

    /// Returns the kind of node that could sign in with this mapping.
    pub fn node_kind(&self) -> Option<NodeKind> {
        let is_fargate = self.username.contains("{{SessionName") && self.has("system:node-proxier");
        if !self.has(NODES) && !self.username.starts_with("system:node:") {
            None
        } else if is_fargate {
            Some(NodeKind::Fargate)
        } else if self.has(WINDOWS) {
            Some(NodeKind::Windows)
        } else {
            Some(NodeKind::Linux)
        }
    }

    pub fn path(&self) -> FieldPath {
        self.key.entry_path(&self.arn)
    }

    /// Returns the subject for a finding about this mapping.
    pub fn subject(&self) -> Subject {
        location().field(&self.path())
    }

    pub(super) fn to_value(&self) -> Value {
        if self.key == ListName::Accounts {
            return self.arn.as_str().into();
        }
        let mut entry = json!({ self.key.id_field(): self.arn });
        if !self.username.is_empty() {
            entry["username"] = self.username.as_str().into();
        }
        if !self.groups.is_empty() {
            entry["groups"] = self.groups.clone().into();
        }
        entry
    }
}
