//! Chooses the candidates to try next.

use std::cmp::Reverse;

use super::Search;
use crate::clients::helm::values;
use crate::features::helm::adopt::fit::candidate::{Candidate, Edit, Strategy, merged};
use crate::features::helm::adopt::fit::condition::is_set;
use crate::features::helm::adopt::fit::gaps::{Gap, Place};
use crate::features::helm::adopt::fit::landings;
use crate::features::helm::adopt::fit::switches::Switches;
use crate::model::object::secret::setting_name;
use crate::model::object::{FieldPath, Resource};
use crate::support::secrets::mask;

/// The order of the search. Workloads and their names come first, since all else depends on them. A
/// selector needs its labels first. An object is disabled only when it surely matches no live one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Workloads,
    Names,
    Settings,
    Selectors,
    Removals,
    Omissions,
}

impl Search<'_> {
    /// Returns the best candidates of the earliest stage, as many as one render can tell apart.
    pub(super) fn next_batch(&self) -> Vec<Candidate> {
        let all = self.found.over(&self.base);
        let state = &self.state;
        let switches =
            Switches { outline: &self.outline, markers: &self.probes.markers, all: &all, state };
        let candidates = merged(
            [landings::candidates(&self.probes, &all, state), switches.candidates()].concat(),
        );
        let mut ranked = Vec::new();
        for (position, mut candidate) in candidates.into_iter().enumerate() {
            candidate.claims.retain(|claim| state.gaps.iter().any(|gap| gap.place.overlaps(claim)));
            let gain = state.cost_at(&candidate.claims);
            let is_hopeless =
                gain == 0 || (candidate.strategy == Strategy::Scalar && candidate.harm >= gain);
            if !is_hopeless
                && self.is_in_focus(&candidate)
                && !self.tried.contains(&candidate.edits)
                && !self.reveals_secret(&candidate)
                && !self.undoes_given_value(&candidate)
            {
                let is_required = candidate
                    .edits
                    .iter()
                    .any(|(key, _)| key.get(&all).is_some_and(|it| self.is_placeholder(key, it)));
                let score = gain.cast_signed() - candidate.harm.cast_signed();
                let rank = (
                    self.stage(&candidate),
                    !is_required,
                    candidate.strategy == Strategy::Guess,
                    Reverse(score),
                    candidate.strategy,
                );
                ranked.push((rank, position, candidate));
            }
        }
        ranked.sort_by_key(|(rank, position, _)| (*rank, *position));
        let first = ranked.first().map(|(rank, ..)| rank.0);
        let mut batch = Vec::<(usize, Candidate)>::new();
        for (_, position, candidate) in
            ranked.into_iter().take_while(|(rank, ..)| Some(rank.0) == first)
        {
            if !batch.iter().any(|(_, chosen)| chosen.clashes_with(&candidate)) {
                batch.push((position, candidate));
            }
        }
        // Items are added to a list in their live order.
        batch.sort_by_key(|(position, _)| *position);
        batch.into_iter().map(|(_, candidate)| candidate).collect()
    }

    pub(super) fn stage(&self, candidate: &Candidate) -> Stage {
        let gaps = || self.state.gaps_at(&candidate.claims);
        let is_workload = |gap: &Gap| {
            gap.pair.live.as_ref().is_some_and(|live| live.target.resource.is_workload())
        };
        if candidate.strategy == Strategy::Omission {
            Stage::Omissions
        } else if gaps().any(|gap| gap.pair.rendered.is_none() && is_workload(gap)) {
            Stage::Workloads
        } else if candidate.claims.iter().any(Place::is_name)
            && candidate.strategy == Strategy::Scalar
        {
            Stage::Names
        } else if gaps().all(|gap| gap.place.path.is_under(&["spec", "selector"])) {
            Stage::Selectors
        } else if gaps().all(|gap| gap.pair.live.is_none()) {
            Stage::Removals
        } else {
            Stage::Settings
        }
    }

    fn is_in_focus(&self, candidate: &Candidate) -> bool {
        let Some(focus) = &self.fitting.focus else { return true };
        self.state.gaps_at(&candidate.claims).any(|gap| focus.contains(&gap.place.to_string()))
    }

    /// Whether a candidate removes what the user's values add. That is wanted, though not live.
    fn undoes_given_value(&self, candidate: &Candidate) -> bool {
        !self.state.gaps_at(&candidate.claims).any(|gap| gap.is_live)
            && candidate
                .edits
                .iter()
                .any(|(key, _)| values::touches(&self.fitting.what.values, key))
    }

    fn reveals_secret(&self, candidate: &Candidate) -> bool {
        let carries_text =
            |edit: &Edit| !matches!(edit, Edit::Set(value) if value.is_boolean() || !is_set(value));
        let is_secret = |gap: &Gap| {
            gap.pair.live.as_ref().is_some_and(|live| {
                live.target.resource == Resource::secrets() && gap.place.path.is_under(&["data"])
            })
        };
        let holds_one = |(key, edit): &(FieldPath, Edit)| {
            let value = edit.applied_to(None);
            // A value can have any name, so check the name of the flag or variable too.
            let names = candidate.claims.iter().map(|claim| setting_name(&claim.path));
            names.chain([key.last_name()]).any(|name| mask::holds_secret(name, &value))
        };
        let mut edits = candidate.edits.iter().filter(|(_, edit)| carries_text(edit));
        edits.any(|edit| holds_one(edit) || self.state.gaps_at(&candidate.claims).any(is_secret))
    }
}
