//! Renders the chart with other values, to learn which value causes what.
//!
//! These renders leave the cluster out, which is faster, and are only compared with each other.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::{Value, json};

use crate::clients::helm::{Capabilities, Chart, Helm, Installation, Rendered, Volatile};
use crate::model::object::document::Document;
use crate::support::digest::digest;

/// A cache that lives as long as the step, so the run need not repeat the preview's renders.
pub type Cache = RefCell<HashMap<String, Option<Rc<Rendered>>>>;

pub struct Trials<'a> {
    pub helm: &'a Helm,
    pub what: &'a Installation,
    pub capabilities: Capabilities,
    pub cache: &'a Cache,
}

impl Trials<'_> {
    /// Renders the chart with these values. Returns `None` if the chart refuses them.
    pub async fn render(&self, values: &Value) -> Option<Rc<Rendered>> {
        self.render_chart(&self.what.chart, values, 0).await
    }

    pub async fn baseline(&self) -> Option<Rc<Rendered>> {
        self.render(&self.what.values).await
    }

    /// Renders a chart, or returns the cached result. Pass another `take` to get a fresh render.
    pub async fn render_chart(
        &self,
        chart: &Rc<Chart>,
        values: &Value,
        take: u8,
    ) -> Option<Rc<Rendered>> {
        let key = digest(&json!([chart.digest, values, take]));
        if let Some(known) = self.cache.borrow().get(&key) {
            return known.clone();
        }
        let what =
            Installation { chart: chart.clone(), values: values.clone(), ..self.what.clone() };
        let rendered = self.helm.render(&what, Some(&self.capabilities)).await.ok().map(Rc::new);
        self.cache.borrow_mut().insert(key, rendered.clone());
        rendered
    }

    /// Whether the chart gives this object a different name in each render.
    pub async fn names_at_random(&self, document: &Document) -> bool {
        let has = |rendered: &Rendered, wanted: &Document| {
            rendered
                .objects_and_hooks()
                .any(|other| other.name == wanted.name && other.kind == wanted.kind)
        };
        let Some(first) = self.baseline().await.filter(|first| !has(first, document)) else {
            return false;
        };
        // It may also be missing from a render without the cluster because it depends on `lookup`.
        let Some(second) = self.render_chart(&self.what.chart, &self.what.values, 1).await else {
            return false;
        };
        first.objects_and_hooks().any(|other| other.kind == document.kind && !has(&second, other))
    }

    /// Finds the fields that differ in each render: passwords, certificates and their checksums.
    pub async fn volatile(&self) -> Volatile {
        let again = self.render_chart(&self.what.chart, &self.what.values, 1);
        let (Some(first), Some(second)) = tokio::join!(self.baseline(), again) else {
            return Volatile::default();
        };
        Volatile::between(&first, &second)
    }
}
