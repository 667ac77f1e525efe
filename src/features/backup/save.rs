//! `backup`: saves objects as YAML files under the state directory.

use std::path::PathBuf;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::codes::{BACKUP_DAMAGED, BACKUP_EMPTY, BACKUP_NOTHING_MATCHES};
use crate::clients::k8s::{self, Query};
use crate::engine::backup_file::{self, Save, SavedItem};
use crate::engine::codes::OBJECT_MISSING;
use crate::engine::{Action, Change, Compile, CompileContext, Context, Decision, Step, View};
use crate::error::Result;
use crate::model::finding::{Checked, Finding};
use crate::model::object::{Name, Resource, Selector};
use crate::support::digest::{digest, file_name};
use crate::support::text::count;

/// Saves objects as YAML files that kubectl can apply.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// Kinds as kubectl takes them, or globs over CRD names such as `*.cilium.io`.
    resources: Vec<String>,
    /// Kinds or globs to leave out.
    #[serde(default)]
    exclude: Vec<String>,
    /// Only this namespace. Left out, all of them.
    namespace: Option<Name>,
    /// Only objects with these labels.
    selector: Option<Selector>,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        if self.resources.is_empty() {
            return Err(cx.error(
                "resources",
                "nothing to back up",
                "name at least one kind or glob",
            ));
        }
        Ok(Box::new(self))
    }
}

#[async_trait(?Send)]
impl Step for Spec {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let saved = cx.saved_by(cx.step);
        let objects =
            saved.iter().filter(|(save, _)| matches!(save.subject, SavedItem::Objects(_)));

        let mut decision = Decision::done(format!(
            "{} saved in {}/{}",
            count(objects.map(|(_, objects)| objects).sum(), "object"),
            cx.shared.backups_shown,
            file_name(cx.step)
        ));
        // A run may be resumed days later, and its later steps rely on these files.
        if cx.view.is_preview() && !cx.view.is_read_only() {
            for (save, _) in &saved {
                if let Err(error) =
                    backup_file::read(&cx.shared.backups.join(&save.file), cx.shared.vault, drop)
                {
                    let remedy = "put back an untouched copy, or roll back and start afresh";
                    let file = save.file.display().to_string();
                    decision.findings.push(Finding::new(
                        BACKUP_DAMAGED,
                        file,
                        error.message,
                        remedy,
                    ));
                }
            }
        }
        if let Some(name) = self.namespace.as_deref() {
            let namespace = Resource::namespaces().named(None, name);
            // A user with rights only inside the namespace cannot read the Namespace itself.
            if matches!(cx.view.get(&namespace).await, Ok(None)) {
                return Err(Finding::new(
                    OBJECT_MISSING,
                    namespace,
                    "it does not exist",
                    "correct `namespace`",
                )
                .into());
            }
        }
        let mut resources = Vec::new();
        for name in &self.resources {
            for resource in
                decision.collect_finding(matching(cx.view, name).await)?.unwrap_or_default()
            {
                let definition = resource.definition();
                let is_retired = cx.view.is_rewound(&definition)
                    && cx.view.actual().get(&definition).await?.is_none();
                if !is_retired
                    && !resources.contains(&resource)
                    && !self.excludes(cx.view, &resource).await?
                {
                    resources.push(resource);
                }
            }
        }
        if saved.is_empty() {
            let queries: Vec<_> = resources.iter().map(|resource| self.query(resource)).collect();
            let found = k8s::each(&queries, |query| cx.view.finds_any(query))
                .await
                .into_iter()
                .collect::<Result<Vec<_>>>()?;
            if !found.is_empty() && !found.contains(&true) {
                let remedy = "if that is a surprise, check `resources`, `namespace` and `selector`";
                let finding =
                    Finding::new(BACKUP_EMPTY, cx.step, "there is no object to save", remedy);
                let may_be_mistyped = self.selector.is_some() && !cx.was_done_before();
                decision.findings.push(if may_be_mistyped {
                    finding
                } else {
                    finding.into_warning()
                });
            }
        }
        for saves in k8s::each(&resources, |resource| self.saves(cx, resource)).await {
            let missing = saves?
                .into_iter()
                .filter(|save| saved.iter().all(|(done, _)| done.file != save.file));
            decision
                .changes
                .extend(missing.map(|save| Change::new(Action::Save(save), Vec::new())));
        }
        // Secrets go first, so that their values are known in whichever other objects hold them.
        let saves_secrets = |change: &Change| matches!(&change.action, Action::Save(Save { subject: SavedItem::Objects(query), .. }) if query.resource == Resource::secrets());
        if !cx.view.is_preview() && decision.changes.iter().any(saves_secrets) {
            decision.changes.retain(saves_secrets);
        }
        Ok(decision)
    }

    fn is_per_run(&self) -> bool {
        true
    }
}

impl Spec {
    fn query(&self, resource: &Resource) -> Query {
        Query::new(resource, self.namespace.as_deref()).selecting(self.selector.clone())
    }

    async fn excludes(&self, view: &View, resource: &Resource) -> Result<bool> {
        let served = view.served(|served| served.resource == *resource).await?;
        Ok(self.exclude.iter().any(|name| {
            WildMatch::new(name).matches(&resource.to_string())
                || served.iter().any(|s| s.matches_name(name))
        }))
    }

    /// Returns what to save for a kind: its objects, and its CRD if it has one.
    async fn saves(&self, cx: &Context<'_>, resource: &Resource) -> Result<Vec<Save>> {
        let query = self.query(resource);
        // If the namespace or selector is edited, new files are written beside the first ones.
        let scope = match (&query.namespace, &query.selector) {
            (None, None) => String::new(),
            scope => format!(".{}", &digest(&serde_json::json!(scope))[..8]),
        };
        let folder = PathBuf::from(file_name(cx.step));
        let file = folder.join(file_name(&format!("{resource}{scope}.yaml")));
        let save =
            |subject, file| Save { subject, file, fingerprint: cx.fingerprint(cx.step).to_owned() };
        let mut saves = vec![save(SavedItem::Objects(query), file)];
        if resource.group.contains('.') && cx.view.get(&resource.definition()).await?.is_some() {
            let file = folder.join("definitions").join(file_name(&format!("{resource}.yaml")));
            saves.push(save(SavedItem::Definition(resource.definition()), file));
        }
        Ok(saves)
    }
}

/// Finds the kinds that a name or glob stands for. Globs are matched against CRDs, because
/// discovery silently omits a group whose server is down.
async fn matching(view: &View, name: &str) -> Checked<Vec<Resource>> {
    if !name.contains(['*', '?']) {
        return Ok(vec![view.resolve(name).await?]);
    }
    let glob = WildMatch::new(name);
    let definitions = Resource::definitions();
    let listed = view.list(&Query::new(&definitions, None).metadata_only()).await?;
    let matched = listed.iter().filter(|definition| glob.matches(definition.name()));
    let mut resources = Vec::new();
    for definition in
        k8s::each(matched, async |found| view.get(&definitions.reference(found)).await).await
    {
        resources.extend(
            definition?.and_then(|definition| Resource::defined_by(&definition).into_iter().next()),
        );
    }
    if resources.is_empty() {
        let remedy = "check it against `kubectl get crds`; globs do not match built-in kinds";
        return Err(
            Finding::new(BACKUP_NOTHING_MATCHES, name, "no CRD matches this glob", remedy).into()
        );
    }
    Ok(resources)
}
