//! Finds candidates in template conditions: they enable what is live, and disable what is not.

use std::collections::HashSet;
use std::rc::Rc;

use serde_json::Value;

use super::candidate::{Candidate, Edit, Strategy};
use super::condition::{Setting, TemplateCondition};
use super::gaps::{Assessment, Gap};
use super::markers::{Markers, mark};
use super::outline::{Line, Outline};
use super::renders::ChartObject;
use crate::clients::helm::values::words;
use crate::model::object::{Segment, text};

/// The limit on candidates for one gap, since each needs a render of its own.
const MAX_CANDIDATES: usize = 3;

pub struct Switches<'a> {
    pub outline: &'a Outline,
    pub markers: &'a Markers,
    /// The values so far, with the chart's defaults.
    pub all: &'a Value,
    pub state: &'a Assessment,
}

/// A way to close a gap, and the words that tell what it is about.
type Way = (Vec<Setting>, Strategy, String);

impl Switches<'_> {
    pub fn candidates(&self) -> Vec<Candidate> {
        let needed = self.needed();
        let mut candidates = Vec::new();
        for gap in self.state.gaps.iter().filter(|gap| gap.is_live || gap.is_rendered) {
            let (mut ways, kind) = match (&gap.pair.rendered, &gap.pair.live) {
                (Some(rendered), Some(_)) => {
                    (self.for_field(gap, rendered), &rendered.document.kind)
                }
                (Some(rendered), None) => {
                    (self.to_remove(rendered, Strategy::Switch), &rendered.document.kind)
                }
                (None, Some(live)) => {
                    (self.to_add(&live.target.resource.kind), &live.target.resource.kind)
                }
                (None, None) => continue,
            };
            // A way that also removes a live object would certainly fail.
            ways.retain(|(way, strategy, _)| {
                *strategy == Strategy::Omission || !needed.contains(way)
            });
            ways.retain(|(way, ..)| !way.is_empty());
            let about = words(&format!("{} {} {kind}", gap.place.object, gap.place.path));
            ways.sort_by_cached_key(|(way, strategy, hint)| {
                let keys = String::from_iter(way.iter().map(|(key, _)| format!("{key} ")));
                let own = words(&format!("{keys} {hint}"));
                let shared = own.intersection(&about).count();
                (std::cmp::Reverse(shared), *strategy, own.len() - shared)
            });
            let mut seen = HashSet::new();
            let allows_placeholder = gap.pair.rendered.is_none()
                && ["Deployment", "DaemonSet", "StatefulSet"].contains(&kind.as_str());
            let distinct = ways.into_iter().filter(|(way, ..)| seen.insert(way.clone()));
            let each = distinct.filter_map(|(way, strategy, _)| {
                self.candidate(way, strategy, gap, allows_placeholder)
            });
            let (omissions, others): (Vec<_>, Vec<_>) =
                each.partition(|it| it.strategy == Strategy::Omission);
            candidates.extend(
                others.into_iter().take(MAX_CANDIDATES).chain(omissions.into_iter().take(1)),
            );
        }
        candidates
    }

    /// Builds a candidate. With `allows_placeholder`, a required text gets its mark for now.
    fn candidate(
        &self,
        way: Vec<Setting>,
        strategy: Strategy,
        gap: &Gap,
        allows_placeholder: bool,
    ) -> Option<Candidate> {
        let edit = |(key, value): Setting| {
            let placeholder =
                || Some(mark(self.markers.find(&key).filter(|_| allows_placeholder)?).into());
            Some((key.clone(), Edit::Set(value.or_else(placeholder)?)))
        };
        let edits = way.into_iter().map(edit).collect::<Option<_>>()?;
        Some(Candidate::new(edits, strategy, gap.place.clone()))
    }

    /// Returns the settings that would remove a live object from the render.
    fn needed(&self) -> HashSet<Vec<Setting>> {
        let kept = self
            .state
            .pairs
            .iter()
            .filter(|pair| pair.live.is_some())
            .flat_map(|pair| &pair.rendered);
        let is_sure = |object: &&Rc<ChartObject>| {
            self.start_lines(object).filter(|line| line.kind().is_some()).count() == 1
        };
        kept.filter(is_sure)
            .flat_map(|object| self.to_remove(object, Strategy::Guess))
            .map(|(way, ..)| way)
            .collect()
    }

    /// Returns the template lines on which this object may begin.
    fn start_lines<'s>(&'s self, object: &'s ChartObject) -> impl Iterator<Item = &'s Line> {
        let begins = |line: &&Line| {
            line.kind().is_some_and(|kind| kind == object.document.kind || kind.contains("{{"))
        };
        let templates = self.outline.with_included(&object.file);
        // A file that only includes a named template may have its conditions around the include.
        let bare = templates
            .first()
            .copied()
            .filter(|lines| lines.iter().all(|line| line.kind().is_none()));
        let inclusions = bare
            .into_iter()
            .flatten()
            .filter(|line| line.mentions("include") || line.mentions("template"));
        templates.into_iter().flatten().filter(begins).chain(inclusions)
    }

    fn to_remove(&self, object: &ChartObject, strategy: Strategy) -> Vec<Way> {
        let ways = self.start_lines(object).flat_map(|line| self.to_hide(line));
        ways.map(|(way, _)| (way, strategy, String::new())).collect()
    }

    fn to_add(&self, kind: &str) -> Vec<Way> {
        let mut ways = Vec::new();
        for (file, lines) in &self.outline.files {
            let shown = lines
                .iter()
                .filter(|line| line.kind() == Some(kind))
                .flat_map(|line| self.to_show(line));
            ways.extend(shown.map(|way| (way, Strategy::Switch, file.clone())));
        }
        ways
    }

    fn to_show(&self, line: &Line) -> Vec<Vec<Setting>> {
        TemplateCondition::All(
            line.guards.iter().map(|guard| TemplateCondition::clone(guard)).collect(),
        )
        .ways(true, self.all)
    }

    /// Returns the ways to hide a visible line, each with whether it uses the innermost condition.
    fn to_hide(&self, line: &Line) -> Vec<(Vec<Setting>, bool)> {
        let guards = line.guards.iter().rev().enumerate();
        let ways: Vec<_> = guards
            .flat_map(|(nth, guard)| {
                guard.ways(false, self.all).into_iter().map(move |way| (way, nth == 0))
            })
            .collect();
        // An empty way comes from a condition that is false, or from one that cannot be read.
        let is_hidden = self.to_show(line).iter().all(|way| !way.is_empty());
        if is_hidden { Vec::new() } else { ways }
    }

    fn for_field(&self, gap: &Gap, object: &ChartObject) -> Vec<Way> {
        let (search_word, is_specific) = search_word(gap);
        let strategy = if is_specific { Strategy::Switch } else { Strategy::Guess };
        let mut ways = Vec::new();
        for lines in self.outline.with_included(&object.file) {
            for (at, line) in
                lines.iter().enumerate().filter(|(_, line)| line.mentions(search_word))
            {
                if gap.is_live {
                    ways.extend(
                        self.to_show(line).into_iter().map(|way| (way, strategy, String::new())),
                    );
                } else {
                    let innermost =
                        self.to_hide(line).into_iter().filter(|(_, is_innermost)| *is_innermost);
                    ways.extend(innermost.map(|(way, _)| (way, strategy, String::new())));
                }
                // A variable's value is on the line after its name.
                let span = if line.text.contains("name:") { 2 } else { 1 };
                for key in lines[at..].iter().take(span).flat_map(|line| &line.uses) {
                    let flipped =
                        key.get(self.all).and_then(Value::as_bool).map(|now| Some((!now).into()));
                    ways.extend(flipped.map(|value| {
                        (vec![(key.clone(), value)], Strategy::Switch, String::new())
                    }));
                }
            }
        }
        let is_config = ["ConfigMap", "Secret"].contains(&object.document.kind.as_str());
        if is_config
            && gap.is_live
            && gap.place.path.is_under(&["data"])
            && (gap.is_rendered || gap.place.path.0.len() > 2)
        {
            ways.extend(self.to_remove(object, Strategy::Omission));
        }
        ways
    }
}

/// Returns the word that a template would use for a gap's field, and whether it is rare.
fn search_word(gap: &Gap) -> (&str, bool) {
    match gap.place.path.0.as_slice() {
        [.., Segment::Item { value, .. }] => (text(value), true),
        [.., Segment::Item { value, .. }, Segment::Field(field)] if field.starts_with("value") => {
            (text(value), true)
        }
        [Segment::Field(map), Segment::Field(key), ..] if map == "data" => (key, true),
        _ => {
            let name = gap.place.path.last_name();
            (name, name.starts_with('-') || name.ends_with("Probe"))
        }
    }
}
