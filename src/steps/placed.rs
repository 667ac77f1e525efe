//! Rendered objects beside their live selves.

use crate::decision::Decision;
use crate::error::Result;
use crate::finding::Checked;
use crate::k8s;
use crate::object::document::Document;
use crate::object::{Object, ObjectRef};
use crate::view::View;

/// A rendered object, where it goes, and what is there now.
pub struct Placed<'a> {
    pub document: &'a Document,
    pub target: ObjectRef,
    pub live: Option<Object>,
}

/// `namespace` is for those that name none. One that has no place becomes a finding.
pub async fn place<'a>(
    view: &View,
    namespace: &str,
    documents: impl IntoIterator<Item = &'a Document>,
    decision: &mut Decision,
) -> Result<Vec<Placed<'a>>> {
    let place = async |document| -> Checked<Placed<'a>> {
        let target = view.locate(document, Some(namespace)).await?;
        Ok(Placed { document, live: view.get(&target).await?, target })
    };
    let placed = k8s::each(documents, place).await;
    placed.into_iter().filter_map(|placed| decision.despite(placed).transpose()).collect()
}
