//! Ingresses of the AWS Load Balancer Controller, and their load balancers.

pub mod alb;
pub mod aws;
pub mod codes;
pub mod lookup;
mod losses;
mod rules;
pub mod steps;
#[cfg(test)]
mod tests;
mod undo;

use crate::engine::{Feature, Role, StepKind};

pub const FEATURE: Feature = Feature {
    steps: &[
        StepKind::of::<steps::class::Spec>("ingressClass", Role::Other),
        StepKind::of::<steps::teardown::Spec>("ingressTeardown", Role::Other),
    ],
    findings: codes::ALL,
    rules: &rules::IngressRules,
    undo: |_| Box::new(undo::IngressUndo),
    ..Feature::EMPTY
};
