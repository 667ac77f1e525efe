//! The Application that the step writes, and what it asks of one that Git has delivered.

use serde_json::{Value, json};

use super::destination::IN_CLUSTER;
use super::spec::Ignored;
use super::{ArgoCd, Situation};
use crate::clients::helm::values;
use crate::error::Result;
use crate::features::gitops::codes::{ARGOCD_DESTRUCTIVE, ARGOCD_SYNC_OPTION};
use crate::features::gitops::handover::Found;
use crate::features::gitops::handover::delivery::mismatch;
use crate::features::gitops::handover::folder::VALUES;
use crate::model::finding::Finding;
use crate::model::object::{Object, items, text};
use crate::support::text::some_of;
use crate::support::{template, yaml};

const TEMPLATE: &str = include_str!("argocd-application.yaml.tera");

/// With this option a sync skips each object that is in sync, which at first is all of them.
pub(super) const ONLY_OUT_OF_SYNC: &str = "ApplyOutOfSyncOnly=true";

impl ArgoCd {
    pub(super) fn application(&self, found: &Found, automated: bool) -> Result<Value> {
        let handover = &self.handover;
        let git = handover
            .git
            .as_ref()
            .map(|git| json!({"repoURL": git.url, "targetRevision": git.revision}));
        let mut destination =
            self.destination.as_ref().map_or(json!({"server": IN_CLUSTER}), |it| json!(it));
        destination["namespace"] = handover.namespace().into();
        let mut sources = Vec::from_iter(git);
        match (found, &handover.git) {
            (Found::Objects(_), git) => sources
                .iter_mut()
                .zip(git)
                .for_each(|(source, git)| source["path"] = json!(git.path)),
            (Found::Release(deployed), git) => {
                let given = &deployed.chart.values;
                // As under Helm, the CRDs in the chart's crds folder are left as they are.
                let mut helm = json!({"releaseName": deployed.release.name, "skipCrds": true});
                if let Some(git) = git {
                    helm["valueFiles"] = json!([format!("$values/{}", git.file(VALUES))]);
                } else if values::leaves(given).any(|(_, value)| value.is_null()) {
                    // A null removes one of the chart's defaults, and would be dropped by an apply.
                    helm["values"] = yaml::to_string(given)?.into();
                } else if *given != json!({}) {
                    helm["valuesObject"] = given.clone();
                }
                let chart = &deployed.chart;
                let repo = chart.repo.strip_prefix("oci://").unwrap_or(&chart.repo);
                sources.iter_mut().for_each(|source| source["ref"] = "values".into());
                sources.insert(0, json!({"repoURL": repo, "chart": chart.name, "targetRevision": chart.version, "helm": helm}));
            }
        }
        let vars = json!({
            "name": handover.app.name,
            "namespace": handover.app.namespace,
            "project": self.project.name,
            "destination": destination,
            "syncWave": self.sync_wave.map(|wave| wave.to_string()).unwrap_or_default(),
            "ignoreDifferences": self.ignored,
            "automated": automated,
            "selfHeal": self.self_heal,
        });
        let mut application = template::built_in(TEMPLATE, &vars)?.pop().unwrap_or_default();
        match <[Value; 1]>::try_from(sources) {
            Ok([source]) => application["spec"]["source"] = source,
            Err(sources) => application["spec"]["sources"] = sources.into(),
        }
        Ok(application)
    }

    /// Whether an Application renders the step's release under its name, and into its namespace.
    pub(super) fn has_release(&self, application: &Object) -> bool {
        let Some(release) = self.handover.release() else { return false };
        let names_it = |source: &Value| {
            source.get("ref").is_none_or(|_| source.get("chart").or(source.get("path")).is_some())
                && source["helm"]["releaseName"].as_str().unwrap_or(application.name())
                    == release.name
        };
        application["spec"]["destination"]["namespace"] == *release.namespace
            && sources_of(application).iter().any(names_it)
    }

    /// Fails if the Application is for another project, cluster, namespace or release.
    pub(super) fn require_ours(&self, now: &Situation<'_>, live: &Object) -> Result<(), Finding> {
        let spec = &live["spec"];
        let is_placed = now.installation.cluster.is(&spec["destination"])
            && spec["destination"]["namespace"] == self.handover.namespace();
        let is_named = self.handover.release().is_none() || !is_placed || self.has_release(live);
        let fields = [
            (spec["project"] == *self.project.name, "spec.project"),
            (is_placed, "spec.destination"),
            (is_named, "spec.source.helm.releaseName"),
        ];
        match Vec::from_iter(
            fields.into_iter().filter(|(agrees, _)| !agrees).map(|(_, field)| field),
        ) {
            differing if differing.is_empty() => Ok(()),
            differing => Err(mismatch(&self.handover.app, &some_of(differing, 3))),
        }
    }

    /// Reports the settings that someone may have added in Git, and that make a sync unsafe.
    pub(super) fn check_application(&self, application: &Object) -> Vec<Finding> {
        let policy = &application["spec"]["syncPolicy"];
        let cascades =
            application.finalizers().any(|name| name.starts_with("resources-finalizer."));
        let destroys = [
            (cascades, "it has the finalizer that deletes the workload along with it"),
            (
                is_automated(application) && policy["automated"]["prune"] == true,
                "it prunes, so a mistake in Git would delete live objects",
            ),
        ];
        let destroys = destroys.into_iter().find(|(is_so, _)| *is_so);
        let mut harmful = vec!["Replace=true", "Force=true"];
        harmful.extend(self.handover.hub.is_some().then_some(ONLY_OUT_OF_SYNC));
        let option =
            harmful.into_iter().find(|option| has_option(application, option)).map(|option| {
                format!("with its sync option {option}, a sync would not simply apply each object")
            });
        let causes = destroys.map(|(_, cause)| (ARGOCD_DESTRUCTIVE, cause.to_owned())).into_iter();
        let remedy = "take that out until the handover is done";
        (causes.chain(option.map(|cause| (ARGOCD_SYNC_OPTION, cause))))
            .map(|(code, cause)| Finding::new(code, &self.handover.app, cause, remedy))
            .collect()
    }
}

/// Returns an Application's sources. If it has a list of them, Argo CD ignores the single one.
pub(super) fn sources_of(application: &Value) -> &[Value] {
    listed_sources(&application["spec"])
}

pub(super) fn listed_sources(spec: &Value) -> &[Value] {
    match items(&spec["sources"]) {
        [] => spec.get("source").map_or(&[], std::slice::from_ref),
        several => several,
    }
}

fn has_option(application: &Value, option: &str) -> bool {
    items(&application["spec"]["syncPolicy"]["syncOptions"]).iter().any(|it| it == option)
}

pub(super) fn is_automated(application: &Value) -> bool {
    let automated = &application["spec"]["syncPolicy"]["automated"];
    automated.is_object() && automated["enabled"] != false
}

/// Returns the fields that a sync leaves as they are. Other ways of naming them are not read, so
/// the prediction errs towards a change.
pub(super) fn ignored_by(application: &Value) -> Vec<Ignored> {
    let is_respected = has_option(application, "RespectIgnoreDifferences=true");
    let rules = items(&application["spec"]["ignoreDifferences"]).iter();
    let read = |rule: &Value| Ignored {
        group: text(&rule["group"]).to_owned(),
        kind: text(&rule["kind"]).to_owned(),
        name: rule["name"].as_str().map(str::to_owned),
        json_pointers: items(&rule["jsonPointers"]).iter().map(|it| text(it).to_owned()).collect(),
    };
    rules.filter(|_| is_respected).map(read).collect()
}
