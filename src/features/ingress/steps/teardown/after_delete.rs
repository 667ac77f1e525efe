//! After the delete: waits for the controller, strips the finalizer if allowed, and checks AWS.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::TeardownContext;
use super::footprint::Footprint;
use crate::engine::{Change, Decision, Effect, Hold, Key, Purpose, Wait};
use crate::error::Result;
use crate::features::ingress::alb;
use crate::features::ingress::codes::{INGRESS_LAST_RESORT, INGRESS_STUCK};
use crate::features::objects::codes::DELETE_NOTHING;
use crate::model::finding::Finding;
use crate::model::object::Object;
use crate::support::text::{self, some_of};

/// The part of the timeout that is kept for stripping the finalizer and listing what is left.
const CLEANUP_RESERVE: Duration = Duration::from_secs(60);

/// If the controller has not released an Ingress after this long, it is diagnosed again.
const DIAGNOSE_AFTER: Duration = Duration::from_secs(30);

fn names<'a>(ingresses: impl IntoIterator<Item = &'a Object>) -> String {
    some_of(ingresses.into_iter().map(|ingress| alb::ingresses().reference(ingress)), 3)
}

fn since(moment: Timestamp) -> Duration {
    Timestamp::now().duration_since(moment).try_into().unwrap_or_default()
}

impl TeardownContext<'_> {
    /// Waits until the Ingresses and their AWS resources are gone. `deleted` has the saved copies.
    pub(super) async fn await_cleanup(
        &self,
        deleted: &[Object],
        decision: &mut Decision,
    ) -> Result<()> {
        let held: Vec<_> = deleted.iter().filter_map(|saved| self.still_held(saved)).collect();
        if !held.is_empty() {
            self.await_release(&held, decision).await?;
        }
        if !decision.has_work() {
            self.confirm(deleted, decision).await?;
        }
        if !decision.has_work() {
            // The finalizers of other controllers may still hold it.
            let gone = |saved| Wait::gone(&alb::ingresses().reference(saved), saved);
            decision.wait_for(self.cx.view, deleted.iter().map(gone)).await?;
        }
        Ok(())
    }

    /// Returns the Ingress if it waits for the controller, or in a preview will.
    fn still_held<'s>(&'s self, saved: &'s Object) -> Option<&'s Object> {
        let live = self.inventory.ingresses.iter().find(|live| live.uid() == saved.uid());
        let own = |effect: &&Effect| {
            effect.before.as_ref().is_some_and(|before| before.uid() == saved.uid())
        };
        let foreseen =
            self.cx.view.assumptions().filter(own).last().filter(|effect| !effect.has_no_undo());
        live.or(foreseen.map(|_| saved)).filter(|ingress| alb::has_finalizer(ingress))
    }

    async fn await_release(&self, held: &[&Object], decision: &mut Decision) -> Result<()> {
        let TeardownContext { cx, .. } = self;
        let stuck: Vec<_> =
            held.iter().copied().filter(|it| self.inventory.ingresses.contains(it)).collect();
        let mut state = "it has not removed its finalizer".to_owned();
        let controller = held.first().and_then(|ingress| self.inventory.controller_for(ingress));
        let look = controller.map(|it| format!("see `{}`, and ", it.logs_command()));
        let mut hint = format!(
            "{}run the same command again to diagnose it and wait on; `removeFinalizer: true` is the last resort",
            look.unwrap_or_default()
        );
        if cx.view.is_preview() {
            decision.findings.extend(self.diagnose(&stuck).await?);
        } else if since(cx.attempt.started) > DIAGNOSE_AFTER.min(cx.timeout / 2) {
            // The delete has been sent, so a blocker can now only explain the wait.
            let findings = self.diagnose(&stuck).await?;
            let logged = || findings.iter().find(|finding| finding.code == INGRESS_STUCK);
            if let Some(finding) = findings.iter().find(|it| it.blocks()).or_else(logged) {
                state = format!("{}: {}", finding.subject, finding.cause);
                hint.clone_from(&finding.remedy);
            }
        }
        let what = format!("the controller to release {}", names(held.iter().copied()));
        if !self.is_out_of_time()
            && decision.holds(cx.view, Hold::new(Key::new("released"), what, state, hint))
        {
            return Ok(());
        }
        let Some(grace_period) = self.grace_period() else { return Ok(()) };
        for ingress in held {
            let target = alb::ingresses().reference(ingress);
            let change = Change::merge(&target, ingress, alb::release_patch(ingress), cx.manager());
            let reason = format!(
                "the last resort, only if it is still held after {}",
                text::duration(grace_period)
            );
            decision
                .changes
                .push(Change { reason: Some(reason), ..change.with_purpose(Purpose::NoUndo) });
            let cause = "stripping the finalizer leaves in AWS whatever the controller has not deleted by then";
            let remedy = "repair the controller instead if you can; otherwise run the commands that are listed afterwards";
            decision.findings.push(Finding::new(INGRESS_LAST_RESORT, target, cause, remedy));
        }
        Ok(())
    }

    /// Returns the longest wait before stripping the finalizer that fits in the step's timeout.
    fn max_grace_period(&self) -> Duration {
        let timeout = self.cx.timeout;
        timeout - CLEANUP_RESERVE.min(timeout / 2)
    }

    fn grace_period(&self) -> Option<Duration> {
        Some(self.step.last_resort?.min(self.max_grace_period()))
    }

    fn is_out_of_time(&self) -> bool {
        let started = self.cx.attempt.started;
        let deletions =
            self.cx.own_effects().into_iter().filter(|(_, effect)| !effect.has_no_undo());
        let waited = since(deletions.map(|(at, _)| at).fold(started, Timestamp::max));
        !self.cx.view.is_preview()
            && self.grace_period().is_some_and(|grace_period| {
                waited >= grace_period || since(started) >= self.max_grace_period()
            })
    }

    async fn confirm(&self, deleted: &[Object], decision: &mut Decision) -> Result<()> {
        let TeardownContext { cx, .. } = self;
        let was_stripped = |saved: &Object| {
            let target = alb::ingresses().reference(saved);
            cx.own_effects()
                .iter()
                .any(|(_, effect)| effect.has_no_undo() && effect.target == target)
        };
        let mut awaited = Vec::new();
        let mut leaked = false;
        let mut is_known = true;
        let mut is_shared = false;
        let mut is_traced = true;
        for saved in deleted {
            for recorded in Footprint::recorded(saved) {
                let now = self.look_up(&recorded, &mut decision.findings).await?;
                is_known &= now.parts.is_some();
                // If the tags found nothing while it had an address, they prove nothing now.
                is_traced &= alb::address(saved).is_none()
                    || recorded.parts.as_ref().is_none_or(|parts| !parts.is_empty());
                is_shared |= !self.remaining.members(&now.group).is_empty();
                if alb::has_finalizer(saved) && !was_stripped(saved) && !self.is_out_of_time() {
                    awaited.extend(self.leak(&now, "it is gone"));
                } else if let Some(leak) = self.leak(&now, "the controller has not cleaned up") {
                    decision.findings.push(leak.into_warning());
                    leaked = true;
                }
            }
        }
        if let Some(Finding { cause, remedy, subject, .. }) = awaited.into_iter().next() {
            let hint = format!("if they stay, {remedy}");
            decision.holds(
                cx.view,
                Hold::new(
                    Key::new("gone-in-aws"),
                    "AWS to show the resources gone",
                    format!("{subject}: {cause}"),
                    hint,
                ),
            );
        }
        let aws = match (leaked, is_known, is_shared) {
            (true, ..) => "resources are left in AWS",
            (_, false, _) => "AWS was not checked",
            _ if !is_traced => "nothing in AWS had its tags, so look there for its address",
            (.., true) => "the shared load balancer stays, and no target group is left",
            _ => "nothing is left in AWS",
        };
        decision.summary = format!("deleted {}; {aws}", names(deleted));
        Ok(())
    }

    /// Handles an Ingress that does not exist. Its name is enough to look for leaks by their tags.
    pub(super) async fn confirm_absent(&self, decision: &mut Decision) -> Result<()> {
        let selection = &self.step.selection;
        let subject = selection.subject();
        let is_new = !self.cx.was_done_before();
        decision.summary = format!("{subject} is not there");
        if is_new {
            let cause =
                "there is nothing to delete, and no telling what it may have left in a named group";
            let remedy = "if that is a surprise, check the name and the namespace";
            decision.findings.push(Finding::new(DELETE_NOTHING, &subject, cause, remedy));
        }
        if self.cx.view.aws().is_none() {
            return Ok(());
        }
        let Some(name) = selection.name.as_deref() else { return Ok(()) };
        let placeholder =
            json!({"metadata": {"namespace": *selection.namespace, "name": name}}).into();
        for footprint in self.footprints(&placeholder, &mut decision.findings).await? {
            let leak = self.leak(&footprint, "it is gone");
            let is_expected = !is_new || self.step.last_resort.is_some();
            decision
                .findings
                .extend(leak.map(|leak| if is_expected { leak.into_warning() } else { leak }));
        }
        Ok(())
    }
}
