//! Finds the chart values that would keep live settings. Each guess is proved by rendering it.

mod guesses;

use std::rc::Rc;

use serde_json::{Value, json};

use super::loss::{Lost, Review, is_cosmetic};
use super::trials::Volatile;
use crate::error::Result;
use crate::finding::Code;
use crate::helm::{Rendered, values};
use crate::object::diff::FieldChange;
use crate::object::document::Document;
use crate::object::merge::overlay;
use crate::object::secret::is_sensitive;
use crate::text::some_of;
use guesses::Guesser;

/// Renders for one setting, and for all of them.
const MOST_GUESSES: usize = 14;
const MOST_RENDERS: usize = 160;

/// The values to add. Each finding that was searched for is told the result.
pub(super) async fn values(review: &Review<'_>, lost: &mut [Lost<'_>]) -> Result<Option<Value>> {
    let is_open = |lost: &&mut Lost<'_>| {
        let finding = &lost.finding;
        finding.code == Code::HelmSettingLost
            && finding.group.is_none()
            && !review.cx.accepts(finding)
    };
    let mut open = lost.iter_mut().filter(is_open).peekable();
    if open.peek().is_none() {
        return Ok(None);
    }
    let Some(rendered) = review.trials.baseline().await else { return Ok(None) };
    let contents = review.trials.what.chart.contents()?;
    let guesser = Guesser::new(&contents, &review.trials.what.values);
    let volatile = review.trials.volatile().await;
    let mut search =
        Search { review, volatile, rendered, added: json!({}), renders_left: MOST_RENDERS };
    for lost in open {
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
}

impl Search<'_> {
    async fn keep(&mut self, lost: &Lost<'_>, guesser: &Guesser<'_>) -> String {
        if is_sensitive(&lost.adopted.target.resource, &lost.field.path) {
            return "no value is suggested, as it would show the Secret".to_owned();
        }
        if keeps(&self.rendered, lost) {
            return "the suggested values keep it too".to_owned();
        }
        let given = &self.review.trials.what.values;
        let mut compromise = None;
        for (key, value) in guesser.guesses(lost, &self.rendered).into_iter().take(MOST_GUESSES) {
            let Some(left) = self.renders_left.checked_sub(1) else {
                return "the search for values stopped before it; add those found and plan again"
                    .to_owned();
            };
            self.renders_left = left;
            let added = values::with(&self.added, &key, value);
            let mut all = given.clone();
            values::merge(&mut all, added.clone());
            let trial = self.review.trials.render(&all).await;
            let Some(trial) = trial.filter(|trial| {
                keeps(trial, lost) && trial.repeats.len() <= self.rendered.repeats.len()
            }) else {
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
