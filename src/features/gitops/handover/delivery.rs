//! Gets the GitOps objects to the cluster: directly, or through a file and Git.

use std::path::Path;

use serde_json::{Value, json};

use super::Handover;
use super::folder::Folder;
use crate::clients::k8s::{Method, Request};
use crate::engine::{Action, Change, Context};
use crate::error::Result;
use crate::features::gitops::codes::{GITOPS_FILE_EXISTS, GITOPS_MISMATCH};
use crate::model::finding::{Checked, Finding, Subject};
use crate::model::object::{ObjectRef, entries};
use crate::support::text::some_of;
use crate::support::yaml;

impl Handover {
    fn heading(&self) -> String {
        format!("# Written by `migrate` for the handover to {}.", self.app)
    }

    pub(super) fn headed(&self, text: &str) -> String {
        format!("{}\n{text}", self.heading())
    }

    /// Whether a file's text is from this handover, though it may have been edited since.
    pub(super) fn has_written(&self, text: &str) -> bool {
        text.starts_with(&self.heading())
    }

    /// Returns the text of the `writeTo` file.
    pub(super) fn text_of(&self, objects: &[Value]) -> Result<String> {
        let mut text = self.headed("# Once that is done, it is yours to edit.\n");
        for object in objects {
            text += &format!("---\n{}", manifest_text(object)?);
        }
        Ok(text)
    }

    /// Writes `objects` to `writeTo`, unless they are there. It never overwrites a file of someone
    /// else or of another handover: Git would prune the object in that file, and its workload too.
    pub(super) fn export(&self, cx: &Context<'_>, objects: &[Value]) -> Checked<Option<Change>> {
        let Some(path) = &self.write_to else { return Ok(None) };
        let text = self.text_of(objects)?;
        match cx.view.export(path)? {
            Some(present) if present == text => Ok(None),
            Some(present) if !self.has_written(&present) && !present.trim().is_empty() => {
                Err(not_ours(path).into())
            }
            _ => Ok(Some(Change::new(Action::Export(path.clone(), text), Vec::new()))),
        }
    }

    /// Says what a person has to commit before the step can go on, if anything.
    pub(super) fn awaiting_git(&self, folder: Option<&Folder>) -> Option<String> {
        let uncommitted = self.git.as_ref().zip(folder).filter(|(_, folder)| !folder.is_committed);
        let folder = uncommitted.map(|(git, folder)| {
            let (local, reference) = (git.write_to.display(), &folder.checkout.reference);
            format!(
                "commit the files in {local} and push them, so that {reference} of {} has them in {}",
                git.url, git.path
            )
        });
        let file = self.write_to.as_ref().filter(|_| !self.create).map(|path| {
            let place = if self.hub.is_some() { " to the hub" } else { "" };
            format!(
                "commit {}, and wait until Git has delivered {}{place}",
                path.display(),
                self.app
            )
        });
        let commits = Vec::from_iter(folder.into_iter().chain(file));
        (!commits.is_empty()).then(|| format!("{}; then apply again", commits.join("; ")))
    }
}

pub(super) fn not_ours(path: &Path) -> Finding {
    let cause = "this handover did not write it, and would overwrite it";
    Finding::new(
        GITOPS_FILE_EXISTS,
        Subject::name(path.display()),
        cause,
        "name a new file or folder",
    )
}

/// Writes an object as people do, with what it is at the top.
pub(super) fn manifest_text(object: &Value) -> Result<String> {
    let mut fields = Vec::from_iter(entries(object));
    fields.sort_by_key(|(key, _)| !["apiVersion", "kind", "metadata"].contains(&key.as_str()));
    fields.into_iter().map(|(key, value)| yaml::to_string(&json!({key: value}))).collect()
}

pub(super) async fn propose_creation(
    cx: &Context<'_>,
    target: &ObjectRef,
    body: &Value,
    secrets: &[String],
) -> Checked<Change> {
    let request = Request::new(Method::Post, target, body.clone(), cx.manager());
    Ok(Change { secrets: secrets.to_vec(), ..cx.view.predict(request, None).await? })
}

/// Fails if an existing object differs in `fields` of its spec, and so is for something else.
pub(super) fn require_match(
    target: &ObjectRef,
    live: &Value,
    wanted: &Value,
    fields: &[&str],
) -> Result<(), Finding> {
    let pointer = |field: &str| format!("/spec/{}", field.replace('.', "/"));
    let differs = |field: &&&str| live.pointer(&pointer(field)) != wanted.pointer(&pointer(field));
    match Vec::from_iter(fields.iter().filter(differs).map(|field| format!("spec.{field}"))) {
        differing if differing.is_empty() => Ok(()),
        differing => Err(mismatch(target, &some_of(differing, 5))),
    }
}

pub(super) fn mismatch(target: &ObjectRef, fields: &str) -> Finding {
    let cause = format!("it exists, and differs from this handover in {fields}");
    let remedy = "choose another name, or make the two agree; if an earlier attempt made it, roll back first";
    Finding::new(GITOPS_MISMATCH, target, cause, remedy)
}
