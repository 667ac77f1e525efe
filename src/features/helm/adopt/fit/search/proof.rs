//! Finds out which candidates of a batch are good, in few renders.

use futures::future::join_all;

use super::choice::Stage;
use super::{RESERVED_RENDERS, Search};
use crate::error::Result;
use crate::features::helm::adopt::fit::MAX_RENDERS;
use crate::features::helm::adopt::fit::candidate::{Candidate, Strategy};
use crate::features::helm::adopt::fit::gaps::{Assessment, Place};
use crate::support::text::some_of;

/// A candidate that opens gaps is taken at once if it saves this many times their cost.
const CLEAR_GAIN: usize = 2;

impl Search<'_> {
    /// Splits a batch until each part is known to be good or bad, and takes the good ones.
    pub(super) async fn prove(&mut self, batch: Vec<Candidate>) -> Result<()> {
        let mut groups = vec![batch];
        let mut good = Vec::new();
        let mut last = None;
        while !groups.is_empty() && self.has_renders(1) {
            groups.truncate(MAX_RENDERS - RESERVED_RENDERS - self.renderer.used());
            let trials = join_all(groups.iter().map(|group| self.attempt(group))).await;
            for (mut group, trial) in std::mem::take(&mut groups).into_iter().zip(trials) {
                let Some((found, state)) = trial? else {
                    groups.extend(split(group, &[]));
                    continue;
                };
                let opened: Vec<_> =
                    state.new_since(&self.state).into_iter().map(|gap| gap.place.clone()).collect();
                let size = group.len();
                let saved = self.state.cost().saturating_sub(state.cost());
                let is_clear = size == 1
                    && saved > 0
                    && (saved >= CLEAR_GAIN * state.cost_at(&opened)
                        || self.stage(&group[0]) != Stage::Settings);
                // A newly rendered workload differs much from the live one, and is fitted next.
                let is_clear = is_clear
                    || (size == 1
                        && self.stage(&group[0]) == Stage::Workloads
                        && self.has_worked(&group[0], &state));
                tracing::debug!("{size} candidates save {saved}, and open {}", some_of(&opened, 5));
                if opened.is_empty() || is_clear {
                    group.retain(|candidate| is_clear || self.has_worked(candidate, &state));
                    if good.is_empty() && group.len() == size {
                        last = Some((found, state));
                    } else if !group.is_empty() {
                        last = None;
                    }
                    good.push(group);
                    good.retain(|group| !group.is_empty());
                } else if size == 1 {
                    if saved > 0 {
                        self.compromises.splice(..0, group);
                    }
                } else {
                    let is_idle =
                        |it: &mut Candidate| it.is_switch() && !self.has_worked(it, &state);
                    let idle: Vec<_> = group.extract_if(.., is_idle).collect();
                    // One switch may have hidden what another does.
                    let is_unsure = |it: &Candidate| {
                        it.strategy == Strategy::Switch
                            && opened
                                .iter()
                                .any(|gap| it.claims.iter().any(|claim| claim.object == gap.object))
                    };
                    self.compromises.splice(..0, idle.into_iter().filter(is_unsure));
                    // What opened the gaps may be among the switches that have just been dropped.
                    match group.len() {
                        0 => {}
                        fewer if fewer < size => groups.push(group),
                        _ => groups.extend(split(group, &opened)),
                    }
                }
            }
        }
        if let Some(trial) = last {
            return self.take(trial).await;
        }
        self.join(good).await
    }

    /// Takes groups that are each good alone: together if that is good too, or else one by one.
    async fn join(&mut self, groups: Vec<Vec<Candidate>>) -> Result<()> {
        if groups.len() > 1
            && let Some(trial) = self
                .attempt(&groups.concat())
                .await?
                .filter(|(_, it)| it.cost() < self.state.cost())
        {
            return self.take(trial).await;
        }
        for group in groups {
            let trial = self.attempt(&group).await?;
            let is_good = |state: &Assessment| {
                state.cost() < self.state.cost() || state.new_since(&self.state).is_empty()
            };
            if let Some(trial) = trial.filter(|(_, state)| is_good(state)) {
                self.take(trial).await?;
            }
        }
        Ok(())
    }

    /// Whether a candidate lowered its gaps' cost, or is a switch that made a missing field appear.
    fn has_worked(&self, candidate: &Candidate, state: &Assessment) -> bool {
        let claims = &candidate.claims;
        let is_missing = |state: &Assessment| {
            state
                .gaps_at(claims)
                .any(|gap| gap.is_live && !gap.is_rendered && claims.contains(&gap.place))
        };
        let is_fitted_next = claims.iter().all(|it| !it.path.0.is_empty())
            || self.stage(candidate) == Stage::Workloads;
        state.cost_at(claims) < self.state.cost_at(claims)
            || (candidate.strategy == Strategy::Switch
                && is_fitted_next
                && is_missing(&self.state)
                && !is_missing(state))
    }
}

/// Splits a group that has failed: the suspects from the others, or else into halves.
fn split(mut group: Vec<Candidate>, opened: &[Place]) -> Vec<Vec<Candidate>> {
    let is_near = |candidate: &Candidate| {
        let places = || candidate.claims.iter().chain(&candidate.affects);
        opened.iter().any(|gap| {
            places().any(|place| {
                place.object == gap.object && (candidate.is_switch() || place.overlaps(gap))
            })
        })
    };
    for is_suspect in [&is_near as &dyn Fn(&Candidate) -> bool, &Candidate::is_switch] {
        if group.iter().any(is_suspect) && !group.iter().all(is_suspect) {
            let (suspects, others) = group.into_iter().partition(is_suspect);
            return vec![others, suspects];
        }
    }
    let second = group.split_off(group.len() / 2);
    if group.is_empty() { Vec::new() } else { vec![group, second] }
}
