//! The loss report: everything that the install would take away, now or later.

mod duplicates;
mod objects;
mod requested;
mod selection;
mod settings;
mod sources;
mod suggest;
mod values;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;
use tokio::sync::OnceCell;

use super::component::Member;
use super::trials::Trials;
use super::{HelmAdopt, known};
use crate::clients::helm::Rendered;
use crate::engine::{Context, Decision, Effect, View};
use crate::error::Result;
use crate::features::helm::extras;
use crate::model::finding::Acceptance;
use crate::model::object::container::image_parts;
use crate::model::object::diff::{FieldChange, diff};
use crate::model::object::document::Document;
use crate::model::object::meaning::{Difference, canonical, differences};
use crate::model::object::{Object, ObjectRef};

pub(super) use objects::taken_from;

/// An object that the chart renders, and that was live when the run began.
pub(super) struct Adopted<'a> {
    pub target: &'a ObjectRef,
    pub effect: &'a Effect,
    pub document: &'a Document,
    pub predicted: &'a Object,
    /// The object before this run. What an earlier attempt wrote is not a setting to keep.
    pub original: Object,
    /// The differences between `original` and `predicted`.
    pub differences: Vec<Difference>,
    /// Whether it is deleted before the install, so that nothing survives that the chart lacks.
    pub is_recreated: bool,
}

/// The input of every check in the loss report.
pub(super) struct Review<'a> {
    pub view: &'a View,
    pub accept: &'a [Acceptance],
    pub step: &'a HelmAdopt,
    pub rendered: &'a Rendered,
    pub adopted: Vec<Adopted<'a>>,
    /// The objects that the chart would create.
    pub added: Vec<&'a ObjectRef>,
    pub trials: Trials<'a>,
    /// The objects outside the release that select by labels, once a check has needed them.
    selecting: OnceCell<Vec<Object>>,
    /// The live workloads that some objects in `added` would duplicate.
    duplicates: RefCell<Vec<Member>>,
}

impl Adopted<'_> {
    pub fn restarts_pods(&self) -> bool {
        self.effect.restarts_pods() || (self.is_recreated && self.target.resource.is_workload())
    }

    pub fn fields(&self) -> Vec<FieldChange> {
        diff(&self.original.content(), &self.predicted.content())
    }

    fn differences_from(&self, other: &Value) -> Vec<Difference> {
        let [before, after] =
            [&self.original, other].map(|it| canonical(it, self.target.namespace.as_deref()));
        differences(&before, &after)
    }
}

impl<'a> Review<'a> {
    /// Builds the review. `effects` are the install's, and `pending` are the writes due before it.
    pub fn new(
        cx: &Context<'a>,
        step: &'a HelmAdopt,
        (trials, rendered): (Trials<'a>, &'a Rendered),
        effects: &[&'a Effect],
        pending: &[Effect],
    ) -> Self {
        let done: Vec<_> = cx.own_effects().into_iter().map(|(_, effect)| effect).collect();
        let mut earlier = HashMap::<_, Vec<_>>::new();
        for effect in done.iter().chain(cx.view.assumptions()).chain(pending) {
            earlier.entry(&effect.target).or_default().push(effect);
        }
        let deletions = cx.deletions(effects.iter().map(|effect| &effect.target));
        let mut adopted = Vec::new();
        let mut added = Vec::new();
        for &effect in effects {
            let target = &effect.target;
            let Some(document) = rendered.object(target) else { continue };
            let own = earlier.get(target).map_or(&[][..], Vec::as_slice);
            let original =
                own.iter().rfold(effect.before.clone(), |object, it| it.backward(object));
            // The first write has the field owners from before the run.
            let original =
                original.map(|object| match own.first().and_then(|it| it.before.as_ref()) {
                    Some(first) => first.with_content(object.content()),
                    None => object,
                });
            match (original.or_else(|| deletions.get(target)?.before.clone()), &effect.after) {
                (Some(original), Some(predicted)) => {
                    let mut it = Adopted {
                        target,
                        effect,
                        document,
                        predicted,
                        original,
                        differences: Vec::new(),
                        is_recreated: effect.before.is_none()
                            || own.iter().any(|it| it.after.is_none()),
                    };
                    it.differences = it.differences_from(predicted);
                    adopted.push(it);
                }
                _ => added.push(target),
            }
        }
        let view = cx.view;
        let accept = cx.accept;
        let (selecting, duplicates) = Default::default();
        Self { view, accept, step, rendered, adopted, added, trials, selecting, duplicates }
    }

    /// Runs the checks. Blockers are checked again before the install; advice only in a preview.
    pub async fn report(&self, suggests_values: bool, decision: &mut Decision) -> Result<()> {
        let findings = &mut decision.findings;
        findings.extend(values::rendered_twice(self));
        findings.extend(objects::blockers(self).await?);
        findings.extend(duplicates::added(self).await?);
        findings.extend(known::check(self).await?);
        let mut lost = settings::lost(self).await?;
        if self.view.is_preview() {
            findings.extend(objects::warnings(self).await);
            findings.extend(settings::permissions_gained(self));
            findings.extend(values::unused(self).await);
            decision.suggested_values =
                suggest::values(self, &mut lost, findings, suggests_values).await?;
        }
        findings.extend(lost.into_iter().map(|lost| lost.finding));
        Ok(())
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<&Adopted<'a>> {
        self.adopted
            .iter()
            .find(|adopted| adopted.target.resource.kind == kind && adopted.target.name == name)
    }

    /// Returns an object's content if it held only `document` and the server's defaults.
    async fn with_only_defaults(
        &self,
        adopted: &Adopted<'_>,
        document: &Document,
    ) -> Option<Value> {
        let target = adopted.target;
        let live = adopted.effect.before.as_ref()?;
        let body = self.step.release.stamp(document.body_for(target));
        extras::with_only_defaults(self.view, target, live, body).await
    }

    /// Renders the chart version that is running, with the plan's values.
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

    /// Returns the chart version of the live objects, if they show one that is not the plan's.
    fn running_version(&self) -> Option<String> {
        let chart = &self.trials.what.chart;
        let from_label = |adopted: &Adopted<'_>| {
            let label = ["helm.sh/chart", "chart"]
                .into_iter()
                .find_map(|key| adopted.original.label(key))?;
            Some(label.strip_prefix(&chart.name)?.strip_prefix('-')?.replace('_', "+"))
        };
        // If the chart has the same version as its program, the image tag shows the version.
        let from_image = |adopted: &Adopted<'_>| {
            let bare = |version: &str| version.trim_start_matches('v').to_owned();
            let is_new = |it: &&Difference| {
                settings::is_new_release_of(chart, &it.path, [&it.before, &it.after])
            };
            let image = adopted.differences.iter().find(is_new)?.before.as_ref()?;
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
