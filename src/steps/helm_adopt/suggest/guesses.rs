//! Ranks the values that might control a field. Nothing here need be right, only likely.
//!
//! Three kinds of evidence count: the value is used near the field in the object's template, its
//! name resembles the field's, and it now holds what the field would become.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::helm::values::words;
use crate::helm::{ChartContents, Rendered, values};
use crate::object::{FieldPath, Segment, items};
use crate::steps::helm_adopt::loss::Lost;

pub struct Guesser<'a> {
    contents: &'a ChartContents,
    /// Every key that the chart has a default for or that a template names, with its value now.
    keys: BTreeMap<String, (FieldPath, Value)>,
}

impl<'a> Guesser<'a> {
    pub fn new(contents: &'a ChartContents, given: &Value) -> Self {
        let mut effective = contents.defaults.clone();
        values::merge(&mut effective, given.clone());
        let named = contents.templates.iter().flat_map(|(file, text)| references(file, text));
        let all = values::keys(&effective).into_iter().map(|(key, _)| key).chain(named);
        let with_value = |key: FieldPath| {
            (key.to_string(), (key.clone(), key.get(&effective).cloned().unwrap_or_default()))
        };
        Self { contents, keys: all.map(with_value).collect() }
    }

    /// The switches that are off, and that are named after something in `clues`.
    pub fn features(&self, clues: &str) -> Vec<FieldPath> {
        let clues = words(clues);
        let is_hinted = |key: &FieldPath| match key.0.as_slice() {
            [.., Segment::Field(feature), Segment::Field(switch)] => {
                switch == "enabled" && words(feature).is_subset(&clues)
            }
            _ => false,
        };
        let off = self.keys.values().filter(|(key, now)| *now == false && is_hinted(key));
        let mut features: Vec<_> = off.map(|(key, _)| key.clone()).collect();
        features.sort_by_key(|key| key.0.len());
        features
    }

    /// Keys with a value to try, the most likely first.
    pub fn guesses(&self, lost: &Lost<'_>, rendered: &Rendered) -> Vec<(FieldPath, Value)> {
        let Lost { adopted, field, .. } = lost;
        let Some(live) = &field.before else { return Vec::new() };
        let new =
            rendered.object(adopted.target).and_then(|document| field.path.get(&document.body));
        let (anchor, live_part, new_part) = narrowed(&field.path, live, new);
        let nearness = self.nearness(rendered.template_of(adopted.target), &anchor);
        let (field_words, object_words) =
            (words(&anchor), words(&format!("{} {}", adopted.target.name, field.path)));

        let mut guesses = Vec::new();
        for (name, (key, current)) in &self.keys {
            let key_words = words(name);
            let shared = |other: &HashSet<String>| {
                key_words.intersection(other).count() * 100 / key_words.len().max(1)
            };
            let score = nearness.get(name).copied().unwrap_or(0)
                + shared(&field_words) / 2
                + shared(&object_words) / 8;
            let scalars = scalar_guesses(current, &live_part, new_part.as_ref())
                .into_iter()
                .map(|(bonus, value)| (bonus, key.clone(), value));
            let blocks = block_guesses(key, current, lost, rendered);
            guesses.extend(
                scalars.chain(blocks).map(|(bonus, key, value)| (score + bonus, key, value)),
            );
        }
        guesses.sort_by_key(|(score, key, _)| (std::cmp::Reverse(*score), key.0.len()));
        let mut seen = HashSet::new();
        guesses
            .into_iter()
            .map(|(_, key, value)| (key, value))
            .filter(|guess| seen.insert(guess.clone()))
            .collect()
    }

    /// A score for each key that the object's template uses, higher the closer it is to `anchor`.
    fn nearness(&self, template: &str, anchor: &str) -> HashMap<String, usize> {
        let mut scores = HashMap::new();
        let is_relevant = |(file, _): &&(String, String)| {
            template.ends_with(file.as_str()) || file.contains("/_")
        };
        for (file, text) in self.contents.templates.iter().filter(is_relevant) {
            let lines: Vec<_> =
                text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
            let mentions = |line: &str| {
                line.split(|c: char| !c.is_alphanumeric() && !"-_./".contains(c))
                    .any(|word| word.trim_start_matches('-') == anchor)
            };
            let anchors: Vec<_> = (0..lines.len()).filter(|&at| mentions(lines[at])).collect();
            let variables: Vec<_> = anchors
                .iter()
                .flat_map(|&at| lines[at].split_whitespace())
                .filter(|word| word.starts_with('$'))
                .collect();
            for (at, line) in lines.iter().enumerate() {
                let distance =
                    anchors.iter().map(|anchor| anchor.abs_diff(at)).min().unwrap_or(usize::MAX);
                let feeds_it = variables.iter().any(|name| {
                    line.contains(&format!("{name} :=")) || line.contains(&format!("{name} ="))
                });
                let score = match distance {
                    0 => 150,
                    _ if feeds_it => 110,
                    1..=6 => 100 - 10 * distance,
                    _ => {
                        if file.contains("/_") {
                            10
                        } else {
                            30
                        }
                    }
                };
                for key in references(file, line) {
                    let best = scores.entry(key.to_string()).or_insert(0);
                    *best = score.max(*best);
                }
            }
        }
        scores
    }
}

/// The keys that template text names as `.Values.a.b`. A subchart's lie under its name.
fn references(file: &str, text: &str) -> Vec<FieldPath> {
    let folders: Vec<_> = file.split('/').collect();
    let subcharts: Vec<_> =
        folders.windows(2).filter(|pair| pair[0] == "charts").map(|pair| pair[1]).collect();
    let is_end = |c: char| !c.is_alphanumeric() && c != '_' && c != '.';
    let dotted = text.split(".Values.").skip(1).filter_map(|rest| rest.split(is_end).next());
    dotted
        .map(|dotted| FieldPath::of(subcharts.iter().copied().chain(dotted.split_terminator('.'))))
        .collect()
}

/// The word to look for in a template, and the live and rendered value that go with it. For a list
/// of flags that is the one flag which differs.
fn narrowed(path: &FieldPath, live: &Value, new: Option<&Value>) -> (String, Value, Option<Value>) {
    let rendered = new.map_or(&[][..], items);
    let differing =
        items(live).iter().find(|item| !rendered.contains(item)).and_then(Value::as_str);
    if let Some((flag, value)) = differing.and_then(|item| item.split_once('=')) {
        let same_flag = rendered
            .iter()
            .filter_map(|item| item.as_str()?.strip_prefix(flag)?.strip_prefix('='))
            .next();
        return (flag.trim_start_matches('-').to_owned(), value.into(), same_flag.map(Value::from));
    }
    let anchor = match path.0.as_slice() {
        [.., Segment::Item { value: Value::String(name), .. }, Segment::Field(field)]
            if field == "value" =>
        {
            name
        }
        _ => path.last_name(),
    };
    (anchor.to_owned(), live.clone(), new.cloned())
}

/// What a key that holds a scalar, or a list of them, would have to be.
fn scalar_guesses(current: &Value, live: &Value, new: Option<&Value>) -> Vec<(usize, Value)> {
    let Some(wanted) = values::printed(live) else { return Vec::new() };
    let (now, new) = (values::printed(current), new.and_then(values::printed));
    let typed = |text: &str| match (
        current,
        text.parse::<Value>().ok().filter(|value| value.is_number() || value.is_boolean()),
    ) {
        (Value::String(_), _) | (Value::Null, None) => Some(text.into()),
        (Value::Null, parsed) => parsed,
        (Value::Array(_), _) => Some(text.split([' ', ',']).collect()),
        (_, parsed) => parsed
            .filter(|parsed| parsed.is_boolean() == current.is_boolean() && !current.is_object()),
    };
    let mut guesses = Vec::from_iter(typed(&wanted).map(|value| {
        (if now.is_some() && now == new && !current.is_boolean() { 70 } else { 20 }, value)
    }));
    // The value is part of the field, as a tag is of an image.
    if let (Some(now), Some(new)) = (now.filter(|now| now.len() > 1), new)
        && let Some((before, after)) = new.split_once(&now)
        && let Some(part) = wanted.strip_prefix(before).and_then(|rest| rest.strip_suffix(after))
    {
        guesses.extend(typed(part).map(|value| (90, value)));
    }
    if current.as_str().is_some_and(str::is_empty)
        && let Some((_, tag)) = wanted.rsplit_once(':')
    {
        guesses.push((15, tag.into()));
    }
    guesses.extend(current.as_bool().map(|flag| (0, (!flag).into())));
    guesses.retain(|(_, value)| value != current);
    guesses
}

/// For a key that is named after a block which holds the field, such as `resources` or `extraEnv`.
fn block_guesses(
    key: &FieldPath,
    current: &Value,
    lost: &Lost<'_>,
    rendered: &Rendered,
) -> Vec<(usize, FieldPath, Value)> {
    let Lost { adopted, field, .. } = lost;
    let name = key.last_name().to_lowercase();
    let mut guesses = Vec::new();
    for (depth, segment) in field.path.0.iter().enumerate() {
        let Segment::Field(block) = segment else { continue };
        let is_named =
            name.ends_with(&block.to_lowercase()) || (block == "data" && name.ends_with("config"));
        let (outer, inner) = field.path.0.split_at(depth + 1);
        let outer = FieldPath(outer.to_vec());
        let Some(live) = outer.get(&adopted.original).filter(|_| is_named) else { continue };
        match (live, &field.before) {
            (Value::Array(live), _) if !current.is_object() => {
                let ours = rendered
                    .object(adopted.target)
                    .and_then(|document| outer.get(&document.body))
                    .map_or(&[][..], items);
                let extra =
                    items(current).iter().chain(live.iter().filter(|item| !ours.contains(item)));
                guesses.extend([
                    (80, key.clone(), extra.cloned().collect()),
                    (79, key.clone(), live.clone().into()),
                ]);
            }
            (Value::Object(_), Some(value))
                if inner.iter().all(|part| matches!(part, Segment::Field(_)))
                    && !current.is_string() =>
            {
                guesses.push((
                    if block == "data" { 30 } else { 80 },
                    FieldPath([&key.0[..], inner].concat()),
                    value.clone(),
                ));
            }
            _ => {}
        }
    }
    guesses
}
