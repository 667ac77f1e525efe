//! Checks whole objects: who owns them, what they would hold twice, and what could vanish later.

use serde_json::Value;

use super::{Adopted, Review};
use crate::clients::helm::Release;
use crate::clients::helm::recipe::KEEP;
use crate::clients::k8s;
use crate::engine::View;
use crate::error::Result;
use crate::features::addons::keeper::Keeper;
use crate::features::helm::adopt::replace::REPLACE;
use crate::features::helm::codes::{
    HELM_CRD_IN_RELEASE, HELM_DUPLICATE_CONTAINER, HELM_EKS_ADD_ON, HELM_FRESH_INSTALL,
    HELM_GITOPS_OWNED, HELM_LIVE_ONLY, HELM_OTHER_RELEASE, HELM_RESTART, HELM_STILL_LISTED,
};
use crate::features::helm::extras;
use crate::model::finding::Finding;
use crate::model::object::container::image_parts;
use crate::model::object::provenance::{ManagingTool, has_eks_marks, managing_tool};
use crate::model::object::{FieldPath, Object, Resource, Segment, items, text};
use crate::support::text::some_of;

/// Returns the other release that owns an object, if that release still exists.
pub(in crate::features::helm::adopt) async fn taken_from(
    view: &View,
    object: &Object,
    ours: &Release,
) -> Result<Option<Release>> {
    let Some(claiming) = Release::claiming(object) else { return Ok(None) };
    let in_secrets = (claiming != *ours).then(|| claiming.records());
    for records in in_secrets.into_iter().chain([claiming.config_map_records()]) {
        if !view.list(&records.metadata_only()).await?.is_empty() {
            return Ok(Some(claiming));
        }
    }
    Ok(None)
}

pub(super) async fn blockers(review: &Review<'_>) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let from_eks = how_to_take_from_eks(review).await;
    for adopted @ Adopted { target, original, .. } in &review.adopted {
        if let Some(other) = taken_from(review.view, original, &review.step.release).await? {
            let remedy = "take it out of that release first, or out of this chart";
            findings.push(Finding::new(
                HELM_OTHER_RELEASE,
                *target,
                format!("it belongs to {other}"),
                remedy,
            ));
            let cause = format!(
                "{other} will still list it, and `helm uninstall` of that release would delete it"
            );
            let remedy = format!("it gets `{KEEP}: keep`, so upgrade that release without it next");
            findings.push(Finding::new(HELM_STILL_LISTED, *target, cause, remedy));
        }
        if let Some((managing_tool, evidence)) = managing_tool(original) {
            let cause = format!(
                "{} keeps it, going by {evidence}, and would revert or delete it",
                managing_tool.name()
            );
            findings.extend(match managing_tool {
                ManagingTool::EksAddOn => (from_eks.as_ref()).map(|remedy| {
                    Finding::new(HELM_EKS_ADD_ON, *target, cause, remedy).in_group("objects")
                }),
                _ => Some(Finding::new(
                    HELM_GITOPS_OWNED,
                    *target,
                    cause,
                    "first take it out of that tool, without pruning, then accept this",
                )),
            });
        }
        findings.extend(duplicated_containers(adopted));
    }
    Ok(findings)
}

/// Returns `None` unless an add-on may still keep the chart's objects.
async fn how_to_take_from_eks(review: &Review<'_>) -> Option<String> {
    let originals = review.adopted.iter().map(|adopted| &adopted.original);
    let marked: Vec<_> = originals.filter(|it| has_eks_marks(it)).collect();
    if marked.is_empty() { None } else { Keeper::of(review.view, &marked).await.remedy() }
}

/// Reports containers that would run twice: they merge by name, and the chart uses another name.
fn duplicated_containers(adopted: &Adopted<'_>) -> Vec<Finding> {
    let Some(pod) = adopted.target.resource.pod_spec() else { return Vec::new() };
    let mut findings = Vec::new();
    for list in ["containers", "initContainers"].map(|list| pod.join(Segment::Field(list.into()))) {
        let [live, rendered, merged] =
            [&*adopted.original, &adopted.document.body, adopted.predicted]
                .map(|o| list.get(o).map_or(&[][..], items));
        let among = |all: &[Value], container: &Value| {
            all.iter().any(|other| other["name"] == container["name"])
        };
        let program = |container: &Value| {
            image_parts(text(&container["image"])).0.rsplit('/').next().map(str::to_owned)
        };
        let all_new = !rendered.iter().any(|container| among(live, container));
        for old in live.iter().filter(|old| !among(rendered, old) && among(merged, old)) {
            let Some(new) = rendered
                .iter()
                .find(|new| !among(live, new) && (all_new || program(new) == program(old)))
            else {
                continue;
            };
            let cause = format!(
                "the chart calls its container `{}`, so each pod would run both",
                text(&new["name"])
            );
            let subject = adopted.target.field(&list.join(Segment::item("name", old)));
            findings.push(Finding::new(
                HELM_DUPLICATE_CONTAINER,
                subject,
                cause,
                format!("give the two the same name first, or {REPLACE}"),
            ));
        }
    }
    findings
}

pub(super) async fn warnings(review: &Review<'_>) -> Vec<Finding> {
    let release = &review.step.release;
    if review.adopted.is_empty() {
        let cause = "none of the chart's objects is there, so this installs and adopts nothing";
        return vec![Finding::new(
            HELM_FRESH_INSTALL,
            release,
            cause,
            "if that is a surprise, check `release` and `namespace`",
        )];
    }
    let mut findings: Vec<_> = k8s::each(&review.adopted, |adopted| live_only(review, adopted))
        .await
        .into_iter()
        .flatten()
        .collect();
    for adopted @ Adopted { target, document, .. } in &review.adopted {
        if adopted.restarts_pods() {
            let changed = adopted.fields();
            let fields = changed
                .iter()
                .filter(|field| field.path.is_under(&["spec", "template"]))
                .map(|field| FieldPath(field.path.0[2..].to_vec()));
            let cause = if adopted.is_recreated {
                "it is made again, and its pods will be replaced".to_owned()
            } else {
                format!("its pods will be replaced, because of {}", some_of(fields, 3))
            };
            findings.push(Finding::new(
                HELM_RESTART,
                *target,
                cause,
                "to adopt without a restart, make the pod template the same",
            ));
        }
        if target.resource == Resource::definitions()
            && document.body["metadata"]["annotations"][KEEP] != "keep"
        {
            let cause = "it becomes part of the release, so `helm uninstall` would delete it and every object of its kind";
            findings.push(Finding::new(
                HELM_CRD_IN_RELEASE,
                *target,
                cause,
                "look for a value that keeps CRDs, or leaves them out",
            ));
        }
    }
    findings
}

/// Reports fields that survive the install only because Helm does not know of them.
async fn live_only(review: &Review<'_>, adopted: &Adopted<'_>) -> Option<Finding> {
    let Adopted { target, document, effect, predicted, .. } = adopted;
    let live = effect.before.as_ref()?;
    let body = review.step.release.stamp(document.body_for(target));
    let cause =
        extras::live_only(review.view, target, [live, predicted], ("the chart", body)).await?;
    let remedy = "they survive now, but a forced upgrade, `kubectl apply` or a GitOps sync can drop them; put them in the values";
    Some(Finding::new(HELM_LIVE_ONLY, *target, cause, remedy))
}
