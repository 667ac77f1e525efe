//! Gives a Deployment of one pod a second while that pod moves, and puts the count back.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PodSpec};
use serde_json::json;

use super::pods::Pod;
use super::workload::{Workload, has_made};
use super::{Drain, DrainContext};
use crate::clients::k8s::{Query, Right};
use crate::engine::{Change, Effect, Purpose, View};
use crate::error::Result;
use crate::model::finding::Checked;
use crate::model::object::ownership::{Ownership, owners};
use crate::model::object::provenance::managing_tool;
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, items};

fn deployments() -> Resource {
    Resource::of::<Deployment>()
}

/// Returns the rights to surge, whichever Deployments have one pod by then.
pub fn rights() -> Vec<Right> {
    let scaling = ["patch", "update"].map(|verb| Right::on_all(verb, &deployments(), None));
    let autoscalers = Right::on_all("list", &Resource::of::<HorizontalPodAutoscaler>(), None);
    scaling.into_iter().chain([autoscalers]).collect()
}

/// Says why a workload of one pod cannot have a second for a while.
pub async fn why_not(view: &View, workload: &Object, pod: &Object) -> Result<Option<String>> {
    let strategy = &workload["spec"]["strategy"];
    let most = &strategy["rollingUpdate"]["maxSurge"];
    if !pod.controller_reference().is_some_and(|owner| owner["kind"] == "ReplicaSet")
        || workload["kind"] != "Deployment"
    {
        return Ok(Some("it is no Deployment".to_owned()));
    } else if strategy["type"] == "Recreate" || *most == 0 || most == "0%" {
        return Ok(Some("its strategy never runs two pods at once".to_owned()));
    } else if let Some((tool, _)) = managing_tool(workload) {
        return Ok(Some(format!("{} would set the count back", tool.name())));
    } else if workload.controller_reference().is_some() {
        return Ok(Some("its operator would set the count back".to_owned()));
    }
    let volumes = pod.spec::<PodSpec>()?.volumes.into_iter().flatten();
    for name in volumes.filter_map(|volume| Some(volume.persistent_volume_claim?.claim_name)) {
        let claim = Resource::of::<PersistentVolumeClaim>().named(pod.namespace(), &name);
        let is_shared = |claim: Object| {
            let modes = items(&claim["spec"]["accessModes"]);
            modes.iter().any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany")
        };
        if !view.get(&claim).await?.is_some_and(is_shared) {
            return Ok(Some(format!("its claim {name} attaches to one node only")));
        }
    }
    let autoscalers = Query::new(&Resource::of::<HorizontalPodAutoscaler>(), pod.namespace());
    let scales_it = |autoscaler: &Object| {
        let target = &autoscaler["spec"]["scaleTargetRef"];
        target["kind"] == "Deployment" && target["name"] == workload.name()
    };
    let is_autoscaled = view.list(&autoscalers).await?.iter().any(scales_it);
    Ok(is_autoscaled.then(|| "its autoscaler would set the count back".to_owned()))
}

/// Whether the workload has a second pod only because of this drain.
pub fn is_under_way(cx: &DrainContext<'_>, workload: &Workload) -> bool {
    let latest = cx.done.iter().rev().filter(|it| scales(it)).find(|it| workload.is_at(&it.target));
    latest.is_some_and(is_surge)
}

fn replicas(state: &Option<Object>) -> Option<u64> {
    state.as_ref()?["spec"]["replicas"].as_u64()
}

/// Whether this changed the number of a Deployment's replicas.
pub fn scales(effect: &Effect) -> bool {
    effect.target.resource == deployments() && replicas(&effect.before) != replicas(&effect.after)
}

/// Whether this gave a Deployment of one pod a second, if it is the effect of a drain.
pub fn is_surge(effect: &Effect) -> bool {
    scales(effect) && [&effect.before, &effect.after].map(replicas) == [Some(1), Some(2)]
}

/// Whether one of these managers set the count last. One that someone else has set is theirs.
pub fn count_is_set_by(live: &Object, managers: &[&str]) -> bool {
    let writers = owners(live, &FieldPath::of(["spec", "replicas"]));
    matches!(writers[..], [writer] if managers.contains(&writer))
}

impl Drain<'_> {
    pub(super) async fn surge(&self, workload: &Workload) -> Checked<Option<Change>> {
        let reason = "so that its pod moves with no gap";
        self.scale(&workload.object, 2, reason).await
    }

    /// Returns the changes that end each surge whose old pod is no longer among `pods`.
    pub(super) async fn end_surges(&self, pods: &[Pod]) -> Checked<Vec<Change>> {
        let DrainContext { view, manager, done, .. } = self.cx;
        let mut seen: Vec<&ObjectRef> = Vec::new();
        let mut changes = Vec::new();
        for surge in done.iter().rev().filter(|effect| is_surge(effect)) {
            let (Some(before), Some(after)) = (&surge.before, &surge.after) else { continue };
            if seen.contains(&&surge.target) || pods.iter().any(|pod| has_made(before, pod)) {
                continue;
            }
            seen.push(&surge.target);
            let Some(live) = view.get(&surge.target).await?.filter(|it| it.uid() == before.uid())
            else {
                continue;
            };
            if !view.is_foreseen(&surge.target) && !count_is_set_by(&live, &[manager]) {
                continue;
            }
            if live["spec"]["replicas"] == 2 {
                changes.extend(self.scale(&live, 1, "once its old pod has gone").await?);
            } else if !view.is_preview() {
                // Helm would refuse to change a count that it no longer owns.
                let owners = Ownership::returned(&live, before, &Ownership::of(after), manager);
                let change = Change::ownership(&surge.target, &live, &owners, manager);
                changes.extend(change.map(|change| change.within(&self.scope)));
            }
        }
        // A surge that has ended leaves nothing to undo.
        Ok(changes.into_iter().map(|change| change.with_purpose(Purpose::NoUndo)).collect())
    }

    async fn scale(&self, live: &Object, replicas: u8, reason: &str) -> Checked<Option<Change>> {
        let (target, patch) =
            (deployments().reference(live), json!({"spec": {"replicas": replicas}}));
        let change = self.cx.view.propose_merge(&target, live, patch, self.cx.manager).await?;
        Ok(change.map(|change| change.within(&self.scope).because(reason)))
    }
}
