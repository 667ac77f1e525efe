//! Steps for objects of any kind, and the rules for Kubernetes' own kinds.

mod addresses;
mod append;
pub mod codes;
mod delete;
pub mod losses;
mod manifest;
mod patch;
mod quotas;
mod rules;
mod selectors;
mod takeover;
#[cfg(test)]
mod tests;
mod undo;
mod users;
mod wait;

use crate::engine::{Feature, Role, StepKind};

pub const FEATURE: Feature = Feature {
    steps: &[
        StepKind::of::<manifest::Spec>("manifest", Role::Applies),
        StepKind::of::<patch::Spec>("patch", Role::Edits),
        StepKind::of::<delete::Spec>("delete", Role::Deletes),
        StepKind::of::<wait::Spec>("wait", Role::ReadOnly),
    ],
    findings: codes::ALL,
    rules: &rules::ObjectRules,
    undo: |_| Box::<undo::ObjectUndo>::default(),
    ..Feature::EMPTY
};
