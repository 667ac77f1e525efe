//! Hands a Helm release, or objects that have no chart, over to Argo CD or Flux.

mod codes;
mod handover;
mod home;
pub mod kinds;
mod losses;
mod rules;
mod surprises;
mod undo;

use crate::engine::{Feature, Role, StepKind};

pub const FEATURE: Feature = Feature {
    steps: &[
        StepKind::of::<handover::argocd::Spec>("argocdHandover", Role::Other),
        StepKind::of::<handover::flux::Spec>("fluxHandover", Role::Other),
    ],
    findings: codes::ALL,
    rules: &rules::GitOpsRules,
    undo: |_| Box::new(undo::HandoverUndo),
    ..Feature::EMPTY
};
