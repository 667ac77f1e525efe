//! Renders a chart again and again, within a budget, and parses each distinct part once.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use crate::clients::helm::{Capabilities, Helm, Installation, Part, Rendered};
use crate::error::{Error, Result};
use crate::model::object::document::Document;
use crate::model::object::meaning::canonical;
use crate::support::text::duration;

/// The limit on renders for one chart.
pub const MAX_RENDERS: usize = 100;

/// The largest charts take a few seconds.
const RENDER_TIMEOUT: Duration = Duration::from_secs(30);

/// An object that the chart renders.
pub struct ChartObject {
    pub document: Document,
    /// Its template's path within the chart.
    pub file: String,
    /// The canonical form, which is used for comparing.
    pub body: Value,
}

#[derive(Clone, Default)]
pub struct Render {
    pub objects: Vec<Rc<ChartObject>>,
    /// The hooks that an install would run.
    pub hooks: Vec<Rc<Document>>,
    /// The templates that wrote a key twice, once for each such key.
    pub repeats: Vec<String>,
}

pub struct Renderer<'a> {
    helm: &'a Helm,
    what: &'a Installation,
    capabilities: &'a Capabilities,
    progress: &'a dyn Fn(usize),
    used: Cell<usize>,
    has_timed_out: Cell<bool>,
    parts: RefCell<HashMap<String, Render>>,
}

impl<'a> Renderer<'a> {
    /// Makes a renderer that calls `progress` with the number of renders so far.
    pub fn new(
        helm: &'a Helm,
        what: &'a Installation,
        capabilities: &'a Capabilities,
        progress: &'a dyn Fn(usize),
    ) -> Self {
        let (used, has_timed_out, parts) = Default::default();
        Self { helm, what, capabilities, progress, used, has_timed_out, parts }
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    /// Whether a render has timed out.
    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out.get()
    }

    /// Renders values that are meant to be installed.
    pub async fn render(&self, values: &Value) -> Result<Render> {
        let output = self.run(values, &[]).await?;
        self.parse(&output, |part| part)
    }

    /// Renders values that hold marks. It skips the schema check, and objects that do not parse.
    pub async fn probe(&self, values: &Value) -> Result<Render> {
        let output = self.run(values, &["--skip-schema-validation", "--no-hooks"]).await?;
        self.parse(&output, |part| Ok(part.unwrap_or_default()))
    }

    async fn run(&self, values: &Value, flags: &[&str]) -> Result<String> {
        let chart = &self.what.chart.name;
        if self.used() == MAX_RENDERS {
            return Err(Error::new(format!(
                "the chart {chart} has been rendered {MAX_RENDERS} times"
            )));
        }
        self.used.set(self.used() + 1);
        (self.progress)(self.used());
        let what = Installation { values: values.clone(), hooks: true, ..self.what.clone() };
        let output =
            self.helm.template(&what, Some(self.capabilities), flags, RENDER_TIMEOUT).await;
        output.map_err(|failure| {
            tracing::debug!("{}", failure.error.message);
            self.has_timed_out.set(self.has_timed_out() || failure.killed);
            if failure.killed {
                Error::new(format!(
                    "Helm did not render the chart {chart} within {}",
                    duration(RENDER_TIMEOUT)
                ))
            } else {
                failure.error
            }
        })
    }

    fn parse(&self, output: &str, judge: fn(Result<Render>) -> Result<Render>) -> Result<Render> {
        let mut all = Render::default();
        let mut known = self.parts.borrow_mut();
        for part in Part::all(output) {
            let key = [part.file, part.text].concat();
            let render = match known.get(&key) {
                Some(render) => render.clone(),
                None => {
                    let parsed = self.parse_part(part);
                    known.extend(parsed.as_ref().ok().map(|it| (key, it.clone())));
                    judge(parsed)?
                }
            };
            all.objects.extend(render.objects);
            all.hooks.extend(render.hooks);
            all.repeats.extend(render.repeats);
        }
        Ok(all)
    }

    fn parse_part(&self, part: Part<'_>) -> Result<Render> {
        let Rendered { objects, hooks, repeats, .. } = Rendered::of([part])?;
        let file = part.file.split_once('/').map_or("", |(_, file)| file);
        let object = |document: Document| {
            let namespace = document.namespace.as_ref().unwrap_or(&self.what.release.namespace);
            let body = canonical(&document.body, Some(namespace));
            Rc::new(ChartObject { document, file: file.to_owned(), body })
        };
        Ok(Render {
            objects: objects.into_iter().map(object).collect(),
            hooks: hooks.into_iter().map(Rc::new).collect(),
            repeats: vec![file.to_owned(); repeats.len()],
        })
    }
}
