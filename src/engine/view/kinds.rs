//! Resolves the names that people write to kinds that the cluster has, or is about to have.

use std::time::Duration;

use super::View;
use crate::clients::k8s::{Catalog, Served};
use crate::engine::codes::{KIND_UNKNOWN, OBJECT_NEEDS_NAMESPACE};
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::document::Document;
use crate::model::object::{ObjectRef, Resource};
use crate::support::text::{nearest, some_of};

/// A newer catalog is not read again, so many objects of one unknown kind cost only one read.
const MIN_CATALOG_AGE: Duration = Duration::from_millis(500);

impl View {
    /// Returns the served versions that `wanted` picks. Those of predicted CRDs come first.
    pub async fn served(&self, wanted: impl Fn(&Served) -> bool) -> Result<Vec<Served>> {
        let definitions = self.layered_definitions();
        let mut found: Vec<_> =
            definitions.iter().flat_map(Served::defined_by).filter(&wanted).collect();
        let sufficient = |catalog: &Catalog| {
            !found.is_empty()
                || catalog.read_at.elapsed() < MIN_CATALOG_AGE
                || catalog.served.iter().any(&wanted)
        };
        let catalog = self.reader.catalog(&sufficient).await?;
        found.extend(catalog.served.iter().filter(|served| wanted(served)).cloned());
        Ok(found)
    }

    /// Resolves `typed` to a kind as kubectl would, but does not guess between two custom kinds.
    pub async fn resolve(&self, typed: &str) -> Checked<Resource> {
        let served = self.served(|served| served.stored && served.matches_name(typed)).await?;
        let resources = || served.iter().map(|served| &served.resource);
        let built_in = |resource: &&Resource| {
            !resource.group.contains('.') || resource.group.ends_with(".k8s.io")
        };
        match resources().find(built_in).or_else(|| resources().next()) {
            Some(first) if built_in(&first) || resources().all(|other| other == first) => {
                Ok(first.clone())
            }
            Some(_) => {
                let cause = format!("this could mean any of {}", some_of(resources(), 5));
                Err(Finding::new(KIND_UNKNOWN, typed, cause, "write it with its group").into())
            }
            None => Err(self
                .unknown_kind(typed, typed.split_once('.').map(|(_, group)| group))
                .await?
                .into()),
        }
    }

    /// Returns the reference to a document's object. `namespace` is used if the document has none.
    pub async fn locate(&self, document: &Document, namespace: Option<&str>) -> Checked<ObjectRef> {
        let Document { api_version, kind, name, .. } = document;
        let same = |served: &Served| {
            served.resource.kind == *kind && served.resource.api_version() == *api_version
        };
        let Some(served) = self.served(same).await?.into_iter().next() else {
            let subject = format!("{api_version}/{kind}");
            return Err(self.unknown_kind(&subject, Some(document.group())).await?.into());
        };
        Ok(addressed(&served.resource, document.namespace.as_deref().or(namespace), name)?)
    }

    pub async fn find(
        &self,
        typed: &str,
        namespace: Option<&str>,
        name: &str,
    ) -> Checked<ObjectRef> {
        Ok(addressed(&self.resolve(typed).await?, namespace, name)?)
    }

    /// Whether the cluster serves exactly this version of a kind.
    pub async fn serves(&self, resource: &Resource) -> Result<bool> {
        let same = |served: &Served| {
            served.resource == *resource && served.resource.version == resource.version
        };
        Ok(!self.served(same).await?.is_empty())
    }

    pub async fn require(&self, resource: &Resource) -> Checked<()> {
        if !self.serves(resource).await? {
            let subject = format!("{}/{}", resource.api_version(), resource.kind);
            return Err(self.unknown_kind(&subject, Some(&resource.group)).await?.into());
        }
        Ok(())
    }

    /// Returns the cluster's version and every API version and kind, in Helm's notation.
    pub async fn capabilities(&self) -> Result<crate::clients::helm::Capabilities> {
        let spell = |served: &Served| {
            let version = served.resource.api_version();
            [format!("{version}/{}", served.resource.kind), version]
        };
        let mut api_versions: Vec<_> =
            self.served(|_| true).await?.iter().flat_map(spell).collect();
        api_versions.sort();
        api_versions.dedup();
        Ok(crate::clients::helm::Capabilities {
            kube_version: self.reader.server_version().await?,
            api_versions,
        })
    }

    async fn unknown_kind(&self, subject: &str, group: Option<&str>) -> Result<Finding> {
        let catalog = self.reader.catalog(&|_| true).await?;
        let is_down = |version: &&String| version.split_once('/').map(|(group, _)| group) == group;
        if let Some(version) = catalog.broken.iter().find(is_down) {
            let cause = format!("the server for {version} is not answering");
            return Ok(Finding::new(KIND_UNKNOWN, subject, cause, "see `kubectl get apiservices`"));
        }
        let spell = |Served { resource, .. }: &Served| {
            [
                resource.plural.clone(),
                resource.to_string(),
                format!("{}/{}", resource.api_version(), resource.kind),
            ]
        };
        let known: Vec<_> = catalog.served.iter().flat_map(spell).collect();
        let remedy = match nearest(subject, known.iter().map(String::as_str)) {
            Some(name) => format!("did you mean `{name}`? If not, add its CRD in an earlier step"),
            None => {
                "check it against `kubectl api-resources`, or add its CRD in an earlier step".into()
            }
        };
        Ok(Finding::new(KIND_UNKNOWN, subject, "the cluster has no such kind", remedy))
    }
}

/// Builds a reference. A namespaced kind needs `namespace`, since the kubeconfig's is never used.
fn addressed(
    resource: &Resource,
    namespace: Option<&str>,
    name: &str,
) -> Result<ObjectRef, Finding> {
    let target = resource.named(namespace, name);
    if resource.namespaced && namespace.is_none() {
        let cause = format!("{resource} live in namespaces, and none is given");
        return Err(Finding::new(
            OBJECT_NEEDS_NAMESPACE,
            target,
            cause,
            "add `namespace` to the step",
        ));
    }
    Ok(target)
}
