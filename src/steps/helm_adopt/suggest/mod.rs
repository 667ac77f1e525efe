//! Finds the chart values that would keep live settings. Each guess is proved by rendering it.

mod guesses;

use std::rc::Rc;

use serde_json::{Value, json};

use super::loss::{Lost, Review, UPGRADE};
use crate::error::Result;
use crate::finding::Code;
use crate::helm::Volatile;
use crate::helm::{Rendered, values};
use crate::object::FieldPath;
use crate::object::diff::{FieldChange, diff};
use crate::object::document::Document;
use crate::object::merge::overlay;
use crate::object::secret::is_concealed;
use crate::steps::extras::is_cosmetic;
use crate::text::some_of;
use guesses::Guesser;

/// Renders for one setting, and for all of them.
const MOST_GUESSES: usize = 14;
const MOST_RENDERS: usize = 160;

/// The values to add. Each finding that was searched for is told the result.
pub(super) async fn values(review: &Review<'_>, lost: &mut [Lost<'_>]) -> Result<Option<Value>> {
    let is_upgrade = lost.iter().any(|lost| lost.finding.group == Some(UPGRADE));
    let is_open = |lost: &&mut Lost<'_>| {
        let finding = &lost.finding;
        finding.code == Code::HelmSettingLost
            && finding.group.is_none()
            && !finding.is_accepted_by(review.accept)
    };
    let mut open: Vec<_> = lost.iter_mut().filter(is_open).collect();
    if open.is_empty() {
        return Ok(None);
    }
    let Some(rendered) = review.trials.baseline().await else { return Ok(None) };
    let contents = review.trials.what.chart.contents()?;
    let guesser = Guesser::new(&contents, &review.trials.what.values);
    let volatile = review.trials.volatile().await;
    let mut search = Search {
        review,
        volatile,
        rendered,
        added: json!({}),
        renders_left: MOST_RENDERS,
        is_upgrade,
    };
    search.try_features(&open, &guesser).await;
    for lost in &mut open {
        let outcome = search.keep(lost, &guesser).await;
        lost.finding.cause += &format!("; {outcome}");
    }
    Ok(Some(search.added).filter(|added| *added != json!({})))
}

struct Search<'a> {
    review: &'a Review<'a>,
    volatile: Volatile,
    /// With the plan's values and those found so far.
    rendered: Rc<Rendered>,
    added: Value,
    renders_left: usize,
    is_upgrade: bool,
}

impl Search<'_> {
    /// Several losses often have one cause: a feature that is on in the cluster and off in the values.
    async fn try_features(&mut self, open: &[&mut Lost<'_>], guesser: &Guesser<'_>) {
        let kept = |rendered: &Rendered| open.iter().filter(|lost| keeps(rendered, lost)).count();
        let unrendered = self
            .review
            .adopted
            .iter()
            .filter(|adopted| adopted.target.resource.kind == "ConfigMap")
            .flat_map(|adopted| {
                diff(&adopted.original["data"], &adopted.document.body["data"])
                    .into_iter()
                    .filter(|field| field.before.is_some())
            });
        let clues = unrendered.chain(open.iter().map(|lost| lost.field.clone()));
        let clues: String = clues
            .map(|field| {
                format!("{} {} ", field.path.last_name(), field.before.unwrap_or_default())
            })
            .collect();
        for key in guesser.features(&clues).into_iter().take(MOST_GUESSES) {
            if open.len() < kept(&self.rendered) + 2 {
                return;
            }
            if let Some((added, trial)) = self.try_value(&key, true.into()).await
                && kept(&trial) >= kept(&self.rendered) + 2
                && self.harms(&trial).len() + 2 <= kept(&trial) - kept(&self.rendered)
            {
                (self.added, self.rendered) = (added, trial);
            }
        }
    }

    /// The values found so far with one more, and their render, unless that repeats a key.
    async fn try_value(&mut self, key: &FieldPath, value: Value) -> Option<(Value, Rc<Rendered>)> {
        self.renders_left = self.renders_left.checked_sub(1)?;
        let added = values::with(&self.added, key, value);
        let mut all = self.review.trials.what.values.clone();
        values::merge(&mut all, added.clone());
        let trial = self.review.trials.render(&all).await?;
        (trial.repeats.len() <= self.rendered.repeats.len()).then_some((added, trial))
    }

    async fn keep(&mut self, lost: &Lost<'_>, guesser: &Guesser<'_>) -> String {
        let (resource, field) = (&lost.adopted.target.resource, &lost.field);
        let is_secret = |value: &Option<Value>| is_concealed(resource, &field.path, value.as_ref());
        if is_secret(&field.before) || is_secret(&field.after) {
            return "no value is suggested, as it would show a secret".to_owned();
        }
        if keeps(&self.rendered, lost) {
            return "the suggested values keep it".to_owned();
        }
        if self.is_upgrade && lost.field.path.last_name() == "image" {
            return "no value is suggested, as it would hold this image back from the upgrade"
                .to_owned();
        }
        let given = &self.review.trials.what.values;
        let mut compromise = None;
        for (key, value) in guesser.guesses(lost, &self.rendered).into_iter().take(MOST_GUESSES) {
            if self.renders_left == 0 {
                return "the search for values stopped before it; add those found and plan again"
                    .to_owned();
            }
            let tried = self.try_value(&key, value).await;
            let Some((added, trial)) = tried.filter(|(_, trial)| keeps(trial, lost)) else {
                continue;
            };
            let harms = self.harms(&trial);
            if harms.is_empty() {
                (self.added, self.rendered) = (added, trial);
                return format!("the value `{key}` keeps it");
            }
            // Trading one loss for another must not undo a choice that was made before.
            if key.get(given).is_none() && key.get(&self.added).is_none() {
                compromise.get_or_insert((key, added, trial, harms));
            }
        }
        let Some((key, added, trial, harms)) = compromise else {
            return "no value was found that keeps it".to_owned();
        };
        (self.added, self.rendered) = (added, trial);
        format!("the value `{key}` keeps it, but also changes {}", some_of(harms, 3))
    }

    /// The live settings that a trial overwrites, and that were safe without it.
    fn harms(&self, trial: &Rendered) -> Vec<String> {
        let overwritten = |(document, change): (&Document, FieldChange)| {
            let adopted = self.review.adopted.iter().find(|adopted| document.is(adopted.target))?;
            let live = change.path.get(&adopted.original).filter(|_| !change.path.0.is_empty())?;
            let was_safe = change.before.as_ref().is_none_or(|before| holds(live, before));
            let is_setting = !is_cosmetic(&change.path) && !change.path.is_order();
            (is_setting && was_safe && !holds(live, &change.after?))
                .then(|| adopted.target.field(&change.path))
        };
        self.volatile
            .differences(&self.rendered, trial)
            .into_iter()
            .filter_map(overwritten)
            .collect()
    }
}

fn keeps(rendered: &Rendered, Lost { adopted, field, .. }: &Lost<'_>) -> bool {
    let new = rendered.object(adopted.target).and_then(|document| field.path.get(&document.body));
    matches!((&field.before, new), (Some(live), Some(new)) if holds(live, new))
}

/// Whether writing `new` leaves `live` as it is. The server prints numbers in quantities as text.
fn holds(live: &Value, new: &Value) -> bool {
    overlay(live, new) == *live
        || (live.is_string() && values::printed(new).as_deref() == live.as_str())
}
