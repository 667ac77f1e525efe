//! Steps for objects of any kind, and the rules for Kubernetes' own kinds.

pub mod codes;
mod delete;
mod manifest;
mod patch;
mod rules;
mod selectors;
#[cfg(test)]
mod tests;
mod undo;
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
    undo: |_| Box::new(undo::ObjectUndo),
    ..Feature::EMPTY
};
