//! `fluxHandover`: a HelmRelease that upgrades the release in place, or a Kustomization that applies
//! the objects' own manifests.
//!
//! Flux acts as soon as its object exists. So one that arrives without suspension is judged by its result.

mod checks;
mod delivery;
mod objects;
mod prepare;
mod status;
mod suspension;
mod syncer;
mod values;

use std::cell::RefCell;

use async_trait::async_trait;

use super::spec::{self, handover_spec};
use super::{Found, Handover, Tool};
use crate::engine::{Compile, CompileContext, Context, Decision, Step};
use crate::error::Result;
use crate::model::finding::Checked;
use crate::model::object::Name;
use syncer::FluxSyncer;

handover_spec! {
    /// Makes a Helm release a Flux HelmRelease, or objects that have no chart a Kustomization.
    pub struct Spec {
        /// The name of Flux's objects. The default is that of the release, or of the folder in Git.
        name: Option<Name>,
        /// Where they go. The default is `flux-system`.
        flux_namespace: Option<Name>,
        /// A Secret there with the chart repository's login.
        secret_ref: Option<Name>,
        /// A ServiceAccount there for Flux to act as.
        service_account_name: Option<Name>,
    }
}

struct Flux {
    handover: Handover,
    secret_ref: Option<Name>,
    account: Option<Name>,
    /// The revision that Flux's source was last seen to have, if that was not the one judged.
    fetched: RefCell<String>,
}

impl Compile for Spec {
    fn compile(mut self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        if self.objects.is_some() && self.secret_ref.is_some() {
            let message = "this is the login of a chart repository, and the step has `objects`";
            return Err(cx.error("secretRef", message, "for Git's login, move it under `git`"));
        }
        let shared = self.take_shared();
        let home = self.flux_namespace.as_deref().unwrap_or("flux-system");
        let handover = shared.compile(cx, Tool::Flux, home, self.name.as_ref())?;
        Ok(Box::new(Flux {
            handover,
            secret_ref: self.secret_ref,
            account: self.service_account_name,
            fetched: RefCell::default(),
        }))
    }
}

#[async_trait(?Send)]
impl Step for Flux {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let handover @ Handover { app, .. } = &self.handover;
        cx.view.require(&app.resource).await?;
        let mut decision = Decision::done(format!("{app} manages {}", handover.subject()));
        let Some(live) = cx.view.get(app).await? else {
            let found = &handover.find(cx).await?;
            let prepared = self.prepare(cx, found, &mut decision).await?;
            if !decision.has_work() {
                self.deliver(cx, prepared, &mut decision).await?;
            }
            return Ok(decision);
        };
        self.require_ours(&live)?;
        let is_unpredicted = handover.expected(cx).is_empty();
        let is_suspended = self.starts_suspended() && live["spec"]["suspend"] == true;
        if cx.was_done_before() || (is_unpredicted && self.has_taken_over(cx, &live).await?) {
            // The component has been handed over, so Git decides what happens to it now.
            decision.findings.extend(is_suspended.then(|| suspension::still_suspended(app)));
            return Ok(decision);
        }
        decision.findings.extend(checks::destructive_setting(app, &live));
        let source = self.source_of(cx, &live).await?;
        if is_suspended && self.has_taken_over(cx, &live).await? {
            // Its parent has suspended it again, before the sync was verified.
            self.unsuspend(cx, &live, &mut decision).await?;
        } else if is_unpredicted || is_suspended {
            let prepared = self.prepare(cx, &handover.find(cx).await?, &mut decision).await?;
            if is_suspended && !decision.has_work() {
                self.resume(cx, (&live, source), &prepared, &mut decision).await?;
            }
        }
        if decision.has_work() || status::holds(cx, app, &live, &mut decision)? {
            return Ok(decision);
        }
        if !cx.view.is_foreseen(app) && status::is_ready(&live) {
            let applied = self.applied(cx, &live).await?;
            handover.verify(cx, &FluxSyncer::new(handover, None), &applied, &mut decision).await?;
        }
        if !decision.has_work() {
            handover.hand_all_fields(cx, &mut decision).await?;
        }
        if !decision.has_work() {
            self.unsuspend_file(cx, &mut decision)?;
        }
        Ok(decision)
    }
}

impl Flux {
    /// Returns the namespace of Flux's objects.
    fn home(&self) -> &str {
        self.handover.app.namespace.as_deref().unwrap_or_default()
    }

    fn syncer(&self, found: &Found) -> FluxSyncer<'_> {
        let recipe = if let Found::Release(it) = found { Some(it.contents.recipe) } else { None };
        FluxSyncer::new(&self.handover, recipe)
    }
}
