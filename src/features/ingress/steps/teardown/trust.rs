//! Reads a role's trust policy as STS would for a pod, as far as that can be done from outside.

use serde_json::Value;
use wildmatch::WildMatch;

use crate::features::ingress::aws::Issuer;
use crate::model::object::text;
use crate::support::text::some_of;

pub enum Caller<'a> {
    Irsa { issuer: &'a Issuer, subject: String, audience: &'a str },
    PodIdentity,
}

/// Whether a role trusts a caller. The variants are ordered from best to worst.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    Granted,
    Unknown(String),
    Refused(String),
}

/// Returns a value as a list. IAM accepts a single value wherever it accepts a list.
fn each(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn evaluate(policy: &Value, caller: &Caller<'_>) -> Trust {
    let (kind, principal, actions) = match caller {
        Caller::Irsa { issuer, .. } => {
            ("Federated", issuer.provider(), &["sts:AssumeRoleWithWebIdentity"][..])
        }
        Caller::PodIdentity => (
            "Service",
            "pods.eks.amazonaws.com".to_owned(),
            &["sts:AssumeRole", "sts:TagSession"][..],
        ),
    };
    let statements = each(&policy["Statement"]);
    let names_it = |statement: &&Value| {
        each(&statement["Principal"][kind]).iter().any(|name| *name == *principal)
    };
    let allowing: Vec<_> =
        statements.iter().filter(|each| each["Effect"] == "Allow").filter(names_it).collect();
    if allowing.is_empty() {
        return Trust::Refused(format!("its trust policy does not name {principal}"));
    }
    let trust_for = |action: &&str| {
        let covers =
            |pattern: &Value| WildMatch::new_case_insensitive(text(pattern)).matches(action);
        let relevant =
            allowing.iter().filter(|statement| each(&statement["Action"]).iter().any(covers));
        let best = relevant.map(|statement| conditions(&statement["Condition"], caller)).min();
        best.unwrap_or_else(|| Trust::Refused(format!("its trust policy does not allow {action}")))
    };
    let denies = statements.iter().any(|statement| statement["Effect"] == "Deny");
    let unknown_deny = denies.then(|| Trust::Unknown("its trust policy has a Deny".to_owned()));
    actions.iter().map(trust_for).chain(unknown_deny).max().unwrap_or(Trust::Granted)
}

fn conditions(block: &Value, caller: &Caller<'_>) -> Trust {
    let tests = block.as_object().into_iter().flatten().flat_map(|(operator, keys)| {
        let keys = keys.as_object().into_iter().flatten();
        keys.map(move |(key, wanted)| condition(operator, key, each(wanted), caller))
    });
    tests.max().unwrap_or(Trust::Granted)
}

fn condition(operator: &str, key: &str, wanted: &[Value], caller: &Caller<'_>) -> Trust {
    let unknown = || Trust::Unknown(format!("its trust policy has the condition {operator} {key}"));
    let Caller::Irsa { issuer, subject, audience } = caller else { return unknown() };
    let (host, claim, actual) = match key.rsplit_once(':') {
        Some((host, "sub")) => (host, "sub", subject.as_str()),
        Some((host, "aud")) => (host, "aud", *audience),
        _ => return unknown(),
    };
    let is_ours = host.eq_ignore_ascii_case(&issuer.host);
    let mut values = wanted.iter().map(text);
    let holds = match operator.trim_start_matches("ForAnyValue:") {
        "StringEquals" => values.any(|value| value == actual),
        "StringLike" => values.any(|value| WildMatch::new(value).matches(actual)),
        _ => return unknown(),
    };
    match (is_ours, holds) {
        (true, true) => Trust::Granted,
        (false, _) => Trust::Refused(format!(
            "its trust policy tests `{claim}` of {host}, and this cluster's issuer is {}",
            issuer.host
        )),
        (true, false) => {
            let wanted = some_of(wanted.iter().map(text), 3);
            Trust::Refused(format!(
                "its trust policy wants `{claim}` to be {wanted}, and it is {actual}"
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_statement_that_holds_is_enough_and_what_is_not_understood_is_not_passed() {
        let issuer = Issuer { host: "oidc/id/A".into(), account: "arn:aws:iam::1:".into() };
        let caller = Caller::Irsa {
            issuer: &issuer,
            subject: "system:serviceaccount:n:a".into(),
            audience: "sts",
        };
        let allow = |condition: Value| json!({"Effect": "Allow", "Principal": {"Federated": issuer.provider()}, "Action": "sts:Assume*", "Condition": condition});
        let sub = |operator: &str, key: &str| {
            allow(json!({operator: {key: ["x", "system:serviceaccount:n:*"]}}))
        };
        let (like, equals) =
            (sub("StringLike", "oidc/id/A:sub"), sub("StringEquals", "oidc/id/A:sub"));
        for (statements, expected) in [
            (allow(Value::Null), "Granted"),
            (json!([equals, like]), "Granted"),
            (equals.clone(), "wants `sub`"),
            (sub("StringLike", "oidc/id/B:sub"), "of oidc/id/B"),
            (sub("StringNotLike", "oidc/id/A:sub"), "Unknown"),
            (json!([like, {"Effect": "Deny"}]), "Unknown"),
            (Value::Null, "does not name"),
        ] {
            let trust = format!("{:?}", evaluate(&json!({"Statement": statements}), &caller));
            assert!(trust.contains(expected), "{statements}: {trust}");
        }
    }
}
