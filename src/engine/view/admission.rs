//! Tries a workload's next pod in a dry run, before any of its pods is restarted or evicted.
//!
//! The server accepts a workload whose pods it would refuse, and its old pods then go for good.

use std::collections::HashSet;

use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use serde_json::{Value, json};

use super::View;
use crate::clients::k8s::{self, ApiError, Method, Request, Right, RightsLog, WriteError};
use crate::engine::codes::{POD_REFUSED, POD_UNCHECKED};
use crate::engine::{Action, Change, Effect};
use crate::error::Result;
use crate::model::finding::Finding;
use crate::model::object::Segment;
use crate::model::object::config::{as_workload, pod_spec};
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, items, quantity, text};

/// An object with a pod template.
struct Maker {
    target: ObjectRef,
    object: Object,
    start: Start,
}

/// How its next pod relates to the present ones.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    /// An old pod goes first, and makes room for it.
    AfterOld,
    /// No old pod goes until it is ready.
    BeforeOld,
    /// It is one more, so nothing is lost if it is refused.
    InAddition,
}

impl View {
    /// Finds the workloads whose pods these changes stop, and whose new pods would be refused.
    pub async fn check_new_pods(&self, changes: &[Change]) -> Result<Vec<Finding>> {
        if self.is_read_only {
            return Ok(Vec::new());
        }
        let effects = || changes.iter().flat_map(|change| &change.effects);
        let mut makers: Vec<_> = effects().filter_map(restarted).collect();
        let mut controllers = HashSet::new();
        let evicted = changes.iter().filter_map(evicted_pod);
        let samples = evicted.filter(|pod| controllers.insert((pod.namespace(), pod.controller())));
        for maker in k8s::each(Vec::from_iter(samples), |pod| self.maker_of(pod)).await {
            makers.extend(maker?);
        }
        let made: HashSet<_> =
            effects().filter(|it| it.before.is_none()).map(|it| &it.target).collect();
        let findings = k8s::each(&makers, |maker| self.try_pod(maker, &made)).await;
        findings.into_iter().filter_map(Result::transpose).collect()
    }

    async fn maker_of(&self, pod: &Object) -> Result<Option<Maker>> {
        let place = Resource::pods().reference(pod);
        let Some(reference) = pod.controller_reference() else { return Ok(None) };
        let owner = self.owner(&place, reference).await?;
        let object =
            match owner.filter(|it| it["spec"]["template"]["spec"]["containers"].is_array()) {
                Some(owner) => owner,
                None => match self.get_live(&place).await? {
                    Some(pod) => as_workload(&pod),
                    None => return Ok(None),
                },
            };
        // A Deployment's name outlasts that of its ReplicaSet, so it suits an `accept` line better.
        let named = object.owner_references().first().filter(|_| reference["kind"] == "ReplicaSet");
        let named = named.unwrap_or(reference);
        let kind = Resource::custom(text(&named["apiVersion"]), text(&named["kind"]), "");
        Ok(Some(Maker {
            target: kind.named(pod.namespace(), text(&named["name"])),
            object,
            start: Start::AfterOld,
        }))
    }

    async fn try_pod(&self, maker: &Maker, made: &HashSet<&ObjectRef>) -> Result<Option<Finding>> {
        let Maker { target, .. } = maker;
        if let Some(log) = self.rights_log.as_ref().filter(|_| maker.start != Start::InAddition) {
            log.add(
                vec![Right::on_all("create", &Resource::pods(), target.namespace.as_deref())],
                false,
            );
        }
        let is_to_come = |other: &ObjectRef| made.contains(other) || self.is_pending(other);
        let Some(error) = self.refusal_of_pod(target, &maker.object, is_to_come).await else {
            return self.under_new_level(maker).await;
        };
        let reason = &error.message;
        if maker.start == Start::InAddition && !is_by_policy(&error) {
            return Ok(None);
        }
        if error.is_unauthorized() || error.lacks_dry_run() {
            let cause = format!("whether its new pods would be admitted is not known: {reason}");
            let remedy = "grant `create` on pods, which is used for a dry run only";
            Ok(Some(Finding::new(POD_UNCHECKED, target, cause, remedy).in_group("all")))
        } else if error.exceeds_quota() && maker.start == Start::AfterOld && !is_over_quota(&error)
        {
            Ok(None)
        } else if error.is_refusal() || error.is_invalid() {
            let cause = format!("the server would refuse its new pods: {reason}");
            Ok(Some(Finding::new(POD_REFUSED, target, cause, REMEDY)))
        } else {
            Err(error.into())
        }
    }

    /// Says why a workload's pods would not be admitted whatever else the plan does, if that is known.
    pub async fn policy_against_pods_of(
        &self,
        target: &ObjectRef,
        workload: &Object,
    ) -> Option<String> {
        self.refusal_of_pod(target, workload, |_| true)
            .await
            .filter(is_by_policy)
            .map(|error| error.message)
    }

    async fn refusal_of_pod(
        &self,
        target: &ObjectRef,
        maker: &Object,
        is_to_come: impl Fn(&ObjectRef) -> bool,
    ) -> Option<ApiError> {
        let name = format!("migrate-trial-{}", &uuid::Uuid::new_v4().simple().to_string()[..8]);
        let place = Resource::pods().named(target.namespace.as_deref(), &name);
        let request =
            Request::new(Method::Post, &place, pod_of(maker, &place, is_to_come), "migrate");
        // A refusal here is not logged, since the plan itself does not need this right.
        let reader = self.reader.logging_rights(&RightsLog::default());
        let Err(WriteError::Failed(mut error)) = reader.dry_run(&request.lenient(), None).await
        else {
            return None;
        };
        error.message = error
            .message
            .replace(&format!("pods \"{name}\" is forbidden: "), "")
            .replace(&name, &target.name);
        Some(error)
    }

    /// Judges by what the server said of a Pod Security level that an earlier step sets. It names
    /// one running pod for each kind of violation.
    async fn under_new_level(
        &self,
        Maker { target, object, .. }: &Maker,
    ) -> Result<Option<Finding>> {
        let changes = target.parent_namespace().map(|it| self.foreseen(&it)).unwrap_or_default();
        let sets_level = |it: &&Effect| {
            it.paths().contains(&FieldPath::label("pod-security.kubernetes.io/enforce"))
        };
        let said = changes.iter().rfind(sets_level).map(|it| &it.warnings[..]).unwrap_or_default();
        if said.is_empty() {
            return Ok(None);
        }
        let live = self.get_live(target).await.ok().flatten();
        let is_as_running = live.is_some_and(|live| pod_spec(&live) == pod_spec(object));
        let own = said
            .iter()
            .find(|line| is_as_running && line.starts_with(&format!("{}-", target.name)));
        let finding = |cause| Finding::new(POD_REFUSED, target, cause, REMEDY);
        Ok(Some(match own {
            Some(line) => {
                finding(format!("its pods violate the level that an earlier step sets: {line}"))
                    .in_group("new-level")
            }
            None => finding(
                "its new pods can be tried only once its namespace has the new level".to_owned(),
            ),
        }))
    }
}

const REMEDY: &str = "make the pod template satisfy that, in this step or an earlier one";

/// Whether the pod itself is refused, as opposed to this user, or for lack of room or of a webhook.
fn is_by_policy(error: &ApiError) -> bool {
    error.is_refusal()
        && !(error.is_unauthorized()
            || error.exceeds_quota()
            || error.is_webhook_down()
            || error.lacks_dry_run())
}

fn restarted(effect: &Effect) -> Option<Maker> {
    let object = effect
        .after
        .clone()
        .filter(|it| effect.target.resource.is_workload() && it["spec"]["replicas"] != 0)?;
    let spec = &object["spec"];
    let had = effect.before.as_ref().map(|before| before["spec"]["replicas"].as_i64());
    let spare = &spec["strategy"]["rollingUpdate"]["maxUnavailable"];
    let percent = text(spare).strip_suffix('%').and_then(|it| it.parse::<i64>().ok());
    let spare =
        percent.zip(spec["replicas"].as_i64()).map(|(it, all)| it * all / 100).or(spare.as_i64());
    let start = match (effect.restarts_pods(), had) {
        (true, Some(_)) if spare == Some(0) => Start::BeforeOld,
        (true, _) => Start::AfterOld,
        (false, Some(had)) if had < spec["replicas"].as_i64() => Start::InAddition,
        (false, _) => return None,
    };
    Some(Maker { target: effect.target.clone(), object, start })
}

fn evicted_pod(change: &Change) -> Option<&Object> {
    let evicts = matches!(change.action, Action::Write(Request { method: Method::Evict, .. }));
    change.effects.first()?.before.as_ref().filter(|_| evicts)
}

/// Builds the pod that a controller would, without its references to objects that are to come.
fn pod_of(maker: &Object, place: &ObjectRef, is_to_come: impl Fn(&ObjectRef) -> bool) -> Value {
    let template = &maker["spec"]["template"];
    let mut spec = template["spec"].clone();
    let references = [
        (Resource::service_accounts(), "serviceAccountName"),
        (Resource::service_accounts(), "serviceAccount"),
        (Resource::of::<PriorityClass>(), "priorityClassName"),
        (Resource::of::<RuntimeClass>(), "runtimeClassName"),
    ];
    for (kind, field) in references {
        if is_to_come(&kind.named(place.namespace.as_deref(), text(&spec[field]))) {
            FieldPath::of([field]).set(&mut spec, None);
        }
    }
    for claim in items(&maker["spec"]["volumeClaimTemplates"]) {
        let name = &claim["metadata"]["name"];
        let volume = json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        FieldPath::of(["volumes"])
            .join(Segment::item("name", &volume))
            .set(&mut spec, Some(volume));
    }
    let metadata = &template["metadata"];
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": place.name, "namespace": place.namespace, "labels": metadata["labels"], "annotations": metadata["annotations"]},
        "spec": spec,
    })
}

/// Whether more than a quota allows is in use already, so that a pod which goes is not replaced.
fn is_over_quota(error: &ApiError) -> bool {
    let amounts = |label: &str| {
        let list = error.message.split_once(label).map_or("", |(_, rest)| rest);
        let pairs = list.split(", ").next().unwrap_or_default().split(',');
        pairs.map(|pair| pair.split_once('=').and_then(|(_, amount)| quantity::parse(amount)))
    };
    amounts("used: ").zip(amounts("limited: ")).any(|(used, limit)| used > limit)
}
