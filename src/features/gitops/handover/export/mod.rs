//! Finds the live objects of a component that has no chart, and writes them as manifests.

mod clean;

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde_json::json;

use super::delivery::manifest_text;
use super::first_sync::Syncer;
use super::folder::{File, kustomization};
use crate::clients::helm::Release;
use crate::clients::k8s::{self, Query};
use crate::engine::codes::OBJECT_MISSING;
use crate::engine::{View, is_automatic};
use crate::error::Result;
use crate::features::gitops::codes::{GITOPS_LEFT_OUT, GITOPS_SECRET_IN_CLEAR};
use crate::features::gitops::kinds;
use crate::features::helm::adopt::component::{Inventory, Member};
use crate::model::finding::{Checked, Finding, Subject};
use crate::model::object::config::needs_of;
use crate::model::object::diff::diff;
use crate::model::object::document::Document;
use crate::model::object::ownership::Ownership;
use crate::model::object::provenance::managing_tool;
use crate::model::object::selection::template;
use crate::model::object::{Object, ObjectRef, Resource, Selector, text};
use crate::support::secrets::mask;
use crate::support::text::some_of;
use k8s_openapi::api::batch::v1::CronJob;

pub(super) struct Selection {
    pub namespace: String,
    pub selector: Option<Selector>,
}

pub(super) struct Export {
    pub documents: Vec<Document>,
    /// What to know before the files are written.
    pub findings: Vec<Finding>,
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "objects/{}", self.namespace)?;
        self.selector.iter().try_for_each(|selector| write!(f, "/{selector}"))
    }
}

impl Selection {
    pub async fn export(&self, view: &View) -> Checked<Export> {
        let mut findings = Vec::new();
        let (members, autoscalers) = self.members(view, &mut findings).await?;
        let (exported, kept_out): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|(target, _)| belongs_in_git(&target.resource));
        if exported.is_empty() {
            let cause = "nothing there matches, apart from Secrets and what controllers have made";
            let remedy = "check `objects.namespace` and `objects.selector`";
            return Err(Finding::new(OBJECT_MISSING, Subject::name(self), cause, remedy).into());
        }
        if !kept_out.is_empty() {
            let names = some_of(kept_out.iter().map(|(target, _)| target), 20);
            let cause = format!("Secrets, Jobs and bare pods stay out of Git: {names}");
            let remedy = "a new cluster would lack them, so keep each Secret in your secret store";
            findings.push(
                Finding::new(GITOPS_LEFT_OUT, Subject::name(self), cause, remedy).into_warning(),
            );
        }
        let manifests = k8s::each(&exported, |(target, live)| {
            let is_scaled =
                autoscalers.contains(&(target.resource.kind.clone(), target.name.clone()));
            clean::manifest(view, target, live, is_scaled)
        });
        let mut documents = Vec::new();
        for ((target, _), manifest) in exported.iter().zip(manifests.await) {
            let manifest = manifest?;
            let masked = mask::value("", &manifest);
            let is_schema = target.resource == Resource::definitions();
            findings.extend(diff(&manifest, &masked).iter().filter(|_| !is_schema).map(|field| {
                let cause = "it looks like a secret, and would be written for Git in clear";
                let remedy = "first move it to a Secret, and have the workload read it from there";
                Finding::new(GITOPS_SECRET_IN_CLEAR, target.field(&field.path), cause, remedy)
            }));
            documents.extend(Document::expand(manifest)?);
        }
        documents.sort_by_cached_key(|it| (it.tier(), it.kind.clone(), it.name.clone()));
        Ok(Export { documents, findings })
    }

    /// Returns what has the labels, and what its workloads use or are served by alone. The second
    /// part is the kind and name of each object that an autoscaler scales.
    async fn members(
        &self,
        view: &View,
        findings: &mut Vec<Finding>,
    ) -> Result<(Vec<Member>, HashSet<(String, String)>)> {
        let namespace = self.namespace.as_str();
        let cron_jobs = Query::new(&Resource::of::<CronJob>(), Some(namespace));
        let (survey, mut inventory, cron_jobs) = futures::try_join!(
            view.survey_with(Some(namespace), self.selector.clone()),
            Inventory::read(view, namespace),
            view.list(&cron_jobs),
        )?;
        let unreadable = inventory.unreadable.iter().map(Resource::to_string);
        let unchecked = Vec::from_iter(survey.unchecked.iter().cloned().chain(unreadable));
        if !unchecked.is_empty() {
            let cause = format!(
                "{} could not be listed, so Git may not get all of it",
                some_of(unchecked, 4)
            );
            let subject = Subject::name(format!("kinds/{namespace}"));
            findings.push(Finding::new(
                GITOPS_LEFT_OUT,
                subject,
                cause,
                "grant `list`, or repair the API",
            ));
        }
        // A CronJob counts as a workload here, so that what it shares with others stays out.
        let as_workload = |job: Object| {
            let mut shape = job.to_value();
            shape["spec"] = job["spec"]["jobTemplate"]["spec"].clone();
            (Resource::of::<CronJob>().reference(&job), Object::from(shape))
        };
        let runners = inventory
            .of_kind(Resource::is_workload)
            .cloned()
            .chain(cron_jobs.into_iter().map(as_workload));
        let (workloads, others): (Vec<_>, Vec<_>) =
            runners.partition(|(target, it)| self.selects(it) && is_written_by_people(target, it));
        let shared: HashSet<_> = others.iter().flat_map(|(_, other)| needs_of(other)).collect();
        inventory.objects.retain(|(target, _)| !shared.contains(target));
        let related = inventory.component(&workloads).into_iter().filter(|(_, object)| {
            managing_tool(object).is_none() && Release::claiming(object).is_none()
        });
        let mut targets = HashSet::new();
        for (target, object) in survey.objects.iter().chain(&workloads).chain(related) {
            targets.extend(is_written_by_people(target, object).then_some(target));
        }
        let mut targets = Vec::from_iter(targets);
        targets.sort_by_cached_key(|target| target.to_string());
        let mut members = Vec::new();
        for (target, live) in targets.iter().zip(view.get_all(targets.iter().copied()).await) {
            members.extend(live?.map(|live| ((*target).clone(), live)));
        }
        let scaled = inventory.objects.iter().map(|(_, object)| &object["spec"]["scaleTargetRef"]);
        let scaled = scaled.map(|it| (text(&it["kind"]).to_owned(), text(&it["name"]).to_owned()));
        Ok((members, scaled.collect()))
    }

    fn selects(&self, workload: &Object) -> bool {
        let pod = Object::from(template(workload).clone());
        self.selector.as_ref().is_none_or(|it| it.matches(workload) || it.matches(&pod))
    }
}

/// Whether an object says what someone wants, as opposed to what a program has made or recorded.
fn is_written_by_people(target: &ObjectRef, object: &Object) -> bool {
    let resource = &target.resource;
    let ownership = Ownership::of(object);
    let is_record = *resource == Resource::leases()
        || *resource == kinds::helm_charts()
        || target.name.starts_with("eks-migrate-")
        || object.label("owner") == Some("helm");
    !is_record
        && !is_automatic(target, object)
        && !object.is_terminating()
        && object.owner_references().is_empty()
        && (ownership.managers().next().is_none() || !ownership.managers().all(clean::is_program))
}

/// A controller would run a finished Job or pod again.
fn belongs_in_git(resource: &Resource) -> bool {
    !resource.is("", &["Secret", "Pod"]) && !resource.is("batch", &["Job"])
}

impl Export {
    /// Whether the controller has its marks on every object.
    pub async fn is_tracked(&self, view: &View, syncer: &dyn Syncer) -> Checked<bool> {
        for document in &self.documents {
            let target = view.locate(document, None).await?;
            if !view.get(&target).await?.is_some_and(|live| syncer.tracks(&target, &live)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns one file for each object, and last the kustomization that lists them.
    pub fn files(&self) -> Result<Vec<File>> {
        let mut taken = HashMap::<_, usize>::new();
        let mut files = Vec::new();
        for Document { kind, name, body, .. } in &self.documents {
            let stem = format!("{kind}-{name}").to_lowercase();
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
            let stem: String =
                stem.chars().take(200).map(|c| if is_plain(c) { c } else { '-' }).collect();
            let file = match taken.entry(stem.clone()).and_modify(|seen| *seen += 1).or_insert(1) {
                1 => format!("{stem}.yaml"),
                nth => format!("{stem}_{nth}.yaml"),
            };
            files.push((file, manifest_text(body)?));
        }
        let names = Vec::from_iter(files.iter().map(|(name, _)| name));
        files.push(kustomization(json!({"resources": names}))?);
        Ok(files)
    }
}
