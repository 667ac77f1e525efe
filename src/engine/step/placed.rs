//! Pairs rendered objects with the live objects of the same name.

use crate::engine::{Decision, View};
use crate::error::Result;
use crate::model::object::document::Document;
use crate::model::object::{Object, ObjectRef};

/// A rendered object, where it goes, and what is there now.
pub struct Placed<'a> {
    pub document: &'a Document,
    pub target: ObjectRef,
    pub live: Option<Object>,
}

/// Locates and reads each document's object. `namespace` is the default. Failures become findings.
pub async fn place<'a>(
    view: &View,
    namespace: Option<&str>,
    documents: impl IntoIterator<Item = &'a Document>,
    decision: &mut Decision,
) -> Result<Vec<Placed<'a>>> {
    let mut located = Vec::new();
    for document in documents {
        let target = decision.collect_finding(view.locate(document, namespace).await)?;
        located.extend(target.map(|target| (document, target)));
    }
    let live = view.get_all(located.iter().map(|(_, target)| target)).await;
    let place =
        |((document, target), live): (_, Result<_>)| Ok(Placed { document, target, live: live? });
    located.into_iter().zip(live).map(place).collect()
}
