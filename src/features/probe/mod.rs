//! `probe`: short-lived pods that must succeed, or must fail.
//!
//! Deleting a pod records its result, because the journal saves what it deletes. So the step needs
//! no state of its own, and cleans up before it reports the result.

mod codes;
mod pod;
mod verdict;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::clients::command::shown_line;
use crate::clients::k8s::{self, Method, Query, Request, Right};
use crate::engine::codes::OBJECT_REFUSED;
use crate::engine::{
    Change, Compile, CompileContext, Context, Decision, Feature, Purpose, Role, Step, StepKind,
    Verb, Wait,
};
use crate::error::Result;
use crate::model::finding::CheckError;
use crate::model::finding::{Checked, Finding};
use crate::model::object::health::{Condition, Progress};
use crate::model::object::{FieldPath, Name, Object, ObjectRef, Resource, Selector};
use crate::support::text::count;
use crate::support::timeout::Timeout;
use codes::PROBE_NO_NODES;
use verdict::Expect;

pub const FEATURE: Feature = Feature {
    steps: &[StepKind::of::<Spec>("probe", Role::Other)],
    findings: codes::ALL,
    ..Feature::EMPTY
};

const DEFAULT_POD_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs check pods in the cluster, and removes them again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    image: String,
    /// The program and its arguments. No shell is involved unless you name one.
    command: Vec<String>,
    namespace: Name,
    /// Only nodes with these labels.
    #[serde(default)]
    node_selector: BTreeMap<String, String>,
    /// One pod on each node, whatever its taints, in place of one anywhere.
    #[serde(default)]
    every_node: bool,
    /// Folders of the node, mounted read-only at the same path.
    #[serde(default)]
    host_paths: Vec<String>,
    /// `success` or `failure`.
    #[serde(default)]
    expect: Expect,
    /// Labels for the pods, such as those that a network policy selects.
    #[serde(default)]
    labels: BTreeMap<String, String>,
    /// How long a pod may take to start and finish. The default is `2m`.
    pod_timeout: Option<Timeout>,
    /// Run on every apply, even if it has passed and nothing has changed.
    #[serde(default)]
    always: bool,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        if self.command.is_empty() {
            return Err(cx.error(
                "command",
                "the command is empty",
                "write it as `[program, argument]`",
            ));
        }
        let is_folder = |path: &String| {
            path.starts_with('/') && !path.trim_matches('/').is_empty() && !path.contains("..")
        };
        if let Some(path) = self.host_paths.iter().find(|path| !is_folder(path)) {
            return Err(cx.error(
                "hostPaths",
                format!("`{path}` cannot be mounted"),
                "give an absolute folder other than `/`",
            ));
        }
        Ok(Box::new(self))
    }
}

/// One pod that has to give a result.
struct PlannedPod {
    target: ObjectRef,
    node: Option<String>,
}

#[async_trait(?Send)]
impl Step for Spec {
    fn rights(&self) -> Vec<Right> {
        let on_pods = |verb| Right::on_all(verb, &Resource::pods(), Some(&self.namespace));
        let nodes = self.every_node.then(|| Right::on_all("list", &Resource::nodes(), None));
        let events = Right::on_all("list", &Resource::events(), Some(&self.namespace));
        let pods = ["get", "list", "create", "delete"].map(on_pods);
        pods.into_iter().chain([on_pods("get").within("log"), events]).chain(nodes).collect()
    }

    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let pods = self.pods(cx).await?;
        if pods.is_empty() && cx.view.is_up_to_date() && !self.always {
            return Ok(Decision::done(
                "it has passed, and nothing that it needs has changed since",
            ));
        }
        let planned_pods = self.planned_pods(cx).await?;
        let mut decision = Decision::done(format!(
            "`{}` in {} must {}",
            shown_line(&self.command),
            count(planned_pods.len(), "pod"),
            self.expect.verb()
        ));
        if pods.iter().any(|pod| cx.view.is_foreseen(&Resource::pods().reference(pod))) {
            return Ok(decision);
        }
        let record = ProbeHistory::of(cx, self.expect);
        if !pods.is_empty() {
            self.collect(cx, &pods, &record, &mut decision).await?;
            return Ok(decision);
        }
        let open =
            planned_pods.iter().filter(|planned| !record.results.contains_key(&planned.target));
        for change in k8s::each(open, |planned| self.start(cx, planned)).await {
            let change = decision.collect_finding(change)?;
            decision.changes.extend(change);
        }
        if !decision.has_work() && decision.findings.is_empty() {
            let results =
                planned_pods.iter().filter_map(|planned| record.results.get(&planned.target));
            decision.findings.extend(results.filter_map(|pod| self.expect.judge(pod)));
            decision.summary = format!(
                "{} of {} did as expected",
                planned_pods.len() - decision.findings.len(),
                count(planned_pods.len(), "pod")
            );
        }
        Ok(decision)
    }
}

/// What the journal says about this step's pods.
struct ProbeHistory {
    started: HashMap<String, Timestamp>,
    /// A pass counts for the whole run, but a failure only for one attempt, so a resume retries.
    results: HashMap<ObjectRef, Object>,
}

impl ProbeHistory {
    fn of(cx: &Context<'_>, expect: Expect) -> Self {
        let mut record = Self { started: HashMap::new(), results: HashMap::new() };
        for (at, effect) in
            cx.own_effects().into_iter().filter(|(_, effect)| !effect.is_unconfirmed)
        {
            let verb = effect.verb();
            let target = effect.target;
            let Some(pod) = effect.after.or(effect.before).filter(|pod| pod::is_current(cx, pod))
            else {
                continue;
            };
            let is_recent =
                record.started.get(pod.uid()).is_some_and(|started| *started >= cx.attempt.started);
            if verb == Verb::Create {
                record.started.insert(pod.uid().to_owned(), at);
            } else if is_recent || expect.judge(&pod).is_none() {
                record.results.insert(target, pod);
            }
        }
        record
    }
}

impl Spec {
    /// Lists the step's pods, including those in a namespace that the step used earlier.
    async fn pods(&self, cx: &Context<'_>) -> Result<Vec<Object>> {
        let earlier =
            cx.own_effects().into_iter().filter_map(|(_, effect)| effect.target.namespace);
        let namespaces: BTreeSet<_> = earlier.chain([self.namespace.to_string()]).collect();
        let selector = Selector::equals([(pod::LABEL, pod::label_value(cx).as_str())]);
        let mut pods = Vec::new();
        for namespace in &namespaces {
            pods.extend(
                cx.view
                    .list(
                        &Query::new(&Resource::pods(), Some(namespace)).selecting(selector.clone()),
                    )
                    .await?,
            );
        }
        Ok(pods)
    }

    async fn planned_pods(&self, cx: &Context<'_>) -> Checked<Vec<PlannedPod>> {
        let planned = |node: Option<&str>| PlannedPod {
            target: Resource::pods().named(Some(&self.namespace), &pod::name(cx, node)),
            node: node.map(str::to_owned),
        };
        if !self.every_node {
            return Ok(vec![planned(None)]);
        }
        let selector = Selector::equals(
            self.node_selector.iter().map(|(key, value)| (key.as_str(), value.as_str())),
        );
        let nodes = cx
            .view
            .list(&Query::new(&Resource::nodes(), None).selecting(selector).metadata_only())
            .await?;
        if nodes.is_empty() {
            return Err(Finding::new(
                PROBE_NO_NODES,
                cx.step,
                "no node matches, so nothing would be checked",
                "correct `nodeSelector`",
            )
            .into());
        }
        Ok(nodes.iter().map(|node| planned(Some(node.name()))).collect())
    }

    /// Returns how long a pod may take. Part of the step's timeout is reserved for cleanup.
    fn pod_timeout(&self, cx: &Context<'_>) -> Duration {
        self.pod_timeout
            .as_ref()
            .map_or(DEFAULT_POD_TIMEOUT, |timeout| timeout.0)
            .min(cx.timeout.mul_f32(0.75))
    }

    async fn start(&self, cx: &Context<'_>, planned: &PlannedPod) -> Checked<Change> {
        let request = |pod| Request::new(Method::Post, &planned.target, pod, cx.manager());
        let mut pod = self.pod(cx, planned);
        let change = match cx.view.predict(request(pod.clone()), None).await {
            Err(CheckError::Finding(refusal)) if refusal.code == OBJECT_REFUSED => {
                pod::restrict(&mut pod);
                cx.view.predict(request(pod), None).await
            }
            predicted => predicted,
        };
        Ok(change?.with_purpose(Purpose::Transient))
    }

    /// Removes the pods that have ended, or are from an earlier attempt, and waits for the rest.
    async fn collect(
        &self,
        cx: &Context<'_>,
        pods: &[Object],
        record: &ProbeHistory,
        decision: &mut Decision,
    ) -> Checked<()> {
        let mut ended = Vec::new();
        for pod in pods {
            let target = Resource::pods().reference(pod);
            let started =
                record.started.get(pod.uid()).filter(|started| **started >= cx.attempt.started);
            let finished = started
                .and_then(|at| at.checked_add(self.pod_timeout(cx)).ok())
                .map(|by| Condition::Finished { container: pod::CONTAINER, by });
            match finished.filter(|finished| finished.check(Some(pod)) != Progress::Met) {
                _ if pod.is_terminating() => decision.waits.push(Wait::gone(&target, pod)),
                Some(finished) => decision.waits.push(Wait::new(&target, finished)),
                None => ended.push((target, pod)),
            }
        }
        for change in k8s::each(&ended, |(target, pod)| self.remove(cx, target, pod)).await {
            decision.changes.push(change?);
        }
        Ok(())
    }

    async fn remove(&self, cx: &Context<'_>, target: &ObjectRef, pod: &Object) -> Checked<Change> {
        let mut change = cx
            .view
            .propose_delete(target, pod, cx.manager())
            .await?
            .with_purpose(Purpose::Transient);
        if self.expect.judge(pod).is_some() {
            let output = verdict::output(cx.view, target, pod).await;
            // The output goes in the status, so that the saved content still matches the live pod.
            let saved = pod.with(&FieldPath::of(["status", verdict::OUTPUT]), Some(output.into()));
            change.effects.iter_mut().for_each(|effect| effect.before = Some(saved.clone()));
        }
        Ok(change)
    }
}
