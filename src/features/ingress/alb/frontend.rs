//! The Network Load Balancer that a group can have in front of its ALB, with an address of its own.

use super::{AlbInventory, is_false, setting};
use crate::model::object::Object;

pub const ATTRIBUTES: &str = "alb.ingress.kubernetes.io/frontend-nlb-attributes";

/// The settings that decide whether a group keeps the one that it has.
pub const SETTINGS: [&str; 2] = [ENABLE, SCHEME];
const ENABLE: &str = "enable-frontend-nlb";
const SCHEME: &str = "frontend-nlb-scheme";

/// One member that asks for it is enough for the whole group.
pub fn is_wanted_by(ingress: &Object) -> bool {
    setting(ingress, ENABLE).is_some_and(|value| !is_false(value))
}

/// Returns its DNS name, which the controller lists after the ALB's.
pub fn address(ingress: &Object) -> Option<&str> {
    super::addresses(ingress).nth(1)
}

/// Returns its scheme, if the group has one. It does not follow the ALB's.
pub fn scheme<'a>(inventory: &'a AlbInventory, group: &str) -> Option<&'a str> {
    let members = inventory.members(group);
    let asking = members.iter().find(|member| is_wanted_by(member))?;
    let chosen = members.iter().find_map(|member| setting(member, SCHEME));
    Some(chosen.unwrap_or_else(|| inventory.default_scheme(asking)))
}
