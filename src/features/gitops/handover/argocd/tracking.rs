//! How Argo CD writes an object, and which labels and annotations it tracks that by.

use super::settings::{Settings, TrackingMethod};
use super::spec::Ignored;
use crate::clients::k8s::{Method, Request};
use crate::engine::Placed;
use crate::features::gitops::handover::Handover;
use crate::features::gitops::handover::first_sync::Syncer;
use crate::features::gitops::handover::owners::Inherits;
use crate::model::object::provenance::{ARGO_MANAGER, INSTALLATION_ID, TRACKING_ID};
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, ResourceNames};

pub(super) struct Tracking<'a> {
    pub handover: &'a Handover,
    pub settings: &'a Settings,
    pub ignored: Vec<Ignored>,
}

impl Tracking<'_> {
    fn id(&self, target: &ObjectRef) -> String {
        let ResourceNames { group, kind, .. } = &*target.resource;
        let namespace = target.namespace.as_deref().unwrap_or(self.handover.namespace());
        format!("{}:{group}/{kind}:{namespace}/{}", self.handover.app.name, target.name)
    }
}

impl Syncer for Tracking<'_> {
    /// If the tracking method is not known, the request has the marks of both.
    fn request(&self, Placed { document, target, live }: &Placed<'_>) -> Request {
        let settings = self.settings;
        let mut body = document.body_for(target);
        let ignored = self.ignored.iter().filter(|ignored| ignored.covers(target));
        for pointer in ignored.flat_map(|ignored| &ignored.json_pointers) {
            let kept = live.as_ref().and_then(|live| live.pointer(pointer));
            if let (Some(rendered), Some(kept)) = (body.pointer_mut(pointer), kept) {
                rendered.clone_from(kept);
            }
        }
        let mut mark = |path: FieldPath, value: &str| path.set(&mut body, Some(value.into()));
        if target.resource != Resource::definitions() {
            if settings.sets_label() {
                mark(FieldPath::label(settings.label_key()), &self.handover.app.name);
            }
            if settings.tracking_method() != Some(TrackingMethod::Label) {
                mark(FieldPath::annotation(TRACKING_ID), &self.id(target));
                if let Some(id) = settings.get("installationID") {
                    mark(FieldPath::annotation(INSTALLATION_ID), id);
                }
            }
        }
        Request::new(Method::Apply, target, body, ARGO_MANAGER)
    }

    fn marks(&self) -> Vec<FieldPath> {
        let label = self.settings.sets_label().then(|| FieldPath::label(self.settings.label_key()));
        [TRACKING_ID, INSTALLATION_ID].map(FieldPath::annotation).into_iter().chain(label).collect()
    }

    fn tracks(&self, target: &ObjectRef, live: &Object) -> bool {
        let by_label = live.label(self.settings.label_key()) == Some(&self.handover.app.name);
        let by_annotation = live.annotation(TRACKING_ID) == Some(&self.id(target));
        match self.settings.tracking_method() {
            _ if target.resource == Resource::definitions() => true,
            Some(TrackingMethod::Label) => by_label,
            Some(TrackingMethod::Annotation | TrackingMethod::Both) => by_annotation,
            None => by_annotation || (by_label && live.annotation(TRACKING_ID).is_none()),
        }
    }

    /// An Application from Git may lack the option that keeps Argo CD off kubectl's fields.
    fn inherits(&self) -> Inherits {
        if self.handover.create { Inherits::Annotation } else { Inherits::KubectlsFields }
    }
}
