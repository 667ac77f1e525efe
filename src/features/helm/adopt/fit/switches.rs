//! Candidates from the templates' conditions: turning on what is live, and off what is not.

use std::collections::HashSet;
use std::rc::Rc;

use serde_json::Value;

use super::candidate::{Candidate, Edit, Means};
use super::condition::{Condition, Setting};
use super::gaps::{Assessment, Gap};
use super::markers::{Markers, mark};
use super::outline::{Line, Outline};
use super::renders::ChartObject;
use crate::clients::helm::values::words;
use crate::model::object::{Segment, text};

/// For one gap. Each further one would need a render of its own.
const MOST_TRIED: usize = 3;

pub struct Switches<'a> {
    pub outline: &'a Outline,
    pub markers: &'a Markers,
    /// The values so far, with the chart's defaults.
    pub all: &'a Value,
    pub state: &'a Assessment,
}

/// A way to close a gap, and the words that tell what it is about.
type Way = (Vec<Setting>, Means, String);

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
                    (self.to_remove(rendered, Means::Switch), &rendered.document.kind)
                }
                (None, Some(live)) => {
                    (self.to_add(&live.target.resource.kind), &live.target.resource.kind)
                }
                (None, None) => continue,
            };
            // What also removes an object that is live would fail for certain.
            ways.retain(|(way, means, _)| *means == Means::Omission || !needed.contains(way));
            ways.retain(|(way, ..)| !way.is_empty());
            let about = words(&format!("{} {} {kind}", gap.place.object, gap.place.path));
            ways.sort_by_cached_key(|(way, means, hint)| {
                let keys = String::from_iter(way.iter().map(|(key, _)| format!("{key} ")));
                let own = words(&format!("{keys} {hint}"));
                let shared = own.intersection(&about).count();
                (std::cmp::Reverse(shared), *means, own.len() - shared)
            });
            let mut seen = HashSet::new();
            let may_invent = gap.pair.rendered.is_none()
                && ["Deployment", "DaemonSet", "StatefulSet"].contains(&kind.as_str());
            let distinct = ways.into_iter().filter(|(way, ..)| seen.insert(way.clone()));
            let each =
                distinct.filter_map(|(way, means, _)| self.candidate(way, means, gap, may_invent));
            let (omissions, others): (Vec<_>, Vec<_>) =
                each.partition(|it| it.means == Means::Omission);
            candidates
                .extend(others.into_iter().take(MOST_TRIED).chain(omissions.into_iter().take(1)));
        }
        candidates
    }

    /// `may_invent` lets a text that has to be set get its mark, until its live value is found.
    fn candidate(
        &self,
        way: Vec<Setting>,
        means: Means,
        gap: &Gap,
        may_invent: bool,
    ) -> Option<Candidate> {
        let edit = |(key, value): Setting| {
            let invented = || Some(mark(self.markers.find(&key).filter(|_| may_invent)?).into());
            Some((key.clone(), Edit::Set(value.or_else(invented)?)))
        };
        let edits = way.into_iter().map(edit).collect::<Option<_>>()?;
        Some(Candidate::new(edits, means, gap.place.clone()))
    }

    /// The ways to remove the objects that are live.
    fn needed(&self) -> HashSet<Vec<Setting>> {
        let kept = self
            .state
            .pairs
            .iter()
            .filter(|pair| pair.live.is_some())
            .flat_map(|pair| &pair.rendered);
        let is_sure = |object: &&Rc<ChartObject>| {
            self.beginnings(object).filter(|line| line.kind().is_some()).count() == 1
        };
        kept.filter(is_sure)
            .flat_map(|object| self.to_remove(object, Means::Guess))
            .map(|(way, ..)| way)
            .collect()
    }

    /// The lines on which this object may begin.
    fn beginnings<'s>(&'s self, object: &'s ChartObject) -> impl Iterator<Item = &'s Line> {
        let begins = |line: &&Line| {
            line.kind().is_some_and(|kind| kind == object.document.kind || kind.contains("{{"))
        };
        let templates = self.outline.with_included(&object.file);
        // A file that only includes a named template may have its conditions round that.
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

    fn to_remove(&self, object: &ChartObject, means: Means) -> Vec<Way> {
        let ways = self.beginnings(object).flat_map(|line| self.to_hide(line));
        ways.map(|(way, _)| (way, means, String::new())).collect()
    }

    fn to_add(&self, kind: &str) -> Vec<Way> {
        let mut ways = Vec::new();
        for (file, lines) in &self.outline.files {
            let shown = lines
                .iter()
                .filter(|line| line.kind() == Some(kind))
                .flat_map(|line| self.to_show(line));
            ways.extend(shown.map(|way| (way, Means::Switch, file.clone())));
        }
        ways
    }

    fn to_show(&self, line: &Line) -> Vec<Vec<Setting>> {
        Condition::All(line.guards.iter().map(|guard| Condition::clone(guard)).collect())
            .ways(true, self.all)
    }

    /// Each way with whether it goes by the innermost condition. A line that is hidden has none.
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
        let (anchor, is_specific) = anchor(gap);
        let means = if is_specific { Means::Switch } else { Means::Guess };
        let mut ways = Vec::new();
        for lines in self.outline.with_included(&object.file) {
            for (at, line) in lines.iter().enumerate().filter(|(_, line)| line.mentions(anchor)) {
                if gap.is_live {
                    ways.extend(
                        self.to_show(line).into_iter().map(|way| (way, means, String::new())),
                    );
                }
                if !gap.is_live {
                    let innermost =
                        self.to_hide(line).into_iter().filter(|(_, is_innermost)| *is_innermost);
                    ways.extend(innermost.map(|(way, _)| (way, means, String::new())));
                }
                // A variable's value is on the line after its name.
                let span = if line.text.contains("name:") { 2 } else { 1 };
                for key in lines[at..].iter().take(span).flat_map(|line| &line.uses) {
                    let flipped =
                        key.get(self.all).and_then(Value::as_bool).map(|now| Some((!now).into()));
                    ways.extend(
                        flipped.map(|value| {
                            (vec![(key.clone(), value)], Means::Switch, String::new())
                        }),
                    );
                }
            }
        }
        let is_config = ["ConfigMap", "Secret"].contains(&object.document.kind.as_str());
        if is_config
            && gap.is_live
            && gap.place.path.is_under(&["data"])
            && (gap.is_rendered || gap.place.path.0.len() > 2)
        {
            ways.extend(self.to_remove(object, Means::Omission));
        }
        ways
    }
}

/// The word by which a template would name a gap's field, and whether few fields have that name.
fn anchor(gap: &Gap) -> (&str, bool) {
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
