//! Who owns the fields before and after the first sync. No value changes here.

use serde_json::json;

use super::Handover;
use crate::clients::helm;
use crate::engine::{Change, Context, Decision, Effect, Placed};
use crate::error::Result;
use crate::model::finding::Checked;
use crate::model::object::ownership::{Ownership, is_by_hand, is_ours};
use crate::model::object::secret::LAST_APPLIED;
use crate::model::object::{Object, ObjectRef, text};

/// What a controller takes for its own past work. It then deletes whatever Git lacks of that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Inherits {
    Nothing,
    /// kubectl's last-applied annotation.
    Annotation,
    /// That annotation, and the fields that kubectl owns.
    KubectlsFields,
}

/// Proposes the next write that keeps the controller from inheriting from kubectl, if one is due.
pub(super) async fn disinherit(
    cx: &Context<'_>,
    inherits: Inherits,
    Placed { target, live, .. }: &Placed<'_>,
) -> Checked<Option<Change>> {
    let Some(live) = live.as_ref().filter(|_| inherits != Inherits::Nothing) else {
        return Ok(None);
    };
    let change = if live.annotation(LAST_APPLIED).is_some() {
        let patch = json!({"metadata": {"annotations": {LAST_APPLIED: null}}});
        cx.view.propose_merge(target, live, patch, cx.manager()).await?
    } else if inherits == Inherits::KubectlsFields {
        let kept = Ownership::of(live).kept_from_kubectl(cx.manager(), text(&live["apiVersion"]));
        Change::ownership(target, live, &kept, cx.manager())
    } else {
        None
    };
    let reason = "otherwise the first sync would delete what kubectl set and Git lacks";
    Ok(change.map(|change| Change { reason: Some(reason.into()), ..change }))
}

impl Handover {
    /// Makes the controller the only owner of its fields. A field that has another owner stays
    /// when Git removes it, and so does a block in which another owns as little as a default.
    pub(super) fn hand_fields(
        &self,
        cx: &Context<'_>,
        target: &ObjectRef,
        live: &Object,
    ) -> Option<Change> {
        let (now, heir) = (Ownership::of(live), self.manager());
        let is_predecessor = |name: &str| {
            name == helm::MANAGER
                || is_by_hand(name)
                || is_ours(name)
                || now.has_written_for(name, heir)
        };
        let owners = now.clone().handed_on(heir, is_predecessor);
        let mut change = Change::ownership(target, live, &owners, cx.manager())?;
        change.reason = Some("so that what Git removes goes".into());
        Some(change)
    }

    /// Proposes to hand over the fields of each object that the controller has synced.
    pub(super) async fn hand_all_fields(
        &self,
        cx: &Context<'_>,
        decision: &mut Decision,
    ) -> Result<()> {
        let expected = self.expected(cx);
        let lives = cx.view.get_all(expected.iter().map(|effect| &effect.target)).await;
        for (Effect { target, release, .. }, live) in expected.iter().zip(lives) {
            let synced = live?.filter(|live| Ownership::of(live).has(self.manager()));
            let Some(change) = synced.and_then(|live| self.hand_fields(cx, target, &live)) else {
                continue;
            };
            decision.changes.push(match release {
                Some(release) => change.part_of(release),
                None => change,
            });
        }
        Ok(())
    }
}
