//! The fields that both steps have.

use schemars::JsonSchema;
use serde::Deserialize;

use super::deployed::NamedRelease;
use super::export::Selection;
use super::folder::GitFolder;
use super::{Component, Handover, Tool};
use crate::clients::git::stays_inside;
use crate::clients::helm::Release;
use crate::engine::CompileContext;
use crate::error::{Error, Result};
use crate::features::gitops::kinds;
use crate::model::object::{Name, Selector};
use crate::support::text::url_has_login;

/// Declares a step's `Spec`. serde cannot both flatten shared fields and refuse unknown ones.
macro_rules! handover_spec {
    ($(#[$about:meta])* pub struct Spec { $($own:tt)* }) => {
        $(#[$about])*
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        pub struct Spec {
            /// The Helm release.
            release: Option<Name>,
            /// The release's namespace.
            namespace: Option<Name>,
            /// In place of a release: live objects that have no chart.
            objects: Option<spec::Objects>,
            /// The chart repository's URL. The default is that of the plan's `helmAdopt`.
            repo: Option<String>,
            /// The default is the release's.
            chart: Option<String>,
            /// The default is the release's.
            version: Option<String>,
            /// Reach an OCI registry without TLS.
            #[serde(default)]
            plain_http: bool,
            /// Where the values or the manifests are kept in Git.
            git: Option<spec::Git>,
            /// A file to save the controller's own objects in, for Git.
            write_to: Option<String>,
            /// With false, the step pauses until Git has delivered those.
            create: Option<bool>,
            $($own)*
        }

        impl Spec {
            fn take_shared(&mut self) -> spec::Shared {
                spec::Shared {
                    release: self.release.take(),
                    namespace: self.namespace.take(),
                    objects: self.objects.take(),
                    repo: self.repo.take(),
                    chart: self.chart.take(),
                    version: self.version.take(),
                    plain_http: self.plain_http,
                    git: self.git.take(),
                    write_to: self.write_to.take(),
                    create: self.create.unwrap_or(true),
                }
            }
        }
    };
}
pub(super) use handover_spec;

pub(super) struct Shared {
    pub release: Option<Name>,
    pub namespace: Option<Name>,
    pub objects: Option<Objects>,
    pub repo: Option<String>,
    pub chart: Option<String>,
    pub version: Option<String>,
    pub plain_http: bool,
    pub git: Option<Git>,
    pub write_to: Option<String>,
    pub create: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Objects {
    namespace: Name,
    /// Labels of the objects or of their pods. The default is the whole namespace.
    selector: Option<Selector>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Git {
    /// The repository, without a login.
    url: String,
    /// A branch, a tag or a whole commit hash. The default is the repository's default branch.
    revision: Option<String>,
    /// The folder in the repository.
    path: String,
    /// That folder on this machine, relative to the plan.
    write_to: String,
    /// For Flux: a Secret with the repository's login.
    secret_ref: Option<Name>,
}

impl Shared {
    /// `name` is that of the Application, HelmRelease or Kustomization, and `home` its namespace.
    pub fn compile(
        mut self,
        cx: &CompileContext<'_>,
        tool: Tool,
        home: &str,
        name: Option<&Name>,
    ) -> Result<Handover> {
        if !self.create && self.write_to.is_none() {
            let message = "with `create: false`, nothing would tell Git what to deliver";
            return Err(cx.error("create", message, "add `writeTo: FILE`"));
        }
        let git = self.git.take().map(|git| git.compile(cx, tool)).transpose()?;
        let write_to = self.write_to.take().map(|file| cx.path(&file));
        let create = self.create;
        let component = self.component(cx, tool)?;
        let (kind, default_name) = match (&component, &git) {
            (Component::Release(named), _) => (kinds::helm_releases(), &*named.release.name),
            (Component::Objects(selection), Some(git)) => {
                (kinds::kustomizations(), git.name().unwrap_or(&selection.namespace))
            }
            (Component::Objects(_), None) => {
                let message = "objects that have no chart can only be delivered from Git";
                return Err(cx.error("objects", message, "add `git: {url, path, writeTo}`"));
            }
        };
        let kind = if tool == Tool::ArgoCd { kinds::applications() } else { kind };
        Ok(Handover {
            tool,
            app: kind.named(Some(home), name.map_or(default_name, |name| name)),
            component,
            hub: None,
            git,
            write_to,
            create,
            renderings: Default::default(),
            checkouts: Default::default(),
            exports: Default::default(),
            predicted: Default::default(),
        })
    }

    fn component(self, cx: &CompileContext<'_>, tool: Tool) -> Result<Component> {
        let Self { release, namespace, objects, repo, chart, version, plain_http, .. } = self;
        if let Some(Objects { namespace, selector }) = objects {
            let of_release = ["release", "namespace", "repo", "chart", "version", "plainHttp"];
            if let Some(field) = of_release.into_iter().find(|it| cx.node.get(it).is_some()) {
                let message =
                    format!("`{field}` is for a Helm release, and this step has `objects`");
                return Err(cx.error(field, message, "remove one of the two"));
            }
            return Ok(Component::Objects(Selection {
                namespace: namespace.to_string(),
                selector,
            }));
        }
        let Some((name, namespace)) = release.zip(namespace) else {
            let hint = "give `release` and `namespace`, or else `objects`";
            return Err(cx.error("release", "this does not say what to hand over", hint));
        };
        if let Some(repo) = &repo {
            if !repo.contains("://") {
                let hint = "it starts with https:// or oci://";
                return Err(cx.error("repo", "`repo` is not a URL", hint));
            }
            refuse_login("repo", url_has_login(repo), tool)?;
        }
        if version.as_deref().is_some_and(is_range) {
            let message = "with a range of versions, each new chart would be deployed unseen";
            return Err(cx.error("version", message, "name one version, or leave it out"));
        }
        let release = Release { name: name.to_string(), namespace: namespace.to_string() };
        Ok(Component::Release(NamedRelease { release, repo, chart, version, plain_http }))
    }
}

impl Git {
    fn compile(self, cx: &CompileContext<'_>, tool: Tool) -> Result<GitFolder> {
        let Self { mut url, revision, path, write_to, secret_ref } = self;
        let wrong = |field: &str, message: &str, hint: &str| {
            let git = cx.field("git");
            Err(cx.error_at(git.get(field).unwrap_or(git), Error::new(message).hint(hint)))
        };
        let short_form = url.split_once(':').filter(|(host, _)| host.contains('@'));
        let as_ssh =
            short_form.map(|(host, rest)| format!("ssh://{host}/{}", rest.trim_start_matches('/')));
        let full = as_ssh.as_ref().unwrap_or(&url);
        let Some((scheme @ ("https" | "http" | "ssh"), rest)) = full.split_once("://") else {
            let hint =
                "it starts with https://, ssh:// or git@, and the controller has to reach it";
            return wrong("url", "this is not the URL of a Git server", hint);
        };
        let user = rest.split('/').next().and_then(|host| host.rsplit_once('@'));
        refuse_login(
            "git.url",
            user.is_some_and(|(user, _)| scheme != "ssh" || user.contains(':')),
            tool,
        )?;
        // Flux does not take Git's short form.
        if let Some(as_ssh) = as_ssh.filter(|_| tool == Tool::Flux) {
            url = as_ssh;
        }
        let path = path.trim_start_matches("./").trim_end_matches('/');
        if !stays_inside(path) {
            return wrong(
                "path",
                "this is not a folder of the repository",
                "write it as in `apps/web`",
            );
        }
        if secret_ref.is_some() && tool == Tool::ArgoCd {
            let hint = "remove it; Argo CD finds a repository's Secret by the URL";
            return wrong("secretRef", "`secretRef` is for Flux", hint);
        }
        Ok(GitFolder {
            url,
            revision: revision.unwrap_or_else(|| "HEAD".to_owned()),
            path: if path.is_empty() { "." } else { path }.to_owned(),
            write_to: cx.path(&write_to),
            secret_ref,
        })
    }
}

/// The error has no excerpt, which would show the login.
fn refuse_login(field: &str, has_login: bool, tool: Tool) -> Result<()> {
    if !has_login {
        return Ok(());
    }
    let hint = format!("give the login to {} in a Secret", tool.name());
    Err(Error::new(format!("`{field}` has credentials in its URL")).hint(hint))
}

pub(super) fn is_range(version: &str) -> bool {
    let numbers = version.split(['-', '+']).next().unwrap_or_default();
    version.contains(|c| "<>=*^~|, ".contains(c)) || numbers.contains(['x', 'X'])
}
