//! The access entry that grants what an aws-auth mapping grants, and no more.

use std::collections::BTreeSet;

use super::{ListName, MASTERS, Mapping, NodeKind};

const RESERVED: [&str; 5] = ["system:", "eks:", "aws:", "amazon:", "iam:"];

#[derive(Debug, Default, PartialEq)]
pub struct Equivalent {
    /// The kind of node, or `None` for a person or a program.
    pub node: Option<NodeKind>,
    /// With `None`, EKS chooses the username.
    pub username: Option<String>,
    pub groups: BTreeSet<String>,
    /// Whether it needs the cluster-admin policy, which replaces `system:masters`.
    pub is_admin: bool,
}

impl Equivalent {
    /// Converts a mapping, or says why no access entry can be equivalent to it.
    pub fn of(mapping: &Mapping) -> Result<Self, String> {
        if mapping.key == ListName::Accounts {
            return Err("an access entry is for one principal, never for an account".to_owned());
        }
        if let Some(kind) = mapping.node_kind() {
            let is_standard = kind.identity() == (&mapping.username, mapping.group_set());
            let why = "a node's entry has a fixed username and groups, and these differ";
            return is_standard
                .then(|| Self { node: Some(kind), ..Self::default() })
                .ok_or(why.into());
        }
        // An administrator can lose a username or group safely. Others may have rights through it.
        let is_admin = mapping.has(MASTERS);
        let (groups, refused): (BTreeSet<_>, BTreeSet<_>) = (mapping.groups.iter().cloned())
            .partition(|group| !group.starts_with("system:") && !group.contains("{{"));
        let username = Some(mapping.username.clone()).filter(|name| !name.is_empty());
        match (refused.first(), username.as_deref().and_then(username_fault)) {
            (Some(group), _) if !is_admin => Err(format!("an entry cannot have the group {group}")),
            (_, Some(fault)) if !is_admin => Err(fault),
            (_, fault) => Ok(Self {
                node: None,
                username: username.filter(|_| fault.is_none()),
                groups,
                is_admin,
            }),
        }
    }

    pub fn entry_type(&self) -> &'static str {
        match self.node {
            None => "STANDARD",
            Some(NodeKind::Linux) => "EC2_LINUX",
            Some(NodeKind::Windows) => "EC2_WINDOWS",
            Some(NodeKind::Fargate) => "FARGATE_LINUX",
        }
    }
}

pub fn username_fault(username: &str) -> Option<String> {
    let rest = username.replace("{{SessionName}}", "").replace("{{SessionNameRaw}}", "");
    let rule = if RESERVED.iter().any(|prefix| username.starts_with(prefix)) {
        "its prefix is reserved"
    } else if rest.contains("{{") {
        "only the session's name can be filled in"
    } else if username.split_once("{{").is_some_and(|(start, _)| !start.contains(':')) {
        "a colon has to come before the session's name"
    } else {
        return None;
    };
    Some(format!("an entry cannot have the username {username}: {rule}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(username: &str, groups: &[&str]) -> Result<Equivalent, String> {
        let groups = groups.iter().map(|group| (*group).to_owned()).collect();
        Equivalent::of(&Mapping {
            key: ListName::Roles,
            arn: "a".into(),
            username: username.into(),
            groups,
        })
    }

    #[test]
    fn nothing_is_widened_and_only_an_administrator_is_renamed() {
        let node = "system:node:{{EC2PrivateDNSName}}";
        for (username, groups) in [
            (node, &["system:nodes"][..]),
            (node, &["system:nodes", "system:bootstrappers", MASTERS]),
            ("dev", &["system:basic-user"]),
            ("dev", &["team-{{AccountID}}"]),
            ("{{SessionName}}", &["dev"]),
            ("dev:{{AccountID}}", &["dev"]),
            ("eks:dev", &["dev"]),
        ] {
            assert!(of(username, groups).is_err(), "{username} {groups:?}");
        }
        let admin = of("{{SessionName}}", &[MASTERS, "auditors"]).unwrap();
        assert_eq!(
            (admin.username, admin.groups, admin.is_admin),
            (None, ["auditors".into()].into(), true)
        );
        assert_eq!(of("a:{{SessionName}}", &[]).unwrap().username.unwrap(), "a:{{SessionName}}");
    }
}
