//! What a drain does with each pod, and what evicting it would cost.

use k8s_openapi::api::core::v1::Volume;

use super::DrainContext;
use super::job::AfterEviction;
use super::pods::{self, Pod};
use super::workload::{Workload, Workloads};
use crate::features::nodes::codes::{
    DRAIN_BARE_POD, DRAIN_DO_NOT_DISRUPT, DRAIN_LOCAL_DATA, DRAIN_RUNNING_JOB, DRAIN_SINGLE_REPLICA,
};
use crate::model::finding::{Code, Finding};
use crate::model::object::Object;
use crate::model::object::health::is_ready;
use crate::support::text::some_of;

/// The annotation in which a pod names the volumes whose content it can do without.
const SPARE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Returns the annotation by which a pod asks autoscalers to leave it running.
pub fn request_to_stay(pod: &Object) -> Option<&'static str> {
    let karpenter = ["karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict"];
    let asks = |key: &&str| pod.annotation(key).is_some_and(|value| value != "false");
    let autoscaler = (pod.annotation(SAFE_TO_EVICT) == Some("false")).then_some(SAFE_TO_EVICT);
    karpenter.into_iter().find(asks).or(autoscaler)
}

fn is_safe_to_evict(pod: &Object) -> bool {
    pod.annotation(SAFE_TO_EVICT) == Some("true")
}

/// Reports a Job's pod that has work to lose. Unless that is accepted, the pod is left to finish.
pub fn running_job(pod: &Pod, workloads: &Workloads) -> Option<Finding> {
    let cause = match workloads.of(pod)?.job.as_ref()?.after_eviction(pod) {
        _ if is_safe_to_evict(pod) => return None,
        AfterEviction::Expected => return None,
        AfterEviction::Retried => "it is running, and would have to start again",
        AfterEviction::Failed(_) => "it is running, and would fail for good",
    };
    let remedy = format!(
        "the drain waits until it has finished; to evict it instead, accept `{DRAIN_RUNNING_JOB}`"
    );
    Some(Finding::new(DRAIN_RUNNING_JOB, workloads.name_of(pod), cause, remedy))
}

pub fn is_left_to_finish(cx: &DrainContext<'_>, pod: &Pod, workloads: &Workloads) -> bool {
    running_job(pod, workloads).is_some_and(|finding| !finding.is_accepted_by(&cx.accept))
}

/// Reports what evicting this pod would cost. Each cause is a group, so one line accepts it.
pub fn of(pod: &Pod, workloads: &Workloads) -> Vec<Finding> {
    let workload = workloads.of(pod);
    let losses = [lost_work(pod, workload), unwanted_eviction(pod), gap(pod, workload)];
    let finding = |Loss { code, group, cause, remedy }| {
        Finding::new(code, workloads.name_of(pod), cause, remedy).in_group(group)
    };
    losses.into_iter().flatten().chain(lost_data(pod)).map(finding).collect()
}

struct Loss {
    code: Code,
    group: &'static str,
    cause: String,
    remedy: &'static str,
}

fn lost_work(pod: &Pod, workload: Option<&Workload>) -> Option<Loss> {
    let job = workload.and_then(|workload| workload.job.as_ref());
    let (group, cause, remedy) = match job.map(|job| job.after_eviction(pod)) {
        Some(AfterEviction::Failed(why)) => (
            "last-try",
            format!("{why}, so an eviction fails the Job for good"),
            "let the Job finish, or accept losing its work",
        ),
        None if pod.controller_reference().is_none() => (
            "no-controller",
            "it has no controller, so nothing would replace it".to_owned(),
            "move its work elsewhere and delete it, or accept losing it",
        ),
        None if !pods::is_service(pod) && !is_safe_to_evict(pod) => (
            "runs-once",
            "its pod runs only once, and its controller may not make another".to_owned(),
            "let it finish, or accept losing its work",
        ),
        _ => return None,
    };
    Some(Loss { code: DRAIN_BARE_POD, group, cause, remedy })
}

fn unwanted_eviction(pod: &Pod) -> Option<Loss> {
    request_to_stay(pod).map(|key| Loss {
        code: DRAIN_DO_NOT_DISRUPT,
        group: "annotated",
        cause: format!("its pod asks to be left running, with {key}"),
        remedy: "ask its owners, who can move it or take the annotation off",
    })
}

fn gap(pod: &Pod, workload: Option<&Workload>) -> Option<Loss> {
    let alone = workload.filter(|it| it.replicas() == Some(1))?;
    if !pods::is_service(pod) || !is_ready(pod) || alone.will_surge {
        return None;
    }
    let cause = "it has one replica, so it is down until the replacement is ready";
    let (cause, remedy) = match &alone.why_no_surge {
        Some(why) => (
            format!("{cause}; it cannot surge, as {why}"),
            "scale it to two first, or accept the gap",
        ),
        None => (
            cause.to_owned(),
            "scale it to two first, set `surge: true` for a Deployment, or accept the gap",
        ),
    };
    Some(Loss { code: DRAIN_SINGLE_REPLICA, group: "one-pod", cause, remedy })
}

fn lost_data(pod: &Pod) -> impl Iterator<Item = Loss> {
    let spare = pod.annotation(SPARE_VOLUMES).unwrap_or_default();
    let is_spare =
        |name: &str| is_safe_to_evict(pod) || spare.split(',').any(|it| it.trim() == name);
    let loss = |group, fate: &str, remedy, is_such: &dyn Fn(&Volume) -> bool| {
        let volumes = pod.volumes().filter(|volume| is_such(volume) && !is_spare(&volume.name));
        let names = some_of(volumes.map(|volume| &volume.name), 3);
        let cause = format!("an eviction {fate} {names}");
        (!names.is_empty()).then_some(Loss { code: DRAIN_LOCAL_DATA, group, cause, remedy })
    };
    let scratch = "accept this if that is only scratch space";
    let losses = [
        loss("empty-dir", "deletes what is in its emptyDir", scratch, &|it| it.empty_dir.is_some()),
        loss("ephemeral", "deletes its ephemeral volume", scratch, &|it| it.ephemeral.is_some()),
        loss(
            "host-path",
            "leaves on the node what it has written to the hostPath",
            "copy that off the node, or accept this if the pod can do without it",
            &|it| writes_to_node(pod, it),
        ),
    ];
    losses.into_iter().flatten()
}

fn writes_to_node(pod: &Pod, volume: &Volume) -> bool {
    let holds_data = |kind: Option<&str>| !matches!(kind, Some("Socket" | "CharDevice"));
    let mut mounts =
        pod.containers().flat_map(|container| container.volume_mounts.iter().flatten());
    volume.host_path.as_ref().is_some_and(|path| holds_data(path.type_.as_deref()))
        && mounts.any(|mount| mount.name == volume.name && mount.read_only != Some(true))
}
