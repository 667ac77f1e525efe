//! The access entry that grants what an aws-auth mapping grants, and no more.

use std::collections::BTreeSet;

use super::mapping::SESSION_NODE;
use super::{ListName, MASTERS, Mapping, NodeKind};

const RESERVED: [&str; 5] = ["system:", "eks:", "aws:", "amazon:", "iam:"];
const NAMED_BY_SESSION: &str = "two types of entry name a node after its session: HYBRID_LINUX for hybrid nodes, and EC2 for instances with InstanceIdNodeName";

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
            let (username, groups) = kind.identity();
            let has_groups = groups == mapping.group_set();
            return if has_groups && mapping.username == username {
                Ok(Self { node: Some(kind), ..Self::default() })
            } else if has_groups && kind == NodeKind::Linux && mapping.username == SESSION_NODE {
                Err(NAMED_BY_SESSION.to_owned())
            } else {
                Err("a node's entry has a fixed username and groups, and these differ".to_owned())
            };
        }
        // An administrator can lose a username or group safely. Others may have rights through it.
        let is_admin = mapping.has(MASTERS);
        let (groups, refused): (BTreeSet<_>, BTreeSet<_>) = (mapping.groups.iter().cloned())
            .partition(|group| !is_reserved(group) && !group.contains("{{"));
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
        self.node.map_or("STANDARD", NodeKind::entry_type)
    }
}

fn is_reserved(name: &str) -> bool {
    RESERVED.iter().any(|prefix| name.starts_with(prefix))
}

pub fn username_fault(username: &str) -> Option<String> {
    let rest = username.replace("{{SessionName}}", "").replace("{{SessionNameRaw}}", "");
    let rule = if is_reserved(username) {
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
            ("dev", &["amazon:dev"]),
            ("dev", &["iam:dev"]),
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
