//! A cluster that is a map of objects. It has no defaults, validation, field owners or controllers.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::autoscaling::v1::HorizontalPodAutoscaler;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::client::Body;
use serde_json::{Value, json};

use crate::clients::k8s::{
    Accepted, Api, Catalog, Chunk, LogTail, Page, Query, Request, RightsLog, Served, WriteError,
};
use crate::engine::view::{ClusterReader, composed_object};
use crate::error::Result;
use crate::model::object::selection::{selecting_kinds, workload_kinds};
use crate::model::object::{Object, ObjectRef, Resource, text};
use crate::support::yaml;

/// The objects are filed by their URLs.
#[derive(Clone, Default)]
pub struct FakeCluster(Arc<Mutex<BTreeMap<String, Value>>>);

fn kinds() -> impl Iterator<Item = Resource> {
    let others = [
        Resource::config_maps(),
        Resource::secrets(),
        Resource::namespaces(),
        Resource::pods(),
        Resource::nodes(),
        Resource::events(),
        Resource::service_accounts(),
        Resource::definitions(),
        Resource::of::<Job>(),
        Resource::of::<ClusterRole>(),
        Resource::of::<PersistentVolume>(),
        Resource::of::<PersistentVolumeClaim>(),
        Resource::of::<HorizontalPodAutoscaler>(),
        Resource::of::<Ingress>(),
        Resource::of::<IngressClass>(),
        Resource::of::<ValidatingWebhookConfiguration>(),
    ];
    others.into_iter().chain(workload_kinds()).chain(selecting_kinds())
}

impl FakeCluster {
    /// Adds each object of a YAML list, or merges it into the one of that name.
    ///
    /// An object is in the namespace `app` unless it says otherwise. A built-in one needs no
    /// `apiVersion`, and any other gives the `plural` of its cluster-wide kind.
    pub fn put(&self, objects: &str) -> &Self {
        let list = yaml::parse_generated("objects", objects).unwrap().documents.pop();
        for given in list.iter().flat_map(|list| list.items()).map(|node| node.to_manifest_value())
        {
            let kind = kinds().find(|kind| given["kind"] == *kind.kind).unwrap_or_else(|| {
                Resource::custom(
                    text(&given["apiVersion"]),
                    text(&given["kind"]),
                    text(&given["plural"]),
                )
                .cluster_wide()
            });
            let metadata = &given["metadata"];
            let target =
                kind.named(metadata["namespace"].as_str().or(Some("app")), text(&metadata["name"]));
            let identity = json!({"namespace": target.namespace, "uid": target.name});
            let mut object = self
                .get(&target)
                .map_or(json!({"apiVersion": kind.api_version(), "metadata": {}}), |it| {
                    it.to_value()
                });
            json_patch::merge(&mut object["metadata"], &identity);
            json_patch::merge(&mut object, &given);
            self.0.lock().unwrap().insert(target.url(), object);
        }
        self
    }

    pub fn get(&self, target: &ObjectRef) -> Option<Object> {
        self.0.lock().unwrap().get(&target.url()).cloned().map(Object::from)
    }

    /// The engine keeps its Lease and sends its writes through this.
    pub fn api(&self) -> Api {
        let cluster = self.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let cluster = cluster.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect_bytes().await.unwrap());
                let reply =
                    cluster.answer(head.method.as_str(), head.uri.path(), body.unwrap_or_default());
                let status = if reply.is_some() { 200 } else { 404 };
                let body = Body::from(reply.unwrap_or_default().to_string().into_bytes());
                Ok::<_, Infallible>(http::Response::builder().status(status).body(body).unwrap())
            }
        });
        Api::new(kube::Client::new(service, "default").into(), Duration::from_secs(1), None)
    }

    fn answer(&self, method: &str, url: &str, body: Value) -> Option<Value> {
        let mut objects = self.0.lock().unwrap();
        let url = match method {
            "GET" => return objects.get(url).cloned(),
            "DELETE" => return objects.remove(url),
            "POST" if url.ends_with("reviews") => {
                return Some(json!({"status": {"allowed": true}}));
            }
            "POST" => format!("{url}/{}", text(&body["metadata"]["name"])),
            _ => url.to_owned(),
        };
        let new = json!({"metadata": {"uid": uuid::Uuid::new_v4().to_string()}});
        let object = objects.entry(url).or_insert(new);
        if method == "PUT" {
            *object = body;
        } else {
            json_patch::merge(object, &body);
        }
        Some(object.clone())
    }

    fn list(&self, query: &Query) -> Vec<Object> {
        let is_found = |object: &Object| {
            object["kind"] == *query.resource.kind
                && query.reaches(&query.resource.reference(object))
                && query.selects(object)
        };
        self.0.lock().unwrap().values().cloned().map(Object::from).filter(is_found).collect()
    }
}

#[async_trait(?Send)]
impl ClusterReader for FakeCluster {
    async fn get_all(&self, targets: &[&ObjectRef]) -> Vec<Result<Option<Object>>> {
        targets.iter().map(|target| Ok(self.get(target))).collect()
    }

    async fn pages(&self, query: &Query, take: &mut dyn FnMut(Page)) -> Result<()> {
        take(Page::Objects(self.list(query)));
        Ok(())
    }

    async fn first(&self, query: &Query, _: usize) -> Result<Chunk> {
        Ok(Chunk { objects: self.list(query), ..Chunk::default() })
    }

    async fn catalog(&self, _: &dyn for<'c> Fn(&'c Catalog) -> bool) -> Result<Arc<Catalog>> {
        let objects = self.0.lock().unwrap().clone();
        let custom = objects.values().filter_map(|it| {
            Some(
                Resource::custom(
                    text(&it["apiVersion"]),
                    text(&it["kind"]),
                    it["plural"].as_str()?,
                )
                .cluster_wide(),
            )
        });
        let served = kinds().chain(custom).map(|resource| Served {
            resource,
            aliases: Vec::new(),
            stored: true,
            has_status: true,
        });
        Ok(Arc::new(Catalog {
            read_at: Instant::now(),
            served: served.collect(),
            broken: Vec::new(),
        }))
    }

    async fn server_version(&self) -> Result<String> {
        Ok("v1.33.0".to_owned())
    }

    async fn logs(&self, _: &ObjectRef, _: &str, _: LogTail) -> Result<String> {
        Ok(String::new())
    }

    async fn dry_run(
        &self,
        request: &Request,
        current: Option<&Object>,
    ) -> Result<Accepted, WriteError> {
        Ok(composed_object(request, current).into())
    }

    fn logging_rights(&self, _: &RightsLog) -> Rc<dyn ClusterReader> {
        Rc::new(self.clone())
    }
}
