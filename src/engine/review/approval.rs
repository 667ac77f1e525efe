//! What an approval covers, and whether that is still what the steps behind its gate would do.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde_json::json;

use super::step::{Reviewed, overwrites_secret};
use crate::clients::k8s::approval::{Approval, ApprovalKind, Covered};
use crate::engine::change::{Action, Effect};
use crate::engine::codes::{APPROVAL_BYPASSED, OBJECT_REFUSED, PERMISSION_MISSING};
use crate::engine::plan::PlanStep;
use crate::engine::preview::{Preview, StepPreview};
use crate::engine::runner::Runner;
use crate::engine::session::operator;
use crate::engine::step::Context;
use crate::error::{Error, Result};
use crate::model::finding::Finding;
use crate::model::object::Object;
use crate::support::digest::digest;
use crate::support::secrets::public_digest::PublicDigest;
use crate::support::text::shell_word;

/// A gate or a step behind it, as it is now. [`Covered`] is its stored form.
pub struct Approvable {
    definition: PublicDigest,
    /// This is `None` if the step writes nothing, or was not previewed.
    values: Option<PublicDigest>,
    /// Whether the preview could not show all that it does.
    is_partial: bool,
    sources: Vec<(String, PublicDigest)>,
    deletions: Vec<Deletion>,
}

struct Deletion {
    object: String,
    /// This is empty if the plan is still to make the object.
    uid: String,
    /// Whether the plan itself has made the object, or will.
    is_own: bool,
}

impl Deletion {
    fn identity(&self, uid: &str) -> String {
        digest(&json!([self.object, uid]))[..12].to_owned()
    }
}

impl Approvable {
    fn covered(&self) -> Covered {
        let sources = self.sources.iter();
        Covered {
            definition: self.definition.text().to_owned(),
            values: self.values.as_ref().map(|it| it.text().to_owned()),
            is_partial: self.is_partial,
            sources: sources.map(|(name, it)| (name.clone(), it.text().to_owned())).collect(),
            deletions: self.deletions.iter().map(|it| it.identity(&it.uid)).collect(),
        }
    }

    /// Says how the step differs from what was approved. One that `has_begun` has less left to write.
    fn difference(&self, approved: &Covered, has_begun: bool) -> Option<String> {
        let may_differ = has_begun || approved.is_partial;
        let is_edited = |(name, now): &&(String, PublicDigest)| {
            approved.sources.get(name).map_or(!may_differ, |then| !now.matches(then))
        };
        if let Some((name, _)) = self.sources.iter().find(is_edited) {
            return Some(format!("has another version of {name}"));
        }
        if !self.definition.matches(&approved.definition) {
            return Some("has other fields, files, variables or `needs`".to_owned());
        }
        let is_approved = |it: &&Deletion| {
            let has = |uid| approved.deletions.contains(&it.identity(uid));
            has(&it.uid) || (it.is_own && (has_begun || has("")))
        };
        let mut deletions = self.deletions.iter().filter(|_| !approved.is_partial);
        if let Some(deletion) = deletions.find(|it| !is_approved(it)) {
            return Some(format!("would delete a {} that was not shown", deletion.object));
        }
        let is_same = |now: &PublicDigest| approved.values.iter().any(|then| now.matches(then));
        let differs = !may_differ && self.values.as_ref().is_some_and(|now| !is_same(now));
        differs.then(|| "would write other values".to_owned())
    }
}

impl Reviewed<'_> {
    /// `own` has the UIDs of the objects that the plan's runs have made.
    fn approvable(
        &self,
        planned: &PlanStep,
        step: &StepPreview,
        own: &HashSet<&str>,
    ) -> Approvable {
        let values = Vec::from_iter(self.new_values(step));
        let is_secret = planned.holds_secret || step.effects().any(overwrites_secret);
        let runs = step.changes().any(|change| matches!(change.action, Action::Run(_)));
        let sources = step.changes().flat_map(|change| &change.sources);
        let sources: Vec<(String, PublicDigest)> = sources
            .map(|(name, digest)| (name.clone(), self.publish(&json!(digest), runs)))
            .collect();
        let deletion = |effect: &Effect| {
            let uid = self.deleted_uid(effect)?.to_owned();
            // What a controller has made comes and goes, and is judged with its owner.
            let is_derived =
                effect.is_consequence() && effect.before.as_ref()?.controller().is_some();
            let is_own = uid.is_empty() || own.contains(&*uid);
            (!is_derived).then(|| Deletion { object: effect.target.to_string(), uid, is_own })
        };
        let lasting = step.changes().filter(|it| !it.is_transient() && it.scope.is_none());
        Approvable {
            definition: self.definition_digest(planned),
            values: (!values.is_empty()).then(|| self.publish(&values.into(), is_secret)),
            is_partial: step.is_deferred(),
            sources,
            deletions: lasting.flat_map(|change| &change.effects).filter_map(deletion).collect(),
        }
    }
}

impl Runner<'_> {
    /// Returns a gate's position, and those of the steps behind it.
    fn gated(&self, gate: usize) -> impl Iterator<Item = usize> {
        [gate].into_iter().chain(self.ancestry.descendants(gate))
    }

    /// Tells the gates what the steps behind them would do, which is known only after the preview.
    pub(in crate::engine) fn inform_gates(&self, steps: &[StepPreview]) {
        let reviewed = Reviewed::new(self, steps);
        let history = self.session.history.borrow();
        let own: HashSet<_> = history.confirmed_effects().filter_map(Effect::made_uid).collect();
        let unselected = StepPreview::default();
        let approvable = |position: usize| {
            let planned = &self.plan.steps[position];
            let previewed = steps.binary_search_by_key(&position, |step| step.position);
            let step = previewed.map_or(&unselected, |at| &steps[at]);
            (planned.id.clone(), reviewed.approvable(planned, step, &own))
        };
        let gates = steps.iter().filter(|step| step.is_gate).map(|step| step.position);
        let behind = |gate: usize| {
            (self.plan.steps[gate].id.clone(), self.gated(gate).map(approvable).collect())
        };
        self.shared.gated.replace(gates.map(behind).collect());
    }

    /// Records that a person approves a gate, and what `preview` shows behind it.
    pub async fn approve(&self, gate: usize, preview: &Preview) -> Result<Approval> {
        let id = &self.plan.steps[gate].id;
        let behind = preview.steps.iter().filter(|it| self.ancestry.precedes(gate, it.position));
        let refusals = behind.flat_map(|step| &step.findings);
        let refusals =
            refusals.filter(|it| [PERMISSION_MISSING, OBJECT_REFUSED].contains(&it.code));
        let of_run = preview.findings.iter().filter(|_| preview.steps.is_empty());
        if let Some(finding) = of_run.chain(refusals).find(|finding| finding.blocks()) {
            let Finding { subject, cause, remedy, .. } = finding;
            return Err(Error::new(format!(
                "`{id}` is not approved, as what it holds back cannot be previewed: {subject}: {cause}"
            ))
            .hint(remedy));
        }
        let covers = self
            .shared
            .gated
            .borrow()
            .get(id)
            .into_iter()
            .flatten()
            .map(|(id, step)| (id.clone(), step.covered()))
            .collect();
        self.record(gate, ApprovalKind::Approve, covers).await
    }

    /// Records what a person has decided about an interrupted command.
    pub async fn rule_on(&self, position: usize, ruling: ApprovalKind) -> Result<Approval> {
        let planned = &self.plan.steps[position];
        let covered = Covered {
            definition: self.shared.command_digest(&planned.id).text().to_owned(),
            ..Covered::default()
        };
        self.record(position, ruling, [(planned.id.clone(), covered)].into()).await
    }

    async fn record(
        &self,
        position: usize,
        ruling: ApprovalKind,
        covers: BTreeMap<String, Covered>,
    ) -> Result<Approval> {
        let api = &self.session.clients.api;
        let by =
            api.whoami().await.map_or_else(operator, |user| format!("{user} ({})", operator()));
        let step = self.plan.steps[position].id.clone();
        let approval = Approval { ruling, step, covers, by, at: Timestamp::now() };
        api.record_approval(&self.shared.approvals, &self.session.plan, &approval).await?;
        Ok(approval)
    }

    /// Finds the steps that were approved behind a gate, and would now run without passing it.
    pub(in crate::engine) async fn bypassed(
        &self,
        steps: &[StepPreview],
    ) -> Result<Vec<(usize, Finding)>> {
        let is_due = |step: &&StepPreview| {
            let PlanStep { id, fingerprint, .. } = &self.plan.steps[step.position];
            (step.is_deferred() || step.effects().next().is_some())
                && self.session.history.borrow().last_done(id, fingerprint).is_none()
        };
        let due: Vec<_> = steps.iter().filter(is_due).map(|step| step.position).collect();
        let all = if due.is_empty() { None } else { self.approvals().await? };
        let mut findings = Vec::new();
        for approval in all.iter().flat_map(|all| Approval::of_gates(all, &self.session.plan)) {
            let Approval { step: name, by, covers, .. } = &approval;
            let gate = self.plan.steps.iter().position(|it| it.id == *name && it.is_gate());
            let is_free = |at: &&usize| gate.is_none_or(|gate| !self.ancestry.precedes(gate, **at));
            let was_gated = |at: &&usize| covers.contains_key(&self.plan.steps[**at].id);
            for &position in due.iter().filter(was_gated).filter(is_free) {
                let cause = format!(
                    "{by} approved it as a step that needs `{name}`, and it no longer does"
                );
                let remedy = match gate {
                    Some(_) => format!(
                        "put that need back, or `migrate approve PLAN {}` anew",
                        shell_word(name)
                    ),
                    None => format!("put `{name}` back, unless the plan is meant to do without it"),
                };
                let step = &self.plan.steps[position].id;
                findings.push((position, Finding::new(APPROVAL_BYPASSED, step, cause, remedy)));
            }
        }
        Ok(findings)
    }

    /// Reads the approvals. A user who may not read them has never passed a gate.
    async fn approvals(&self) -> Result<Option<Object>> {
        match self.session.clients.api.get(&self.shared.approvals).await {
            Err(refusal) if refusal.code == 403 => Ok(None),
            reply => Ok(reply?),
        }
    }
}

impl Context<'_> {
    /// Says how this gate and the steps behind it differ from what an approval covers, if they do.
    pub fn uncovered(&self, approval: &Approval) -> Option<String> {
        let gated = self.shared.gated.borrow();
        let history = self.shared.history.borrow();
        let difference = |(id, step): &(String, Approvable)| {
            let Some(approved) = approval.covers.get(id) else {
                return Some(format!("`{id}` was not a part of it"));
            };
            let has_begun = history.is_under_way(id, approval.at);
            step.difference(approved, has_begun).map(|how| format!("`{id}` {how}"))
        };
        let steps = gated.get(self.step)?;
        let ids: HashSet<_> = steps.iter().map(|(id, _)| id).collect();
        let gone = approval.covers.keys().find(|id| !ids.contains(id));
        let gone = gone.map(|id| format!("`{id}` is no longer behind it"));
        steps.iter().find_map(difference).or(gone)
    }
}
