//! Writes that come before Helm's, so that no Service is without its pods while they roll.
//!
//! Helm changes a Service before the pods behind it, and a rollback does the same. So the old pods
//! must fit the new Service, and the new pods the old one.

use serde_json::{Value, json};

use super::HelmAdopt;
use crate::clients::helm::Recipe;
use crate::clients::helm::recipe::repeating_lists;
use crate::clients::k8s::{Method, Request};
use crate::engine::{Change, Context, Decision, Placed, View, replacing};
use crate::features::helm::codes::HELM_SERVICE_GAP;
use crate::features::helm::transfer::{propose_pod_labels, with_labels_of};
use crate::model::finding::{Checked, Finding};
use crate::model::object::config::pod_spec;
use crate::model::object::container::port_number;
use crate::model::object::health::keeps_old_pods;
use crate::model::object::meaning::pair_items;
use crate::model::object::selection::{
    asks_for_label, selecting_kinds, selector_path, selects, services, template,
};
use crate::model::object::{Object, ObjectRef, Resource, entries, items};

/// An object that is live and rendered.
#[derive(Clone, Copy)]
struct Existing<'a> {
    target: &'a ObjectRef,
    live: &'a Object,
    body: &'a Value,
}

fn existing<'a>(objects: &'a [Placed<'_>]) -> impl Iterator<Item = Existing<'a>> + Clone {
    objects.iter().filter_map(|it| {
        Some(Existing { target: &it.target, live: it.live.as_ref()?, body: &it.document.body })
    })
}

/// One port of a Service, with a workload that is behind it both before and after.
struct Route<'a> {
    service: Existing<'a>,
    workload: Existing<'a>,
    /// The live port and the rendered port.
    ports: [&'a Value; 2],
}

fn keeps_selecting(service: Existing<'_>, workload: Existing<'_>) -> bool {
    service.target.namespace == workload.target.namespace
        && selects(&service.target.resource, service.live, template(workload.live))
        && selects(&service.target.resource, service.body, template(workload.body))
}

fn routes<'a>(objects: &'a [Placed<'_>]) -> Vec<Route<'a>> {
    let workloads: Vec<_> =
        existing(objects).filter(|it| it.target.resource.is_workload()).collect();
    let mut routes = Vec::new();
    for service in existing(objects).filter(|it| it.target.resource == services()) {
        let rendered = items(&service.body["spec"]["ports"]);
        for live in items(&service.live["spec"]["ports"]) {
            let protocol = |port: &'a Value| port["protocol"].as_str().unwrap_or("TCP");
            let Some(new) = rendered
                .iter()
                .find(|it| it["port"] == live["port"] && protocol(it) == protocol(live))
            else {
                continue;
            };
            let behind = workloads.iter().filter(|workload| keeps_selecting(service, **workload));
            routes.extend(behind.map(|&workload| Route { service, workload, ports: [live, new] }));
        }
    }
    routes
}

impl Route<'_> {
    fn target_port(&self, side: usize) -> &Value {
        Some(&self.ports[side]["targetPort"])
            .filter(|it| !it.is_null())
            .unwrap_or(&self.ports[side]["port"])
    }

    /// Returns the pod port that the Service reaches. For both arguments, 0 is live and 1 rendered.
    fn pod_port(&self, service: usize, pods: usize) -> Option<&Value> {
        let pod = pod_spec([self.workload.live, self.workload.body][pods]);
        port_number(items(&pod["containers"]), self.target_port(service))
    }

    /// Returns the port number that the old and new pods listen on, if it is the same.
    fn number(&self) -> Option<&Value> {
        self.pod_port(0, 0).filter(|number| Some(*number) == self.pod_port(1, 1))
    }

    fn fits_old_pods(&self) -> bool {
        self.pod_port(0, 0).is_none() || self.pod_port(1, 0) == self.pod_port(0, 0)
    }

    fn fits_new_pods(&self) -> bool {
        self.pod_port(1, 1).is_none() || self.pod_port(0, 1) == self.pod_port(1, 1)
    }

    /// Gives the live Service the number in place of a name that the new pods lack.
    fn pin(&self, service: &mut Value) {
        let mut ports = service["spec"]["ports"].as_array_mut().into_iter().flatten();
        if let (Some(port), Some(number)) = (ports.find(|it| *it == self.ports[0]), self.number()) {
            port["targetPort"] = number.clone();
        }
    }

    /// Gives the old pods' port the name that the new Service goes by.
    fn name_port(&self, workload: &mut Value) -> Option<()> {
        let name = self.target_port(1);
        let number = self.number()?;
        let [old, new] =
            [self.workload.live, self.workload.body].map(|it| items(&pod_spec(it)["containers"]));
        let has_it =
            |container: &Value| port_number(std::slice::from_ref(container), name).is_some();
        let pairs = pair_items("containers", old, new)?;
        let at = pairs
            .iter()
            .position(|pair| pair[0].is_some() && pair[1].is_some_and(has_it))
            .unwrap_or(0);
        let container = workload.pointer_mut(&format!("/spec/template/spec/containers/{at}"))?;
        let mut ports = items(&container["ports"]).to_vec();
        let mut port = json!({"containerPort": number, "protocol": self.ports[0]["protocol"]});
        if let Some(at) = ports
            .iter()
            .position(|it| it["containerPort"] == *number && it["protocol"] == port["protocol"])
        {
            port = ports.remove(at);
        }
        port["name"] = name.clone();
        ports.push(port);
        container["ports"] = ports.into();
        Some(())
    }
}

/// Reports the Services that would have no pods for a while, whatever is done first.
pub(super) fn service_gaps(objects: &[Placed<'_>]) -> Vec<Finding> {
    let gap = |service: &ObjectRef, why: String| {
        let cause = format!(
            "{why}, so it would lead nowhere until the first new pod is ready, and again in a rollback"
        );
        Finding::new(
            HELM_SERVICE_GAP,
            service,
            cause,
            "set the chart's values so that it stays as it is",
        )
    };
    let mut findings = Vec::new();
    for route in routes(objects) {
        let service = route.service;
        let workload = route.workload;
        let can_be_prepared = route.number().is_some() && !keeps_old_pods(workload.live);
        let [old, new] = [template(workload.live), template(workload.body)];
        if !selects(&services(), service.body, &with_labels_of(old, new))
            || !selects(&services(), service.live, &with_labels_of(new, old))
        {
            findings
                .push(gap(service.target, "a label that it selects by gets another value".into()));
        } else if !(can_be_prepared || route.fits_old_pods() && route.fits_new_pods()) {
            let why = format!(
                "its target port changes from {} to {}",
                route.target_port(0),
                route.target_port(1)
            );
            findings.push(gap(service.target, why));
        }
    }
    findings.dedup_by(|a, b| a.subject == b.subject);
    findings
}

/// Rounds of writes, each of which needs the one before it to have rolled out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteRound {
    ServiceNumbers,
    Workloads,
    ServiceLists,
    /// These precede the install, because Helm creates a workload even if the write to its
    /// Service fails, and Helm 3 keeps old labels.
    Selectors,
}

impl WriteRound {
    fn writes_to(self, resource: &Resource) -> bool {
        match self {
            Self::ServiceNumbers | Self::ServiceLists => *resource == services(),
            Self::Workloads => resource.is_workload(),
            Self::Selectors => selecting_kinds().contains(resource),
        }
    }

    fn reason(self) -> &'static str {
        match self {
            Self::ServiceNumbers => "the old pods and the new both listen at this number",
            Self::Workloads | Self::ServiceLists => {
                "Helm's own write needs these ports or variables to be in place"
            }
            Self::Selectors => "it has to select the new pods before there are any",
        }
    }
}

/// Whether the rendered object selects a workload's new pods, and the live object does not.
fn misses_new_pods(Existing { target, live, body }: Existing<'_>, objects: &[Placed<'_>]) -> bool {
    let is_missed = |workload: &Placed<'_>| {
        let staying = workload.live.as_ref().map_or(&Value::Null, |live| template(live));
        let pod = with_labels_of(template(&workload.document.body), staying);
        selects(&target.resource, body, &pod) && !selects(&target.resource, live, &pod)
    };
    let is_beside = |it: &&Placed<'_>| {
        it.target.resource.is_workload() && it.target.namespace == target.namespace
    };
    objects.iter().filter(is_beside).any(is_missed)
}

impl HelmAdopt {
    /// Returns the writes of one round. `replaced` are the workloads that Helm will create again.
    pub(super) async fn prepare(
        &self,
        (cx, view): (&Context<'_>, &View),
        (round, recipe): (WriteRound, Recipe),
        (objects, replaced): (&[Placed<'_>], &[&ObjectRef]),
        decision: &mut Decision,
    ) -> Checked<Vec<Change>> {
        let routes = routes(objects);
        let mut changes = Vec::new();
        for it in existing(objects).filter(|it| round.writes_to(&it.target.resource)) {
            let Existing { target, live, body } = it;
            let mut content = live.content();
            match round {
                WriteRound::ServiceNumbers => {
                    let due = routes
                        .iter()
                        .filter(|it| it.service.target == target && !it.fits_new_pods());
                    due.for_each(|route| route.pin(&mut content));
                }
                WriteRound::Workloads if !keeps_old_pods(live) => {
                    for route in routes
                        .iter()
                        .filter(|it| it.workload.target == target && !it.fits_old_pods())
                    {
                        route.name_port(&mut content);
                    }
                }
                WriteRound::Selectors => {
                    if let Some(path) = selector_path(&target.resource)
                        && misses_new_pods(it, objects)
                    {
                        path.set(&mut content, path.get(body).cloned());
                    }
                }
                _ => {}
            }
            let sets_lists = [WriteRound::Workloads, WriteRound::ServiceLists].contains(&round);
            if sets_lists && recipe == Recipe::ClientSide && !replaced.contains(&target) {
                // Helm 3 would garble these lists, unless they are right already.
                for list in repeating_lists(target, body, &live.with_content(content.clone())) {
                    list.path.set(&mut content, Some(list.merged));
                }
            }
            if content != live.content() {
                let like =
                    Request::new(Method::Replace, target, Value::Null, cx.manager()).lenient();
                let change = decision
                    .collect_finding(
                        view.propose(replacing(&like, live, content), Some(live)).await,
                    )?
                    .flatten();
                let reason = Some(round.reason().to_owned());
                changes.extend(
                    change.map(|change| Change { reason, ..change.part_of(&self.release) }),
                );
            }
        }
        Ok(changes)
    }

    /// Adds the labels that the chart's objects select by to the pods of workloads that stay.
    pub(super) async fn label_pods(
        &self,
        cx: &Context<'_>,
        objects: &[Placed<'_>],
        replaced: &[&ObjectRef],
    ) -> Checked<Vec<Change>> {
        let kinds = selecting_kinds();
        let selecting: Vec<_> =
            objects.iter().filter(|it| kinds.contains(&it.target.resource)).collect();
        let mut changes = Vec::new();
        for Existing { target, live, body } in existing(objects)
            .filter(|it| it.target.resource.is_workload() && !replaced.contains(&it.target))
        {
            let is_needed = |(key, value): &(&String, &Value)| {
                template(live)["metadata"]["labels"][key].is_null()
                    && selecting
                        .iter()
                        .any(|it| asks_for_label(&it.document.body["spec"], key, value))
            };
            let needed = entries(&template(body)["metadata"]["labels"]).filter(is_needed);
            let labels: Value = needed.map(|(key, value)| (key.clone(), value.clone())).collect();
            if entries(&labels).next().is_some() {
                changes.extend(
                    propose_pod_labels(cx.view, target, live, &labels, cx.manager()).await?,
                );
            }
        }
        Ok(changes.into_iter().map(|change| change.part_of(&self.release)).collect())
    }
}
