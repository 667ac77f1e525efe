//! Listings, a page at a time.

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::transport::Call;
use super::{Api, ApiError, Right};
use crate::model::object::secret;
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, Selector, text};
use crate::support::tally::Count;

pub const PAGE_SIZE: usize = 500;
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// Which objects to list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub resource: Resource,
    /// `None` means every namespace.
    pub namespace: Option<String>,
    pub selector: Option<Selector>,
    #[serde(skip)]
    metadata_only: bool,
    /// The one value that a field must have.
    #[serde(skip)]
    field: Option<(&'static [&'static str; 2], String)>,
}

impl Query {
    pub fn new(resource: &Resource, namespace: Option<&str>) -> Self {
        Self {
            resource: resource.clone(),
            namespace: namespace.filter(|_| resource.namespaced).map(str::to_owned),
            selector: None,
            metadata_only: false,
            field: None,
        }
    }

    pub fn selecting(self, selector: impl Into<Option<Selector>>) -> Self {
        Self { selector: selector.into(), ..self }
    }

    /// Returns the same query for another kind.
    pub fn of(self, resource: Resource) -> Self {
        Self { resource, ..self }
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Limits a query for pods to those on one node.
    pub fn on_node(self, node: &str) -> Self {
        Self { field: Some((&["spec", "nodeName"], node.to_owned())), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { field: Some((&["metadata", "name"], name.to_owned())), ..self }
    }

    pub fn selects(&self, object: &Object) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(object))
            && self
                .field
                .as_ref()
                .is_none_or(|([part, field], value)| object[part][field] == **value)
    }

    /// Whether the query covers this object's kind and namespace. Labels are not checked.
    pub fn reaches(&self, target: &ObjectRef) -> bool {
        target.resource == self.resource
            && (self.namespace.is_none() || self.namespace == target.namespace)
    }

    /// Returns what is equal for queries that get the same reply.
    pub fn identity(&self) -> (String, bool) {
        (self.call("list").url, self.metadata_only)
    }

    pub(super) fn call(&self, verb: &str) -> Call {
        let url = self.resource.url(self.namespace.as_deref());
        let mut call = Call::new(format!("{verb} {}", self.resource), http::Method::GET, url);
        if let Some(selector) = &self.selector {
            call = call.param("labelSelector", &selector.to_string());
        }
        if let Some(([part, field], value)) = &self.field {
            // Commas and equals signs, which a role's name may have, are part of the syntax.
            let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
            call = call.param("fieldSelector", &format!("{part}.{field}={value}"));
        }
        call
    }
}

pub enum Page {
    Objects(Vec<Object>),
    /// The continue token has expired. Discard the pages so far; they will come again.
    Restart,
}

/// One reply to a listing.
#[derive(Default)]
pub struct Chunk {
    pub objects: Vec<Object>,
    /// The token for the rest. It is empty if there is no more.
    pub next: String,
    /// How many more objects there are, or zero if the server does not say.
    pub remaining: usize,
    /// The resource version from which a watch would carry on.
    pub version: String,
}

impl Api {
    /// Passes a listing to `take` page by page, so that its size does not matter. The next page is
    /// fetched while `take` works on the last.
    pub async fn pages<E: From<ApiError>>(
        &self,
        query: &Query,
        mut take: impl FnMut(Page) -> Result<(), E>,
    ) -> Result<(), E> {
        let fetch = |token: String| {
            let api = self.clone();
            let query = query.clone();
            let (task, reply) =
                async move { api.chunk(&query, &token, PAGE_SIZE).await }.remote_handle();
            tokio::spawn(task);
            reply
        };
        let mut coming = Some(fetch(String::new()));
        let mut restarts = 0;
        let mut count = Count::start(0);
        while let Some(reply) = coming {
            match reply.await {
                Err(error) if error.code == 410 && restarts < 3 => {
                    restarts += 1;
                    count = Count::start(0);
                    coming = Some(fetch(String::new()));
                    take(Page::Restart)?;
                }
                chunk => {
                    let Chunk { objects, next, remaining, .. } = chunk?;
                    count.add(objects.len());
                    count.expect_more(remaining);
                    coming = (!next.is_empty()).then(|| fetch(next));
                    take(Page::Objects(objects))?;
                }
            }
        }
        Ok(())
    }

    pub async fn chunk(&self, query: &Query, token: &str, size: usize) -> Result<Chunk, ApiError> {
        let Query { resource, namespace, .. } = query;
        let mut call = query.call("list").param("limit", &size.to_string());
        if !token.is_empty() {
            call = call.param("continue", token);
        }
        if query.metadata_only {
            call.accept = METADATA_ONLY;
        }
        let action = call.action.clone();
        let reply = self.transport.send(call, None).await;
        self.log_reply(|| vec![Right::on_all("list", resource, namespace.as_deref())], &reply);
        let mut list = reply?;
        let next = text(&list["metadata"]["continue"]).to_owned();
        let version = text(&list["metadata"]["resourceVersion"]).to_owned();
        let remaining =
            list["metadata"]["remainingItemCount"].as_u64().unwrap_or_default() as usize;
        let items = match list.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            Some(Value::Null) => Vec::new(),
            _ => {
                return Err(ApiError {
                    action,
                    ..ApiError::unanswered("the reply is not a list".into())
                });
            }
        };
        // Items of built-in kinds come without their type.
        let typed = |mut item: Value| {
            FieldPath::of(["apiVersion"]).set(&mut item, Some(resource.api_version().into()));
            FieldPath::of(["kind"]).set(&mut item, Some(resource.kind.as_str().into()));
            let object = item.into();
            secret::learn_if_secret(&object);
            object
        };
        Ok(Chunk { objects: items.into_iter().map(typed).collect(), next, remaining, version })
    }
}
