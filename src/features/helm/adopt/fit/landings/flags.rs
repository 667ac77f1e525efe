//! Finds candidates from the marks in a container's command line.

use serde_json::{Value, json};

use super::{Sides, Walk, parse_like};
use crate::features::helm::adopt::fit::candidate::{Edit, Strategy};
use crate::features::helm::adopt::fit::markers::{Form, Piece};
use crate::model::object::meaning::flags::{CommandLine, Flag};
use crate::model::object::{FieldPath, items, text};

/// All occurrences of one flag, live and rendered.
struct Occurrences<'f> {
    path: FieldPath,
    name: &'f str,
    live: Vec<&'f Flag>,
    rendered: Vec<&'f Flag>,
}

impl Occurrences<'_> {
    fn agree(&self) -> bool {
        self.live.iter().map(|it| &it.value).eq(self.rendered.iter().map(|it| &it.value))
    }
}

fn occurrences<'f>(
    container: &FieldPath,
    [live, rendered]: [&'f CommandLine; 2],
) -> Vec<Occurrences<'f>> {
    let mut all = Vec::<Occurrences<'_>>::new();
    for flag in live.flags.iter().chain(&rendered.flags) {
        let name = flag.bare_name();
        if all.iter().all(|known| known.name != name) {
            let [live, rendered] = [live, rendered]
                .map(|line| line.flags.iter().filter(|it| it.bare_name() == name).collect());
            all.push(Occurrences {
                path: container.child(flag.field).child(&flag.name),
                name,
                live,
                rendered,
            });
        }
    }
    all
}

impl Walk<'_> {
    pub(super) fn command_line(&mut self, container: &FieldPath, marked: &Value, sides: Sides<'_>) {
        let [live, rendered] =
            [sides.live, sides.rendered].map(|side| CommandLine::of(side.unwrap_or(&Value::Null)));
        let flags = occurrences(container, [&live, &rendered]);
        let mut own = json!({});
        for field in ["command", "args"] {
            let words = items(&marked[field]);
            let mut kept = Vec::new();
            for word in words {
                let Some(id) = self.list_in(word) else {
                    kept.push(word.clone());
                    continue;
                };
                let path = container.child(field);
                self.land(id, &path, false);
                if let Some(whole) = sides.get(field).live
                    && words.len() == 1
                    && live.others != rendered.others
                {
                    self.set(self.key(id).clone(), whole.clone(), Strategy::Entry, &path);
                }
                flags
                    .iter()
                    .filter(|flag| !flag.agree())
                    .for_each(|flag| self.extra_flag(id, flag));
            }
            own[field] = kept.into();
        }
        let own = CommandLine::of(&own);
        for flag in &own.flags {
            self.flag(container, flag, &flags);
        }
        if own.others.len() == live.others.len() {
            let field = if marked.get("args").is_some() { "args" } else { "command" };
            for (at, word) in own.others.iter().enumerate() {
                let [live, rendered] =
                    [&live, &rendered].map(|line| line.others.get(at).map(|it| json!(it)));
                self.scalar(
                    &container.child(field),
                    word,
                    Sides { rendered: rendered.as_ref(), live: live.as_ref() },
                );
            }
        }
    }

    /// Returns the marker of the list value that this whole word is an item of, if any.
    fn list_in(&self, word: &Value) -> Option<usize> {
        match self.markers.pieces(word.as_str().unwrap_or(text(&word["name"])))[..] {
            [Piece::Value(id)] if matches!(self.form(id), Form::Item | Form::Word) => Some(id),
            _ => None,
        }
    }

    /// Puts a flag into a list of words such as `extraArgs`, or takes it out of there.
    fn extra_flag(&mut self, id: usize, flag: &Occurrences<'_>) {
        let words = |flags: &[&Flag]| {
            Vec::from_iter(flags.iter().flat_map(|it| &it.words).map(|it| json!(it)))
        };
        let listed = CommandLine::of(&json!({"args": self.now(id)}));
        let listed: Vec<_> = listed.flags.iter().filter(|it| it.bare_name() == flag.name).collect();
        let is_given =
            |it: &&Flag| listed.is_empty() && flag.rendered.iter().any(|other| other.is_same(it));
        let lacking: Vec<_> = flag.live.iter().copied().filter(|it| !is_given(it)).collect();
        if !lacking.is_empty() || !listed.is_empty() {
            // Some charts leave their own flag out when the list has it.
            let strategy =
                if listed.len() < flag.rendered.len() { Strategy::Guess } else { Strategy::Entry };
            let edit = Edit::Items { remove: words(&listed), add: words(&lacking) };
            self.propose(vec![(self.key(id).clone(), edit)], strategy, &flag.path);
        }
    }

    fn flag(&mut self, container: &FieldPath, marked: &Flag, flags: &[Occurrences<'_>]) {
        let differing = || flags.iter().filter(|flag| !flag.agree());
        match self.markers.pieces(marked.bare_name())[..] {
            [Piece::Key(id)] => {
                self.land(id, &container.child(marked.field), false);
                differing().for_each(|flag| self.flag_of_map(id, flag));
            }
            [Piece::Value(id)] if matches!(self.form(id), Form::Item | Form::Word) => {
                for flag in differing().filter(|flag| flag.rendered.is_empty()) {
                    let add = flag
                        .live
                        .iter()
                        .map(|it| json!(it.spelled_out().trim_start_matches('-')))
                        .collect();
                    let edit = Edit::Items { remove: Vec::new(), add };
                    self.propose(vec![(self.key(id).clone(), edit)], Strategy::Entry, &flag.path);
                }
            }
            _ => {
                if let Some(flag) = flags.iter().find(|flag| flag.name == marked.bare_name()) {
                    self.flag_value(marked, flag);
                }
            }
        }
    }

    /// Proposes a value for a flag that the chart makes from a map entry, as `--KEY=VALUE`.
    fn flag_of_map(&mut self, id: usize, flag: &Occurrences<'_>) {
        let key = self.key(id).child(flag.name);
        match (&flag.live[..], key.get(self.all)) {
            ([], Some(_)) => self.set(key, Value::Null, Strategy::Entry, &flag.path),
            ([live], Some(now)) => {
                self.set(key, parse_like(now, &live.value), Strategy::Entry, &flag.path)
            }
            ([live], None) if flag.rendered.is_empty() => {
                self.set(key, json!(live.value), Strategy::Entry, &flag.path)
            }
            _ => {}
        }
    }

    /// Proposes values for a flag whose name is written in the chart.
    fn flag_value(&mut self, marked: &Flag, flag: &Occurrences<'_>) {
        let pattern = self.markers.pieces(&marked.value);
        let list = pattern
            .iter()
            .filter_map(Piece::marker)
            .find(|id| !matches!(self.form(*id), Form::Text | Form::Number));
        let Some(id) = list.filter(|_| !flag.agree() && !flag.live.is_empty()) else {
            let [live, rendered] =
                [&flag.live, &flag.rendered].map(|all| all.first().map(|it| json!(it.value)));
            return self.scalar(
                &flag.path,
                &marked.value,
                Sides { rendered: rendered.as_ref(), live: live.as_ref() },
            );
        };
        self.land(id, &flag.path, false);
        // The chart repeats the flag for each item, or joins the items with commas.
        let values = Vec::from_iter(flag.live.iter().map(|it| it.value.as_str()));
        let joined = values.iter().flat_map(|it| it.split(',')).collect();
        for (texts, strategy) in [(values, Strategy::Entry), (joined, Strategy::Guess)] {
            let captures: Option<Vec<_>> =
                texts.into_iter().map(|it| self.capture(&pattern, it)).collect();
            let part = |found: &[(Piece<'_>, &str)], wanted| {
                found.iter().find(|it| it.0 == wanted).map(|it| it.1.to_owned())
            };
            let all = captures.iter().flatten();
            let value: Value = match self.form(id) {
                Form::Entry => all
                    .filter_map(|it| part(it, Piece::Key(id)).zip(part(it, Piece::Value(id))))
                    .collect(),
                _ => all.filter_map(|it| part(it, Piece::Value(id))).collect(),
            };
            let is_ambiguous = self.form(id) == Form::Entry
                && strategy == Strategy::Entry
                && value.to_string().contains('=');
            if captures.is_some() && !is_ambiguous {
                self.set(self.key(id).clone(), value, strategy, &flag.path);
            }
        }
    }
}
