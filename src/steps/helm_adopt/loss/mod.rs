//! The loss report: everything that the install would take away, now or later.

mod objects;
mod requested;
mod settings;
mod values;

use std::rc::Rc;

use serde_json::Value;

use super::trials::Trials;
use super::{HelmAdopt, known, suggest};
use crate::change::Effect;
use crate::error::Result;
use crate::finding::Acceptance;
use crate::helm::Rendered;
use crate::object::container::image_parts;
use crate::object::document::Document;
use crate::object::{Object, ObjectRef};
use crate::steps::{Decision, extras};
use crate::view::View;

pub(super) use objects::taken_from;
pub(super) use settings::{Lost, UPGRADE, lost};

/// One live object that the chart renders.
pub(super) struct Adopted<'a> {
    pub target: &'a ObjectRef,
    pub effect: &'a Effect,
    pub document: &'a Document,
    pub live: &'a Object,
    pub predicted: &'a Object,
    /// As it was before this run. What an earlier attempt wrote is not a setting to be kept.
    pub original: Object,
}

/// What each check is given.
pub(super) struct Review<'a> {
    pub view: &'a View,
    pub accept: &'a [Acceptance],
    pub step: &'a HelmAdopt,
    pub rendered: &'a Rendered,
    pub adopted: Vec<Adopted<'a>>,
    /// The objects that the chart would create.
    pub added: Vec<&'a ObjectRef>,
    pub trials: Trials<'a>,
}

impl<'a> Review<'a> {
    /// `effects` are the install's, and `done` what the step has done before it.
    pub fn new(
        (view, accept): (&'a View, &'a [Acceptance]),
        step: &'a HelmAdopt,
        trials: Trials<'a>,
        rendered: &'a Rendered,
        effects: &'a [Effect],
        done: &[Effect],
    ) -> Self {
        let (mut adopted, mut added) = (Vec::new(), Vec::new());
        for effect in effects {
            let target = &effect.target;
            let Some(document) = rendered.object(target) else { continue };
            let earlier = done.iter().filter(|earlier| earlier.target == *target);
            let original =
                earlier.rfold(effect.before.clone(), |object, earlier| earlier.backward(object));
            match (original, &effect.before, &effect.after) {
                (Some(original), Some(live), Some(predicted)) => {
                    adopted.push(Adopted { target, effect, document, live, predicted, original });
                }
                _ => added.push(target),
            }
        }
        Self { view, accept, step, rendered, adopted, added, trials }
    }

    /// Blockers are looked for again just before the install. Advice is for the preview alone.
    pub async fn report(&self, decision: &mut Decision) -> Result<()> {
        let findings = &mut decision.findings;
        findings.extend(values::rendered_twice(self));
        findings.extend(objects::blockers(self).await?);
        findings.extend(known::check(self).await?);
        let mut lost = lost(self).await;
        if self.view.is_preview() {
            findings.extend(objects::warnings(self).await);
            findings.extend(values::unused(self).await);
            decision.suggested_values = suggest::values(self, &mut lost).await?;
        }
        findings.extend(lost.into_iter().map(|lost| lost.finding));
        Ok(())
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<&Adopted<'a>> {
        self.adopted
            .iter()
            .find(|adopted| adopted.target.resource.kind == kind && adopted.target.name == name)
    }

    /// An object's content if it held only what `document` says and the server's defaults.
    async fn pristine(&self, adopted: &Adopted<'_>, document: &Document) -> Option<Value> {
        let Adopted { target, live, .. } = adopted;
        let body = self.step.release.stamp(document.body_for(target));
        extras::pristine(self.view, target, live, body).await
    }

    /// The chart of the version that is running, rendered with the plan's values.
    async fn running_render(&self) -> Option<Rc<Rendered>> {
        let source = self
            .step
            .upgrade_from
            .clone()
            .or_else(|| self.step.source.at_version(&self.running_version()?))?;
        let fetch = async || self.trials.helm.fetch(&source).await.ok().map(Rc::new);
        let chart = self.step.running_chart.get_or_init(fetch).await.as_ref()?;
        self.trials.render_chart(chart, &self.trials.what.values, 0).await
    }

    /// The chart version that the live objects came from, if they tell and it is not the plan's.
    fn running_version(&self) -> Option<String> {
        let chart = &self.trials.what.chart;
        let from_label = |adopted: &Adopted<'_>| {
            let label = ["helm.sh/chart", "chart"]
                .into_iter()
                .find_map(|key| adopted.original.label(key))?;
            Some(label.strip_prefix(&chart.name)?.strip_prefix('-')?.replace('_', "+"))
        };
        // Where the chart is numbered like its program, the image says as much.
        let from_image = |adopted: &Adopted<'_>| {
            let bare = |version: &str| version.trim_start_matches('v').to_owned();
            let mut fields = adopted.effect.fields().into_iter();
            let image = fields.find(|field| settings::is_new_release_of(chart, field))?.before?;
            let tag = bare(image_parts(image.as_str()?).1);
            let prefix = if chart.version.starts_with('v') { "v" } else { "" };
            (bare(&chart.version) == bare(&chart.app_version)).then(|| format!("{prefix}{tag}"))
        };
        let version = self
            .adopted
            .iter()
            .find_map(from_label)
            .or_else(|| self.adopted.iter().find_map(from_image));
        version.filter(|version| *version != chart.version)
    }
}
