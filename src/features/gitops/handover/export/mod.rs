//! Finds the live objects of a component that has no chart, and writes them as manifests.

mod clean;
mod members;

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde_json::{Value, json};

use super::delivery::manifest_text;
use super::first_sync::Syncer;
use super::folder::{File, kustomization};
use crate::clients::k8s;
use crate::engine::View;
use crate::engine::codes::OBJECT_MISSING;
use crate::error::Result;
use crate::features::gitops::codes::{GITOPS_LEFT_OUT, GITOPS_SECRET_IN_CLEAR};
use crate::model::finding::{Checked, Finding, Subject};
use crate::model::object::diff::diff;
use crate::model::object::document::Document;
use crate::model::object::ownership::Ownership;
use crate::model::object::secret::spellings;
use crate::model::object::{Object, Resource, Selector, text};
use crate::support::secrets::mask;
use crate::support::text::some_of;
use members::Members;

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
        let Members { objects, scaled, unchecked } = self.members(view).await?;
        if !unchecked.is_empty() {
            let cause = format!(
                "{} could not be listed, so Git may not get all of it",
                some_of(unchecked, 4)
            );
            let subject = Subject::name(format!("kinds/{}", self.namespace));
            findings.push(Finding::new(
                GITOPS_LEFT_OUT,
                subject,
                cause,
                "grant `list`, or repair the API",
            ));
        }
        let (exported, kept_out): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|(target, _)| belongs_in_git(&target.resource));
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
            let is_scaled = scaled.contains(&(target.resource.kind.clone(), target.name.clone()));
            clean::manifest(view, target, live, is_scaled)
        });
        let secrets = kept_out.iter().filter(|(target, _)| target.resource == Resource::secrets());
        let in_secrets: HashSet<_> = secrets.flat_map(|(_, secret)| spellings(secret)).collect();
        let mut documents = Vec::new();
        for ((target, _), manifest) in exported.iter().zip(manifests.await) {
            let manifest = manifest?;
            let masked = mask::value("", &manifest);
            let is_schema = target.resource == Resource::definitions();
            findings.extend(diff(&manifest, &masked).iter().filter(|_| !is_schema).map(|field| {
                let cause = "it looks like a secret, and would be written for Git in clear";
                let remedy = "first move it to a Secret, and have the workload read it from there";
                let finding =
                    Finding::new(GITOPS_SECRET_IN_CLEAR, target.field(&field.path), cause, remedy);
                let value = field.before.as_ref().unwrap_or(&Value::Null);
                let is_certain = mask::holds_variable(value) || in_secrets.contains(text(value));
                if is_certain { finding.into_final() } else { finding }
            }));
            documents.extend(Document::expand(manifest)?);
        }
        documents.sort_by_cached_key(|it| (it.tier(), it.kind.clone(), it.name.clone()));
        Ok(Export { documents, findings })
    }
}

/// A controller would run a finished Job or pod again.
fn belongs_in_git(resource: &Resource) -> bool {
    !resource.is("", &["Secret", "Pod"]) && !resource.is("batch", &["Job"])
}

impl Export {
    /// Whether the controller has applied every object. A label of its kind may be there by chance.
    pub async fn is_tracked(
        &self,
        view: &View,
        syncer: &dyn Syncer,
        manager: &str,
    ) -> Checked<bool> {
        for document in &self.documents {
            let target = view.locate(document, None).await?;
            let is_applied =
                |live: Object| syncer.tracks(&target, &live) && Ownership::of(&live).has(manager);
            if !view.get(&target).await?.is_some_and(is_applied) {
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
