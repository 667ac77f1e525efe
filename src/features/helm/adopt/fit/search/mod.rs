//! Tries many candidates in one render, and keeps those that close their gaps and open no others.

mod choice;
mod proof;

use std::collections::HashSet;

use futures::future::join_all;
use serde_json::Value;

use super::Fitting;
use super::candidate::{Candidate, Edit, Edits, Strategy};
use super::condition::is_set;
use super::found::{FoundValue, FoundValues};
use super::gaps::Assessment;
use super::live::Live;
use super::markers::{Form, Markers, mark};
use super::outline::Outline;
use super::probes::{BaseValues, Probes};
use super::renders::{MAX_RENDERS, Renderer};
use crate::clients::helm::values;
use crate::error::Result;
use crate::model::object::FieldPath;
use crate::support::text::some_of;
use choice::Stage;

/// This many renders are reserved for dropping the values that are not needed.
const RESERVED_RENDERS: usize = 10;
/// A chart that still fails with this many required values filled in fails for another reason.
const MAX_REQUIRED: usize = 8;

pub struct Search<'a> {
    fitting: &'a Fitting<'a>,
    pub renderer: Renderer<'a>,
    pub live: Live<'a>,
    outline: Outline,
    probes: Probes,
    /// The given values with the chart's defaults.
    base: Value,
    pub found: FoundValues,
    /// How the render with the values found so far compares with what is live.
    pub state: Assessment,
    tried: HashSet<Edits>,
    /// Candidates that may do more good than harm, for gaps that nothing else closes.
    compromises: Vec<Candidate>,
}

/// Values that were tried, and how their render compares. `None` if the chart refused them.
type Trial = Option<(FoundValues, Assessment)>;

impl<'a> Search<'a> {
    /// Renders the chart for the first time, with marks for the values that it insists on.
    pub async fn start(fitting: &'a Fitting<'a>) -> Result<Self> {
        let Fitting { view, helm, what, capabilities, members, progress, .. } = fitting;
        let contents = what.chart.contents()?;
        let outline = Outline::of(&contents.templates);
        let mut base = contents.defaults;
        values::merge(&mut base, what.values.clone());
        let mut search = Self {
            fitting,
            renderer: Renderer::new(helm, what, capabilities, *progress),
            live: Live::read(view, &what.release.namespace, members.clone()).await?,
            probes: Probes::new(Markers::of(&outline, &base)),
            outline,
            base,
            found: FoundValues::default(),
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
                search.required(&error.message).filter(|_| search.found.0.len() < MAX_REQUIRED);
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

    /// Returns a candidate that puts a mark in the empty value that a Helm error is about, if any.
    fn required(&self, error: &str) -> Option<Candidate> {
        let all = self.found.over(&self.base);
        let markers = &self.probes.markers;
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
            strategy: Strategy::Scalar,
            claims: Vec::new(),
            affects: Vec::new(),
            harm: 0,
        })
    }

    pub async fn run(&mut self) -> Result<()> {
        // Whether a switch may have revealed fields whose values have not been probed yet.
        let mut has_switched = false;
        let mut must_probe = true;
        while !self.state.gaps.is_empty() && self.has_renders(1) {
            let mut batch = self.next_batch();
            let is_thin = batch
                .iter()
                .all(|it| it.strategy == Strategy::Guess || self.stage(it) > Stage::Settings);
            let is_for_workloads =
                batch.first().is_some_and(|it| self.stage(it) == Stage::Workloads);
            if !is_for_workloads && (must_probe || (has_switched && is_thin)) {
                has_switched = false;
                must_probe = false;
                let given = self.found.over(&self.fitting.what.values);
                let all = self.found.over(&self.base);
                self.probes
                    .extend(&self.renderer, &self.outline, &BaseValues { given: &given, all: &all })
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
            let switches_on =
                |found: &FoundValues| found.0.iter().filter(|it| it.value == true).count();
            let before = switches_on(&self.found);
            self.prove(batch).await?;
            has_switched |= switches_on(&self.found) > before;
            must_probe |= is_for_workloads;
        }
        self.drop_needless().await
    }

    fn has_renders(&self, wanted: usize) -> bool {
        self.renderer.used() + wanted + RESERVED_RENDERS <= MAX_RENDERS
            && !self.renderer.has_timed_out()
    }

    fn is_placeholder(&self, key: &FieldPath, value: &Value) -> bool {
        value.is_string() && self.probes.markers.find(key).is_some_and(|id| *value == mark(id))
    }

    /// Takes out the values that still hold a mark, and returns their keys.
    pub fn take_placeholders(&mut self) -> Vec<FieldPath> {
        let marked = self.found.0.iter().filter(|it| self.is_placeholder(&it.key, &it.value));
        let keys: Vec<_> = marked.map(|entry| entry.key.clone()).collect();
        self.found.0.retain(|entry| !keys.contains(&entry.key));
        keys
    }

    async fn assess(&self, found: FoundValues) -> Result<Trial> {
        let Ok(render) = self.renderer.render(&found.over(&self.fitting.what.values)).await else {
            return Ok(None);
        };
        Ok(Some((
            found,
            Assessment::of(render, &self.live, &self.common_words(), self.fitting.wanted).await?,
        )))
    }

    fn common_words(&self) -> String {
        let what = self.fitting.what;
        format!("{} {}", what.release.name, what.chart.name)
    }

    async fn attempt(&self, candidates: &[Candidate]) -> Result<Trial> {
        let mut found = self.found.clone();
        candidates.iter().for_each(|candidate| found.add(candidate, &self.base, &self.state));
        self.assess(found).await
    }

    /// Adds the live objects that the present render leads to, and compares it with them again.
    async fn refresh(&mut self) -> Result<()> {
        let render = std::mem::take(&mut self.state.render);
        self.live.add_members(&render).await?;
        self.state =
            Assessment::of(render, &self.live, &self.common_words(), self.fitting.wanted).await?;
        Ok(())
    }

    async fn take(&mut self, (found, state): (FoundValues, Assessment)) -> Result<()> {
        self.found = found;
        self.state = state;
        self.refresh().await
    }

    async fn take_if_better(&mut self, trial: Trial) -> Result<()> {
        match trial.filter(|(_, state)| state.cost() < self.state.cost()) {
            Some(trial) => self.take(trial).await,
            None => Ok(()),
        }
    }

    /// Rechecks values that may be needless, and drops each if the render is no worse without it.
    async fn drop_needless(&mut self) -> Result<()> {
        let open: HashSet<_> = self.state.gaps.iter().map(|gap| gap.place.to_string()).collect();
        let has_failed =
            |entry: &FoundValue| entry.keeps.iter().any(|subject| open.contains(subject));
        let to_recheck = self.found.0.iter().filter(|it| {
            it.needs_recheck || has_failed(it) || self.is_placeholder(&it.key, &it.value)
        });
        let spare = (MAX_RENDERS - self.renderer.used()).saturating_sub(2);
        let keys: Vec<_> = to_recheck.map(|entry| entry.key.clone()).take(spare).collect();
        let trials = join_all(keys.iter().map(|key| self.assess(self.found.without(key)))).await;
        let mut is_first = true;
        for (key, trial) in keys.iter().zip(trials) {
            let is_no_worse =
                |(_, state): &(FoundValues, Assessment)| state.cost() <= self.state.cost();
            let mut trial = trial?.filter(is_no_worse);
            // If two values can replace each other, one has to stay.
            if trial.is_some() && !std::mem::take(&mut is_first) {
                trial = self.assess(self.found.without(key)).await?.filter(is_no_worse);
            }
            if let Some((found, state)) = trial {
                self.found = found;
                self.state = state;
            }
        }
        Ok(())
    }
}
