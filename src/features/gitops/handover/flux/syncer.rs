//! How Flux writes an object.

use crate::clients::helm::Recipe;
use crate::clients::k8s::{Method, Request};
use crate::engine::Placed;
use crate::features::gitops::handover::Handover;
use crate::features::gitops::handover::first_sync::Syncer;
use crate::features::gitops::handover::owners::Inherits;
use crate::model::object::provenance::{
    FLUX_NAME, FLUX_NAMESPACE, KUSTOMIZATION_NAME, KUSTOMIZATION_NAMESPACE,
};
use crate::model::object::{FieldPath, Object, ObjectRef};

pub(super) struct FluxSyncer<'a> {
    handover: &'a Handover,
    /// A release is upgraded in the way that it was last applied.
    recipe: Option<Recipe>,
    labels: [(&'static str, &'a str); 2],
}

impl<'a> FluxSyncer<'a> {
    pub fn new(handover: &'a Handover, recipe: Option<Recipe>) -> Self {
        let app = &handover.app;
        let [name, namespace] = match handover.release() {
            Some(_) => [FLUX_NAME, FLUX_NAMESPACE],
            None => [KUSTOMIZATION_NAME, KUSTOMIZATION_NAMESPACE],
        };
        let labels =
            [(name, &*app.name), (namespace, app.namespace.as_deref().unwrap_or_default())];
        Self { handover, recipe, labels }
    }
}

impl Syncer for FluxSyncer<'_> {
    fn request(&self, Placed { document, target, live }: &Placed<'_>) -> Request {
        let mut body = document.body_for(target);
        for (key, value) in self.labels {
            FieldPath::label(key).set(&mut body, Some(value.into()));
        }
        let manager = self.handover.manager();
        match self.handover.release().zip(self.recipe) {
            Some((release, recipe)) => Request {
                manager: manager.to_owned(),
                ..recipe.request(target, release.stamp(body), live.as_ref())
            },
            None => Request::new(Method::Apply, target, body, manager),
        }
    }

    fn marks(&self) -> Vec<FieldPath> {
        self.labels.map(|(key, _)| FieldPath::label(key)).into()
    }

    fn tracks(&self, _: &ObjectRef, live: &Object) -> bool {
        self.labels.iter().all(|(key, value)| live.label(key) == Some(value))
    }

    fn inherits(&self) -> Inherits {
        if self.handover.release().is_some() { Inherits::Nothing } else { Inherits::KubectlsFields }
    }
}
