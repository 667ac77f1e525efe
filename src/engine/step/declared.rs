//! The documents that a plan's steps apply, by the object that they describe.

use std::collections::HashMap;

use crate::engine::plan::{Body, Plan};
use crate::model::object::ObjectRef;
use crate::model::object::document::Document;

/// The documents of one name by their namespace, each with its place in the plan.
type ByNamespace<'a> = HashMap<Option<&'a str>, Vec<(usize, &'a Document)>>;

pub struct Declared<'a>(HashMap<&'a str, ByNamespace<'a>>);

impl<'a> Declared<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let documents = plan.steps.iter().flat_map(|step| match &step.body {
            Body::Run(step) => step.declares(),
            Body::Skipped(_) => &[],
        });
        let mut by_name: HashMap<_, ByNamespace<'_>> = HashMap::new();
        for (at, document) in documents.enumerate() {
            let named = by_name.entry(document.name.as_str()).or_default();
            named.entry(document.namespace.as_deref()).or_default().push((at, document));
        }
        Self(by_name)
    }

    /// Returns the documents for one object, in the plan's order.
    pub fn about<'t>(&'t self, target: &'t ObjectRef) -> impl Iterator<Item = &'t Document> {
        let mut found: Vec<_> =
            match (self.0.get(target.name.as_str()), target.namespace.as_deref()) {
                (None, _) => Vec::new(),
                (Some(named), None) => named.values().flatten().collect(),
                (Some(named), own) => {
                    [own, None].iter().filter_map(|it| named.get(it)).flatten().collect()
                }
            };
        found.sort_by_key(|(at, _)| *at);
        found.into_iter().map(|(_, document)| *document).filter(|document| document.is(target))
    }
}
