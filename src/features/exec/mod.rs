//! Runs users' own commands.

mod codes;
mod scripts;
mod step;
mod undo;

use crate::engine::{Feature, Role, StepKind};

pub const FEATURE: Feature = Feature {
    steps: &[StepKind::of::<step::Spec>("exec", Role::Runs)],
    findings: codes::ALL,
    rules: &undo::CommandRules,
    undo: |history| Box::new(undo::CommandUndo::new(history)),
    ..Feature::EMPTY
};
