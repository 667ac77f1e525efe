//! Turns live objects into a Helm release.

pub mod adopt;
pub mod codes;
pub mod extras;
mod transfer;
mod undo;

use crate::engine::{Feature, Role, StepKind};

pub const FEATURE: Feature = Feature {
    steps: &[StepKind::of::<adopt::Spec>("helmAdopt", Role::Applies)],
    findings: codes::ALL,
    undo: |history| Box::new(undo::ReleaseUndo::new(history)),
    ..Feature::EMPTY
};
