//! Renders the chart with marks in its values, and works around the marks that it refuses.

use std::collections::HashSet;
use std::rc::Rc;

use serde_json::Value;

use super::markers::Markers;
use super::outline::Outline;
use super::renders::{ChartObject, Renderer};

/// Probes may use this many of a chart's renders. The rest are for testing candidates.
const MAX_PROBES: usize = 36;
/// One value can hide another, as in `a | default b`, so unseen markers get this many rounds.
const MAX_ROUNDS: usize = 3;

pub struct Probes {
    pub markers: Markers,
    /// The objects that came out with marks in them.
    pub marked: Vec<Rc<ChartObject>>,
    /// The markers that have appeared in a render, or that the chart refuses.
    settled: HashSet<usize>,
    /// The markers that were dropped, each with the error that it was blamed for.
    blamed: Vec<(usize, String)>,
    used: usize,
}

/// The values so far, and the same with the chart's defaults.
pub struct BaseValues<'a> {
    pub given: &'a Value,
    pub all: &'a Value,
}

impl Probes {
    pub fn new(markers: Markers) -> Self {
        Self { markers, marked: Vec::new(), settled: HashSet::new(), blamed: Vec::new(), used: 0 }
    }

    /// Tries every marker that has not appeared in a render yet.
    pub async fn extend(
        &mut self,
        renderer: &Renderer<'_>,
        outline: &Outline,
        base: &BaseValues<'_>,
    ) {
        for is_compared in [false, true] {
            for _ in 0..if is_compared { 1 } else { MAX_ROUNDS } {
                let is_due = |id: &usize| {
                    !self.settled.contains(id) && self.markers.0[*id].is_compared == is_compared
                };
                let due = (0..self.markers.0.len()).filter(is_due).collect();
                let known = self.settled.len();
                self.try_all(due, renderer, outline, base).await;
                if self.settled.len() == known {
                    break;
                }
            }
        }
    }

    async fn try_all(
        &mut self,
        ids: Vec<usize>,
        renderer: &Renderer<'_>,
        outline: &Outline,
        base: &BaseValues<'_>,
    ) {
        let mut sets = vec![ids];
        loop {
            sets.retain(|set| !set.is_empty());
            sets.truncate(MAX_PROBES - self.used);
            if sets.is_empty() || renderer.has_timed_out() {
                return;
            }
            self.used += sets.len();
            let probe = |set: &Vec<usize>| {
                let mut values = base.given.clone();
                self.markers.put(set, base.all, &mut values);
                async move { renderer.probe(&values).await }
            };
            let results = futures::future::join_all(sets.iter().map(probe)).await;
            for (set, result) in std::mem::take(&mut sets).into_iter().zip(results) {
                match result {
                    Ok(render) => self.record_marked(render.objects),
                    Err(error) => {
                        sets.extend(self.split_refused(set, &error.message, outline, base.all))
                    }
                }
            }
        }
    }

    fn record_marked(&mut self, objects: Vec<Rc<ChartObject>>) {
        for object in
            objects.into_iter().filter(|it| it.document.kind != "CustomResourceDefinition")
        {
            let found = self.markers.found_in(&object.document.body);
            if !found.is_empty() {
                self.settled.extend(found);
                self.marked.push(object);
            }
        }
    }

    /// Returns the sets of markers to try next, after the chart has refused `set`.
    fn split_refused(
        &mut self,
        mut set: Vec<usize>,
        error: &str,
        outline: &Outline,
        all: &Value,
    ) -> Vec<Vec<usize>> {
        // If an error comes back without the marker that was blamed for it, retry that marker.
        for (id, _) in self.blamed.extract_if(.., |(_, known)| known == error) {
            self.settled.remove(&id);
        }
        let is_quoted = |id: &usize| self.markers.found_in_text(error).contains(id);
        let named = outline.suspects(error).into_iter().map(|keys| {
            Vec::from_iter(
                set.iter().copied().filter(|id| keys.contains(&&self.markers.0[*id].key)),
            )
        });
        let quoted = set.iter().copied().filter(is_quoted).collect();
        let suspects = [quoted].into_iter().chain(named).find(|ids: &Vec<_>| !ids.is_empty());
        match suspects.unwrap_or_else(|| set.clone()).as_slice() {
            &[culprit] => {
                if !self.markers.try_next_form(culprit, all) {
                    self.settled.insert(culprit);
                    self.blamed.extend((set.len() > 1).then(|| (culprit, error.to_owned())));
                    set.retain(|id| *id != culprit);
                }
                vec![set]
            }
            suspects => {
                // Charts refuse marks of one form far more often than of another.
                let form = |id: &usize| self.markers.0[*id].form;
                let mut apart: Vec<_> =
                    suspects.iter().copied().filter(|id| form(id) == form(&suspects[0])).collect();
                if apart.len() == suspects.len() {
                    apart.truncate(suspects.len() / 2);
                }
                set.retain(|id| !apart.contains(id));
                vec![set, apart]
            }
        }
    }
}
