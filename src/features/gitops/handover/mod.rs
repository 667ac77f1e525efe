//! `argocdHandover` and `fluxHandover`: a component passes to a GitOps controller.
//!
//! Both steps predict the controller's first sync. They journal that prediction, with every
//! object's prior state, before the controller learns of the component. So whatever the controller
//! does, at any time, can be undone.

pub mod argocd;
mod delivery;
mod deployed;
mod export;
mod exposure;
mod first_sync;
pub mod flux;
mod folder;
mod memo;
mod owners;
mod rendering;
mod spec;
mod verify;

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::Rc;

use crate::clients::git::Checkout;
use crate::clients::helm::Release;
use crate::engine::{Context, Effect, Purpose, Remote};
use crate::features::gitops::kinds;
use crate::model::finding::{Checked, Subject};
use crate::model::object::ObjectRef;
use crate::model::object::provenance::{ARGO_MANAGER, FLUX_MANAGER, KUSTOMIZE_MANAGER};
use deployed::{DeployedRelease, NamedRelease};
use export::{Export, Selection};
use folder::GitFolder;
use memo::Memo;
use rendering::Rendering;

/// What the two steps have in common.
struct Handover {
    tool: Tool,
    component: Component,
    /// The Argo CD Application, or the Flux HelmRelease or Kustomization.
    app: ObjectRef,
    /// The cluster that has `app`, if it is only to be read.
    hub: Option<Remote>,
    git: Option<GitFolder>,
    write_to: Option<PathBuf>,
    create: bool,
    renderings: Memo<Rendering>,
    checkouts: Memo<Checkout>,
    exports: Memo<Export>,
    /// Digests of the attempts, each with its input, whose first sync has been predicted.
    predicted: RefCell<HashSet<String>>,
}

/// What the plan asks to hand over.
enum Component {
    Release(NamedRelease),
    Objects(Selection),
}

/// The component as the cluster has it now.
enum Found {
    Release(Box<DeployedRelease>),
    Objects(Rc<Export>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    ArgoCd,
    Flux,
}

impl Tool {
    fn name(self) -> &'static str {
        match self {
            Self::ArgoCd => "Argo CD",
            Self::Flux => "Flux",
        }
    }
}

impl Handover {
    /// Returns the field manager that the controller writes under.
    fn manager(&self) -> &'static str {
        match (self.tool, &self.component) {
            (Tool::ArgoCd, _) => ARGO_MANAGER,
            (Tool::Flux, Component::Release(_)) => FLUX_MANAGER,
            (Tool::Flux, Component::Objects(_)) => KUSTOMIZE_MANAGER,
        }
    }

    fn release(&self) -> Option<&Release> {
        match &self.component {
            Component::Release(named) => Some(&named.release),
            Component::Objects(_) => None,
        }
    }

    fn namespace(&self) -> &str {
        match &self.component {
            Component::Release(named) => &named.release.namespace,
            Component::Objects(selection) => &selection.namespace,
        }
    }

    /// Returns the subject of a finding about the whole component.
    fn subject(&self) -> Subject {
        match &self.component {
            Component::Release(named) => (&named.release).into(),
            Component::Objects(selection) => Subject::name(selection),
        }
    }

    async fn find(&self, cx: &Context<'_>) -> Checked<Found> {
        Ok(match &self.component {
            Component::Release(named) => Found::Release(Box::new(named.deployed(cx).await?)),
            Component::Objects(selection) => {
                Found::Objects(self.exports.get(cx, &(), selection.export(cx.view)).await?)
            }
        })
    }

    /// Marks effects as those that a controller makes on the orders of `app`.
    fn delegated(&self, app: &ObjectRef, effect: Effect) -> Effect {
        let agent_cluster = self.hub.clone().map(Box::new);
        Effect { purpose: Purpose::Delegated(app.clone()), agent_cluster, ..effect }
    }

    /// Returns the latest prediction that this run has journalled for each of the component's objects.
    fn expected(&self, cx: &Context<'_>) -> Vec<Effect> {
        let mut effects = cx.done_so_far();
        let mut seen = HashSet::new();
        effects.reverse();
        effects.retain(|effect| {
            let is_bookkeeping =
                effect.is_release_record() || effect.target.resource == kinds::helm_charts();
            effect.delegated_to() == Some(&self.app)
                && !is_bookkeeping
                && seen.insert(effect.target.clone())
        });
        effects.sort_by_cached_key(|effect| effect.target.to_string());
        effects
    }
}
