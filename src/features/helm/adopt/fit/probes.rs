//! Renders the chart with marks in its values, working round the marks that it refuses.

use std::collections::HashSet;
use std::rc::Rc;

use serde_json::Value;

use super::markers::Markers;
use super::outline::Outline;
use super::renders::{ChartObject, Renderer};

/// Probes may take this many of a chart's renders. The rest are for proofs.
const MOST_PROBES: usize = 36;
/// One value can hide another, as `a | default b` does, so those that did not show are tried again.
const MOST_LAYERS: usize = 3;

pub struct Probes {
    pub markers: Markers,
    /// The objects that came out with marks in them.
    pub marked: Vec<Rc<ChartObject>>,
    /// The markers that have shown, or that the chart refuses.
    settled: HashSet<usize>,
    /// The markers that have been given up, each with the error for which.
    blamed: Vec<(usize, String)>,
    used: usize,
}

/// The values so far, and the same with the chart's defaults.
pub struct Base<'a> {
    pub given: &'a Value,
    pub all: &'a Value,
}

impl Probes {
    pub fn new(markers: Markers) -> Self {
        Self { markers, marked: Vec::new(), settled: HashSet::new(), blamed: Vec::new(), used: 0 }
    }

    /// Tries every marker that has not shown yet.
    pub async fn extend(&mut self, renderer: &Renderer<'_>, outline: &Outline, base: &Base<'_>) {
        for is_compared in [false, true] {
            for _ in 0..if is_compared { 1 } else { MOST_LAYERS } {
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
        base: &Base<'_>,
    ) {
        let mut sets = vec![ids];
        loop {
            sets.retain(|set| !set.is_empty());
            sets.truncate(MOST_PROBES - self.used);
            if sets.is_empty() || renderer.has_hung() {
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
                    Ok(render) => self.absorb(render.objects),
                    Err(error) => sets.extend(self.divide(set, &error.message, outline, base.all)),
                }
            }
        }
    }

    fn absorb(&mut self, objects: Vec<Rc<ChartObject>>) {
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

    /// What to try next, now that the chart has refused this set.
    fn divide(
        &mut self,
        mut set: Vec<usize>,
        error: &str,
        outline: &Outline,
        all: &Value,
    ) -> Vec<Vec<usize>> {
        // Where an error outlasts the marker that was blamed for it, that marker gets another try.
        let innocent = self.blamed.extract_if(.., |(_, known)| known == error);
        innocent.for_each(|(id, _)| _ = self.settled.remove(&id));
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
                if !self.markers.reform(culprit, all) {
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
