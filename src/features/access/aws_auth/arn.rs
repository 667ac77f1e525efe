//! IAM principals, and the one spelling of each that the authenticator compares with.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrincipalKind {
    Role,
    User,
    /// An account's root user, or a federated user.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal {
    pub kind: PrincipalKind,
    pub partition: String,
    pub account: String,
    pub name: String,
    /// The ARN that the authenticator compares. Roles lose their path, and users keep theirs.
    matched: String,
    /// Why the ARN as written differs from `matched`, if it does.
    pub flaw: Option<&'static str>,
}

pub fn is_account(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl Principal {
    /// Whether `arn` names this principal, in whichever form.
    pub fn is(&self, arn: &str) -> bool {
        arn.parse::<Self>().is_ok_and(|other| other.matched.eq_ignore_ascii_case(&self.matched))
    }
}

/// Prints the form of the ARN that works in aws-auth.
impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.matched)
    }
}

/// Parses an ARN, or says why no caller can ever have it.
impl FromStr for Principal {
    type Err = &'static str;

    fn from_str(arn: &str) -> Result<Self, Self::Err> {
        if arn.contains(['<', '>', '{', '}', '[', ']']) {
            return Err("it has a placeholder's brackets left in");
        } else if arn.contains(char::is_whitespace) {
            return Err("it has white space in it, as when a folded block (`>`) joins lines");
        } else if arn.contains('*') {
            return Err("ARNs are matched whole, without wildcards");
        }
        let parts: Vec<_> = arn.splitn(6, ':').collect();
        let [scheme, partition, service, region, account, resource] = parts[..] else {
            return Err(NOT_AN_ARN);
        };
        let [scheme, partition, service] = [scheme, partition, service].map(str::to_lowercase);
        if scheme != "arn" || !partition.starts_with("aws") || !region.is_empty() {
            return Err(NOT_AN_ARN);
        }
        let steps: Vec<_> = resource.split('/').collect();
        let (kind, name, flaw) = match (&*service, &*steps[0].to_lowercase(), &steps[1..]) {
            ("iam", "role", [name]) => (PrincipalKind::Role, *name, None),
            ("iam", "role", ["aws-reserved", .., name]) => (PrincipalKind::Role, *name, Some(SSO)),
            ("iam", "role", [.., name]) => (PrincipalKind::Role, *name, Some(PATH)),
            ("sts", "assumed-role", [name] | [name, _]) => (PrincipalKind::Role, *name, Some(STS)),
            ("iam", "user", [.., name]) => (PrincipalKind::User, *name, None),
            ("iam", "root", []) => (PrincipalKind::Other, "root", None),
            ("sts", "federated-user", [name]) => (PrincipalKind::Other, *name, None),
            _ => {
                return Err(
                    "it names no role or user; policies, groups and instance profiles do not sign in",
                );
            }
        };
        if !is_account(account) {
            return Err("its account id is not 12 digits");
        } else if name.is_empty() {
            return Err("it has no name after the last `/`");
        }
        let matched = match flaw {
            Some(_) => format!("arn:{partition}:iam::{account}:role/{name}"),
            None => arn.to_owned(),
        };
        Ok(Self { kind, partition, account: account.into(), name: name.into(), matched, flaw })
    }
}

const NOT_AN_ARN: &str = "it is not an ARN such as arn:aws:iam::111122223333:role/NAME";
const PATH: &str = "a role's callers are known by its name alone, without its IAM path";
const SSO: &str =
    "an SSO role's callers are known without `aws-reserved/sso.amazonaws.com/REGION/`";
const STS: &str = "it names a session, and a session is known by its IAM role";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_reduced_to_the_one_that_matches() {
        for (service, written, matched) in [
            ("iam", "role/Ops", "role/Ops"),
            ("iam", "role/a/b/Ops", "role/Ops"),
            ("iam", "role/aws-reserved/sso.amazonaws.com/eu-west-1/SSO_1", "role/SSO_1"),
            ("sts", "assumed-role/Ops/me@example.test", "role/Ops"),
            ("iam", "user/staff/ann", "user/staff/ann"),
        ] {
            let arn = format!("arn:aws-cn:{service}::011122223333:{written}");
            let principal: Principal = arn.parse().unwrap();
            assert_eq!(principal.to_string(), format!("arn:aws-cn:iam::011122223333:{matched}"));
            assert_eq!(principal.flaw.is_some(), written != matched);
            assert!(principal.is(&arn.to_uppercase()));
        }
    }
}
