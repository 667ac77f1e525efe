//! Saves objects, checks the cluster against what was saved, and restores them.

mod codes;
pub mod restore;
mod save;
mod verify;

use crate::engine::{Feature, Role, StepKind};

pub const FEATURE: Feature = Feature {
    steps: &[
        StepKind::of::<save::Spec>("backup", Role::ReadOnly),
        StepKind::of::<verify::Spec>("verifyBackup", Role::ReadOnly),
    ],
    findings: codes::ALL,
    ..Feature::EMPTY
};
