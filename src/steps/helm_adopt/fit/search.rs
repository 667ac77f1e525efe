//! Tries many candidates in one render, and keeps those that close their gaps and open no others.

use std::cmp::Reverse;
use std::collections::HashSet;

use futures::future::join_all;
use serde_json::Value;

use super::Fitting;
use super::candidate::{Candidate, Edit, Edits, Means, merged};
use super::condition::is_set;
use super::found::{Entry, Found};
use super::gaps::{Assessment, Gap, Place};
use super::landings;
use super::live::Live;
use super::markers::{Form, Markers, mark};
use super::outline::Outline;
use super::probes::{Base, Probes};
use super::renders::{MOST_RENDERS, Renderer};
use super::switches::Switches;
use crate::error::Result;
use crate::helm::values;
use crate::mask;
use crate::object::credential::holds_secret;
use crate::object::secret::setting_name;
use crate::object::{FieldPath, Resource};
use crate::text::some_of;

/// So many renders are kept back for dropping the values that are not needed.
const RESERVE: usize = 10;
/// A chart that still fails with this many required values filled in fails for another reason.
const MOST_REQUIRED: usize = 8;
/// A candidate that opens gaps is taken at once if it closes this many times as much.
const CLEAR_GAIN: usize = 2;

/// The workloads and their names come first, since all else goes by them. A selector needs its labels
/// to be there, and an object is switched off only once it is sure to stand for no live one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Workloads,
    Names,
    Settings,
    Selectors,
    Removals,
    Omissions,
}

pub struct Search<'a> {
    fitting: &'a Fitting<'a>,
    pub renderer: Renderer<'a>,
    pub live: Live<'a>,
    outline: Outline,
    probes: Probes,
    /// The given values with the chart's defaults.
    base: Value,
    pub found: Found,
    /// How the render with the values found so far compares with what is live.
    pub state: Assessment,
    tried: HashSet<Edits>,
    /// Candidates that may do more good than harm, for gaps that nothing else closes.
    compromises: Vec<Candidate>,
}

/// Values that were tried, and how their render compares. `None` if the chart refused them.
type Trial = Option<(Found, Assessment)>;

impl<'a> Search<'a> {
    /// Renders the chart for the first time, with marks for the values that it insists on.
    pub async fn start(fitting: &'a Fitting<'a>) -> Result<Self> {
        let Fitting { view, helm, what, capabilities, members, progress, .. } = fitting;
        let contents = what.chart.contents()?;
        let (outline, mut base) = (Outline::of(&contents.templates), contents.defaults);
        values::merge(&mut base, what.values.clone());
        let mut search = Self {
            fitting,
            renderer: Renderer::new(helm, what, capabilities, *progress),
            live: Live::read(view, &what.release.namespace, members.clone()).await?,
            probes: Probes::new(Markers::of(&outline, &base)),
            outline,
            base,
            found: Found::default(),
            state: Assessment::default(),
            tried: HashSet::new(),
            compromises: Vec::new(),
        };
        let mut first_error = None;
        search.state.render = loop {
            let error = match search.renderer.render(&search.found.over(&what.values)).await {
                Ok(render) => break render,
                Err(error) => error,
            };
            let required =
                search.required(&error.message).filter(|_| search.found.0.len() < MOST_REQUIRED);
            let first_error = first_error.get_or_insert(error);
            search.found.add(
                &required.ok_or_else(|| first_error.clone())?,
                &search.base,
                &search.state,
            );
        };
        search.refresh().await?;
        Ok(search)
    }

    /// A mark for the empty value that an error of Helm's is about, if it is about one.
    fn required(&self, error: &str) -> Option<Candidate> {
        let (all, markers) = (self.found.over(&self.base), &self.probes.markers);
        let is_empty = |id: &usize| {
            markers.0[*id].form == Form::Text && !markers.0[*id].key.get(&all).is_some_and(is_set)
        };
        let words: HashSet<_> = error
            .split(|c: char| !c.is_alphanumeric() && !"./".contains(c))
            .map(|it| it.trim_matches(['.', '/']).replace('/', "."))
            .collect();
        let is_named = |id: &usize| {
            let key = markers.0[*id].key.to_string();
            words.contains(&key) || words.contains(&format!("Values.{key}"))
        };
        let on_its_line = self
            .outline
            .suspects(error)
            .into_iter()
            .take(2)
            .flatten()
            .filter_map(|key| markers.find(key));
        let id = (0..markers.0.len()).filter(is_named).chain(on_its_line).find(is_empty)?;
        let edits = vec![(markers.0[id].key.clone(), Edit::Set(mark(id).into()))];
        Some(Candidate {
            edits,
            means: Means::Scalar,
            claims: Vec::new(),
            reach: Vec::new(),
            harm: 0,
        })
    }

    pub async fn run(&mut self) -> Result<()> {
        // Whether a switch may have brought out fields whose values have not shown yet.
        let (mut has_switched, mut must_probe) = (false, true);
        while !self.state.gaps.is_empty() && self.has_renders(1) {
            let mut batch = self.next_batch();
            let is_thin =
                batch.iter().all(|it| it.means == Means::Guess || self.stage(it) > Stage::Settings);
            let is_for_workloads =
                batch.first().is_some_and(|it| self.stage(it) == Stage::Workloads);
            if !is_for_workloads && (must_probe || (has_switched && is_thin)) {
                (has_switched, must_probe) = (false, false);
                let (given, all) =
                    (self.found.over(&self.fitting.what.values), self.found.over(&self.base));
                self.probes
                    .extend(&self.renderer, &self.outline, &Base { given: &given, all: &all })
                    .await;
                batch = self.next_batch();
            }
            if batch.is_empty() {
                let Some(compromise) = self.compromises.pop() else { break };
                if self.state.cost_at(&compromise.claims) > 0 {
                    let trial = self.attempt(std::slice::from_ref(&compromise)).await?;
                    self.take_if_better(trial).await?;
                }
                continue;
            }
            tracing::debug!(
                "trying {}",
                some_of(batch.iter().flat_map(|it| &it.edits).map(|(key, _)| key), 100)
            );
            self.tried.extend(batch.iter().map(|candidate| candidate.edits.clone()));
            let switches_on = |found: &Found| found.0.iter().filter(|it| it.value == true).count();
            let before = switches_on(&self.found);
            self.prove(batch).await?;
            has_switched |= switches_on(&self.found) > before;
            must_probe |= is_for_workloads;
        }
        self.drop_needless().await
    }

    fn has_renders(&self, wanted: usize) -> bool {
        self.renderer.used() + wanted + RESERVE <= MOST_RENDERS && !self.renderer.has_hung()
    }

    fn is_invented(&self, key: &FieldPath, value: &Value) -> bool {
        value.is_string() && self.probes.markers.find(key).is_some_and(|id| *value == mark(id))
    }

    /// Takes out the values that still hold a mark, and returns their keys.
    pub fn take_invented(&mut self) -> Vec<FieldPath> {
        let invented = self.found.0.iter().filter(|it| self.is_invented(&it.key, &it.value));
        let keys: Vec<_> = invented.map(|entry| entry.key.clone()).collect();
        self.found.0.retain(|entry| !keys.contains(&entry.key));
        keys
    }

    /// The best candidates of the first stage that has any, as many as one render can tell apart.
    fn next_batch(&self) -> Vec<Candidate> {
        let (all, state) = (self.found.over(&self.base), &self.state);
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
                gain == 0 || (candidate.means == Means::Scalar && candidate.harm >= gain);
            if !is_hopeless
                && self.is_in_focus(&candidate)
                && !self.tried.contains(&candidate.edits)
                && !self.reveals_secret(&candidate)
                && !self.takes_back_given(&candidate)
            {
                let is_required = candidate
                    .edits
                    .iter()
                    .any(|(key, _)| key.get(&all).is_some_and(|it| self.is_invented(key, it)));
                let score = gain.cast_signed() - candidate.harm.cast_signed();
                let rank = (
                    self.stage(&candidate),
                    !is_required,
                    candidate.means == Means::Guess,
                    Reverse(score),
                    candidate.means,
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
        // Items are added to a list in the order that they have live.
        batch.sort_by_key(|(position, _)| *position);
        batch.into_iter().map(|(_, candidate)| candidate).collect()
    }

    fn stage(&self, candidate: &Candidate) -> Stage {
        let gaps = || self.state.gaps_at(&candidate.claims);
        let is_workload = |gap: &Gap| {
            gap.pair.live.as_ref().is_some_and(|live| live.target.resource.is_workload())
        };
        if candidate.means == Means::Omission {
            Stage::Omissions
        } else if gaps().any(|gap| gap.pair.rendered.is_none() && is_workload(gap)) {
            Stage::Workloads
        } else if candidate.claims.iter().any(Place::is_name) && candidate.means == Means::Scalar {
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

    /// What someone's own values add is wanted, even though it is not live.
    fn takes_back_given(&self, candidate: &Candidate) -> bool {
        let is_given = |key: &FieldPath| {
            values::leaves(&self.fitting.what.values).any(|(given, _)| given.overlaps(key))
        };
        !self.state.gaps_at(&candidate.claims).any(|gap| gap.is_live)
            && candidate.edits.iter().any(|(key, _)| is_given(key))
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
            // A value may be called anything, so the name of the flag or variable counts too.
            let names = candidate.claims.iter().map(|claim| setting_name(&claim.path));
            names.chain([key.last_name()]).any(|name| holds_secret(name, &value))
                || mask::reveals(&value)
        };
        let mut edits = candidate.edits.iter().filter(|(_, edit)| carries_text(edit));
        edits.any(|edit| holds_one(edit) || self.state.gaps_at(&candidate.claims).any(is_secret))
    }

    async fn assess(&self, found: Found) -> Result<Trial> {
        let Ok(render) = self.renderer.render(&found.over(&self.fitting.what.values)).await else {
            return Ok(None);
        };
        Ok(Some((
            found,
            Assessment::of(render, &self.live, &self.usual_words(), self.fitting.wanted).await?,
        )))
    }

    fn usual_words(&self) -> String {
        let what = self.fitting.what;
        format!("{} {}", what.release.name, what.chart.name)
    }

    async fn attempt(&self, candidates: &[Candidate]) -> Result<Trial> {
        let mut found = self.found.clone();
        candidates.iter().for_each(|candidate| found.add(candidate, &self.base, &self.state));
        self.assess(found).await
    }

    /// Compares the present render anew, with whatever it shows to belong to the component.
    async fn refresh(&mut self) -> Result<()> {
        let render = std::mem::take(&mut self.state.render);
        self.live.grow(&render).await?;
        self.state =
            Assessment::of(render, &self.live, &self.usual_words(), self.fitting.wanted).await?;
        Ok(())
    }

    async fn take(&mut self, (found, state): (Found, Assessment)) -> Result<()> {
        (self.found, self.state) = (found, state);
        self.refresh().await
    }

    async fn take_if_better(&mut self, trial: Trial) -> Result<()> {
        match trial.filter(|(_, state)| state.cost() < self.state.cost()) {
            Some(trial) => self.take(trial).await,
            None => Ok(()),
        }
    }

    /// Splits a batch until each part is known to be good or bad, and takes the good ones.
    async fn prove(&mut self, batch: Vec<Candidate>) -> Result<()> {
        let (mut groups, mut good, mut last) = (vec![batch], Vec::new(), None);
        while !groups.is_empty() && self.has_renders(1) {
            groups.truncate(MOST_RENDERS - RESERVE - self.renderer.used());
            let trials = join_all(groups.iter().map(|group| self.attempt(group))).await;
            for (mut group, trial) in std::mem::take(&mut groups).into_iter().zip(trials) {
                let Some((found, state)) = trial? else {
                    groups.extend(split(group, &[]));
                    continue;
                };
                let opened: Vec<_> =
                    state.new_since(&self.state).into_iter().map(|gap| gap.place.clone()).collect();
                let (size, saved) = (group.len(), self.state.cost().saturating_sub(state.cost()));
                let is_clear = size == 1
                    && saved > 0
                    && (saved >= CLEAR_GAIN * state.cost_at(&opened)
                        || self.stage(&group[0]) != Stage::Settings);
                // A workload that has just come out is far from the live one, and is fitted next.
                let is_clear = is_clear
                    || (size == 1
                        && self.stage(&group[0]) == Stage::Workloads
                        && self.has_worked(&group[0], &state));
                tracing::debug!("{size} candidates save {saved}, and open {}", some_of(&opened, 5));
                if opened.is_empty() || is_clear {
                    group.retain(|candidate| is_clear || self.has_worked(candidate, &state));
                    last = (good.is_empty() && group.len() == size)
                        .then_some((found, state))
                        .or(last.filter(|_| group.is_empty()));
                    good.push(group);
                    good.retain(|group| !group.is_empty());
                } else if size == 1 {
                    self.compromises.splice(..0, group.into_iter().filter(|_| saved > 0));
                } else {
                    let is_idle =
                        |it: &mut Candidate| it.is_switch() && !self.has_worked(it, &state);
                    let idle: Vec<_> = group.extract_if(.., is_idle).collect();
                    // One switch may have hidden what another does.
                    let is_unsure = |it: &Candidate| {
                        it.means == Means::Switch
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

    /// Takes groups that are each good alone: together if they are good together, or else one by one.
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

    /// A switch has worked too if it brings a field out, though that has yet to get its value.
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
            || (candidate.means == Means::Switch
                && is_fitted_next
                && is_missing(&self.state)
                && !is_missing(state))
    }

    /// Drops each doubtful value without which the render is no worse.
    async fn drop_needless(&mut self) -> Result<()> {
        let open: HashSet<_> = self.state.gaps.iter().map(|gap| gap.place.to_string()).collect();
        let has_failed = |entry: &Entry| entry.keeps.iter().any(|subject| open.contains(subject));
        let doubtful =
            self.found.0.iter().filter(|it| {
                it.is_doubtful || has_failed(it) || self.is_invented(&it.key, &it.value)
            });
        let spare = (MOST_RENDERS - self.renderer.used()).saturating_sub(2);
        let keys: Vec<_> = doubtful.map(|entry| entry.key.clone()).take(spare).collect();
        let trials = join_all(keys.iter().map(|key| self.assess(self.found.without(key)))).await;
        let mut is_first = true;
        for (key, trial) in keys.iter().zip(trials) {
            let is_no_worse = |(_, state): &(Found, Assessment)| state.cost() <= self.state.cost();
            let mut trial = trial?.filter(is_no_worse);
            // Of two values that stand in for each other, one has to stay.
            if trial.is_some() && !std::mem::take(&mut is_first) {
                trial = self.assess(self.found.without(key)).await?.filter(is_no_worse);
            }
            if let Some((found, state)) = trial {
                (self.found, self.state) = (found, state);
            }
        }
        Ok(())
    }
}

/// Parts a group that has failed: the suspects from the others, or else into halves.
fn split(mut group: Vec<Candidate>, opened: &[Place]) -> Vec<Vec<Candidate>> {
    let is_near = |candidate: &Candidate| {
        let places = || candidate.claims.iter().chain(&candidate.reach);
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
