//! Gets Flux's objects to the cluster, each once what it reads is there.

use super::objects::FluxObject;
use super::prepare::Prepared;
use super::{Flux, status};
use crate::clients::git::is_same_repository;
use crate::engine::{Context, Decision, Hold, Key};
use crate::features::gitops::handover::delivery::{mismatch, propose_creation, require_match};
use crate::features::gitops::kinds;
use crate::model::finding::{Checked, Finding};
use crate::model::object::{Object, ObjectRef, text};

impl Flux {
    pub(super) async fn deliver(
        &self,
        cx: &Context<'_>,
        Prepared { objects, folder, values }: Prepared,
        decision: &mut Decision,
    ) -> Checked<()> {
        let handover = &self.handover;
        let own = objects.iter().filter(|object| !object.is_borrowed);
        decision
            .changes
            .extend(handover.export(cx, &Vec::from_iter(own.map(|it| it.body.clone())))?);
        self.propose_secret(cx, values.as_ref(), decision).await?;
        let commit = folder.as_ref().map(|it| it.checkout.commit.clone()).unwrap_or_default();
        decision.pause = handover.awaiting_git(folder.as_ref());
        decision.changes.extend(folder.into_iter().flat_map(|folder| folder.exports));
        for FluxObject { target, body, .. } in &objects {
            let Some(live) = cx.view.get(target).await? else {
                // Do the dry run even if the object is not made now, so that the server validates it.
                let creation = propose_creation(cx, target, body, &[]).await?;
                if !decision.has_work() {
                    decision.changes.push(creation);
                }
                continue;
            };
            require_same_source(target, &live, body)?;
            if decision.has_work() {
                continue;
            } else if target.resource == kinds::git_repositories() {
                self.await_commit(cx, (target, &live), &commit, decision);
            } else if target.resource == kinds::kustomizations() {
                status::holds(cx, target, &live, decision)?;
            }
        }
        Ok(())
    }

    /// Waits until a source or a Kustomization has the commit that was judged. An older one may hold other files.
    pub(super) fn await_commit(
        &self,
        cx: &Context<'_>,
        (target, live): (&ObjectRef, &Object),
        commit: &str,
        decision: &mut Decision,
    ) {
        let status = &live["status"];
        let has =
            text(status.get("lastAppliedRevision").unwrap_or(&status["artifact"]["revision"]));
        let state = match status::unready_state(live) {
            _ if has.ends_with(commit) => return,
            Some(state) => state,
            None => {
                // It may as well be ahead, if someone has pushed since.
                if self.fetched.replace(has.to_owned()) != has {
                    self.handover.checkouts.forget();
                }
                format!("it has {has}, and the repository has {commit}")
            }
        };
        let hint = format!(
            "see `kubectl describe {}`; a private repository needs `git.secretRef`, and `flux reconcile source git` fetches at once",
            target.for_kubectl()
        );
        decision.holds(
            cx.view,
            Hold::new(
                Key::of("fetched", target),
                format!("{target} to fetch the commit"),
                state,
                hint,
            ),
        );
    }
}

/// Fails if an object of this name is there already, and reads from somewhere else.
fn require_same_source(
    target: &ObjectRef,
    live: &Object,
    wanted: &serde_json::Value,
) -> Result<(), Finding> {
    if !is_same_repository(text(&live["spec"]["url"]), text(&wanted["spec"]["url"])) {
        return Err(mismatch(target, "spec.url"));
    }
    require_match(target, live, wanted, &["ref", "path", "sourceRef.name"])
}
