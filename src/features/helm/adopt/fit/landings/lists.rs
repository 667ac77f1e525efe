//! Finds candidates in lists: in the chart's own items, and in lists or maps that it passes on.

use serde_json::Value;

use super::{Sides, Walk, parse_like};
use crate::features::helm::adopt::fit::candidate::{Edit, Strategy};
use crate::features::helm::adopt::fit::markers::{Form, Piece, mark};
use crate::model::object::meaning::{
    is_same, item_segment, pair_items, permissions, without_defaults,
};
use crate::model::object::{FieldPath, entries, items, printed, text};

/// The live and rendered versions of a list item, with its path.
type ItemPair<'v> = (FieldPath, Sides<'v>);

impl Walk<'_> {
    pub(super) fn list(&mut self, path: &FieldPath, marked: &[Value], sides: Sides<'_>) {
        let entries = paired(path, sides);
        let mut own = Vec::new();
        for item in marked {
            match self.source_of(item) {
                Some(id) => {
                    self.land(id, path, sides.agree(path.last_name()));
                    self.passed_on(path, id, item, (sides, &entries), marked.len() == 1);
                }
                None => own.push(item),
            }
        }
        let mut free: Vec<_> =
            entries.iter().filter(|(_, sides)| sides.rendered.is_some()).collect();
        let mut others = Vec::new();
        for item in own {
            match free.iter().position(|(_, sides)| is_counterpart(item, sides.rendered)) {
                Some(at) => self.item(item, free.remove(at)),
                None => others.push(item),
            }
        }
        for item in others {
            // A mark may have enabled an item, or may be part of its name.
            let is_new = |(_, sides): &&ItemPair<'_>| {
                sides.rendered.is_none() && is_counterpart(item, sides.live)
            };
            let may_be = |(_, sides): &&ItemPair<'_>| {
                let name = sides.rendered.map_or("", |it| text(&it["name"]));
                self.capture(&self.markers.pieces(text(&item["name"])), name).is_some()
            };
            if let Some(entry) = entries.iter().find(is_new) {
                self.item(item, entry);
            } else if let Some(at) = free.iter().position(may_be) {
                self.item(item, free.remove(at));
            }
        }
    }

    fn item(&mut self, marked: &Value, (path, sides): &ItemPair<'_>) {
        match sides.live {
            None if marked.is_object() => self.clear(&self.markers.found_in(marked), path),
            _ => self.field(path, marked, *sides),
        }
    }

    /// Returns the marker of the list or map that an item comes from, unless it is the chart's own.
    fn source_of(&self, item: &Value) -> Option<usize> {
        let texts = entries(item).map(|(_, field)| field).chain([item]).filter_map(Value::as_str);
        let is_name = |it: &str| !item.is_object() || item["name"] == it;
        texts.filter(|it| is_name(it)).flat_map(|it| self.markers.pieces(it)).find_map(|piece| {
            match piece {
                Piece::Key(id) => Some(id),
                Piece::Value(id) if matches!(self.form(id), Form::Item | Form::Word) => Some(id),
                _ => None,
            }
        })
    }

    /// Proposes edits to the list or map of marker `id`. With `is_whole`, it alone fills the list.
    fn passed_on(
        &mut self,
        path: &FieldPath,
        id: usize,
        marked: &Value,
        (sides, entries): (Sides<'_>, &[ItemPair<'_>]),
        is_whole: bool,
    ) {
        let name = path.last_name();
        let is_verbatim =
            *marked == mark(id) || (self.form(id) == Form::Item && marked["name"] == mark(id));
        if is_verbatim && is_whole && !sides.agree(name) {
            let list =
                sides.live.map_or(Value::Array(Vec::new()), |live| without_defaults(name, live));
            self.set(self.key(id).clone(), list, Strategy::Entry, path);
        }
        let rendered = sides.rendered.map_or(&[][..], items);
        for (place, sides) in entries.iter().filter(|(_, sides)| !sides.agree(name)) {
            if self.form(id) == Form::Entry {
                self.entry_of_map(place, id, marked, *sides);
                continue;
            }
            let as_value = |item: &Value| {
                if is_verbatim {
                    Some(without_defaults(name, item))
                } else {
                    self.parts(marked, item)?
                        .into_iter()
                        .find(|(piece, _)| *piece == Piece::Value(id))
                        .map(|(_, it)| it.into())
                }
            };
            let old = sides.rendered.and_then(as_value);
            let is_old = |item: &&Value| {
                old.as_ref().is_some_and(|old| is_same(name, &without_defaults(name, item), old))
            };
            let remove = Vec::from_iter(items(self.now(id)).iter().find(is_old).cloned());
            let grants_more = |rule: &&Value| {
                name != "rules"
                    || !permissions::beyond(std::slice::from_ref(rule), rendered).is_empty()
            };
            let add = Vec::from_iter(sides.live.filter(grants_more).and_then(as_value));
            if (sides.rendered.is_none() && !add.is_empty()) || !remove.is_empty() {
                self.propose(
                    vec![(self.key(id).clone(), Edit::Items { remove, add })],
                    Strategy::Entry,
                    place,
                );
            }
        }
    }

    /// Proposes a value for an item like `{name: KEY, value: VALUE}`, made from a map entry.
    fn entry_of_map(&mut self, path: &FieldPath, id: usize, marked: &Value, sides: Sides<'_>) {
        let Some(parts) = sides.live.or(sides.rendered).and_then(|item| self.parts(marked, item))
        else {
            return;
        };
        let part = |wanted| {
            parts.iter().find(|(piece, _)| *piece == wanted).map(|(_, part)| part.as_str())
        };
        let Some((name, value)) = part(Piece::Key(id)).zip(part(Piece::Value(id))) else { return };
        let key = self.key(id).child(name);
        match (sides.live, key.get(self.all)) {
            (Some(_), Some(now)) => self.set(key, parse_like(now, value), Strategy::Entry, path),
            (Some(_), None) if sides.rendered.is_none() => {
                self.set(key, value.into(), Strategy::Entry, path)
            }
            (None, Some(_)) => self.set(key, Value::Null, Strategy::Entry, path),
            _ => {}
        }
    }

    /// Returns what `item` has where `marked` has marks, or `None` if their shapes differ.
    fn parts<'m>(&self, marked: &'m Value, item: &Value) -> Option<Vec<(Piece<'m>, String)>> {
        let Value::String(pattern) = marked else {
            let inner = entries(marked).map(|(name, field)| self.parts(field, &item[name]));
            return Some(inner.collect::<Option<Vec<_>>>()?.concat());
        };
        // An empty text has been left out of the item.
        let found = printed(item).unwrap_or_default();
        let captures = match (&self.markers.pieces(pattern)[..], item) {
            (&[piece @ Piece::Value(_)], Value::Null) => vec![(piece, "")],
            (pieces, _) => self.capture(pieces, &found)?,
        };
        Some(captures.into_iter().map(|(piece, part)| (piece, part.to_owned())).collect())
    }
}

/// Pairs the items of the rendered list with those of the live list.
fn paired<'v>(path: &FieldPath, sides: Sides<'v>) -> Vec<ItemPair<'v>> {
    let [live, rendered] = [sides.live, sides.rendered].map(|side| side.map_or(&[][..], items));
    let name = path.last_name();
    if let Some(pairs) = pair_items(name, live, rendered).filter(|_| name != "subjects") {
        let entry = |[live, rendered]: [Option<&'v Value>; 2]| {
            Some((path.join(item_segment(live.or(rendered)?)), Sides { live, rendered }))
        };
        return pairs.into_iter().filter_map(entry).collect();
    }
    let is_set = ["tolerations", "rules"].contains(&name);
    let pairs: Vec<_> = if live.len() == rendered.len() && !is_set {
        live.iter().zip(rendered).map(|(live, rendered)| (Some(live), Some(rendered))).collect()
    } else {
        let among =
            |list: &'v [Value], item: &Value| list.iter().find(|other| is_same(name, item, other));
        let added = rendered
            .iter()
            .filter(|item| among(live, item).is_none())
            .map(|item| (None, Some(item)));
        live.iter().map(|item| (Some(item), among(rendered, item))).chain(added).collect()
    };
    pairs.into_iter().map(|(live, rendered)| (path.clone(), Sides { live, rendered })).collect()
}

fn is_counterpart(marked: &Value, item: Option<&Value>) -> bool {
    let key = ["mountPath", "name"].into_iter().find(|key| marked[key].is_string());
    item.is_some_and(|item| key.is_some_and(|key| marked[key] == item[key]))
}
