//! The step's fields.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ArgoCd;
use super::destination::Destination;
use crate::engine::{Compile, CompileContext, Remote, Step};
use crate::error::{IoContext, Result};
use crate::features::gitops::handover::spec::{self, handover_spec};
use crate::features::gitops::handover::{Handover, Tool};
use crate::features::gitops::kinds;
use crate::model::object::{Name, ObjectRef};

handover_spec! {
    /// Makes a Helm release, or objects that have no chart, an Argo CD Application.
    pub struct Spec {
        /// The Application's name. The default is that of the release, or of the folder in Git.
        application: Option<Name>,
        /// Where Argo CD runs. The default is `argocd`.
        argocd_namespace: Option<Name>,
        /// The cluster that Argo CD runs in, if that is another. It is only read.
        hub: Option<Hub>,
        /// How Argo CD knows this cluster. The default is as the one that it runs in.
        destination: Option<Destination>,
        /// The default is `default`.
        project: Option<Name>,
        /// Append each repository to the project's `sourceRepos` if it is not allowed yet.
        #[serde(default)]
        allow_repo: bool,
        sync_wave: Option<i32>,
        /// Whether Argo CD reverts edits, once the first sync has been verified.
        #[serde(default)]
        self_heal: bool,
        /// Fields that Argo CD is to leave as they are, such as generated secrets.
        #[serde(default)]
        ignore_differences: Vec<Ignored>,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Hub {
    /// A kubeconfig context.
    context: Option<String>,
    /// A kubeconfig file, relative to the plan. The default is the run's own.
    kubeconfig: Option<String>,
    /// An EKS cluster's name. Alone, it connects from the AWS login.
    eks: Option<String>,
    /// That cluster's region. The default is the run's own.
    region: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Ignored {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub json_pointers: Vec<String>,
}

impl Ignored {
    pub fn covers(&self, target: &ObjectRef) -> bool {
        let glob = super::project::glob;
        glob(&self.group, &target.resource.group)
            && glob(&self.kind, &target.resource.kind)
            && self.name.as_ref().is_none_or(|name| *name == target.name)
    }
}

impl Compile for Spec {
    fn compile(mut self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        if self.destination.as_ref().is_some_and(|it| it.server.is_some() == it.name.is_some()) {
            let hint = "`argocd cluster list` shows both; give one of them";
            return Err(cx.error("destination", "this needs either `server` or `name`", hint));
        }
        let hub = self.hub(cx)?;
        let shared = self.take_shared();
        let home = self.argocd_namespace.as_deref().unwrap_or("argocd");
        let handover = shared.compile(cx, Tool::ArgoCd, home, self.application.as_ref())?;
        Ok(Box::new(ArgoCd {
            handover: Handover { hub, ..handover },
            project: kinds::projects()
                .named(Some(home), self.project.as_deref().unwrap_or("default")),
            destination: self.destination,
            allow_repo: self.allow_repo,
            sync_wave: self.sync_wave,
            self_heal: self.self_heal,
            ignored: self.ignore_differences,
            installations: Default::default(),
        }))
    }
}

impl Spec {
    fn hub(&mut self, cx: &CompileContext<'_>) -> Result<Option<Remote>> {
        let Some(Hub { context, kubeconfig, eks, region }) = self.hub.take() else {
            return Ok(None);
        };
        let (field, message, hint) = if context.is_none() && kubeconfig.is_none() && eks.is_none() {
            ("hub", "this names no cluster", "give `context`, `kubeconfig` or `eks`")
        } else if self.create != Some(false) {
            (
                "hub",
                "a hub is only read, so Git has to deliver the Application",
                "add `create: false` and `writeTo: FILE`",
            )
        } else if self.destination.is_none() {
            (
                "hub",
                "the Application would deploy to the hub itself",
                "add `destination`, with the `server` or the `name` that the hub has for this cluster",
            )
        } else if self.allow_repo {
            (
                "allowRepo",
                "a hub is only read, so its project cannot be changed",
                "allow the repository there, and remove this",
            )
        } else {
            // It is not one of the plan's files, which a Job would carry.
            let file = kubeconfig.map(|file| cx.folder().join(file));
            let kubeconfig =
                file.map(|file| std::path::absolute(&file).doing("find", &file)).transpose()?;
            return Ok(Some(Remote { context, kubeconfig, eks, region }));
        };
        Err(cx.error(field, message, hint))
    }
}
