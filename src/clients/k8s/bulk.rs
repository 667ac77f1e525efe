//! Reads many objects by name, and lists them instead where that puts less load on the server.

use std::collections::HashMap;

use super::list::PAGE_SIZE;
use super::{Api, ApiError, Query, Right, each};
use crate::model::object::{Object, ObjectRef, Resource};

/// Fewer objects than this are read one by one.
pub const WORTH_LISTING: usize = 16;

/// A listing is given up once it is known to hold this many objects for each that is wanted.
pub(super) const MAX_PER_WANTED: usize = 8;

/// The objects that were found or proved absent, by their position among the targets.
type Found = HashMap<usize, Option<Object>>;

impl Api {
    /// Returns what `get` would for each target. It works without the right to list.
    pub async fn get_all(&self, targets: &[&ObjectRef]) -> Vec<Result<Option<Object>, ApiError>> {
        let mut found = Found::new();
        for is_wide in [false, true] {
            let mut groups: HashMap<_, Vec<_>> = HashMap::new();
            for (at, target) in targets.iter().enumerate().filter(|(at, _)| !found.contains_key(at))
            {
                let namespace = target.namespace.as_deref().filter(|_| !is_wide);
                let kind = (&target.resource, &target.resource.version);
                groups.entry((kind, namespace)).or_default().push((at, *target));
            }
            groups.retain(|((resource, _), _), group| {
                let is_scattered = group.iter().any(|(_, it)| it.namespace != group[0].1.namespace);
                // No one expects a plan to read the Secrets of namespaces that it does not name.
                let may_be_wide = is_scattered && **resource != Resource::secrets();
                group.len() >= WORTH_LISTING && (!is_wide || may_be_wide)
            });
            let search = |(((resource, _), namespace), group): (((_, _), _), Vec<_>)| {
                self.search(Query::new(resource, namespace), group)
            };
            found.extend(each(groups, search).await.into_iter().flatten());
        }
        let read = async |(at, target): (usize, &&ObjectRef)| match found.get(&at) {
            Some(object) => {
                self.log_rights(|| vec![Right::on("get", target)]);
                Ok(object.clone())
            }
            None => self.get(target).await,
        };
        each(targets.iter().enumerate(), read).await
    }

    /// Looks for the wanted objects in a listing. Only a complete listing proves one absent.
    async fn search(&self, query: Query, wanted: Vec<(usize, &ObjectRef)>) -> Found {
        let unlogged = Self { rights_log: None, ..self.clone() };
        let mut unseen: HashMap<_, Vec<_>> = HashMap::new();
        for (at, target) in &wanted {
            unseen.entry((*target).clone()).or_default().push(*at);
        }
        let mut found = Found::new();
        let mut token = String::new();
        let mut allowance = MAX_PER_WANTED * wanted.len();
        while let Ok(chunk) = unlogged.chunk(&query, &token, allowance.min(PAGE_SIZE)).await {
            for object in &chunk.objects {
                let places = unseen.remove(&query.resource.reference(object));
                found.extend(places.into_iter().flatten().map(|at| (at, Some(object.clone()))));
            }
            if chunk.next.is_empty() {
                found.extend(unseen.into_values().flatten().map(|at| (at, None)));
                break;
            }
            allowance = allowance.saturating_sub(chunk.objects.len().max(1));
            if unseen.is_empty() || allowance < chunk.remaining.max(1) {
                break;
            }
            token = chunk.next;
        }
        found
    }
}
