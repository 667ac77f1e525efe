//! Finds mistakes in aws-auth. Nothing is repaired, because a repair could grant access.

use serde_json::Value;

use super::list::Entry;
use super::{AuthMap, List, ListName, Mapping, Principal, location};
use crate::features::access::codes::{
    AWSAUTH_DUPLICATE, AWSAUTH_MISPLACED, AWSAUTH_MISSPELT, AWSAUTH_NEVER_MATCHES,
    AWSAUTH_SUSPECT_NAME,
};
use crate::model::finding::Finding;
use crate::model::object::FieldPath;
use crate::support::text::nearest;

const PLACEHOLDERS: [&str; 5] =
    ["AccountID", "SessionName", "SessionNameRaw", "AccessKeyID", "EC2PrivateDNSName"];

pub fn diagnose(config_map: &Value) -> Vec<Finding> {
    let mut findings = misspelt_keys(config_map);
    match AuthMap::read(Some(config_map)) {
        Err(unreadable) => findings.extend(unreadable),
        Ok(map) => {
            for list in ListName::ALL.map(|key| map.list(key)) {
                for entry in list.entries.iter().filter(|entry| !entry.is_filler()) {
                    findings.extend(misspelt_fields(list, entry));
                    findings.extend(ineffective(&map, list, entry));
                    findings.extend(entry.mapping.as_ref().and_then(suspect_name));
                }
            }
        }
    }
    findings
}

/// Returns the finding for a ConfigMap named aws-auth that is outside kube-system.
pub fn misplaced(namespace: &str) -> Finding {
    Finding::new(
        AWSAUTH_MISPLACED,
        location().resource.named(Some(namespace), &location().name),
        "only the aws-auth in kube-system is read, so this one maps no one",
        "put the entries that are wanted in an `awsAuth` step, and delete it",
    )
}

fn misspelt_keys(config_map: &Value) -> Vec<Finding> {
    let names = config_map["data"].as_object().into_iter().flat_map(serde_json::Map::keys);
    let finding = |name: &String| {
        let meant =
            nearest(name, ListName::ALL.map(ListName::name)).filter(|meant| meant != name)?;
        Some(Finding::new(
            AWSAUTH_MISSPELT,
            location().field(&FieldPath::of(["data", name])),
            "this key is never read, so its entries map no one",
            format!("if they should, move them to `{meant}`"),
        ))
    };
    names.filter_map(finding).collect()
}

fn at_line(list: &List, entry: &Entry) -> String {
    format!("{}(line {})", location().field(&list.key.path()), entry.line)
}

fn misspelt_fields(list: &List, entry: &Entry) -> Option<Finding> {
    let known = [list.key.id_field(), "username", "groups", "userid"];
    let (name, meant) = entry
        .value
        .as_object()?
        .keys()
        .filter(|name| !known.contains(&name.as_str()))
        .find_map(|name| {
            Some((name, nearest(name, known).filter(|meant| !meant.eq_ignore_ascii_case(name))?))
        })?;
    let cause = format!("the field `{name}` is ignored");
    let remedy = format!("if it should count, call it `{meant}`");
    Some(Finding::new(AWSAUTH_MISSPELT, at_line(list, entry), cause, remedy))
}

fn ineffective(map: &AuthMap, list: &List, entry: &Entry) -> Option<Finding> {
    let Some(mapping) = &entry.mapping else {
        let cause = format!("this entry has no `{}`, so it maps no one", list.key.id_field());
        let remedy = "give it one, or delete it; a stray `-` splits an entry in two";
        return Some(Finding::new(AWSAUTH_NEVER_MATCHES, at_line(list, entry), cause, remedy));
    };
    let arn = &mapping.arn;
    let (why, remedy) = match arn.parse::<Principal>() {
        _ if mapping.can_match() => {
            let winner = map.lookup(arn).filter(|winner| !winner.grants_the_same(mapping))?;
            let key = winner.key.name();
            let line = map.list(winner.key).find(arn)?.line;
            let cause = format!("the entry for {arn} on line {line} of {key} overrides this one");
            let remedy =
                "groups do not add up: delete this entry, or give the other all that it needs";
            return Some(Finding::new(AWSAUTH_DUPLICATE, at_line(list, entry), cause, remedy));
        }
        _ if list.key == ListName::Accounts => {
            ("it is not 12 digits", "correct it, or remove it".into())
        }
        Ok(principal) => (principal.flaw?, format!("if it should have access, map {principal}")),
        Err(why) => (why, "correct it, or remove it".into()),
    };
    let cause = format!("{arn} on line {} never matches: {why}", entry.line);
    Some(Finding::new(AWSAUTH_NEVER_MATCHES, mapping.subject(), cause, remedy))
}

/// Finds a username or group that is taken literally, but was probably not meant that way.
pub fn suspect_name(mapping: &Mapping) -> Option<Finding> {
    let (name, why) = [&mapping.username].into_iter().chain(&mapping.groups).find_map(|name| {
        let expand = |name: String, known| name.replace(&format!("{{{{{known}}}}}"), "");
        let rest = PLACEHOLDERS.into_iter().fold(name.clone(), expand);
        if rest.contains(" - ") {
            Some((name, "it looks like two lines that indentation or a folded block has joined"))
        } else {
            let why = "it has brackets, but no placeholder that the authenticator knows";
            rest.contains(['<', '>', '{', '}']).then_some((name, why))
        }
    })?;
    let cause = format!("`{name}` is taken as it stands: {why}");
    Some(Finding::new(AWSAUTH_SUSPECT_NAME, mapping.subject(), cause, "correct it"))
}
