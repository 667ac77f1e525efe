//! Names for kinds of object and for single objects.

use std::any::TypeId;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Namespace, Node, Pod, Secret, ServiceAccount};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::{FieldPath, Object, items, text};

const URL_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A kind of object, at one API version. Two versions of a kind are equal. Cheap to clone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Resource(Arc<ResourceNames>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResourceNames {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl From<ResourceNames> for Resource {
    fn from(names: ResourceNames) -> Self {
        Self(Arc::new(names))
    }
}

impl Deref for Resource {
    type Target = ResourceNames;

    fn deref(&self) -> &ResourceNames {
        &self.0
    }
}

impl Resource {
    /// Returns a kind that is built into Kubernetes.
    pub fn of<K: k8s_openapi::Resource<Scope: 'static>>() -> Self {
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let resource = Self::custom(K::API_VERSION, K::KIND, K::URL_PATH_SEGMENT);
        if namespaced { resource } else { resource.cluster_wide() }
    }

    /// Returns a namespaced kind that is not built in.
    pub fn custom(api_version: &str, kind: &str, plural: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self::from(ResourceNames {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            plural: plural.into(),
            namespaced: true,
        })
    }

    pub fn cluster_wide(self) -> Self {
        ResourceNames { namespaced: false, ..Arc::unwrap_or_clone(self.0) }.into()
    }

    pub fn config_maps() -> Self {
        Self::of::<ConfigMap>()
    }

    pub fn namespaces() -> Self {
        Self::of::<Namespace>()
    }

    pub fn secrets() -> Self {
        Self::of::<Secret>()
    }

    pub fn service_accounts() -> Self {
        Self::of::<ServiceAccount>()
    }

    pub fn pods() -> Self {
        Self::of::<Pod>()
    }

    pub fn nodes() -> Self {
        Self::of::<Node>()
    }

    pub fn events() -> Self {
        Self::of::<Event>()
    }

    pub fn leases() -> Self {
        Self::of::<Lease>()
    }

    pub fn definitions() -> Self {
        Self::of::<CustomResourceDefinition>()
    }

    /// Returns the versions that a CustomResourceDefinition serves, the stored one first.
    pub fn defined_by(definition: &Object) -> Vec<Self> {
        let spec = &definition["spec"];
        let mut versions: Vec<_> =
            items(&spec["versions"]).iter().filter(|version| version["served"] == true).collect();
        versions.sort_by_key(|version| version["storage"] != true);
        let resource = |version: &serde_json::Value| ResourceNames {
            group: text(&spec["group"]).into(),
            version: text(&version["name"]).into(),
            kind: text(&spec["names"]["kind"]).into(),
            plural: text(&spec["names"]["plural"]).into(),
            namespaced: spec["scope"] == "Namespaced",
        };
        versions.into_iter().map(resource).map(Self::from).collect()
    }

    /// Returns a reference to this kind's CustomResourceDefinition, which may not exist.
    pub fn definition(&self) -> ObjectRef {
        Self::definitions().named(None, &self.to_string())
    }

    pub fn api_version(&self) -> String {
        match self.group.as_str() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// Whether this is one of `kinds` in `group`.
    pub fn is(&self, group: &str, kinds: &[&str]) -> bool {
        self.group == group && kinds.contains(&self.kind.as_str())
    }

    pub fn is_in_cluster(&self) -> bool {
        ![super::AWS_GROUP, super::LOCAL_GROUP].contains(&self.group.as_str())
    }

    pub fn is_workload(&self) -> bool {
        self.is("apps", &["Deployment", "StatefulSet", "DaemonSet"])
    }

    /// Returns the path at which this kind has the spec of the pods that it makes.
    pub fn pod_spec(&self) -> Option<FieldPath> {
        if self.is("batch", &["CronJob"]) {
            Some(FieldPath::of(["spec", "jobTemplate", "spec", "template", "spec"]))
        } else {
            (self.is_workload() || self.is("batch", &["Job"]))
                .then(|| FieldPath::of(["spec", "template", "spec"]))
        }
    }

    /// Whether deleting one also deletes other objects, as for a namespace or a CRD.
    pub fn deletes_contents(&self) -> bool {
        self.is("", &["Namespace"])
            || self.is("apiextensions.k8s.io", &["CustomResourceDefinition"])
    }

    /// Whether Kubernetes defines this kind, as opposed to a CRD or an extension server.
    pub fn is_built_in(&self) -> bool {
        const GROUPS: [&str; 14] = [
            "admissionregistration",
            "apiextensions",
            "apiregistration",
            "certificates",
            "coordination",
            "discovery",
            "events",
            "flowcontrol.apiserver",
            "networking",
            "node",
            "rbac.authorization",
            "resource",
            "scheduling",
            "storage",
        ];
        !self.group.contains('.')
            || self.group.strip_suffix(".k8s.io").is_some_and(|it| GROUPS.contains(&it))
    }

    /// Whether a controller may make other objects for one of this kind.
    pub fn is_built_on(&self) -> bool {
        self.pod_spec().is_some()
            || !self.is_built_in()
            || self.is("apps", &["ReplicaSet"])
            || self.is("", &["Endpoints", "Pod", "ReplicationController", "Service"])
    }

    /// Whether objects of this kind decide which pods are admitted.
    pub fn governs_pods(&self) -> bool {
        ["admissionregistration.k8s.io", "kyverno.io", "constraints.gatekeeper.sh"]
            .contains(&self.group.as_str())
            || self.is("", &["Namespace", "ResourceQuota", "LimitRange"])
    }

    pub fn is_config(&self) -> bool {
        self.is("", &["ConfigMap", "Secret"])
    }

    pub fn is_webhook(&self) -> bool {
        let kinds = ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"];
        self.is("admissionregistration.k8s.io", &kinds)
    }

    pub fn named(&self, namespace: Option<&str>, name: &str) -> ObjectRef {
        let namespace = namespace.filter(|_| self.namespaced).map(str::to_owned);
        ObjectRef { resource: self.clone(), namespace, name: name.to_owned() }
    }

    pub fn reference(&self, object: &Object) -> ObjectRef {
        self.named(object.namespace(), object.name())
    }

    pub fn url(&self, namespace: Option<&str>) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = namespace.filter(|_| self.namespaced).map(|namespace| {
            format!("namespaces/{}/", utf8_percent_encode(namespace, URL_SEGMENT))
        });
        format!("/{root}/{}/{}{}", self.api_version(), scope.unwrap_or_default(), self.plural)
    }
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.group == other.group
    }
}

impl Eq for Resource {}

impl Hash for Resource {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.group, &self.kind).hash(state);
    }
}

/// Prints as `configmaps`, `widgets.example.test`.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.plural),
            group => write!(f, "{}.{group}", self.plural),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub resource: Resource,
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectRef {
    pub fn url(&self) -> String {
        let name = utf8_percent_encode(&self.name, URL_SEGMENT);
        format!("{}/{name}", self.resource.url(self.namespace.as_deref()))
    }

    pub fn parent_namespace(&self) -> Option<Self> {
        Some(Resource::namespaces().named(None, self.namespace.as_deref()?))
    }

    /// Returns the arguments that name this object to kubectl.
    pub fn for_kubectl(&self) -> String {
        let namespace = self.namespace.as_ref().map(|namespace| format!(" -n {namespace}"));
        let name = crate::support::text::shell_word(&self.name);
        format!("{} {name}{}", self.resource, namespace.unwrap_or_default())
    }
}

/// Prints as `configmap/kube-system/cilium-config`, `namespace/web`.
impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/", self.resource.kind.to_lowercase())?;
        if let Some(namespace) = &self.namespace {
            write!(f, "{namespace}/")?;
        }
        f.write_str(&self.name)
    }
}

/// The name of an object or a namespace: one segment of a URL, and never a flag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

impl FromStr for Name {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let forbidden = |c: char| c.is_control() || "/%".contains(c);
        if name.trim().is_empty() {
            Err("a name cannot be empty".to_owned())
        } else if name.contains(forbidden) || name.starts_with('-') || matches!(name, "." | "..") {
            Err(format!("`{name}` is not a Kubernetes name"))
        } else {
            Ok(Self(name.to_owned()))
        }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

crate::support::yaml::text_field!(Name);
