//! Finds candidates from the fields where the marks appear, or "land", in a render.
//!
//! Three versions of an object are walked side by side: the one with marks, the present render and
//! the live one. Where the last two differ, the mark in the first says which value to change.

mod flags;
mod lists;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;

use super::candidate::{Candidate, Edit, Edits, Strategy, merged};
use super::condition::{is_set, unset};
use super::gaps::{Assessment, CHANGED, Pair, Place};
use super::markers::{Form, Markers, Piece};
use super::pattern::{Captures, capture};
use super::probes::Probes;
use super::renders::ChartObject;
use crate::model::object::meaning::{embedded, is_same, without_defaults};
use crate::model::object::{FieldPath, entries, printed};

/// One field as the present render has it, and as it is live.
#[derive(Clone, Copy)]
struct Sides<'a> {
    rendered: Option<&'a Value>,
    live: Option<&'a Value>,
}

struct Walk<'a> {
    markers: &'a Markers,
    /// The values so far, merged with the chart's defaults.
    all: &'a Value,
    pair: &'a Pair,
    candidates: Vec<Candidate>,
    /// For each marker, where it has landed and whether the field there is right.
    landings: HashMap<usize, HashSet<(Place, bool)>>,
}

pub fn candidates(probes: &Probes, all: &Value, state: &Assessment) -> Vec<Candidate> {
    let Some(first) = state.pairs.first() else { return Vec::new() };
    let (candidates, landings) = Default::default();
    let mut walk = Walk { markers: &probes.markers, all, pair: first, candidates, landings };
    for marked in &probes.marked {
        let Some(pair) = walk.counterpart(marked, state) else { continue };
        if let (Some(rendered), Some(live)) = (&pair.rendered, &pair.live) {
            walk.pair = pair;
            let sides = Sides { rendered: Some(&rendered.body), live: Some(&live.body) };
            walk.field(&FieldPath::default(), &marked.body, sides);
        }
    }
    let mut candidates = merged(std::mem::take(&mut walk.candidates));
    candidates.iter_mut().for_each(|candidate| walk.estimate_side_effects(candidate));
    candidates
}

impl<'a> Sides<'a> {
    fn get(self, name: &str) -> Self {
        Self {
            rendered: self.rendered.and_then(|it| it.get(name)),
            live: self.live.and_then(|it| it.get(name)),
        }
    }

    fn agree(self, name: &str) -> bool {
        match (self.live, self.rendered) {
            (Some(live), Some(rendered)) => is_same(name, live, rendered),
            (live, rendered) => live == rendered,
        }
    }

    fn keys(self) -> impl Iterator<Item = &'a String> {
        let rendered = self
            .rendered
            .into_iter()
            .flat_map(entries)
            .filter(move |(key, _)| self.get(key).live.is_none());
        self.live.into_iter().flat_map(entries).chain(rendered).map(|(key, _)| key)
    }
}

impl<'a> Walk<'a> {
    /// Finds the pair whose rendered object came from the same part of the chart as `marked`.
    fn counterpart<'s>(&self, marked: &ChartObject, state: &'s Assessment) -> Option<&'s Pair> {
        let pattern = self.markers.pieces(&marked.document.name);
        let is_alike = |it: &Rc<ChartObject>| {
            it.file == marked.file && it.document.kind == marked.document.kind
        };
        let alike: Vec<_> = state
            .pairs
            .iter()
            .filter(|pair| pair.rendered.as_ref().is_some_and(is_alike))
            .collect();
        if let [only] = alike[..] {
            return Some(only);
        }
        let name =
            |pair: &'s Pair| pair.rendered.as_ref().map_or("", |it| it.document.name.as_str());
        alike
            .into_iter()
            .filter(|pair| self.capture(&pattern, name(pair)).is_some())
            .min_by_key(|pair| name(pair).len())
    }

    /// Works out which other fields a candidate's values change, and what harm that does.
    fn estimate_side_effects(&self, candidate: &mut Candidate) {
        for (key, edit) in &candidate.edits {
            // Adding to a list that has defaults would stop those from following the chart.
            let is_addition = matches!(edit, Edit::Items { remove, .. } if remove.is_empty());
            if is_addition && key.get(self.all).is_some_and(is_set) {
                candidate.harm += 1;
            }
            let feeds = |id: &&usize| key.0.starts_with(&self.markers.0[**id].key.0);
            let Some(id) = self
                .landings
                .keys()
                .filter(feeds)
                .max_by_key(|id| self.markers.0[**id].key.0.len())
            else {
                continue;
            };
            for (place, is_right) in &self.landings[id] {
                if !candidate.claims.iter().any(|claim| claim.overlaps(place)) {
                    let is_scalar = matches!(self.form(*id), Form::Text | Form::Number);
                    if !is_scalar {
                        candidate.harm += 1;
                    } else if *is_right {
                        candidate.harm += CHANGED;
                    }
                }
                candidate.affects.push(place.clone());
            }
        }
    }

    fn form(&self, id: usize) -> Form {
        self.markers.0[id].form
    }

    fn key(&self, id: usize) -> &'a FieldPath {
        &self.markers.0[id].key
    }

    fn now(&self, id: usize) -> &'a Value {
        self.key(id).get(self.all).unwrap_or(&Value::Null)
    }

    fn capture<'p, 't>(&self, pattern: &[Piece<'p>], text: &'t str) -> Option<Captures<'p, 't>> {
        let now = |piece: Piece<'_>| match piece {
            Piece::Value(id) => printed(self.now(id)).unwrap_or_default(),
            _ => "\0".to_owned(),
        };
        capture(pattern, text, &now)
    }

    fn land(&mut self, id: usize, path: &FieldPath, is_right: bool) {
        self.landings.entry(id).or_default().insert((self.pair.place(path.clone()), is_right));
    }

    fn propose(&mut self, edits: Edits, strategy: Strategy, path: &FieldPath) {
        if !edits.is_empty() {
            self.candidates.push(Candidate::new(edits, strategy, self.pair.place(path.clone())));
        }
    }

    fn set(&mut self, key: FieldPath, value: Value, strategy: Strategy, path: &FieldPath) {
        if key.get(self.all).unwrap_or(&Value::Null) != &value {
            self.propose(vec![(key, Edit::Set(value))], strategy, path);
        }
    }

    fn field(&mut self, path: &FieldPath, marked: &Value, sides: Sides<'_>) {
        match marked {
            Value::Object(_) => self.map(path, marked, sides),
            Value::Array(items) => self.list(path, items, sides),
            scalar => self.scalar(path, &printed(scalar).unwrap_or_default(), sides),
        }
    }

    fn map(&mut self, path: &FieldPath, marked: &Value, sides: Sides<'_>) {
        let deletes_contents = path.last_name().ends_with("ontainers");
        if deletes_contents {
            self.command_line(path, marked, sides);
        }
        for (name, field) in entries(marked) {
            let pattern = self.markers.pieces(name);
            match pattern
                .iter()
                .find_map(|piece| if let Piece::Key(id) = piece { Some(*id) } else { None })
            {
                Some(id) => self.open_map(path, id, &pattern, sides),
                None if deletes_contents && ["command", "args"].contains(&name.as_str()) => {}
                None => self.field(&path.child(name), field, sides.get(name)),
            }
        }
    }

    /// Proposes entries for the map of marker `id`. `pattern` is how the chart writes its keys.
    fn open_map(&mut self, path: &FieldPath, id: usize, pattern: &[Piece<'_>], sides: Sides<'_>) {
        self.land(id, path, sides.agree(path.last_name()));
        if sides.live.is_none()
            && sides.rendered.is_some()
            && is_set(self.now(id))
            && pattern.len() == 1
        {
            self.set(self.key(id).clone(), Value::Null, Strategy::Entry, path);
        }
        for name in sides.keys() {
            let captures = self.capture(pattern, name).unwrap_or_default();
            if let Some((_, key)) = captures.iter().find(|(piece, _)| *piece == Piece::Key(id)) {
                self.entry(self.key(id).child(key), &path.child(name), sides, name);
            }
        }
    }

    /// Proposes to set the value `key` to the live content of the field `name` of `parent`.
    fn entry(&mut self, key: FieldPath, path: &FieldPath, parent: Sides<'_>, name: &str) {
        let sides = parent.get(name);
        let now = key.get(self.all);
        match (sides.live, sides.rendered) {
            _ if sides.agree(name) => {}
            (Some(Value::Object(_)), Some(Value::Object(_))) => {
                for inner in sides.keys() {
                    self.entry(key.child(inner), &path.child(inner), sides, inner);
                }
            }
            (Some(live), rendered) => {
                let holder = path.names().nth_back(1).unwrap_or_default();
                let stated = without_defaults(holder, &serde_json::json!({name: live}));
                if rendered.is_some() || stated.get(name).is_some() {
                    let value = match (now, live) {
                        (Some(now), Value::String(text)) if path.is_under(&["data"]) => {
                            parse_like(now, text)
                        }
                        _ => without_defaults(name, live),
                    };
                    // A key that the chart writes itself would most likely appear twice.
                    let strategy = if rendered.is_some() && now.is_none() {
                        Strategy::Guess
                    } else {
                        Strategy::Entry
                    };
                    self.set(key, value, strategy, path);
                }
            }
            (None, _) if now.is_some() => self.set(key, Value::Null, Strategy::Entry, path),
            (None, _) => {}
        }
    }

    fn scalar(&mut self, path: &FieldPath, marked: &str, sides: Sides<'_>) {
        let pattern = self.markers.pieces(marked);
        let ids: Vec<_> = pattern.iter().filter_map(Piece::marker).collect();
        if ids.is_empty() {
            return;
        }
        let parse = |side: Option<&Value>| embedded(side?.as_str()?);
        if let Some((file, live)) = embedded(marked).zip(parse(sides.live)) {
            return self.field(
                path,
                &file,
                Sides { rendered: parse(sides.rendered).as_ref(), live: Some(&live) },
            );
        }
        let agree = sides.agree(path.last_name());
        ids.iter().for_each(|&id| self.land(id, path, agree && sides.live.is_some()));
        match (sides.live, &pattern[..]) {
            _ if agree => {}
            (None, _) => self.clear(&ids, path),
            (Some(live), &[Piece::Value(id)]) if !live.is_string() => {
                let value = match self.now(id) {
                    Value::String(now)
                        if !now.is_empty() && (live.is_object() || live.is_array()) =>
                    {
                        crate::support::yaml::to_string(live).unwrap_or_default().into()
                    }
                    _ => without_defaults(path.last_name(), live),
                };
                self.set(self.key(id).clone(), value, Strategy::Scalar, path);
            }
            (Some(live), _) => {
                let [live, rendered] =
                    [Some(live), sides.rendered].map(|side| side.and_then(printed));
                self.text(path, marked, &live.unwrap_or_default(), rendered.as_deref());
            }
        }
    }

    /// Proposes to clear the values whose conditions may then leave this field out.
    fn clear(&mut self, ids: &[usize], path: &FieldPath) {
        for &id in ids {
            if self.markers.0[id].is_optional && is_set(self.now(id)) {
                self.set(self.key(id).clone(), unset(self.now(id)), Strategy::Scalar, path);
            }
        }
    }

    /// Proposes the values with which `marked` would read as `live`, whole or else line by line.
    fn text(&mut self, path: &FieldPath, marked: &str, live: &str, rendered: Option<&str>) {
        let is_file = marked.trim_end().contains('\n') || live.trim_end().contains('\n');
        let trim = |text| if is_file { str::trim_end(text) } else { text };
        if let Some(edits) = self.edits_for(trim(marked), trim(live), rendered.map(trim)) {
            return self.propose(edits, Strategy::Scalar, path);
        }
        let is_new =
            |line: &&str| is_file && !rendered.unwrap_or_default().lines().any(|it| it == *line);
        for (number, line) in (1..).zip(live.lines()).filter(|(_, line)| is_new(line)) {
            let has_words = |it: &&str| self.markers.pieces(it.trim()).len() > 1;
            let edits =
                marked.lines().filter(has_words).find_map(|it| self.edits_for(it, line, None));
            self.propose(
                edits.unwrap_or_default(),
                Strategy::Scalar,
                &path.child(&format!("line {number}")),
            );
        }
    }

    fn edits_for(&self, marked: &str, live: &str, rendered: Option<&str>) -> Option<Edits> {
        let pattern = self.markers.pieces(marked);
        // An empty value can stand for a default, such as the chart's own version.
        let unchanged =
            rendered.and_then(|rendered| self.capture(&pattern, rendered)).unwrap_or_default();
        let mut edits = Edits::new();
        for (piece, part) in
            self.capture(&pattern, live)?.into_iter().filter(|it| !unchanged.contains(it))
        {
            let Piece::Value(id) = piece else { return None };
            let value = match self.form(id) {
                Form::Entry => return None,
                Form::Item | Form::Word => part.split(',').collect(),
                Form::Text | Form::Number => parse_like(self.now(id), part),
            };
            let is_same = *self.now(id) == value || (self.now(id).is_null() && part.is_empty());
            let edit = (self.key(id).clone(), Edit::Set(value));
            if !is_same && !edits.contains(&edit) {
                edits.push(edit);
            }
        }
        Some(edits)
    }
}

/// Converts `text` to the type that `now` has, if it can.
fn parse_like(now: &Value, text: &str) -> Value {
    match (now, text.parse()) {
        (Value::Bool(_), Ok(flag @ Value::Bool(_))) => flag,
        // Helm prints a large number with an exponent.
        (Value::Number(_), Ok(number @ Value::Number(_)))
            if text.len() < 7 && printed(&number).as_deref() == Some(text) =>
        {
            number
        }
        _ => text.into(),
    }
}
