//! The stand-in for the controller.
//!
//! Like the real one, it keeps its finalizer until AWS is clean, hangs on deletion protection by
//! annotation, and overrides it from elsewhere. A failure is an event on every member of the group,
//! so for a terminating Ingress it shows in the log alone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use serde_json::{Value, json};

use super::groups::{self, Group, NETWORKING, finalizer, key, setting};
use super::stack::{Stack, model};
use super::{Circumstances, flags_if_ready, get, items, repeat, text};
use crate::lab::Client;
use crate::lab::aws::{Account, CLUSTER};

pub struct StandIn {
    client: Client,
    account: Arc<Account>,
    circumstances: Arc<Circumstances>,
    stacks: BTreeMap<String, Stack>,
    /// The latest outcome of each group, and the versions of the members that it was for.
    reported: BTreeMap<String, (Outcome, Vec<Value>)>,
}

/// A failure has the reason of its event, if it makes one, and its message.
type Outcome = Result<(), (Option<&'static str>, String)>;

impl StandIn {
    /// `namespaces` is how the names of those that it serves begin.
    pub fn start(
        client: &Client,
        account: &Arc<Account>,
        deployment: String,
        namespaces: &str,
        class: &str,
    ) -> Sender<()> {
        let mut controller = Self {
            client: client.clone(),
            account: account.clone(),
            circumstances: account.add(Circumstances::default()),
            stacks: BTreeMap::new(),
            reported: BTreeMap::new(),
        };
        let (namespaces, class) = (namespaces.to_owned(), class.to_owned());
        repeat(move || _ = controller.reconcile_all(&deployment, &namespaces, &class))
    }

    fn reconcile_all(&mut self, deployment: &str, namespaces: &str, class: &str) -> Option<()> {
        let listed = get(&self.client, &format!("{NETWORKING}/ingresses"))?;
        let mut ingresses = items(&listed["items"]).to_vec();
        ingresses.retain(|ingress| key(ingress).starts_with(namespaces));
        let groups = groups::load(&self.client, class, &ingresses);
        // Read last, so that it never acts on a change that was made after it was stopped.
        let flags = flags_if_ready(&self.client, deployment)?;
        let named = flags.iter().rev().find_map(|flag| flag.strip_prefix("--cluster-name="));
        for (name, group) in &groups {
            if group.error.is_some() || self.holds_all(name, group) {
                let outcome = self.reconcile(named.unwrap_or(CLUSTER), name, group);
                self.report(name, group, outcome);
            }
        }
        Some(())
    }

    /// Gives the members their finalizer, and says whether all had it already.
    fn holds_all(&self, name: &str, group: &Group<'_>) -> bool {
        let mut had_it = true;
        for (ingress, _) in &group.members {
            let finalizers = items(&ingress["metadata"]["finalizers"]);
            if !finalizers.contains(&finalizer(name)) {
                let finalizers = [finalizers, &[finalizer(name)]].concat();
                self.patch(ingress, "", json!({"metadata": {"finalizers": finalizers}}));
                had_it = false;
            }
        }
        had_it
    }

    fn reconcile(&mut self, cluster: &str, name: &str, group: &Group<'_>) -> Outcome {
        if let Some(error) = &group.error {
            return Err((None, error.clone()));
        }
        let is_protected = |ingress: &&&Value| {
            ingress["metadata"]["deletionTimestamp"].is_string()
                && setting(ingress, "load-balancer-attributes")
                    == Some("deletion_protection.enabled=true")
        };
        let wanted = match group.leaving.iter().find(is_protected) {
            Some(ingress) => Err(format!(
                "deletion_protection is enabled, cannot delete the ingress: {}",
                text(&ingress["metadata"]["name"])
            )),
            None => model(&group.members),
        };
        let wanted = wanted.map_err(|error| (Some("FailedBuildModel"), error))?;
        let stack = self.stacks.entry(name.to_owned()).or_default();
        stack
            .deploy((&self.account, &self.circumstances), [cluster, name], &wanted)
            .map_err(|error| (Some("FailedDeployModel"), error))?;

        let addresses = stack.addresses().into_iter().map(|address| json!({"hostname": address}));
        let status = json!({"loadBalancer": {"ingress": Vec::from_iter(addresses)}});
        for (ingress, _) in group.members.iter().filter(|(it, _)| it["status"] != status) {
            self.patch(ingress, "/status", json!({"status": status}));
        }
        for ingress in &group.leaving {
            let mut finalizers = items(&ingress["metadata"]["finalizers"]).to_vec();
            finalizers.retain(|held| *held != finalizer(name));
            self.patch(ingress, "", json!({"metadata": {"finalizers": finalizers}}));
        }
        Ok(())
    }

    /// Logs an outcome that is new, and records it as an event on each member.
    fn report(&mut self, name: &str, group: &Group<'_>, outcome: Outcome) {
        let members = group.members.iter().map(|(ingress, _)| *ingress);
        let version = |it: &Value| json!([it["metadata"]["uid"], it["metadata"]["generation"]]);
        let news = (outcome, members.clone().map(version).collect());
        if self.reported.insert(name.to_owned(), news.clone()).as_ref() == Some(&news) {
            return;
        }
        let now = format!("{:.0}", jiff::Timestamp::now());
        let (namespace, own_name) = name.split_once('/').unwrap_or(("", name));
        let (result, kind, reason, message) = match &news.0 {
            Ok(()) => (
                json!({"level": "info", "msg": "successfully deployed model", "ingressGroup": name}),
                "Normal",
                Some("SuccessfullyReconciled"),
                "Successfully reconciled".to_owned(),
            ),
            Err((reason, error)) => (
                json!({"level": "error", "msg": "Reconciler error", "controller": "ingress", "namespace": namespace, "name": own_name, "error": error}),
                "Warning",
                *reason,
                format!("Failed due to {error}"),
            ),
        };
        // The real one prints each whole model, so that a few lines fill many kilobytes.
        let built = json!({"level": "info", "msg": "successfully built model", "model": "{} ".repeat(1500)});
        for mut line in [built, result] {
            line["ts"] = now.as_str().into();
            *self.circumstances.log.lock().unwrap() += &format!("{line}\n");
        }
        let Some(reason) = reason else { return };
        for metadata in members.map(|ingress| &ingress["metadata"]) {
            let about = json!({"kind": "Ingress", "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]});
            let id =
                format!("{}.{:x}", text(&metadata["name"]), jiff::Timestamp::now().as_nanosecond());
            let event = json!({"metadata": {"name": id}, "involvedObject": about, "type": kind, "reason": reason, "message": message, "lastTimestamp": now});
            let events = format!("/api/v1/namespaces/{}/events", text(&metadata["namespace"]));
            self.client.send("POST", &events, &event);
        }
    }

    /// A patch that loses a race is made again in the next round.
    fn patch(&self, seen: &Value, subresource: &str, mut patch: Value) {
        patch["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
        let place = key(seen).replace('/', "/ingresses/");
        let url = format!("{NETWORKING}/namespaces/{place}{subresource}?fieldManager=controller");
        self.client.send("PATCH", &url, &patch);
    }
}
