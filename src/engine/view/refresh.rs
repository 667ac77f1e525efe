//! Moves a write onto a newer version of its object, if someone has only changed other fields.
//!
//! Without this, one object that a controller keeps annotating would hold up its whole step.

use super::{View, replacing};
use crate::clients::k8s::{Accepted, Method, Request, WriteError};
use crate::engine::runner::STALE_RETRIES;
use crate::engine::{Action, Change, Effect};
use crate::error::Result;
use crate::model::object::diff::{diff, leaves};
use crate::model::object::merge::{Prefer, replay};
use crate::model::object::{FieldPath, Object, PathSet};

impl View {
    /// Sends a dry run. If the object has moved on, both arguments follow it.
    pub(super) async fn dry_run_latest(
        &self,
        request: &mut Request,
        current: &mut Option<Object>,
    ) -> Result<Result<Accepted, WriteError>> {
        let mut attempt = self.dry_run(request, current.as_ref()).await;
        for _ in 0..STALE_RETRIES {
            let (Err(WriteError::Stale { .. }), Some(seen)) = (&attempt, &current) else { break };
            let Some((moved, fresh)) = self.onto_latest(request, seen).await? else { break };
            (*request, *current) = (moved, Some(fresh));
            attempt = self.dry_run(request, current.as_ref()).await;
        }
        Ok(attempt)
    }

    /// Returns a change that was refused as stale, for the object as it is now. It is `None` unless
    /// the change and its verdict stay the same.
    pub(in crate::engine) async fn refreshed(&self, change: &Change) -> Result<Option<Change>> {
        let (Action::Write(request), [effect]) = (&change.action, &change.effects[..]) else {
            return Ok(None);
        };
        let Some(seen) = effect.before.as_ref().filter(|_| !change.reversibility.is_irreversible())
        else {
            return Ok(None);
        };
        let Some((request, fresh)) = self.onto_latest(request, seen).await? else {
            return Ok(None);
        };
        // A step may have recorded something of its own in the saved copy's status.
        let fresh = fresh.with(&FieldPath::of(["status"]), seen.get("status").cloned());
        let after = effect.forward(Some(fresh.clone()));
        let is_update = after.is_some();
        let effects = vec![Effect { before: Some(fresh), after, ..effect.clone() }];
        let mut moved = [Change { action: Action::Write(request), effects, ..change.clone() }];
        if is_update {
            self.judge(&mut moved).await?;
        }
        let [moved] = moved;
        Ok(Some(moved)
            .filter(|it| it.effects.len() == 1 && it.reversibility == change.reversibility))
    }

    async fn onto_latest(
        &self,
        request: &Request,
        seen: &Object,
    ) -> Result<Option<(Request, Object)>> {
        let fresh = self.read_anew(&[&request.target]).await.pop().transpose()?.flatten();
        let Some(fresh) = fresh.filter(|it| it.uid() == seen.uid() && !it.is_terminating()) else {
            return Ok(None);
        };
        let (old, new) = (seen.content(), fresh.content());
        let wanted = request.body.content();
        let relied_on: Vec<_> = match request.method {
            _ if request.body["metadata"]["managedFields"].is_array() => return Ok(None),
            Method::Apply | Method::Merge | Method::Strategic => leaves(&wanted),
            Method::Replace => diff(&old, &wanted).into_iter().map(|field| field.path).collect(),
            // These decide what goes with it.
            Method::Delete => {
                vec![FieldPath::of(["spec"]), FieldPath::of(["metadata", "finalizers"])]
            }
            Method::Post | Method::Status | Method::Evict => return Ok(None),
        };
        let relied_on = PathSet::from_iter(relied_on.iter().map(FieldPath::outermost_list));
        if diff(&old, &new).iter().any(|field| relied_on.overlaps(&field.path)) {
            return Ok(None);
        }
        let request = match request.method {
            Method::Replace => {
                replacing(request, &fresh, replay(&old, &wanted, &new, Prefer::Edit).value)
            }
            _ => request.clone(),
        };
        Ok(Some((request, fresh)))
    }
}
