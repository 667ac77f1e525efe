//! Predicts `helm install` with a dry run of the exact request that Helm sends for each object.

use serde_json::Value;

use super::{HelmAdopt, replace};
use crate::clients::helm::release::{INPUTS_LABEL, RUN_LABEL};
use crate::clients::helm::{Install, Installation, MANAGER, Recipe, ReleaseRecord};
use crate::clients::k8s;
use crate::engine::{
    Action, Change, Context, Decision, Effect, Placed, View, composed_object, replacing,
};
use crate::error::Result;
use crate::model::finding::{CheckError, Checked};
use crate::model::object::diff::{FieldChange, diff, leaves};
use crate::model::object::document::Document;
use crate::model::object::ownership::{Ownership, owners};
use crate::model::object::{FieldPath, Object, Resource, items, secret};

pub(super) struct Prediction {
    pub install: Change,
    /// Helm's effects on the objects that the server refuses, computed locally.
    pub refused: Vec<Effect>,
}

impl HelmAdopt {
    /// Predicts the install. `view` has the cluster as Helm will find it.
    pub(super) async fn predict(
        &self,
        (cx, view): (&Context<'_>, &View),
        what: Installation,
        [objects, hooks]: [&[Placed<'_>]; 2],
        decision: &mut Decision,
    ) -> Result<Prediction> {
        let recipe = cx.shared.helm.recipe().await?;
        let mut view = view.clone();
        let mut effects = Vec::new();
        let mut refused = Vec::new();
        let mut unverified = None;
        for tier in 0..=Document::LAST_TIER {
            let due: Vec<_> =
                objects.iter().filter(|placed| placed.document.tier() == tier).collect();
            let predictions =
                k8s::each(&due, |placed| self.predict_object(&view, recipe, placed)).await;
            let known = effects.len();
            for (placed, prediction) in due.into_iter().zip(predictions) {
                match prediction {
                    Ok(change) => {
                        unverified = unverified.or(change.unverified);
                        effects.extend(change.effects);
                    }
                    Err(CheckError::Error(error)) => return Err(error),
                    Err(CheckError::Finding(refusal)) => {
                        decision.findings.push(replace::explain(placed, *refusal));
                        let Placed { document, target, live } = placed;
                        let request = recipe.request(
                            target,
                            self.release.stamp(document.body_for(target)),
                            live.as_ref(),
                        );
                        let after = composed_object(&request, live.as_ref());
                        refused.push(Effect::new(target, live.clone(), Some(after), MANAGER));
                    }
                }
            }
            view.assume(&effects[known..]);
        }
        let bodies: Vec<_> =
            objects.iter().map(|placed| placed.document.body_for(&placed.target)).collect();
        let states = effects.iter().filter(|effect| effect.target.resource == Resource::secrets());
        let install = Install {
            labels: vec![
                (RUN_LABEL, cx.shared.run.uid.clone()),
                (INPUTS_LABEL, self.inputs.clone()),
            ],
            force_conflicts: unverified.is_some() || effects.iter().any(takes_fields),
            secrets: states
                .flat_map(|e| e.before.iter().chain(&e.after))
                .flat_map(|o| secret::spellings(o))
                .collect(),
            what,
        };
        let record = ReleaseRecord::foreseen(&install, &bodies, recipe)?;
        effects.insert(0, Effect::new(&self.release.first_record(), None, Some(record.0), MANAGER));
        effects.extend(hooks.iter().map(|Placed { document, target, .. }| {
            Effect::new(target, None, Some(document.body_for(target).into()), MANAGER)
        }));
        let chart = &install.what.chart;
        let sources = vec![(format!("the chart {}", chart.name), chart.digest.clone())];
        let install =
            Change::new(Action::Install(Box::new(install)), effects).part_of(&self.release);
        Ok(Prediction { install: Change { unverified, sources, ..install }, refused })
    }

    async fn predict_object(
        &self,
        view: &View,
        recipe: Recipe,
        placed: &Placed<'_>,
    ) -> Checked<Change> {
        let Placed { document, target, live } = placed;
        let request =
            recipe.request(target, self.release.stamp(document.body_for(target)), live.as_ref());
        let mut change = view.predict(request.clone(), live.as_ref()).await?;
        if let (Recipe::ServerSide, Some(live), Some(after)) =
            (recipe, live, &mut change.effects[0].after)
            && let Some(pruned) = without_old_fields(live, after, &request.body)
        {
            let checked = view.predict(replacing(&request, live, pruned), Some(live)).await?;
            *after =
                after.with_content(checked.effects[0].after.as_ref().unwrap_or(after).content());
        }
        Ok(change)
    }
}

/// Returns `applied` without the fields that Helm 3 wrote and the chart lacks, if there are any.
///
/// Helm 4 takes ownership of those fields and then removes them, which a dry run does not show.
fn without_old_fields(live: &Object, applied: &Object, body: &Value) -> Option<Value> {
    let mut entries = items(&live["metadata"]["managedFields"]).iter();
    entries.find(|entry| entry["manager"] == MANAGER && entry["operation"] == "Update")?;
    let mut content = applied.content();
    for FieldChange { path, before, after } in diff(body, &applied.content()) {
        let unset = match (before, after) {
            (None, _) => vec![path],
            // A null in the chart stands for all that is under it.
            (Some(Value::Null), Some(after)) => match leaves(&after) {
                inner if inner.is_empty() => vec![path],
                inner => {
                    inner.into_iter().map(|it| FieldPath([path.0.clone(), it.0].concat())).collect()
                }
            },
            _ => continue,
        };
        for path in unset.iter().filter(|path| owners(applied, path) == [MANAGER]) {
            path.set(&mut content, None);
        }
    }
    (content != applied.content()).then_some(content)
}

/// Whether server-side apply would hit a conflict. That can happen with no change of value, if a
/// default makes an atomic field differ from its render.
fn takes_fields(effect: &Effect) -> bool {
    let (Some(before), Some(after)) = (&effect.before, &effect.after) else { return false };
    let owned = Ownership::of(before);
    owned.managers().next().is_none()
        || owned.has_more_than(&Ownership::of(after))
        || effect.fields().iter().any(|field| !owners(before, &field.path).is_empty())
}
