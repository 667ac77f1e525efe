//! Matches many selectors with many objects, without trying each on each.

use std::collections::HashMap;

use serde_json::Value;

use super::{Selector, entries, text};

/// Positions in some list, by a label's key and then its value.
#[derive(Default)]
struct ByLabel(HashMap<String, HashMap<String, Vec<usize>>>);

impl ByLabel {
    fn add(&mut self, (key, value): (&str, &str), at: usize) {
        self.0.entry(key.to_owned()).or_default().entry(value.to_owned()).or_default().push(at);
    }

    fn get(&self, (key, value): (&str, &str)) -> &[usize] {
        self.0.get(key).and_then(|values| values.get(value)).map_or(&[], Vec::as_slice)
    }
}

fn pairs(labels: &Value) -> impl Iterator<Item = (&str, &str)> {
    entries(labels).map(|(key, value)| (key.as_str(), text(value)))
}

/// Finds the objects that a selector matches.
pub struct LabelIndex<'a> {
    labels: Vec<&'a Value>,
    by_label: ByLabel,
}

impl<'a> LabelIndex<'a> {
    /// Takes objects or pod templates.
    pub fn new(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let labels: Vec<_> = objects.into_iter().map(|it| &it["metadata"]["labels"]).collect();
        let mut by_label = ByLabel::default();
        for (at, labels) in labels.iter().enumerate() {
            pairs(labels).for_each(|pair| by_label.add(pair, at));
        }
        Self { labels, by_label }
    }

    /// Returns the positions of the matches, in order.
    pub fn selected_by(&self, selector: &Selector) -> Vec<usize> {
        let rarest =
            selector.required().map(|pair| self.by_label.get(pair)).min_by_key(|it| it.len());
        let mut found = rarest.map_or_else(|| (0..self.labels.len()).collect(), <[usize]>::to_vec);
        found.retain(|&at| selector.matches_labels(self.labels[at]));
        found
    }
}

/// Finds the selectors that match an object.
#[derive(Default)]
pub struct SelectorIndex {
    selectors: Vec<Option<Selector>>,
    /// Each selector is under one label that it requires, or else in `others`.
    by_label: ByLabel,
    others: Vec<usize>,
}

impl SelectorIndex {
    /// Takes selectors, of which an absent one matches nothing.
    pub fn new(selectors: impl IntoIterator<Item = Option<Selector>>) -> Self {
        let selectors = Vec::from_iter(selectors);
        let (mut by_label, mut others) = (ByLabel::default(), Vec::new());
        for (at, selector) in selectors.iter().enumerate() {
            let Some(selector) = selector else { continue };
            match selector.required().min_by_key(|pair| by_label.get(*pair).len()) {
                Some(pair) => by_label.add(pair, at),
                None => others.push(at),
            }
        }
        Self { selectors, by_label, others }
    }

    /// Returns the positions of those that match an object or a pod template, in order.
    pub fn selecting(&self, object: &Value) -> Vec<usize> {
        let labels = &object["metadata"]["labels"];
        let candidates = pairs(labels).flat_map(|pair| self.by_label.get(pair)).chain(&self.others);
        let matches =
            |at: &usize| self.selectors[*at].as_ref().is_some_and(|it| it.matches_labels(labels));
        let mut found: Vec<_> = candidates.copied().filter(matches).collect();
        found.sort_unstable();
        found
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_find_what_trying_each_on_each_would() {
        const TERMS: [&str; 8] = ["a=1", "a=2", "b=1", "b in (2)", "c in (1,2)", "c!=1", "a", "!b"];
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut object = |_| {
                let mut label = |key| random.bool().then(|| (key, random.u8(1..3).to_string()));
                json!({"metadata": {"labels": Value::from_iter(["a", "b", "c"].into_iter().filter_map(&mut label))}})
            };
            let objects = Vec::from_iter((0..8).map(&mut object));
            let mut selector =
                |_| random.choose_multiple(TERMS, 2).join(",").parse::<Selector>().unwrap();
            let selectors = Vec::from_iter((0..8).map(&mut selector));
            let by_labels = LabelIndex::new(&objects);
            let by_selectors = SelectorIndex::new(selectors.iter().cloned().map(Some));
            for (s, o) in (0..8).flat_map(|s| (0..8).map(move |o| (s, o))) {
                let matches = selectors[s].matches(&objects[o].clone().into());
                assert_eq!(
                    by_labels.selected_by(&selectors[s]).contains(&o),
                    matches,
                    "seed {seed}"
                );
                assert_eq!(
                    by_selectors.selecting(&objects[o]).contains(&s),
                    matches,
                    "seed {seed}"
                );
            }
        }
    }
}
