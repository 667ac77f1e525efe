//! What `argocd-cm` and the controller's version say about how this Argo CD syncs.

use serde_json::Value;

use super::destination::Cluster;
use super::project::glob;
use crate::clients::k8s::Query;
use crate::error::Result;
use crate::features::gitops::home::Home;
use crate::model::object::container::image_parts;
use crate::model::object::{Resource, Selector, items, text};
use crate::support::yaml;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TrackingMethod {
    Label,
    Annotation,
    Both,
}

pub(super) struct Settings {
    /// The `data` of `argocd-cm`.
    data: Value,
    /// Whether there is an `argocd-cm`. EKS's managed Argo CD runs outside the cluster, without one.
    pub runs_here: bool,
    /// The major and the minor version, if a running controller shows them.
    version: Option<[u32; 2]>,
}

impl Settings {
    pub async fn read(home: &Home<'_>, namespace: Option<&str>) -> Result<Self> {
        let name = Selector::equals([("app.kubernetes.io/name", "argocd-application-controller")]);
        let pods = Query::new(&Resource::pods(), namespace).selecting(name);
        let settings = Resource::config_maps().named(namespace, "argocd-cm");
        let (settings, pods) = futures::try_join!(home.get(&settings), home.list(&pods))?;
        let version = pods.iter().flatten().find_map(|pod| {
            let (_, tag) = image_parts(text(&pod["spec"]["containers"][0]["image"]));
            major_and_minor(tag)
        });
        let data = settings.as_ref().map(|it| it["data"].clone()).unwrap_or_default();
        Ok(Self { data, runs_here: settings.is_some(), version })
    }

    /// Adds what the destination shows: only EKS's Argo CD takes an ARN, and that began with 3.1.
    pub fn for_cluster(self, cluster: &Cluster) -> Self {
        Self {
            version: self.version.or(cluster.server.starts_with("arn:").then_some([3, 1])),
            ..self
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.data[key].as_str().filter(|value| !value.is_empty())
    }

    /// Returns a setting that holds YAML, or `None` if it is not set.
    pub fn parsed(&self, key: &str) -> Option<Value> {
        let parsed = yaml::parse_generated(key, self.get(key)?).ok()?;
        Some(parsed.documents.first()?.to_manifest_value())
    }

    /// This is `None` if neither the settings nor Argo CD's version show the method.
    pub fn tracking_method(&self) -> Option<TrackingMethod> {
        match (self.get("application.resourceTrackingMethod"), self.version) {
            (Some("label"), _) => Some(TrackingMethod::Label),
            (Some("annotation"), _) => Some(TrackingMethod::Annotation),
            (Some("annotation+label"), _) => Some(TrackingMethod::Both),
            (_, Some([..3, _])) => Some(TrackingMethod::Label),
            (_, version) => version.map(|_| TrackingMethod::Annotation),
        }
    }

    pub fn label_key(&self) -> &str {
        self.get("application.instanceLabelKey").unwrap_or("app.kubernetes.io/instance")
    }

    /// Whether Argo CD sets its label on objects, or may.
    pub fn sets_label(&self) -> bool {
        self.tracking_method() != Some(TrackingMethod::Annotation)
    }

    /// Whether Argo CD has been told not to look at objects of this kind in this cluster.
    pub fn excludes(&self, resource: &Resource, cluster: &Cluster) -> bool {
        let covers = |rule: &Value| {
            let has = |field: &str, value: &str| {
                items(&rule[field]).is_empty()
                    || items(&rule[field]).iter().any(|entry| glob(text(entry), value))
            };
            has("apiGroups", &resource.group)
                && has("kinds", &resource.kind)
                && has("clusters", &cluster.server)
        };
        self.parsed("resource.exclusions").is_some_and(|rules| items(&rules).iter().any(covers))
            || self
                .parsed("resource.inclusions")
                .is_some_and(|rules| !items(&rules).iter().any(covers))
    }

    /// Returns the version that a chart is told. It has no suffix, and before 3.1 no patch number.
    pub fn kube_version(&self, server: &str) -> String {
        let numbers = server.split(['-', '+']).next().unwrap_or_default();
        match major_and_minor(numbers).filter(|_| self.version.is_some_and(|it| it < [3, 1])) {
            Some([major, minor]) => format!("{major}.{minor}"),
            None => numbers.to_owned(),
        }
    }
}

fn major_and_minor(version: &str) -> Option<[u32; 2]> {
    let mut numbers = version.trim_start_matches('v').split(['.', '-']).map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_is_told_the_version_without_the_suffix_of_eks() {
        for (version, expected) in
            [(Some([3, 1]), "v1.34.3"), (None, "v1.34.3"), (Some([2, 14]), "1.34")]
        {
            let settings = Settings { data: Value::Null, runs_here: true, version };
            assert_eq!(settings.kube_version("v1.34.3-eks-113cf36"), expected);
        }
    }
}
