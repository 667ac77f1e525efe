//! Lists the component's old objects that end up in no release, and deletes the unused ones.

use std::collections::HashSet;
use std::str::FromStr;

use k8s_openapi::api::batch::v1::{CronJob, Job};

use super::HelmAdopt;
use super::component::{
    Inventory, Member, accounts_of, is_binding, is_role, role_bindings, role_of,
};
use crate::clients::helm::Release;
use crate::clients::k8s::Query;
use crate::engine::{Context, Decision, Effect, Placed, Verb, View};
use crate::error::Result;
use crate::features::helm::codes::HELM_LEFTOVER;
use crate::model::finding::{Checked, Finding};
use crate::model::object::config::{as_workload, needs_of};
use crate::model::object::meaning::permissions;
use crate::model::object::secret::TOKEN_ACCOUNT;
use crate::model::object::{Object, ObjectRef, Resource, entries, items};
use crate::support::text::{count, some_of};

/// What to do with the leftover objects.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Leftovers {
    #[default]
    Keep,
    /// Delete the leftovers that nothing uses.
    Delete,
}

impl FromStr for Leftovers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "keep" => Ok(Self::Keep),
            "delete" => Ok(Self::Delete),
            _ => Err(format!("expected `keep` or `delete`, found `{text}`")),
        }
    }
}

crate::support::yaml::text_field!(Leftovers);

/// The facts that show whether an object is in use.
struct Usage<'a> {
    view: &'a View,
    inventory: &'a Inventory,
    release: &'a [Placed<'a>],
    /// The component's workloads as they were before the adoption.
    earlier: Vec<Object>,
    /// Whatever runs pods in the namespace, each in the shape of a workload.
    runners: Vec<Object>,
}

impl HelmAdopt {
    /// Lists the leftovers in the preview of an install, and deletes those that are to go.
    pub(super) async fn settle_leftovers(
        &self,
        cx: &Context<'_>,
        release: &[Placed<'_>],
        decision: &mut Decision,
    ) -> Checked<()> {
        let previews_install = cx.view.is_foreseen(&self.release.first_record());
        if !previews_install && self.leftovers == Leftovers::Keep {
            return Ok(());
        }
        let done = cx.effects_in_any_run();
        let earlier = |is_meant: &dyn Fn(&Effect) -> bool| -> Vec<Member> {
            done.iter()
                .filter(|it| is_meant(it))
                .filter_map(|it| Some((it.target.clone(), it.before.clone()?)))
                .collect()
        };
        let old_workloads = earlier(&|effect| effect.target.resource.is_workload());
        if old_workloads.is_empty() {
            return Ok(());
        }
        let mut inventory = Inventory::read(cx.view, &self.release.namespace).await?;
        let present: HashSet<_> =
            inventory.objects.iter().map(|(target, _)| target.clone()).collect();
        // Objects that are already deleted still help to find the rest of the component.
        let retired = earlier(&|it| it.verb() == Verb::Delete && !present.contains(&it.target));
        inventory.objects.extend(retired);
        let rendered: HashSet<_> = release.iter().map(|placed| &placed.target).collect();
        let mut old = inventory.component(&old_workloads);
        old.retain(|(target, object)| {
            present.contains(target)
                && !rendered.contains(target)
                && !object.is_terminating()
                && object.annotation("helm.sh/hook").is_none()
                && Release::claiming(object).is_none_or(|release| release == self.release)
                && !self
                    .definitions
                    .get()
                    .into_iter()
                    .flatten()
                    .any(|definition| definition.is(target))
        });
        let old: Vec<_> = old.into_iter().cloned().collect();
        inventory.objects.retain(|(target, _)| present.contains(target));

        let mut unused = Vec::new();
        if self.leftovers == Leftovers::Delete && !old.is_empty() && inventory.unreadable.is_empty()
        {
            let view = cx.view;
            let earlier = old_workloads.into_iter().map(|(_, object)| object).collect();
            let runners = runners(view, &inventory, &self.release.namespace).await?;
            unused = Usage { view, inventory: &inventory, release, earlier, runners }
                .unused(&old)
                .await?;
        }
        for target in &unused {
            let Some(object) = cx.view.get(target).await? else { continue };

            let change = decision
                .collect_finding(cx.view.propose_delete(target, &object, cx.manager()).await)?;
            decision.changes.extend(change.map(|change| change.part_of(&self.release)));
        }
        let staying: Vec<_> =
            old.iter().map(|(target, _)| target).filter(|it| !unused.contains(it)).collect();
        if previews_install && !staying.is_empty() {
            let mut cause = format!(
                "{} of the component will be in no release: {}",
                count(staying.len(), "object"),
                some_of(staying, 100)
            );
            if !inventory.unreadable.is_empty() {
                cause += &format!(
                    ". You may not list {}, so there may be more, and none is deleted",
                    some_of(&inventory.unreadable, 3)
                );
            }
            let remedy = match self.leftovers {
                Leftovers::Keep => {
                    "keep their manifests; `leftovers: delete` retires those that nothing uses"
                }
                Leftovers::Delete => {
                    "they may be in use, so keep their manifests, or remove them with a `delete` step"
                }
            };
            decision.findings.push(Finding::new(HELM_LEFTOVER, &self.release, cause, remedy));
        }
        Ok(())
    }
}

async fn runners(view: &View, inventory: &Inventory, namespace: &str) -> Result<Vec<Object>> {
    let list = async |resource| view.list(&Query::new(&resource, Some(namespace))).await;

    let (pods, jobs, schedules) = futures::try_join!(
        list(Resource::pods()),
        list(Resource::of::<Job>()),
        list(Resource::of::<CronJob>())
    )?;
    // A preview ignores pods that have a controller, because they are still to be replaced.
    let counts =
        |pod: &&Object| !pod.is_terminating() && (!view.is_preview() || pod.controller().is_none());

    let workloads = inventory.of_kind(Resource::is_workload).map(|(_, workload)| workload.clone());
    Ok(workloads
        .chain(jobs)
        .chain(schedules)
        .chain(pods.iter().filter(counts).map(as_workload))
        .collect())
}

impl Usage<'_> {
    /// Finds the unused objects. Secrets, workloads and kinds with unseen users count as used.
    async fn unused(&self, old: &[Member]) -> Result<Vec<ObjectRef>> {
        let needed: HashSet<_> = self.runners.iter().flat_map(needs_of).collect();
        let was_needed: HashSet<_> = self.earlier.iter().flat_map(needs_of).collect();
        let manifest: String =
            self.release.iter().map(|placed| placed.document.body["spec"].to_string()).collect();
        // An account's token may be in use outside the cluster, and is deleted with the account.
        let has_token = |account: &ObjectRef| {
            let mut secrets = self.inventory.of_kind(|kind| *kind == Resource::secrets());
            secrets.any(|(_, it)| it.annotation(TOKEN_ACCOUNT) == Some(&account.name))
        };
        // Only objects that the old workloads needed are known to have existed for them.
        let is_idle = |(target, _): &&Member| match &target.resource {
            _ if needed.contains(target) || !was_needed.contains(target) => false,
            kind if *kind == Resource::service_accounts() => !has_token(target),
            kind if *kind == Resource::config_maps() => !manifest.contains(&target.name),
            _ => false,
        };
        let mut unused: Vec<_> =
            old.iter().filter(is_idle).map(|(target, _)| target.clone()).collect();
        for (target, binding) in old.iter().filter(|(target, _)| is_binding(&target.resource)) {
            let mut is_used = false;
            for account in
                accounts_of(binding).flatten().filter(|account| !unused.contains(account))
            {
                is_used |= !self.release_grants(&account, binding).await?;
            }
            if !is_used {
                unused.push(target.clone());
            }
        }
        let mut bindings: Vec<_> = self.inventory.of_kind(is_binding).cloned().collect();
        let roles = || old.iter().filter(|(target, _)| is_role(&target.resource));
        if roles().any(|(target, _)| target.namespace.is_none()) {
            let everywhere = self.view.list(&Query::new(&role_bindings(), None)).await?;
            bindings.extend(everywhere.into_iter().map(|it| (role_bindings().reference(&it), it)));
        }
        for (target, role) in roles() {
            let is_aggregated =
                entries(&role["metadata"]["labels"]).any(|(key, _)| key.contains("aggregate"));
            let is_bound = bindings
                .iter()
                .any(|(it, binding)| role_of(binding) == *target && !unused.contains(it));
            if !is_aggregated && !is_bound {
                unused.push(target.clone());
            }
        }
        Ok(unused)
    }

    /// Whether the release's own bindings give an account all that `old` does.
    async fn release_grants(&self, account: &ObjectRef, old: &Object) -> Result<bool> {
        let rules = async |binding: &Object| {
            let role = self.view.get(&role_of(binding)).await?;
            Result::<_>::Ok(role.map(|role| items(&role["rules"]).to_vec()).unwrap_or_default())
        };
        let bindings = self
            .release
            .iter()
            .filter(|it| is_binding(&it.target.resource))
            .flat_map(|it| &it.live);
        let mut granted = Vec::new();
        for binding in
            bindings.filter(|it| it.namespace().is_none() || it.namespace() == old.namespace())
        {
            if accounts_of(binding).flatten().any(|it| it == *account) {
                granted.extend(rules(binding).await?);
            }
        }
        Ok(permissions::beyond(&rules(old).await?, &granted).is_empty())
    }
}
