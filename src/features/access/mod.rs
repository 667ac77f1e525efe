//! Who can get into the cluster: aws-auth and access entries.

pub mod aws;
pub mod aws_auth;
mod bridge;
mod caller;
mod codes;
pub mod entries;
mod grants;
mod hazards;
mod lockout;
pub mod node_roles;
mod rules;
mod steps;
#[cfg(test)]
mod tests;
mod undo;

use crate::engine::{Feature, Role, StepKind};

pub const FEATURE: Feature = Feature {
    steps: &[
        StepKind::of::<steps::aws_auth::Spec>("awsAuth", Role::Other),
        StepKind::of::<steps::access_entries::Spec>("accessEntries", Role::Other),
    ],
    aws: &[&aws::AccessEntry, &aws::AdminPolicy, &aws::ModeStage],
    findings: codes::ALL,
    rules: &rules::AccessRules,
    undo: |_| Box::<undo::AccessUndo>::default(),
};
