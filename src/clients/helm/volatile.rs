//! The fields that a chart renders differently each time: passwords, certificates, their checksums.

use std::collections::{HashMap, HashSet};

use super::Rendered;
use crate::model::object::diff::{FieldChange, diff};
use crate::model::object::document::Document;
use crate::model::object::{FieldPath, ObjectRef};

/// A rendered object, by kind and name.
type KindAndName = (String, String);

fn kind_and_name(document: &Document) -> KindAndName {
    (document.kind.clone(), document.name.clone())
}

#[derive(Default)]
pub struct Volatile(HashSet<(KindAndName, FieldPath)>);

impl Volatile {
    /// Finds the fields that differ between two renders of the same chart and values.
    pub fn between(first: &Rendered, second: &Rendered) -> Self {
        let changes = Self::default().differences(first, second);
        Self(
            changes
                .into_iter()
                .map(|(document, change)| (kind_and_name(document), change.path))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn includes(&self, target: &ObjectRef, path: &FieldPath) -> bool {
        let same =
            |(kind, name): &KindAndName| *kind == target.resource.kind && *name == target.name;
        self.0.iter().any(|(object, field)| same(object) && field.overlaps(path))
    }

    /// Compares two renders, except for volatile fields. An unmatched object has the empty path.
    pub fn differences<'r>(
        &self,
        from: &'r Rendered,
        to: &'r Rendered,
    ) -> Vec<(&'r Document, FieldChange)> {
        let index = |rendered: &'r Rendered| -> HashMap<_, _> {
            rendered.objects_and_hooks().map(|d| ((kind_and_name(d), &d.namespace), d)).collect()
        };
        let old = index(from);
        let new = index(to);
        let mut changes = Vec::new();
        for (key, document) in
            new.iter().chain(old.iter().filter(|(key, _)| !new.contains_key(*key)))
        {
            let [before, after] =
                [&old, &new].map(|side| side.get(key).map(|document| &*document.body));
            let fields = match (before, after) {
                (Some(before), Some(after)) => diff(before, after),
                _ => vec![FieldChange {
                    path: FieldPath::default(),
                    before: before.cloned(),
                    after: after.cloned(),
                }],
            };
            let steady = fields
                .into_iter()
                .filter(|field| !self.0.contains(&(key.0.clone(), field.path.clone())));
            changes.extend(steady.map(|field| (*document, field)));
        }
        changes
            .sort_by_key(|(document, change)| (kind_and_name(document), change.path.to_string()));
        changes
    }
}
