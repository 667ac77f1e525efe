//! Looks a mapping's principal up in IAM and among the access entries.

use crate::clients::aws::Aws;
use crate::engine::View;
use crate::error::Result;
use crate::features::access::aws::{AccessEntry, AdminPolicy, IamPrincipal, iam_role, iam_user};
use crate::features::access::aws_auth::{Mapping, Principal, PrincipalKind};
use crate::features::access::entries::ExistingEntries;
use crate::model::object::Object;

/// What IAM knows of a mapping's principal.
pub enum Identity {
    Found(IamPrincipal),
    Missing(String),
    /// The principal may exist, but this tool cannot create an entry for it.
    Unsupported(&'static str),
}

/// One mapping, and all that was looked up for it.
pub struct MappingLookup<'a> {
    pub mapping: &'a Mapping,
    pub identity: Identity,
    pub entry: Option<Object>,
    pub has_policy: bool,
}

pub async fn look_up<'a>(
    view: &View,
    aws: &Aws,
    entries: &ExistingEntries,
    login: &Principal,
    mapping: &'a Mapping,
) -> Result<MappingLookup<'a>> {
    let identity = identify(aws, login, mapping).await?;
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
async fn identify(aws: &Aws, login: &Principal, mapping: &Mapping) -> Result<Identity> {
    let found = match mapping.arn.parse::<Principal>() {
        Ok(principal) if principal.account != login.account => {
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
