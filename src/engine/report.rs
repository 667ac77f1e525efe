//! A preview in the form that is shown and saved. Secrets are masked here, once, for all formats.

use serde::Serialize;
use serde_json::{Value, json};

use super::journal::RunId;
use super::plan::Body;
use super::preview::{Preview, StepPreview, Work};
use super::review::Reviewed;
use super::{Action, Change, Effect, Reversibility, Runner, Verb, Wait};
use crate::clients::helm::recipe::stamps;
use crate::clients::helm::values::CommentedValues;
use crate::clients::k8s::{Cluster, Method, Request};
use crate::model::finding::{Finding, Severity};
use crate::model::object::Object;
use crate::model::object::config::secret_hashes;
use crate::model::object::diff::{diff, is_identity};
use crate::model::object::health::Condition;
use crate::model::object::ownership::owners;
use crate::model::object::secret::{HIDDEN, concealed, reveals};
use crate::support::secrets::mask;
use crate::support::secrets::public_digest::PublicDigest;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    format_version: u32,
    pub plan: String,
    pub description: Option<String>,
    pub cluster: Cluster,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    pub resumes: Option<RunId>,
    pub rolls_back: Vec<RunId>,
    /// The findings about the run as a whole.
    pub findings: Vec<Finding>,
    pub steps: Vec<StepReport>,
    pub summary: Summary,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub create: usize,
    pub update: usize,
    pub delete: usize,
    /// Workloads whose pods are replaced.
    pub restarts: usize,
    pub evictions: usize,
    pub commands: usize,
    pub irreversible: usize,
    pub blockers: usize,
    pub deferred: usize,
    pub unverified: usize,
    pub warnings: usize,
    /// Whether anything in the cluster would, or may, be changed.
    pub changes_pending: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StepReport {
    pub id: String,
    pub kind: String,
    pub needs: Vec<String>,
    pub skipped: bool,
    /// The present state, if there is nothing to do.
    pub summary: Option<String>,
    pub actions: Vec<ActionReport>,
    pub findings: Vec<Finding>,
    /// Helm values that would keep settings which are now lost.
    pub suggested_values: Option<CommentedValues>,
    /// A digest of all that decides what the step does.
    pub digest: PublicDigest,
    /// A digest of the step as the plan has it.
    pub definition: PublicDigest,
    /// Whether the run that resumes has done it, and it has nothing left to do.
    #[serde(skip)]
    pub is_done: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ActionKind {
    Write,
    /// Changes who owns fields, or the status, and no content.
    Bookkeeping,
    HelmInstall,
    /// Makes or removes a pod that only serves a check.
    Probe,
    Save,
    Wait,
    Command,
    /// Writes a file for the operator.
    Export,
    /// Shows what a controller will do once it is told to.
    Delegated,
    Eviction,
    /// Adds labels to a running pod, or to its ReplicaSet or revision.
    Relabel,
    Pause,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionReport {
    pub kind: ActionKind,
    pub title: String,
    pub objects: Vec<ObjectReport>,
    pub undo: Reversibility,
    pub unverified: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether it is one of a set that is approved as a whole.
    #[serde(skip)]
    pub is_in_set: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReport {
    pub object: String,
    pub verb: Verb,
    pub restarts_pods: bool,
    /// Whether it replaces an object that the run deletes. `fields` then shows the differences.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub made_again: bool,
    pub fields: Vec<FieldReport>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FieldReport {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
    pub masked: bool,
    /// The other field managers that have set it.
    pub owners: Vec<String>,
    /// The values as they are, if `--show-secrets` asks for them.
    #[serde(skip)]
    pub revealed: Option<[Option<Value>; 2]>,
    /// Whether it is one of the three marks by which Helm knows its objects.
    #[serde(skip)]
    pub is_helm_stamp: bool,
}

impl Report {
    pub(super) fn new(plan: &str, cluster: &Cluster) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            plan: plan.to_owned(),
            description: None,
            cluster: cluster.clone(),
            read_only: false,
            resumes: None,
            rolls_back: Vec::new(),
            findings: Vec::new(),
            steps: Vec::new(),
            summary: Summary::default(),
        }
    }

    /// Whether anything would be written to the cluster, if only for a check.
    pub fn writes(&self) -> bool {
        self.summary.changes_pending
            || self
                .steps
                .iter()
                .flat_map(|step| &step.actions)
                .any(|action| action.kind == ActionKind::Probe)
    }

    /// Returns the part that is about these steps.
    pub fn only(mut self, steps: &[&str]) -> Self {
        self.findings.clear();
        self.steps.retain(|step| steps.contains(&step.id.as_str()));
        self.with_summary()
    }

    pub(super) fn with_summary(mut self) -> Self {
        let actions = || self.steps.iter().flat_map(|step| &step.actions);
        let writes = || {
            actions()
                .filter(|action| {
                    !matches!(action.kind, ActionKind::Bookkeeping | ActionKind::Eviction)
                })
                .flat_map(|action| &action.objects)
        };
        let distinct = |wanted: &dyn Fn(&ObjectReport) -> bool| {
            writes()
                .filter(|object| wanted(object))
                .map(|object| &object.object)
                .collect::<std::collections::HashSet<_>>()
                .len()
        };
        let findings = |severity| {
            let all = self.findings.iter().chain(self.steps.iter().flat_map(|step| &step.findings));
            all.filter(|finding| finding.severity == severity).count()
        };
        self.summary = Summary {
            create: distinct(&|object| object.verb == Verb::Create),
            update: distinct(&|object| object.verb == Verb::Update),
            delete: distinct(&|object| object.verb == Verb::Delete),
            restarts: distinct(&|object| object.restarts_pods),
            evictions: actions().filter(|action| action.kind == ActionKind::Eviction).count(),
            commands: actions().filter(|action| action.kind == ActionKind::Command).count(),
            irreversible: actions().filter(|action| action.undo.is_irreversible()).count(),
            blockers: findings(Severity::Blocker),
            deferred: findings(Severity::Deferred),
            unverified: findings(Severity::Unverified),
            warnings: findings(Severity::Warning),
            changes_pending: actions().any(|action| {
                !action.objects.is_empty()
                    || [ActionKind::Pause, ActionKind::Command].contains(&action.kind)
            }) || findings(Severity::Deferred) > 0,
        };
        self
    }
}

impl StepReport {
    pub(super) fn new(id: &str, kind: &str) -> Self {
        let id = id.to_owned();
        let kind = kind.to_owned();
        Self {
            id,
            kind,
            needs: Vec::new(),
            skipped: false,
            summary: None,
            actions: Vec::new(),
            findings: Vec::new(),
            suggested_values: None,
            digest: PublicDigest::default(),
            definition: PublicDigest::default(),
            is_done: false,
        }
    }

    pub(super) fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if !self.findings.contains(&finding) {
                self.findings.push(finding);
            }
        }
    }

    pub(super) fn add_wait(&mut self, what: impl std::fmt::Display) {
        self.add_idle(ActionKind::Wait, format!("wait for {what}"));
    }

    fn add_idle(&mut self, kind: ActionKind, title: String) {
        let objects = Vec::new();
        let undo = Reversibility::Reversible;
        self.actions.push(ActionReport {
            kind,
            title,
            objects,
            undo,
            unverified: None,
            reason: None,
            is_in_set: false,
        });
    }

    pub(super) fn add_change(&mut self, change: &Change) {
        let kind = match change.action {
            _ if change.is_transient() => ActionKind::Probe,
            _ if change.is_relabel() => ActionKind::Relabel,
            Action::Write(Request { method: Method::Evict, .. }) => ActionKind::Eviction,
            Action::Write(_) if change.effects.iter().all(Effect::only_moves_ownership) => {
                ActionKind::Bookkeeping
            }
            Action::Write(_) | Action::Aws => ActionKind::Write,
            Action::Install(_) => ActionKind::HelmInstall,
            Action::Save(_) => ActionKind::Save,
            Action::Run(_) => ActionKind::Command,
            Action::Export(..) => ActionKind::Export,
            Action::Expect(_) => ActionKind::Delegated,
        };
        self.actions.push(ActionReport {
            kind,
            title: change.title(),
            objects: change
                .effects
                .iter()
                .filter(|effect| {
                    !effect.is_transient() && !effect.is_command() && kind != ActionKind::Relabel
                })
                .map(|effect| ObjectReport::of(effect, &change.secrets))
                .collect(),
            undo: change.reversibility.clone(),
            unverified: change.unverified.clone(),
            reason: change.reason.clone(),
            is_in_set: change.scope.is_some(),
        });
    }
}

impl ObjectReport {
    pub fn of(effect: &Effect, secrets: &[String]) -> Self {
        let mut fields = match (&effect.before, &effect.after) {
            _ if effect.is_release_record() => Vec::new(),
            (None, Some(created)) if effect.field_verb() == Verb::Create => diff(
                &effect.replaces.as_ref().map_or(json!({}), Object::content),
                &created.content(),
            ),
            _ => effect.fields(),
        };
        fields.retain(|field| !is_identity(&field.path));
        let hashes = effect.before.iter().chain(&effect.after).flat_map(|it| secret_hashes(it));
        let secrets: Vec<_> = hashes.chain(secrets.iter().cloned()).collect();
        let report = |field: crate::model::object::diff::FieldChange| {
            let versions = [field.before.as_ref(), field.after.as_ref()];
            let shown = concealed(&effect.target.resource, &field.path, versions)
                .filter(|_| !versions.iter().flatten().any(|value| reveals(value, &secrets)));
            let masked = shown.is_none();
            let [before, after] =
                shown.unwrap_or_else(|| versions.map(|value| value.map(|_| HIDDEN.into())));
            let owners = effect
                .before
                .iter()
                .filter(|_| field.before.is_some())
                .flat_map(|before| owners(before, &field.path));
            FieldReport {
                path: field.path.to_string(),
                owners: owners.filter(|owner| *owner != effect.writer).map(str::to_owned).collect(),
                is_helm_stamp: stamps().contains(&field.path),
                revealed: mask::is_shown_on_terminal()
                    .then(|| versions.map(Option::<&Value>::cloned)),
                before,
                after,
                masked,
            }
        };
        let fields = fields.into_iter().map(report).collect();
        Self {
            object: effect.target.to_string(),
            verb: effect.verb(),
            restarts_pods: effect.restarts_pods(),
            made_again: effect.replaces.is_some(),
            fields,
        }
    }
}

impl Runner<'_> {
    /// Returns the command for future upgrades of each release that the previewed run installs.
    pub fn upgrade_commands(&self, preview: &Preview) -> Vec<String> {
        let delegates =
            |step: &StepPreview| step.effects().any(|effect| effect.delegated_to().is_some());
        // Once a controller manages a release, no one should upgrade it by hand.
        let is_helms = !preview.steps.iter().any(delegates);
        let busy = self.busy_steps(preview).into_iter().filter(|_| is_helms);
        let command = |position: usize| match &self.plan.steps[position].body {
            Body::Run(step) => step.upgrade_command(&self.session.cluster.context),
            Body::Skipped(_) => None,
        };
        busy.filter_map(command).collect()
    }

    /// Returns what people have to change elsewhere after the previewed run.
    /// Returns the positions of the steps that this run has work for, or has had.
    pub fn busy_steps(&self, preview: &Preview) -> Vec<usize> {
        let busy = preview.steps.iter().filter(|step| self.resumes || !step.work.is_empty());
        busy.map(|step| step.position).collect()
    }

    pub fn reminders(&self, busy_steps: &[usize]) -> Vec<String> {
        let history = self.session.history.borrow();
        let eks_name = self.session.cluster.eks.as_ref().map_or("", |eks| &eks.name);
        let reminder = |&position: &usize| {
            let planned = &self.plan.steps[position];
            let Body::Run(body) = &planned.body else { return None };
            let made = history.run(self.shared.run.id)?.effects_of(&planned.id);
            body.reminder(eks_name, &Vec::from_iter(made.map(|(_, effect)| effect)))
        };
        busy_steps.iter().filter_map(reminder).collect()
    }

    pub fn report(&self, preview: &Preview) -> Report {
        let mut report = Report::new(&self.session.plan, &self.session.cluster);
        report.description.clone_from(&self.plan.header.description);
        report.read_only = self.session.env.is_read_only;
        report.resumes = self.resumes.then_some(self.shared.run.id);
        report.findings.clone_from(&preview.findings);
        let reviewed = Reviewed::new(self, &preview.steps);
        for previewed in &preview.steps {
            let planned = &self.plan.steps[previewed.position];
            let mut step = StepReport::new(&planned.id, planned.kind);
            step.needs =
                planned.needs.iter().map(|&need| self.plan.steps[need].id.clone()).collect();
            step.skipped = matches!(planned.body, Body::Skipped(_));
            let is_settled = (previewed.work.is_empty()
                || previewed.changes().any(Change::is_transient))
                && previewed.findings.iter().all(|f| f.severity == Severity::Warning);
            step.summary = is_settled.then(|| previewed.summary.clone());
            step.suggested_values.clone_from(&previewed.suggested_values);
            step.findings.clone_from(&previewed.findings);
            step.findings.sort_by_key(|finding| finding.severity);
            for work in &previewed.work {
                match work {
                    Work::Change(change) => step.add_change(change),
                    Work::Wait(Wait { condition: Condition::Finished { .. }, .. }) => {}
                    Work::Wait(wait) => step.add_wait(wait),
                    Work::Hold(what) => step.add_wait(what),
                    Work::Pause(reason) => {
                        step.add_idle(ActionKind::Pause, format!("pause: {reason}"))
                    }
                }
            }
            // Without digests, no version can take a read-only preview for one that was reviewed.
            if !report.read_only {
                step.digest = reviewed.digest(previewed);
                step.definition = reviewed.definition_digest(planned);
            }
            let history = self.session.history.borrow();
            let has_done = history.run(self.shared.run.id).is_some_and(|it| it.has_done(&step.id));
            step.is_done = has_done && step.actions.is_empty();
            report.steps.push(step);
        }
        report.with_summary()
    }
}
