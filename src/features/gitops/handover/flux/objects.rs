//! The objects that tell Flux what to do.

use serde_json::{Value, json};

use super::Flux;
use super::values::SplitValues;
use crate::clients::git::{Reference, is_same_repository};
use crate::clients::k8s::Query;
use crate::engine::Context;
use crate::error::Result;
use crate::features::gitops::handover::deployed::DeployedRelease;
use crate::features::gitops::handover::folder::GitFolder;
use crate::features::gitops::kinds;
use crate::model::finding::Checked;
use crate::model::object::ownership::{Ownership, is_ours};
use crate::model::object::{Object, ObjectRef, Resource, text};
use crate::support::template;

const RELEASE: &str = include_str!("flux-helmrelease.yaml.tera");
const KUSTOMIZATION: &str = include_str!("flux-kustomization.yaml.tera");

pub(super) struct FluxObject {
    pub target: ObjectRef,
    pub body: Value,
    /// Whether it was there for others already, so that it is neither made nor written for Git.
    pub is_borrowed: bool,
}

impl Flux {
    /// Returns the Kustomization that applies the folder in Git.
    pub(super) fn kustomization(&self) -> ObjectRef {
        match self.handover.release() {
            Some(_) => {
                kinds::kustomizations().named(Some(self.home()), &self.values_config_map().name)
            }
            None => self.handover.app.clone(),
        }
    }

    /// Returns the GitRepository and the Kustomization.
    pub(super) async fn git_objects(
        &self,
        cx: &Context<'_>,
        git: &GitFolder,
        reference: &Reference,
    ) -> Checked<Vec<FluxObject>> {
        let resources = [kinds::git_repositories(), kinds::kustomizations()];
        for resource in &resources {
            cx.view.require(resource).await?;
        }
        let reference = match reference {
            Reference::Branch(name) => json!({"branch": name}),
            Reference::Tag(name) => json!({"tag": name}),
            Reference::Commit(hash) => json!({"commit": hash}),
        };
        // A source that Flux has already comes with its login. One that a plan made may be rolled back.
        let serves = |source: &Object| {
            let spec = &source["spec"];
            is_same_repository(text(&spec["url"]), &git.url)
                && spec["ref"] == reference
                && ["ignore", "sparseCheckout", "include"].iter().all(|field| spec[field].is_null())
                && spec["suspend"] != true
                && !Ownership::of(source).managers().any(is_ours)
        };
        let own = &self.handover.app.name;
        let sources = cx.view.list(&Query::new(&resources[0], Some(self.home()))).await?;
        let is_wanted =
            git.secret_ref.is_none() && sources.iter().all(|source| source.name() != own);
        let borrowed = sources.iter().find(|source| is_wanted && serves(source));
        let vars = json!({
            "name": self.kustomization().name,
            "source": borrowed.map_or(own.as_str(), Object::name),
            "url": git.url,
            "ref": reference,
            "suspend": self.starts_suspended() && self.handover.release().is_none(),
            "path": format!("./{}", git.file("")).trim_end_matches('/'),
            "secretRef": git.secret_ref.as_deref().unwrap_or_default(),
        });
        let mut objects = self.render(KUSTOMIZATION, vars, resources)?;
        objects.iter_mut().take(1).for_each(|source| source.is_borrowed = borrowed.is_some());
        Ok(objects)
    }

    /// Returns the HelmRepository and the HelmRelease.
    pub(super) fn helm_objects(
        &self,
        deployed: &DeployedRelease,
        split: &SplitValues,
    ) -> Result<Vec<FluxObject>> {
        let chart = &deployed.chart;
        let is_in_git = self.handover.git.is_some();
        // A later source wins, so that Git can take a value over.
        let sources =
            [(split.has_secrets(), self.values_secret()), (is_in_git, self.values_config_map())];
        let sources = sources.into_iter().filter(|(is_used, _)| *is_used);
        let vars = json!({
            "name": self.handover.app.name,
            "release": deployed.release,
            "repo": chart.repo,
            "chart": chart.name,
            "version": chart.version,
            "oci": chart.repo.starts_with("oci://"),
            "ecr": is_ecr(&chart.repo),
            "plainHttp": chart.plain_http,
            "suspend": self.starts_suspended(),
            "secretRef": self.secret_ref.as_deref().unwrap_or_default(),
            // Keep enough history that the first upgrade prunes no revision.
            "maxHistory": (deployed.earlier.len() + 2).max(10),
            "valuesFrom": Value::from_iter(sources.map(|(_, it)| json!({"kind": it.resource.kind, "name": it.name}))),
            "values": if is_in_git { json!({}) } else { split.public.clone() },
        });
        self.render(RELEASE, vars, [kinds::helm_repositories(), kinds::helm_releases()])
    }

    fn render(
        &self,
        template: &str,
        mut vars: Value,
        resources: [Resource; 2],
    ) -> Result<Vec<FluxObject>> {
        vars["namespace"] = self.home().into();
        vars["account"] = self.account.as_deref().unwrap_or_default().into();
        let object = |(resource, body): (Resource, Value)| FluxObject {
            target: resource.named(Some(self.home()), text(&body["metadata"]["name"])),
            body,
            is_borrowed: false,
        };
        Ok(resources.into_iter().zip(template::built_in(template, &vars)?).map(object).collect())
    }
}

/// Whether this is a private ECR registry, which Flux logs in to with its own IAM role.
fn is_ecr(repo: &str) -> bool {
    let host = repo.strip_prefix("oci://").and_then(|rest| rest.split('/').next());
    host.is_some_and(|host| host.contains(".dkr.ecr") || host.contains(".dkr-ecr"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_private_registry_of_aws_needs_its_login() {
        assert!(is_ecr("oci://111122223333.dkr.ecr.eu-west-1.amazonaws.com/charts"));
        assert!(!is_ecr("oci://public.ecr.aws/karpenter") && !is_ecr("oci://a.test/x.dkr.ecr.y"));
    }
}
