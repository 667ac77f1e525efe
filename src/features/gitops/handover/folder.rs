//! The folder in Git that holds the values or the manifests. Once it has files they are the
//! user's: they are judged by what they render, and never written again.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Value, json};

use super::Handover;
use super::delivery::not_ours;
use crate::clients::git::{self, Checkout, stays_inside};
use crate::clients::helm::values;
use crate::engine::{Action, Change, Context, View};
use crate::error::{Error, Result, Source};
use crate::features::gitops::codes::GITOPS_UNPREDICTABLE;
use crate::model::finding::{Checked, Finding, Subject};
use crate::model::object::document::Document;
use crate::model::object::{Name, entries, items, text};
use crate::support::yaml::{self, Node};

pub(super) const VALUES: &str = "values.yaml";
pub(super) const KUSTOMIZATION: &str = "kustomization.yaml";

pub(super) struct GitFolder {
    pub url: String,
    pub revision: String,
    pub path: String,
    pub write_to: PathBuf,
    pub secret_ref: Option<Name>,
}

/// A file's name, and its text without the heading.
pub(super) type File = (String, String);

/// How far the folder's files have come.
pub(super) struct Folder {
    pub checkout: Rc<Checkout>,
    pub is_committed: bool,
    /// The files in the repository or else on this machine, once there are any.
    pub files: Option<Files>,
    /// The files to write next.
    pub exports: Vec<Change>,
}

/// A folder on this machine, and its name in messages.
pub(super) struct Files {
    pub root: PathBuf,
    pub name: String,
}

impl GitFolder {
    /// Returns the folder's own name, if that can name an object.
    pub fn name(&self) -> Option<&str> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        self.path.rsplit('/').next().filter(|name| name.chars().all(is_plain))
    }

    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.path).trim_start_matches("./").to_owned()
    }
}

impl Handover {
    pub(super) async fn checkout(
        &self,
        cx: &Context<'_>,
        place @ [url, revision, path]: [&str; 3],
    ) -> Result<Rc<Checkout>> {
        self.checkouts.get(cx, &place, git::checkout(url, revision, path)).await
    }

    /// The last of `wanted` is written last, so that it shows that the folder is whole. The
    /// repository has the folder once it has each of `needed`.
    pub(super) async fn folder(
        &self,
        cx: &Context<'_>,
        git: &GitFolder,
        wanted: &[File],
        needed: &[&str],
    ) -> Checked<Folder> {
        let checkout = self.checkout(cx, [&git.url, &git.revision, &git.path]).await?;
        let is_committed = needed.iter().all(|name| checkout.path.join(name).is_file());
        let committed = Files { root: checkout.path.clone(), name: git.path.clone() };
        let mut folder =
            Folder { checkout, is_committed, files: Some(committed), exports: Vec::new() };
        let Some((last, others)) = wanted.split_last().filter(|_| !is_committed) else {
            return Ok(folder);
        };
        let export = |(name, text): &File| -> Checked<Option<Change>> {
            let path = git.write_to.join(name);
            match cx.view.export(&path)? {
                Some(present) if self.has_written(&present) => Ok(None),
                Some(present) if !present.trim().is_empty() => Err(not_ours(&path).into()),
                _ => Ok(Some(Change::new(Action::Export(path, self.headed(text)), Vec::new()))),
            }
        };
        let Some(last) = export(last)? else {
            let name = git.write_to.display().to_string();
            return Ok(Folder {
                files: Some(Files { root: git.write_to.clone(), name }),
                ..folder
            });
        };
        for file in others {
            folder.exports.extend(export(file)?);
        }
        if folder.exports.is_empty() {
            folder.exports.push(last);
        }
        Ok(Folder { files: None, ..folder })
    }
}

impl Files {
    /// Parses a file. The empty name stands for the root itself.
    pub fn documents(&self, view: &View, name: &str) -> Checked<Vec<Value>> {
        let path = if name.is_empty() { self.root.clone() } else { self.root.join(name) };
        let is_readable = stays_inside(name) && !path.is_dir();
        let Some(text) = is_readable.then(|| view.export(&path)).transpose()?.flatten() else {
            let remedy = "commit and push it, or correct its path".to_owned();
            return Err(
                Finding { remedy, ..self.unpredictable(name, "it is not a file there") }.into()
            );
        };
        let parsed = yaml::parse_manifest(&Source::unquotable(&self.shown(name), &text))?;
        let documents = parsed.documents.iter().map(Node::to_manifest_value);
        Ok(documents.filter(|document| !document.is_null()).collect())
    }

    pub fn values(&self, view: &View, name: &str) -> Checked<Value> {
        let mut all = json!({});
        for document in self.documents(view, name)? {
            if !document.is_object() {
                return Err(self.unpredictable(name, "it is not a map of values").into());
            }
            values::merge(&mut all, document);
        }
        Ok(all)
    }

    /// Returns the objects of a kustomization that only lists files.
    pub fn manifests(&self, view: &View) -> Checked<Vec<Document>> {
        let kustomization = self.documents(view, KUSTOMIZATION)?.pop().unwrap_or_default();
        let is_plain =
            |field: &str| ["apiVersion", "kind", "metadata", "resources"].contains(&field);
        if let Some((field, _)) = entries(&kustomization).find(|(field, _)| !is_plain(field)) {
            let cause = format!("it has `{field}`, which only Kustomize can render");
            return Err(self.unpredictable(KUSTOMIZATION, &cause).into());
        }
        let mut documents = Vec::new();
        for name in items(&kustomization["resources"]).iter().map(text) {
            for value in self.documents(view, name)? {
                let in_file = |error: Error| Error {
                    message: format!("{}: {}", self.shown(name), error.message),
                    ..error
                };
                documents.extend(Document::expand(value).map_err(in_file)?);
            }
        }
        Ok(documents)
    }

    pub fn unpredictable(&self, file: &str, cause: &str) -> Finding {
        unpredictable(Subject::name(self.shown(file)), cause)
    }

    fn shown(&self, file: &str) -> String {
        Path::new(&self.name).join(file).display().to_string().trim_end_matches('/').to_owned()
    }
}

pub(super) fn unpredictable(subject: impl Into<Subject>, cause: &str) -> Finding {
    let cause = format!("{cause}, so the first sync cannot be predicted");
    let remedy = "correct that, or leave it out until the handover is done";
    Finding::new(GITOPS_UNPREDICTABLE, subject, cause, remedy)
}

/// Returns the text of a `kustomization.yaml` with these fields.
pub(super) fn kustomization(mut fields: Value) -> Result<File> {
    let kind = json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"});
    json_patch::merge(&mut fields, &kind);
    Ok((KUSTOMIZATION.to_owned(), super::delivery::manifest_text(&fields)?))
}
