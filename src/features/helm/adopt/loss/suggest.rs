//! Fits the chart in a preview, and adds to each lost setting the value that would keep it.

use super::Review;
use super::settings::{ADDED, Lost, UPGRADE};
use super::sources::renamed;
use crate::clients::helm::values::CommentedValues;
use crate::engine::codes::OBJECT_IMMUTABLE;
use crate::error::Result;
use crate::features::helm::adopt::fit::Fitting;
use crate::features::helm::codes::{
    HELM_DUPLICATE_CONTAINER, HELM_SECOND_COPY, HELM_SERVICE_GAP, HELM_SETTING_LOST,
};
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, ObjectRef};

/// Returns the values to add. `findings` are the review's other findings. With `is_asked`, it
/// searches even if no finding calls for it.
pub(super) async fn values(
    review: &Review<'_>,
    lost: &mut [Lost<'_>],
    findings: &[Finding],
    is_asked: bool,
) -> Result<Option<CommentedValues>> {
    let is_open = |finding: &Finding| {
        finding.group.is_none_or(|group| group == ADDED) && !finding.is_accepted_by(review.accept)
    };
    let values_may_fix = |finding: &Finding| {
        let codes = [
            HELM_SETTING_LOST,
            OBJECT_IMMUTABLE,
            HELM_SECOND_COPY,
            HELM_DUPLICATE_CONTAINER,
            HELM_SERVICE_GAP,
        ];
        codes.contains(&finding.code) && is_open(finding)
    };
    if !is_asked && !lost.iter().map(|lost| &lost.finding).chain(findings).any(values_may_fix) {
        return Ok(None);
    }
    let is_upgrade = lost.iter().any(|lost| lost.finding.group == Some(UPGRADE));
    let is_held_back = |path: &FieldPath| is_upgrade && path.last_name() == "image";
    let wanted = |target: &ObjectRef, path: &FieldPath| {
        let is_settled = |lost: &Lost<'_>| {
            lost.adopted.target == target
                && !is_open(&lost.finding)
                && !path.0.is_empty()
                && lost.difference.path.overlaps(path)
        };
        !is_held_back(path) && !lost.iter().any(is_settled)
    };
    let trials = &review.trials;
    let search = async || {
        let members = review.adopted.iter().map(|it| (it.target.clone(), it.original.clone()));
        let members = members.chain(review.duplicates.take()).collect();
        let open = lost.iter().map(|lost| &lost.finding).filter(|finding| values_may_fix(finding));
        // The fix for a renamed ConfigMap is in another object than the finding names.
        let is_elsewhere =
            |lost: &Lost<'_>| is_open(&lost.finding) && renamed(&lost.difference).is_some();
        let is_thorough =
            is_asked || lost.iter().any(is_elsewhere) || findings.iter().any(values_may_fix);
        let focus =
            (!is_thorough).then(|| open.map(|finding| finding.subject.to_string()).collect());
        let view = review.view;
        let capabilities = &trials.capabilities;
        let fitting = Fitting {
            view,
            helm: trials.helm,
            what: trials.what,
            capabilities,
            members,
            wanted: &wanted,
            focus,
            progress: &drop,
        };
        // A chart that needs the cluster to render gets no suggestions, but is still checked.
        fitting.run().await.ok()
    };
    let Some(fit) = review.step.fit.get_or_init(search).await else { return Ok(None) };
    for Lost { finding, difference, is_secret, .. } in
        lost.iter_mut().filter(|lost| values_may_fix(&lost.finding))
    {
        let lost = finding.subject.to_string();
        let is_it = |kept: &str| kept.starts_with(&lost) || lost.starts_with(kept);
        let outcome = match fit
            .keeps
            .iter()
            .filter(|(subject, _)| is_it(subject))
            .min_by_key(|(it, _)| *it != lost)
        {
            Some((_, key)) if difference.before.is_some() => format!("the value `{key}` keeps it"),
            Some((_, key)) => format!("the value `{key}` leaves it out"),
            None if finding.group.is_some() => continue,
            None if *is_secret => "no value is suggested, as it would show a secret".to_owned(),
            None if is_held_back(&difference.path) => {
                "no value is suggested, as it would hold this image back from the upgrade"
                    .to_owned()
            }
            None => "no value was found that keeps it".to_owned(),
        };
        finding.cause += &format!("; {outcome}");
    }
    Ok(Some(fit.values.clone()).filter(|values| !values.is_empty()))
}
