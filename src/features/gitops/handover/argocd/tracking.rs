//! How this Argo CD tracks its objects, and which labels and annotations it writes on them.

use serde_json::Value;

use super::ArgoCd;
use super::project::glob;
use crate::clients::k8s::{Method, Query, Request};
use crate::engine::{Placed, View};
use crate::error::Result;
use crate::features::gitops::handover::first_sync::Syncer;
use crate::model::object::provenance::{ARGO_MANAGER, TRACKING_ID};
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, Selector, items, text};
use crate::support::yaml;

const INSTALLATION_ID: &str = "argocd.argoproj.io/installation-id";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TrackingMethod {
    Label,
    Annotation,
    Both,
}

pub(super) struct Tracking<'a> {
    step: &'a ArgoCd,
    /// This is `None` if neither the settings nor Argo CD's version show the method.
    pub method: Option<TrackingMethod>,
    /// The `data` of `argocd-cm`.
    settings: Value,
}

impl<'a> Tracking<'a> {
    pub async fn read(view: &View, step: &'a ArgoCd) -> Result<Self> {
        let home = step.handover.app.namespace.as_deref();
        let settings = view.get(&Resource::config_maps().named(home, "argocd-cm")).await?;
        let settings = settings.map(|settings| settings["data"].clone()).unwrap_or_default();
        let method = match text(&settings["application.resourceTrackingMethod"]) {
            "label" => Some(TrackingMethod::Label),
            "annotation" => Some(TrackingMethod::Annotation),
            "annotation+label" => Some(TrackingMethod::Both),
            _ => major_version(view, home).await.map(|major| {
                if major < 3 { TrackingMethod::Label } else { TrackingMethod::Annotation }
            }),
        };
        Ok(Self { step, method, settings })
    }

    pub fn label_key(&self) -> &str {
        let key = self.settings["application.instanceLabelKey"].as_str();
        key.filter(|key| !key.is_empty()).unwrap_or("app.kubernetes.io/instance")
    }

    pub fn sets_label(&self) -> bool {
        matches!(self.method, Some(TrackingMethod::Label | TrackingMethod::Both))
    }

    /// Whether Argo CD has been told not to look at objects of this kind.
    pub fn excludes(&self, resource: &Resource) -> bool {
        let rules = |key: &str| {
            let parsed = yaml::parse_generated(key, text(&self.settings[key])).ok()?;
            Some(parsed.documents.first()?.to_manifest_value())
        };
        let covers = |rule: &Value| {
            let has = |field: &str, value: &str| {
                items(&rule[field]).is_empty()
                    || items(&rule[field]).iter().any(|entry| glob(text(entry), value))
            };
            has("apiGroups", &resource.group)
                && has("kinds", &resource.kind)
                && has("clusters", super::project::IN_CLUSTER)
        };
        rules("resource.exclusions").is_some_and(|rules| items(&rules).iter().any(covers))
            || rules("resource.inclusions").is_some_and(|rules| !items(&rules).iter().any(covers))
    }

    fn id(&self, target: &ObjectRef) -> String {
        let handover = &self.step.handover;
        let Resource { group, kind, .. } = &target.resource;
        let namespace = target.namespace.as_ref().unwrap_or(&handover.release.namespace);
        format!("{}:{group}/{kind}:{namespace}/{}", handover.app.name, target.name)
    }
}

async fn major_version(view: &View, home: Option<&str>) -> Option<u32> {
    let name = Selector::equals([("app.kubernetes.io/name", "argocd-application-controller")]);
    let pods = view.list(&Query::new(&Resource::pods(), home).selecting(name)).await.ok()?;
    let image = text(&pods.first()?["spec"]["containers"][0]["image"]);
    image
        .split('@')
        .next()?
        .rsplit_once(':')?
        .1
        .trim_start_matches('v')
        .split('.')
        .next()?
        .parse()
        .ok()
}

impl Syncer for Tracking<'_> {
    fn request(&self, Placed { document, target, live }: &Placed<'_>) -> Request {
        let mut body = document.body_for(target);
        let ignored = self.step.ignored.iter().filter(|ignored| ignored.covers(target));
        for pointer in ignored.flat_map(|ignored| &ignored.json_pointers) {
            let kept = live.as_ref().and_then(|live| live.pointer(pointer));
            if let (Some(rendered), Some(kept)) = (body.pointer_mut(pointer), kept) {
                rendered.clone_from(kept);
            }
        }
        let mut mark = |path: FieldPath, value: &str| path.set(&mut body, Some(value.into()));
        if target.resource != Resource::definitions() {
            if self.sets_label() {
                mark(FieldPath::label(self.label_key()), &self.step.handover.app.name);
            }
            if self.method != Some(TrackingMethod::Label) {
                mark(FieldPath::annotation(TRACKING_ID), &self.id(target));
                if let Some(id) = self.settings["installationID"].as_str() {
                    mark(FieldPath::annotation(INSTALLATION_ID), id);
                }
            }
        }
        Request::new(Method::Apply, target, body, ARGO_MANAGER)
    }

    fn marks(&self) -> Vec<FieldPath> {
        let label = self.sets_label().then(|| FieldPath::label(self.label_key()));
        [TRACKING_ID, INSTALLATION_ID].map(FieldPath::annotation).into_iter().chain(label).collect()
    }

    fn tracks(&self, target: &ObjectRef, live: &Object) -> bool {
        let by_label = live.label(self.label_key()) == Some(&self.step.handover.app.name);
        let by_annotation = live.annotation(TRACKING_ID) == Some(&self.id(target));
        match self.method {
            _ if target.resource == Resource::definitions() => true,
            Some(TrackingMethod::Label) => by_label,
            Some(TrackingMethod::Annotation | TrackingMethod::Both) => by_annotation,
            None => by_annotation || (by_label && live.annotation(TRACKING_ID).is_none()),
        }
    }
}
