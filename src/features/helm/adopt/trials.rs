//! Renders the chart with other values, to learn which value causes what.
//!
//! These renders leave the cluster out, which is faster, and are only compared with each other.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::{Value, json};

use crate::clients::helm::{Capabilities, Chart, Helm, Installation, Rendered, Volatile};
use crate::engine::Placed;
use crate::error::Result;
use crate::model::object::diff::leaves;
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

    /// Returns what the objects' values follow from, besides the chart and its values.
    pub async fn basis(&self, objects: &[Placed<'_>]) -> Result<Value> {
        if !self.what.chart.may_look_up(&self.what.values)? {
            let minor: Vec<_> = self.capabilities.kube_version.split('.').take(2).collect();
            return Ok(json!(minor));
        }
        let volatile = self.volatile().await;
        let steady = |Placed { document, target, .. }: &Placed<'_>| {
            let mut body = document.body.to_value();
            for path in leaves(&document.body) {
                if volatile.includes(target, &path) || path.get(&body).is_some_and(tells_the_time) {
                    path.set(&mut body, Some(Value::Null));
                }
            }
            body
        };
        Ok(objects.iter().map(steady).collect())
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

/// Whether a value has the present date or Unix time. Two renders in one second would agree on it.
fn tells_the_time(value: &Value) -> bool {
    let (text, now) = (value.to_string(), jiff::Zoned::now());
    let days = ["%F", "%Y%m%d"].map(|form| now.strftime(form).to_string());
    days.iter().any(|day| text.contains(day))
        || text.contains(&(now.timestamp().as_second() / 1000).to_string())
}
