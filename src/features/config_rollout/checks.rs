//! Finds what would stop a change of the pod template from producing new, running pods.

use k8s_openapi::api::apps::v1::{DeploymentSpec, StatefulSetSpec};

use super::codes::{CONFIG_ALREADY_FAILING, CONFIG_ANNOTATION_OWNED, CONFIG_PODS_KEPT};
use super::workload::Workload;
use crate::engine::View;
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::FieldPath;
use crate::model::object::health::{Progress, not_ready_reason};
use crate::model::object::ownership::{is_ours, owners};
use crate::support::text::some_of;

/// Reports a setting that keeps old pods running after their template changes.
pub fn keeps_pods(workload: &Workload) -> Result<Option<Finding>> {
    // A DaemonSet's strategy has the fields of a StatefulSet's that matter here.
    let strategy = workload.object.spec::<StatefulSetSpec>()?.update_strategy.unwrap_or_default();
    let partition = strategy.rolling_update.and_then(|it| it.partition).unwrap_or(0);
    let (cause, remedy) = if workload.is_scaled_to_zero() {
        return Ok(None);
    } else if workload.object.spec::<DeploymentSpec>()?.paused == Some(true) {
        let remedy = format!("`kubectl rollout resume {}`", workload.target.for_kubectl());
        ("it is paused, so its pods keep".to_owned(), remedy)
    } else if strategy.type_.as_deref() == Some("OnDelete") {
        let remedy = "switch it to RollingUpdate, or delete its pods yourself afterwards";
        ("its update strategy is OnDelete, so its pods keep".to_owned(), remedy.to_owned())
    } else if partition > 0 {
        let remedy = "set `spec.updateStrategy.rollingUpdate.partition` to 0";
        (format!("its pods below the partition, {partition}, keep"), remedy.to_owned())
    } else {
        return Ok(None);
    };
    let cause = format!("{cause} the configuration that they started with");
    Ok(Some(Finding::new(CONFIG_PODS_KEPT, &workload.target, cause, remedy)))
}

/// Whether some pods were made from an earlier template.
pub fn has_old_pods(workload: &Workload) -> bool {
    let status = &workload.object["status"];
    let number = |fields: [&str; 2]| fields.iter().find_map(|field| status[field].as_i64());
    status["observedGeneration"] != workload.object["metadata"]["generation"]
        || number(["updatedReplicas", "updatedNumberScheduled"]).unwrap_or(0)
            < number(["replicas", "currentNumberScheduled"]).unwrap_or(0)
}

/// Reports a workload that is already failing before this step changes it.
pub async fn already_failing(view: &View, workload: &Workload) -> Result<Option<Finding>> {
    let Workload { target, object, .. } = workload;
    let progress = workload.progress();
    if progress == Progress::Met || view.is_foreseen(target) {
        return Ok(None);
    }
    let pods = view.unready_pods(target).await?;
    let mut troubles = pods.iter().filter_map(not_ready_reason);
    let trouble = match (troubles.find(|trouble| !trouble.contains("ContainerCreating")), progress)
    {
        (Some(trouble), _) | (None, Progress::Failed(trouble)) => trouble,
        _ => return Ok(None),
    };
    let is_ordered = object["spec"]["podManagementPolicy"] == "OrderedReady";
    Ok(Some(if is_ordered {
        let cause = format!("a StatefulSet replaces no pod while one is not ready: {trouble}");
        let remedy = "repair that pod; if the new configuration is the repair, accept this and delete the pod";
        Finding::new(CONFIG_PODS_KEPT, target, cause, remedy)
    } else {
        let remedy = "unless the new configuration is the repair, the rollout will not finish";
        Finding::new(
            CONFIG_ALREADY_FAILING,
            target,
            format!("it is failing now: {trouble}"),
            remedy,
        )
    }))
}

/// Reports another writer of the annotation, which would restart the pods by restoring its value.
pub fn annotation_conflict(workload: &Workload, annotation: &FieldPath) -> Option<Finding> {
    annotation.get(&workload.object)?;
    let mut others = owners(&workload.object, annotation);
    others.retain(|owner| !is_ours(owner));
    let subject = workload.target.field(annotation);
    if others.iter().any(|owner| owner.eq_ignore_ascii_case(crate::clients::helm::MANAGER)) {
        let cause = "a chart renders this annotation: Helm 3 would put its value back and restart the pods, and Helm 4 would refuse the next upgrade";
        let remedy = "choose another `annotation`, or take this one out of the chart";
        return Some(Finding::new(CONFIG_ANNOTATION_OWNED, subject, cause, remedy));
    }
    (!others.is_empty()).then(|| {
        let cause =
            format!("{} set this annotation, and may put its value back", some_of(others, 2));
        let remedy = "stop setting it there, or the pods will restart again";
        Finding::new(CONFIG_ANNOTATION_OWNED, subject, cause, remedy).into_warning()
    })
}
