//! Marks what a read-only preview could not verify.

use std::collections::BTreeSet;

use super::{StepPreview, UsedRights, Work};
use crate::engine::codes::PREVIEW_UNVERIFIED;
use crate::engine::{Effect, Runner};
use crate::error::Result;
use crate::model::finding::{Finding, Severity, Subject};
use crate::support::text::some_of;

/// Why no change of a read-only preview is certain.
pub const NO_DRY_RUN: &str = "the preview is read-only, so the server has not tried it";

const REMEDY: &str = "`apply` checks it in full before any write";

impl Runner<'_> {
    /// A step that could read all it asked for keeps its blockers. Any other has seen some objects
    /// as absent, so only a blocker about a field of another object is sure to be one.
    pub(super) fn mark_unverified(
        &self,
        position: usize,
        previewed: Result<StepPreview>,
        used: &UsedRights,
    ) -> Result<StepPreview> {
        let planned = &self.plan.steps[position];
        let refused = used.iter().filter(|(_, is_refused)| **is_refused);
        let unread = BTreeSet::from_iter(refused.map(|(right, _)| right.resource.as_str()));
        let may_be_edited = self.maybe_edited.contains(&planned.id);
        let nothing = StepPreview { position, ..StepPreview::default() };
        let (mut preview, consequence) = match previewed {
            previewed if unread.is_empty() => (previewed?, String::new()),
            Ok(preview) => (
                preview,
                "those count as the journal has last seen them, or else as absent".to_owned(),
            ),
            Err(error) => (nothing, format!("it cannot be shown: {}", error.message)),
        };
        preview.is_gate = planned.is_gate();
        for work in &mut preview.work {
            if let Work::Change(change) = work
                && change.touches_cluster()
                && !change.effects.iter().all(Effect::is_command)
            {
                let is_unread = |it: &&Effect| {
                    it.before.is_none() && unread.contains(&*it.target.resource.plural)
                };
                let unseen =
                    Vec::from_iter(change.effects.iter().filter(is_unread).map(|it| &it.target));
                change.unverified = Some(match unseen.as_slice() {
                    [] => NO_DRY_RUN.to_owned(),
                    unseen => format!("{} may exist already", some_of(unseen, 3)),
                });
            }
        }
        let unverified = |cause: String| Finding {
            severity: Severity::Unverified,
            ..Finding::new(PREVIEW_UNVERIFIED, &planned.id, cause, REMEDY)
        };
        if may_be_edited && !preview.work.is_empty() {
            let cause = "it has run before and holds a secret, so only the key could tell whether it has anything left to do";
            preview.findings.push(unverified(cause.to_owned()));
        }
        if unread.is_empty() {
            return Ok(preview);
        }
        let is_about_unread = |finding: &Finding| match &finding.subject {
            Subject::Object(place) => unread.contains(&*place.0.resource.plural),
            Subject::Name(_) => false,
        };
        preview.findings.retain(|finding| finding.blocks() || !is_about_unread(finding));
        let is_sure = |finding: &Finding| {
            matches!(&finding.subject, Subject::Object(place) if !place.1.0.is_empty())
                && !is_about_unread(finding)
        };
        for finding in preview.findings.iter_mut().filter(|it| it.blocks() && !is_sure(it)) {
            finding.severity = Severity::Unverified;
            // To follow the remedy, or to accept it, would only hide the real check.
            finding.cause = format!("as far as this user can see, {}", finding.cause);
            finding.remedy = REMEDY.to_owned();
            finding.accept = None;
        }
        let cause = format!("this user may not read {}, so {consequence}", some_of(&unread, 12));
        preview.findings.push(unverified(cause));
        Ok(preview)
    }
}
