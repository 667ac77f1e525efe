//! Reads the cluster for a scan, and records what could not be read.

use std::cell::RefCell;

use serde::Serialize;

use crate::clients::k8s::Query;
use crate::engine::View;
use crate::error::{Error, ErrorKind};
use crate::model::object::{Object, Resource};

#[derive(Clone, PartialEq, Serialize)]
pub struct Unchecked {
    pub what: String,
    pub cause: String,
    /// This is false if the command line excluded it, and nothing went wrong.
    pub failed: bool,
}

pub struct Reader<'a> {
    pub view: &'a View,
    pub namespace: Option<&'a str>,
    unchecked: RefCell<Vec<Unchecked>>,
}

impl<'a> Reader<'a> {
    pub fn new(view: &'a View, namespace: Option<&'a str>) -> Self {
        Self { view, namespace, unchecked: RefCell::default() }
    }

    /// Returns a query for all objects of a kind within the scan's scope.
    pub fn query(&self, resource: &Resource) -> Query {
        Query::new(resource, self.namespace)
    }

    /// Folds a listing with `take`. If the listing fails, `purpose` is recorded as unchecked.
    pub async fn fold<T: Default>(
        &self,
        purpose: &str,
        query: Query,
        take: impl FnMut(&mut T, Object),
    ) -> Option<T> {
        let listed = self.view.fold(&query, take).await.map_err(|error| match error.kind {
            ErrorKind::Forbidden if query.namespace.is_none() && query.resource.namespaced => {
                Error::new(format!("you may not list {} in all namespaces", query.resource))
            }
            ErrorKind::Forbidden => Error::new(format!("you may not list {}", query.resource)),
            _ => error,
        });
        self.attempt(purpose, listed)
    }

    pub async fn keep<T>(
        &self,
        purpose: &str,
        query: Query,
        mut summarise: impl FnMut(Object) -> Option<T>,
    ) -> Option<Vec<T>> {
        self.fold(purpose, query, |kept: &mut Vec<T>, object| kept.extend(summarise(object))).await
    }

    pub fn attempt<T>(&self, purpose: &str, result: Result<T, impl Into<Error>>) -> Option<T> {
        let cause = |Error { message, hint, .. }| match hint {
            Some(hint) => format!("{message}; {hint}"),
            None => message,
        };
        result.map_err(|error| self.note(purpose, cause(error.into()), true)).ok()
    }

    /// Records that a cluster-wide check is skipped, because the scan is of one namespace.
    pub fn leave_out(&self, purpose: &str) {
        self.note(purpose, "that is outside --namespace".to_owned(), false);
    }

    pub fn note(&self, purpose: &str, cause: String, failed: bool) {
        let entry = Unchecked { what: purpose.to_owned(), cause, failed };
        let mut all = self.unchecked.borrow_mut();
        if !all.contains(&entry) {
            all.push(entry);
        }
    }

    pub fn unchecked(&self) -> Vec<Unchecked> {
        self.unchecked.take()
    }
}
