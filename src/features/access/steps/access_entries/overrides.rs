//! Reports an entry that overrides a mapping with something else, whether it exists or EKS is about
//! to make it. Both have the same code and subject, so that one `accept` holds across the switch.

use serde_json::json;

use crate::clients::aws;
use crate::features::access::aws::{ADMIN_POLICY, AccessEntry, ManagedRole};
use crate::features::access::aws_auth::{Equivalent, Mapping, NodeKind};
use crate::features::access::codes::ACCESS_ENTRY_DIFFERS;
use crate::model::finding::Finding;
use crate::model::object::{Object, text};

struct Difference {
    /// The words that follow "it overrides aws-auth".
    words: String,
    /// Whether an administrator has another username, and so loses no right.
    is_only_a_name: bool,
}

pub fn by_entry(mapping: &Mapping, entry: &Object, has_policy: bool) -> Option<Finding> {
    let Difference { words, is_only_a_name } = difference(mapping, entry, has_policy)?;
    let cause = format!("it exists already and overrides aws-auth, {words}");
    let remedy =
        "it is never overwritten: correct the entry or the mapping, or accept the entry as it is";
    let finding = Finding::new(ACCESS_ENTRY_DIFFERS, AccessEntry::of(entry.name()), cause, remedy);
    Some(if is_only_a_name { finding.into_warning() } else { finding })
}

/// Compares a mapping with the entry that the first switch gives a managed role.
pub fn by_switch(mapping: &Mapping, role: &ManagedRole) -> Option<Finding> {
    let target = AccessEntry::of(&role.arn);
    let spec = json!({"type": role.kind.entry_type(), "username": role.kind.identity().0});
    let Difference { words, .. } =
        difference(mapping, &aws::object(&target, spec, json!({})), false)?;
    let cause = format!(
        "at the switch, which is for good, EKS makes this entry for {role}, and it overrides aws-auth, {words}"
    );
    let remedy = "give whatever needs the difference a role of its own, and reduce the mapping to what the entry grants; or accept the entry";
    Some(Finding::new(ACCESS_ENTRY_DIFFERS, target, cause, remedy))
}

fn difference(mapping: &Mapping, entry: &Object, has_policy: bool) -> Option<Difference> {
    let Ok(wanted) = Equivalent::of(mapping) else {
        let loss = mapping.loss(Some(&as_mapping(entry, mapping)))?;
        return Some(Difference { words: format!("without {loss}"), is_only_a_name: false });
    };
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
    let is_only_a_name = different.first()?.0 == "username" && wanted.is_admin;
    let list = |names: &[&str]| if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    let words: Vec<_> = (different.iter())
        .map(|(aspect, has, wants)| {
            format!("{aspect} {} where aws-auth means {}", list(has), list(wants))
        })
        .collect();
    Some(Difference { words: format!("with {}", words.join("; ")), is_only_a_name })
}

/// Returns what the entry grants, as a mapping. A node's type stands for groups that it does not list.
fn as_mapping(entry: &Object, overridden: &Mapping) -> Mapping {
    let mut groups = AccessEntry::groups(entry);
    if AccessEntry::is_for_nodes(entry) {
        let kind = NodeKind::ALL.into_iter().find(|it| entry["spec"]["type"] == it.entry_type());
        groups.extend(kind.unwrap_or(NodeKind::Linux).identity().1);
    }
    Mapping {
        username: text(&entry["spec"]["username"]).to_owned(),
        groups: groups.into_iter().map(str::to_owned).collect(),
        ..overridden.clone()
    }
}
