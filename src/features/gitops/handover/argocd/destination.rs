//! Whether Argo CD knows the destination, and whether that is this cluster.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ArgoCd;
use super::settings::Settings;
use crate::clients::k8s::Query;
use crate::engine::{Context, Placed};
use crate::error::Result;
use crate::features::gitops::codes::ARGOCD_DESTINATION;
use crate::features::gitops::home::Home;
use crate::model::finding::Finding;
use crate::model::object::provenance::ARGO_SECRET_TYPE;
use crate::model::object::secret::decoded;
use crate::model::object::{Object, ObjectRef, Resource, Selector, text};
use crate::support::text::some_of;

pub(super) const IN_CLUSTER: &str = "https://kubernetes.default.svc";

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Destination {
    /// The API server's URL or, for EKS's managed Argo CD, the cluster's ARN.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The name that the cluster is registered under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// A cluster as Argo CD has it registered.
#[derive(Default)]
pub(super) struct Cluster {
    pub server: String,
    pub name: String,
    /// The only project that may use it, if there is one.
    pub project: String,
    /// The only namespaces that Argo CD looks at, if there are any.
    pub namespaces: Vec<String>,
    has_cluster_resources: bool,
    authority: String,
    /// Why it may not be this cluster, and what to do about that.
    doubt: Option<(String, &'static str)>,
}

/// Returns the query for the Secrets in which Argo CD keeps its clusters or its repositories.
pub(super) fn registrations(kind: &str, namespace: Option<&str>) -> Query {
    Query::new(&Resource::secrets(), namespace)
        .selecting(Selector::equals([(ARGO_SECRET_TYPE, kind)]))
}

impl ArgoCd {
    pub(super) async fn cluster(
        &self,
        cx: &Context<'_>,
        home: &Home<'_>,
        settings: &Settings,
    ) -> Result<Cluster> {
        let namespace = self.project.namespace.as_deref();
        let own = Cluster::own();
        let has_own =
            settings.runs_here && settings.get("cluster.inClusterEnabled") != Some("false");
        let Some(wanted) = &self.destination else {
            let cause = format!(
                "no Argo CD in the namespace {} deploys to the cluster that it runs in, so this would never sync",
                namespace.unwrap_or_default()
            );
            let remedy = "check `argocdNamespace`, or add `destination`; for EKS's managed Argo CD its `server` is the cluster's ARN";
            return Ok(Cluster { doubt: (!has_own).then_some((cause, remedy)), ..own });
        };
        let [server, name] =
            [&wanted.server, &wanted.name].map(|it| it.clone().unwrap_or_default());
        let given = format!("{server}{name}");
        let unknown = |cause, remedy| Cluster {
            server,
            name,
            doubt: Some((cause, remedy)),
            ..Cluster::default()
        };
        let Some(secrets) = home.list(&registrations("cluster", namespace)).await? else {
            let cause = format!(
                "you may not list Argo CD's cluster Secrets, so {given} may be another cluster"
            );
            return Ok(unknown(
                cause,
                "have that granted, or compare it with `argocd cluster list`",
            ));
        };
        let mut known: Vec<_> = secrets.iter().map(Cluster::registered).collect();
        known.extend(has_own.then_some(own));
        let Some(at) = known.iter().position(|cluster| cluster.is(&serde_json::json!(wanted)))
        else {
            let others = known.iter().map(|it| format!("{} at {}", it.name, it.server));
            let others = if known.is_empty() { "none".to_owned() } else { some_of(others, 5) };
            let cause = format!("Argo CD has no cluster {given}; it has {others}");
            return Ok(unknown(cause, "register this cluster there, or correct `destination`"));
        };
        let mut cluster = known.swap_remove(at);
        if !self.is_this_cluster(cx, home, &cluster).await? {
            let cause = format!(
                "Argo CD's cluster {} is at {}, and nothing shows that to be this one, at {}",
                cluster.name, cluster.server, cx.shared.run.cluster.server
            );
            let remedy = "correct `destination`, or it would deploy to another cluster; an ARN is compared with the plan's `cluster.eks`";
            cluster.doubt = Some((cause, remedy));
        }
        Ok(cluster)
    }

    async fn is_this_cluster(
        &self,
        cx: &Context<'_>,
        home: &Home<'_>,
        cluster: &Cluster,
    ) -> Result<bool> {
        let this = &cx.shared.run.cluster;
        let mut addresses =
            [&this.server, &this.context].into_iter().chain(this.eks.iter().map(|eks| &eks.arn));
        if cluster.server == IN_CLUSTER {
            return Ok(home.is_cluster(&this.uid));
        } else if addresses.any(|address| address.eq_ignore_ascii_case(&cluster.server)) {
            return Ok(true);
        }
        // A tunnel or a private endpoint is another address, with the same CA certificate.
        let root =
            Resource::config_maps().named(Some(self.handover.namespace()), "kube-root-ca.crt");
        let root = cx.view.get(&root).await?;
        let root = root.iter().flat_map(|root| text(&root["data"]["ca.crt"]).split_whitespace());
        let registered: String = cluster.authority.split_whitespace().collect();
        Ok(!registered.is_empty() && String::from_iter(root).contains(&registered))
    }
}

impl Cluster {
    /// Returns the cluster that Argo CD runs in, which needs no registration.
    pub fn own() -> Self {
        Self { server: IN_CLUSTER.into(), name: "in-cluster".into(), ..Self::default() }
    }

    fn registered(secret: &Object) -> Self {
        let field = |key: &str| decoded(&secret["data"][key]);
        let config: Value = serde_json::from_str(&field("config")).unwrap_or_default();
        let authority = BASE64_STANDARD.decode(text(&config["tlsClientConfig"]["caData"]));
        let namespaces = field("namespaces");
        let namespaces = namespaces.split(',').map(str::trim).filter(|it| !it.is_empty());
        Self {
            server: field("server").trim_end_matches('/').to_owned(),
            name: field("name"),
            project: field("project"),
            namespaces: namespaces.map(str::to_owned).collect(),
            has_cluster_resources: field("clusterResources") == "true",
            authority: String::from_utf8_lossy(&authority.unwrap_or_default()).into_owned(),
            doubt: None,
        }
    }

    /// Whether an Application's `destination` names this cluster.
    pub fn is(&self, destination: &Value) -> bool {
        match text(&destination["server"]) {
            "" => !self.name.is_empty() && destination["name"] == *self.name,
            server => server.trim_end_matches('/') == self.server.trim_end_matches('/'),
        }
    }

    /// Reports why Argo CD could not sync these objects to this cluster.
    pub fn check(&self, app: &ObjectRef, objects: &[Placed<'_>]) -> Option<Finding> {
        let is_unseen = |placed: &&Placed<'_>| match &placed.target.namespace {
            _ if self.namespaces.is_empty() => false,
            Some(namespace) => !self.namespaces.contains(namespace),
            None => !self.has_cluster_resources,
        };
        let unseen = objects.iter().find(is_unseen).map(|Placed { target, .. }| {
            let cause = format!(
                "Argo CD has this cluster only for {}, so it cannot sync {target}",
                some_of(&self.namespaces, 5)
            );
            (cause, "widen `namespaces` or `clusterResources` in its cluster Secret")
        });
        let (cause, remedy) = self.doubt.clone().or(unseen)?;
        Some(Finding::new(ARGOCD_DESTINATION, app, cause, remedy))
    }
}
