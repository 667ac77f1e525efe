//! EKS add-ons: taking one out of EKS's hands, and telling which objects EKS still keeps.

mod addon;
mod aws;
mod codes;
mod grants;
pub mod keeper;
mod names;
mod release;
mod undo;
mod workloads;

use crate::engine::{Feature, Role, StepKind};

pub const FEATURE: Feature = Feature {
    steps: &[StepKind::of::<release::Spec>("addonRelease", Role::Other)],
    aws: &[&aws::Addons],
    findings: codes::ALL,
    rules: &grants::KeeperRules,
    undo: |_| Box::<undo::AddonUndo>::default(),
};
