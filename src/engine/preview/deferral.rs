//! Defers the blockers that an earlier step may fix.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::{StepPreview, Work};
use crate::engine::{Effect, Runner, Verb};
use crate::model::finding::{EarlierSteps, Severity, Subject};
use crate::model::object::{FieldPath, Resource};

struct Prerequisites<'a> {
    positions: &'a FixedBitSet,
    previewed: &'a BTreeMap<usize, StepPreview>,
}

impl Prerequisites<'_> {
    fn steps(&self) -> impl Iterator<Item = &StepPreview> {
        self.positions.ones().filter_map(|position| self.previewed.get(&position))
    }
}

impl EarlierSteps for Prerequisites<'_> {
    fn await_controllers(&self) -> bool {
        self.steps().any(StepPreview::awaits_controllers)
    }

    fn change(&self, is_relevant: fn(&Resource) -> bool) -> bool {
        let mut effects = self.steps().flat_map(StepPreview::effects);
        effects.any(|effect| is_relevant(&effect.target.resource) && !effect.is_transient())
    }

    fn remove(&self, subject: &Subject) -> bool {
        let mut claims = self.steps().flat_map(|step| &step.claims);
        claims.any(|(target, fields)| {
            fields.contains(&FieldPath::default()) && subject.is_about(target)
        })
    }
}

impl Runner<'_> {
    pub(super) fn defer(
        &self,
        preview: &mut StepPreview,
        previewed: &BTreeMap<usize, StepPreview>,
    ) {
        let earlier =
            Prerequisites { positions: self.ancestry.ancestors(preview.position), previewed };
        for finding in &mut preview.findings {
            if finding.blocks() && (finding.code.deferred_if)(finding, &earlier) {
                finding.severity = Severity::Deferred;
            }
        }
    }
}

impl StepPreview {
    /// Whether controllers may create unpredicted objects before this step ends.
    fn awaits_controllers(&self) -> bool {
        let starts_pods = |effect: &Effect| {
            effect.restarts_pods()
                || (effect.verb() == Verb::Create && effect.target.resource.is_workload())
        };
        let waits = self.work.iter().any(|work| matches!(work, Work::Wait(_) | Work::Hold(_)));
        self.is_deferred()
            || self.findings.iter().any(|finding| finding.severity == Severity::Unverified)
            || (!self.is_gate && self.work.iter().any(|work| matches!(work, Work::Pause(_))))
            || (waits && (self.changes().next().is_none() || self.effects().any(starts_pods)))
    }
}
