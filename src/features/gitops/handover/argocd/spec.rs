//! The step's fields, and the Application that they describe.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ArgoCd;
use super::project::IN_CLUSTER;
use crate::clients::helm::{Release, values};
use crate::engine::{Compile, CompileContext, Step};
use crate::error::Result;
use crate::features::gitops::handover::deployed::DeployedRelease;
use crate::features::gitops::handover::{Handover, Tool};
use crate::features::gitops::kinds;
use crate::model::object::{Name, ObjectRef};
use crate::support::{template, yaml};

const TEMPLATE: &str = include_str!("argocd-application.yaml.tera");

/// Makes a Helm release an Argo CD Application.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    release: Name,
    namespace: Name,
    /// The chart repository's URL. The default is that of the plan's `helmAdopt`.
    repo: Option<String>,
    /// The default is the release's.
    chart: Option<String>,
    /// The default is the release's.
    version: Option<String>,
    /// Reach an OCI registry without TLS, for the preview.
    #[serde(default)]
    plain_http: bool,
    /// The Application's name. The default is the release's.
    application: Option<Name>,
    /// Where Argo CD runs. The default is `argocd`.
    argocd_namespace: Option<Name>,
    /// The default is `default`.
    project: Option<Name>,
    /// Append the repository to the project's `sourceRepos` if it is not allowed yet.
    #[serde(default)]
    allow_repo: bool,
    sync_wave: Option<i32>,
    /// Whether Argo CD reverts edits, once the first sync has been verified.
    #[serde(default)]
    self_heal: bool,
    /// Fields that Argo CD is to leave as they are, such as generated secrets.
    #[serde(default)]
    ignore_differences: Vec<Ignored>,
    /// A file to save the Application in, for Git.
    write_to: Option<String>,
    /// With false, the step pauses until Git has delivered the Application.
    create: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Ignored {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    group: String,
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    pub json_pointers: Vec<String>,
}

impl Ignored {
    pub fn covers(&self, target: &ObjectRef) -> bool {
        target.resource.is(&self.group, &[&self.kind])
            && self.name.as_ref().is_none_or(|name| *name == target.name)
    }
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        let home = Some(self.argocd_namespace.as_deref().unwrap_or("argocd"));
        let handover = Handover {
            tool: Tool::ArgoCd,
            app: kinds::applications()
                .named(home, self.application.as_ref().unwrap_or(&self.release)),
            release: Release {
                name: self.release.to_string(),
                namespace: self.namespace.to_string(),
            },
            repo: self.repo,
            chart: self.chart,
            version: self.version,
            plain_http: self.plain_http,
            write_to: self.write_to.map(|file| cx.path(&file)),
            create: self.create.unwrap_or(true),
            renderings: Default::default(),
        };
        Ok(Box::new(ArgoCd {
            handover: handover.checked(cx)?,
            project: kinds::projects().named(home, self.project.as_deref().unwrap_or("default")),
            allow_repo: self.allow_repo,
            sync_wave: self.sync_wave,
            self_heal: self.self_heal,
            ignored: self.ignore_differences,
        }))
    }
}

/// Returns the repository's URL as Argo CD writes it: without `oci://`.
pub(super) fn repo_url(deployed: &DeployedRelease) -> &str {
    deployed.repo.strip_prefix("oci://").unwrap_or(&deployed.repo)
}

impl ArgoCd {
    pub(super) fn application(&self, deployed: &DeployedRelease, automated: bool) -> Result<Value> {
        let given = &deployed.contents.values;
        // A null removes one of the chart's defaults, and would itself be dropped by an apply.
        let has_null = values::leaves(given).any(|(_, value)| value.is_null());
        let own = json!({
            "repo": repo_url(deployed),
            "project": self.project.name,
            "server": IN_CLUSTER,
            "syncWave": self.sync_wave.map(|wave| wave.to_string()).unwrap_or_default(),
            "valuesText": if has_null { yaml::to_string(given)? } else { String::new() },
            "ignoreDifferences": self.ignored,
            "automated": automated,
            "selfHeal": self.self_heal,
        });
        let mut vars = deployed.vars(&self.handover);
        json_patch::merge(&mut vars, &own);
        Ok(template::built_in(TEMPLATE, &vars)?.pop().unwrap_or_default())
    }
}
