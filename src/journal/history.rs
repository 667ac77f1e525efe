//! One plan's runs on one cluster.

use super::{Run, RunId, Seq};
use crate::change::Effect;

/// Oldest first.
#[derive(Default)]
pub struct History(pub Vec<Run>);

impl History {
    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.0.iter().rfind(|run| run.header.id == id)
    }

    pub fn run_mut(&mut self, id: RunId) -> Option<&mut Run> {
        self.0.iter_mut().rfind(|run| run.header.id == id)
    }

    pub fn knows(&self, uid: &str) -> bool {
        self.0.iter().any(|run| run.header.uid == uid)
    }

    /// Since when a step has been finished in its present form, looking no further back than
    /// `first_run`.
    pub fn finished_since(&self, step: &str, fingerprint: &str, first_run: RunId) -> Option<Seq> {
        let runs = self.0.iter().rev().take_while(|run| run.header.id >= first_run);
        let completions = runs
            .filter_map(|run| run.steps.get(step))
            .flat_map(|step| step.completions.iter().rev());
        completions.take_while(|(_, then)| then == fingerprint).last().map(|(seq, _)| *seq)
    }

    /// The standing effects that the chosen steps have had after `since`, oldest first.
    pub fn effects_after(&self, since: Seq, chosen: impl Fn(&str) -> bool) -> Vec<Effect> {
        let deeds = self.0.iter().flat_map(|run| run.deeds.range(since..)).map(|(_, deed)| deed);
        let effects = deeds.filter(|deed| chosen(&deed.step)).flat_map(|deed| deed.standing());
        effects.map(|(_, effect)| effect.clone()).collect()
    }
}
