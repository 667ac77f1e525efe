//! API discovery: the kinds that a cluster serves, and the API groups that did not answer.

use std::sync::Arc;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use serde_json::Value;

use super::transport::Call;
use super::{Api, ApiError};
use crate::model::object::{Object, Resource, ResourceNames, items, text};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

/// One version of one kind.
#[derive(Clone, Debug)]
pub struct Served {
    pub resource: Resource,
    /// The singular and the short names.
    pub aliases: Vec<String>,
    /// Whether it is stored, as opposed to a view such as pod metrics or an action such as a review.
    pub stored: bool,
    pub has_status: bool,
}

impl Served {
    pub fn defined_by(definition: &Object) -> impl Iterator<Item = Self> {
        let spec = &definition["spec"];
        let short_names = items(&spec["names"]["shortNames"]).iter();
        let aliases: Vec<_> = short_names
            .chain([&spec["names"]["singular"]])
            .map(|name| text(name).to_owned())
            .collect();
        Resource::defined_by(definition).into_iter().map(move |resource| {
            let has_status = items(&spec["versions"]).iter().any(|version| {
                version["name"] == *resource.version
                    && version["subresources"]["status"].is_object()
            });
            Self { resource, aliases: aliases.clone(), stored: true, has_status }
        })
    }

    /// Whether kubectl would take `typed` for this: `deploy`, `Deployment`, `deployments.v1.apps`.
    pub fn matches_name(&self, typed: &str) -> bool {
        let ResourceNames { group, version, kind, plural, .. } = &*self.resource;
        let (name, suffix) = typed.split_once('.').unwrap_or((typed, group));
        (suffix == group || suffix.split_once('.') == Some((version, group)))
            && [kind, plural].into_iter().chain(&self.aliases).any(|n| n.eq_ignore_ascii_case(name))
    }
}

#[derive(Debug)]
pub struct Catalog {
    pub read_at: std::time::Instant,
    /// The kinds, in the server's order of preference.
    pub served: Vec<Served>,
    /// API versions whose server is not answering.
    pub broken: Vec<String>,
}

impl Catalog {
    fn add_group(&mut self, group: &Value) {
        let name = text(&group["metadata"]["name"]);
        for version in items(&group["versions"]) {
            if version["freshness"] == "Stale" {
                self.broken.push(format!("{name}/{}", text(&version["version"])));
                continue;
            }
            for entry in items(&version["resources"]) {
                let resource = ResourceNames {
                    group: name.to_owned(),
                    version: text(&version["version"]).to_owned(),
                    kind: text(&entry["responseKind"]["kind"]).to_owned(),
                    plural: text(&entry["resource"]).to_owned(),
                    namespaced: entry["scope"] == "Namespaced",
                };
                let aliases =
                    items(&entry["shortNames"]).iter().chain([&entry["singularResource"]]);
                let can = |verb: &str| items(&entry["verbs"]).iter().any(|known| known == verb);
                self.served.push(Served {
                    resource: resource.into(),
                    aliases: aliases.map(|alias| text(alias).to_owned()).collect(),
                    stored: can("list") && can("delete"),
                    has_status: items(&entry["subresources"])
                        .iter()
                        .any(|s| s["subresource"] == "status"),
                });
            }
        }
    }
}

impl Api {
    /// Returns the cached catalog. It is read again if it is not `sufficient`.
    pub async fn catalog(
        &self,
        sufficient: impl Fn(&Catalog) -> bool,
    ) -> Result<Arc<Catalog>, ApiError> {
        let mut cached = self.catalog.lock().await;
        if let Some(catalog) = cached.as_ref().filter(|catalog| sufficient(catalog)) {
            return Ok(catalog.clone());
        }
        let (core, groups) = futures::try_join!(self.discover("/api"), self.discover("/apis"))?;
        let mut catalog =
            Catalog { read_at: std::time::Instant::now(), served: Vec::new(), broken: Vec::new() };
        for group in items(&core["items"]).iter().chain(items(&groups["items"])) {
            catalog.add_group(group);
        }
        Ok(cached.insert(Arc::new(catalog)).clone())
    }

    /// Whether an extension server has this kind. Such a server may take a dry run for a real write.
    pub(super) async fn is_extension(&self, resource: &Resource) -> Result<bool, ApiError> {
        if resource.is_built_in() {
            return Ok(false);
        }
        let mut known = self.extensions.lock().await;
        let version = resource.api_version();
        if let Some(&is_extension) = known.get(&version) {
            return Ok(is_extension);
        }
        let service = Resource::of::<APIService>()
            .named(None, &format!("{}.{}", resource.version, resource.group));
        let is_extension = match self.get_with(&service, false).await {
            Ok(found) => found.is_some_and(|service| service["spec"]["service"].is_object()),
            // Every user may read the schemas, and those of CRDs say where they are from.
            Err(error) if error.is_unauthorized() => {
                let call = Call::new(
                    format!("read the schema of {version}"),
                    http::Method::GET,
                    format!("/openapi/v3/apis/{version}"),
                );
                let schema = self.transport.send(call, None).await.unwrap_or_default();
                schema["info"]["title"] != "Kubernetes CRD Swagger"
            }
            Err(error) => return Err(error),
        };
        Ok(*known.entry(version).or_insert(is_extension))
    }

    pub async fn server_version(&self) -> Result<String, ApiError> {
        let call =
            Call::new("read the cluster's version".into(), http::Method::GET, "/version".into());
        Ok(text(&self.transport.send(call, None).await?["gitVersion"]).to_owned())
    }

    async fn discover(&self, url: &str) -> Result<Value, ApiError> {
        let action = "discover the cluster's kinds".to_owned();
        let call =
            Call { accept: AGGREGATED, ..Call::new(action.clone(), http::Method::GET, url.into()) };
        let reply = self.transport.send(call, None).await?;
        // An older server answers in another format, which must not be read as "no kinds".
        if reply["kind"] != "APIGroupDiscoveryList" {
            let message =
                "the server has no aggregated discovery; Kubernetes 1.27 or later is needed";
            return Err(ApiError { action, code: 406, ..ApiError::unanswered(message.into()) });
        }
        Ok(reply)
    }
}
