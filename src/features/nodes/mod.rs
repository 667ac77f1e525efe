//! Drains nodes, and moves their capacity to Spot.

pub mod aws;
mod codes;
pub mod drain;
mod rules;
mod steps;
#[cfg(test)]
mod tests;
mod undo;

use crate::engine::{Feature, Role, StepKind};

pub const FEATURE: Feature = Feature {
    steps: &[
        StepKind::of::<steps::drain::Spec>("drain", Role::Other),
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
