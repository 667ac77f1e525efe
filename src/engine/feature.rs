//! What a feature gives the engine, and the list of all features.

use super::journal::History;
use super::{Rules, StepKind, Undo};
use crate::clients::aws::AwsKind;
use crate::model::finding::Code;

/// Everything that one folder under `features/` adds to the product.
pub struct Feature {
    pub steps: &'static [StepKind],
    pub aws: &'static [&'static dyn AwsKind],
    pub findings: &'static [Code],
    pub rules: &'static dyn Rules,
    /// Each rollback calls this once, and so does its preview.
    pub undo: fn(&History) -> Box<dyn Undo>,
}

impl Feature {
    /// A feature takes the parts that it does not need from this one.
    pub const EMPTY: Self = Self {
        steps: &[],
        aws: &[],
        findings: &[],
        rules: &Defaults,
        undo: |_| Box::new(Defaults),
    };
}

struct Defaults;

impl Rules for Defaults {}

impl Undo for Defaults {}

#[derive(Clone, Copy)]
pub struct Registry(pub &'static [Feature]);

impl Registry {
    pub fn step_kinds(self) -> impl Iterator<Item = &'static StepKind> + Clone {
        self.0.iter().flat_map(|feature| feature.steps)
    }

    pub fn aws_kinds(self) -> Vec<&'static dyn AwsKind> {
        self.0.iter().flat_map(|feature| feature.aws).copied().collect()
    }

    /// Returns the engine's own codes, and then those of the features.
    pub fn codes(self) -> impl Iterator<Item = Code> + Clone {
        super::codes::ALL.iter().chain(self.0.iter().flat_map(|feature| feature.findings)).copied()
    }

    pub(super) fn rules(self) -> impl Iterator<Item = &'static dyn Rules> {
        self.0.iter().map(|feature| feature.rules)
    }
}
