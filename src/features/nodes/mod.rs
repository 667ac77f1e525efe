//! Drains nodes, and replaces the machines behind them.

pub mod aws;
mod codes;
pub mod drain;
mod rules;
mod steps;
#[cfg(test)]
mod tests;
mod undo;

use crate::engine::{Feature, Role, StepKind};

pub use steps::replace::{minor_version, successor_of_al2};

pub const FEATURE: Feature = Feature {
    steps: &[
        StepKind::of::<steps::drain::Spec>("drain", Role::Other),
        StepKind::of::<steps::replace::Spec>("nodegroupReplace", Role::Other),
        StepKind::of::<steps::spot::Spec>("spotConversion", Role::Other),
    ],
    aws: &[
        &aws::nodegroup::Nodegroups,
        &aws::scaling_group::ScalingGroups,
        &aws::instance::Instances,
    ],
    findings: codes::ALL,
    rules: &rules::NodeRules,
    undo: |history| Box::new(undo::CapacityUndo::new(history)),
};
