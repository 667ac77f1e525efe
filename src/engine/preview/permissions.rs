//! The rights that a plan and its rollback need, and which of them this user lacks.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tokio::sync::Mutex;

use super::{Preview, StepPreview};
use crate::clients::aws::Grant;
use crate::clients::k8s::{self, Api, Method, Right};
use crate::engine::GrantContext;
use crate::engine::codes::{OBJECT_REFUSED, PERMISSION_MISSING, PERMISSION_UNDO_MISSING};
use crate::engine::plan::Body;
use crate::engine::{Action, Change, Effect, Registry, Role, Rules, Runner, Verb};
use crate::error::{Error, Result};
use crate::model::finding::{Code, Finding};
use crate::model::object::{ObjectRef, Resource};

type Rights = BTreeSet<Right>;

fn rights_to_make(change: &Change) -> Rights {
    let exists = |effect: &Effect| effect.before.is_some();
    match &change.action {
        Action::Write(request) => {
            let exists = change.effects.first().is_some_and(exists);
            Right::to_send(request.method, &request.target, exists).into_iter().collect()
        }
        Action::Install(_) => {
            let each = |effect: &Effect| {
                let verbs: &[_] = if exists(effect) {
                    &["get", "patch"]
                } else if effect.is_release_record() {
                    &["get", "create", "update"]
                } else {
                    &["get", "create", "patch"]
                };
                verbs.iter().map(|verb| Right::on(verb, &effect.target)).collect::<Vec<_>>()
            };
            change.effects.iter().filter(|effect| !effect.is_consequence()).flat_map(each).collect()
        }
        _ => Rights::new(),
    }
}

fn rights_to_undo(effect: &Effect, registry: Registry) -> Vec<Right> {
    let is_lost = || registry.reversibility(effect).is_ok_and(|it| it.is_irreversible());
    let verbs: &[_] = match effect.verb() {
        _ if effect.has_no_undo() || !effect.target.resource.is_in_cluster() => &[],
        Verb::Create => &["get", "delete"],
        Verb::Update => &["get", "update", "patch"],
        Verb::Delete if effect.is_transient() || is_lost() => &[],
        Verb::Delete => &["get", "create", "patch"],
    };
    let mut more = Vec::from_iter(registry.rules().flat_map(|rules| rules.undo_rights(effect)));
    let target = &effect.target;
    // A custom resource that is made again gets its status back.
    if verbs.contains(&"create") && !target.resource.is_built_in() {
        more.push(Right::on("get", &target.resource.definition()));
        more.extend(Right::to_send(Method::Status, target, true));
    }
    verbs.iter().map(|verb| Right::on(verb, target)).chain(more).collect()
}

/// Asks the server once about each right, and about single objects only where the kind is refused.
#[derive(Default)]
pub(super) struct AccessChecker(Mutex<HashMap<String, bool>>);

impl AccessChecker {
    async fn lacking(&self, api: &Api, rights: Rights) -> Vec<Right> {
        let all = || "*".to_owned();
        let everything =
            Right { namespace: None, group: all(), resource: all(), name: None, verb: "*" };
        if rights.is_empty() || self.refused(api, Rights::from([everything])).await.is_empty() {
            return Vec::new();
        }
        let kinds = self.refused(api, rights.iter().map(Right::unnamed).collect()).await;
        let of_refused_kinds = rights.into_iter().filter(|right| kinds.contains(&right.unnamed()));
        self.refused(api, of_refused_kinds.collect()).await.into_iter().collect()
    }

    /// Returns the rights that the server refuses. If a check fails, the right counts as granted.
    async fn refused(&self, api: &Api, mut rights: Rights) -> Rights {
        let mut known = self.0.lock().await;
        let new: Vec<_> =
            rights.iter().filter(|right| !known.contains_key(&right.to_string())).collect();
        for (right, answer) in new.iter().zip(k8s::each(&new, |right| api.may(right)).await) {
            known.insert(right.to_string(), answer.unwrap_or(true));
        }
        rights.retain(|right| known.get(&right.to_string()) == Some(&false));
        rights
    }
}

impl StepPreview {
    /// Returns the rights that the preview used, and those that the run will use.
    fn rights(&self) -> Rights {
        let used = self.used.iter().filter(|(right, refused)| !**refused || is_write(right));
        used.map(|(right, _)| right.clone())
            .chain(self.changes().flat_map(rights_to_make))
            .collect()
    }

    /// Asks the rules about each object that the step writes, or would if it were not done already.
    fn ask_rules<T>(
        &self,
        registry: Registry,
        ask: impl Fn(&dyn Rules, &ObjectRef) -> Vec<T>,
    ) -> Vec<T> {
        let mut seen = HashSet::new();
        let targets = self.targets().filter(|target| seen.insert(*target));
        let ask = &ask;
        targets.flat_map(|target| registry.rules().flat_map(move |it| ask(it, target))).collect()
    }

    /// Returns the rights to undo the step, including writes that a later run may have to make.
    fn undo_rights(&self, registry: Registry) -> Rights {
        let tried =
            self.used.keys().filter(|right| is_write(right) && !right.resource.contains('/'));
        let inverse =
            tried.filter(|right| right.name.is_some()).flat_map(|right| match right.verb {
                "delete" => ["create", "patch"].map(|verb| right.with_verb(verb)),
                _ => ["update", "patch"].map(|verb| right.with_verb(verb)),
            });
        self.effects().flat_map(|effect| rights_to_undo(effect, registry)).chain(inverse).collect()
    }
}

fn is_write(right: &Right) -> bool {
    !["get", "list"].contains(&right.verb)
}

fn missing(code: Code, right: &Right, purpose: &str) -> Finding {
    let remedy = "grant these; `migrate job PLAN`, run by someone who has them, renders the roles";
    Finding::new(code, right.to_string(), format!("this user may not, and {purpose}"), remedy)
}

impl Runner<'_> {
    /// Finds the rights that a step lacks. `refusal` is the error that stopped its preview, if any.
    pub(super) async fn check_rights(
        &self,
        preview: &StepPreview,
        refusal: Option<&Error>,
        access: &AccessChecker,
    ) -> Vec<Finding> {
        let api = &self.session.clients.api;
        let mut needed: Rights = preview.changes().flat_map(rights_to_make).collect();
        let mut for_undo: Rights = preview
            .effects()
            .flat_map(|effect| rights_to_undo(effect, self.session.env.registry))
            .collect();
        let refused = preview.used.iter().filter(|(_, refused)| **refused).map(|(right, _)| right);
        for right in refused.filter(|right| refusal.is_some() || is_write(right)) {
            needed.insert(right.clone());
            // The step stopped here, so the other rights that it needs are guessed from its role.
            let (verbs, undo_verbs): (&[_], &[_]) = match self.plan.steps[preview.position].role {
                _ if right.name.is_none() || right.resource.contains('/') => continue,
                Role::Applies | Role::Edits => (&["patch"], &["update"]),
                Role::Deletes => (&["delete"], &["create", "patch"]),
                _ => continue,
            };
            let is_new = preview.used.contains_key(&right.with_verb("create"));
            needed.extend(verbs.iter().map(|verb| right.with_verb(verb)));
            for_undo.extend(
                if is_new { &["delete"] } else { undo_verbs }
                    .iter()
                    .map(|verb| right.with_verb(verb)),
            );
        }
        let lacking_for_undo = access.lacking(api, &for_undo - &needed).await;
        let lacking = access.lacking(api, needed).await;
        let mut findings: Vec<_> = lacking
            .iter()
            .map(|right| missing(PERMISSION_MISSING, right, "the step has to"))
            .collect();
        if let Some(refusal) = refusal {
            let step = &self.plan.steps[preview.position].id;
            let remedy = refusal.hint.as_deref().unwrap_or_default();
            findings.push(Finding::new(OBJECT_REFUSED, step, &refusal.message, remedy));
        }
        findings.extend(
            lacking_for_undo
                .iter()
                .map(|right| missing(PERMISSION_UNDO_MISSING, right, "a rollback would have to")),
        );
        findings
    }

    fn lease_rights(&self) -> Rights {
        ["get", "create", "patch"]
            .map(|verb| Right::on(verb, &self.session.lease_location()))
            .into()
    }

    /// Warns of missing Lease rights. A preview needs no lock, and a run without it writes nothing.
    pub(super) async fn check_lease_rights(&self, access: &AccessChecker) -> Vec<Finding> {
        let lacking = access.lacking(&self.session.clients.api, self.lease_rights()).await;
        lacking
            .iter()
            .map(|right| {
                missing(PERMISSION_MISSING, right, "a run has to, for its lock").into_warning()
            })
            .collect()
    }

    /// Returns every right that running the plan or rolling it back needs, now or later.
    pub fn rights(&self, preview: &Preview) -> Rights {
        let mut rights = self.lease_rights();
        rights.extend(k8s::keys::rights(&self.session.keys.secret));
        rights.insert(Right::on("get", &Resource::namespaces().named(None, "kube-system")));
        for step in &preview.steps {
            let planned = &self.plan.steps[step.position];
            let Body::Run(body) = &planned.body else { continue };
            let mut own = &step.rights() | &step.undo_rights(self.session.env.registry);
            if planned.role == Role::Applies {
                let patched: Vec<_> =
                    own.iter().filter(|right| right.verb == "patch").cloned().collect();
                own.extend(
                    patched
                        .iter()
                        .flat_map(|right| ["create", "delete"].map(|verb| right.with_verb(verb))),
                );
            }
            if planned.role == Role::Runs {
                own.insert(Right::on("get", &self.shared.approvals));
            }
            let claimed: Rights =
                step.claims.iter().map(|(target, _)| Right::on("get", target)).collect();
            // What a step finds by listing may have other names by the time that it runs.
            let is_found = |right: &Right| {
                let lists = |namespace| {
                    step.used
                        .contains_key(&Right { namespace, ..right.unnamed().with_verb("list") })
                };
                (lists(None) || lists(right.namespace.clone()))
                    && !claimed.contains(&right.with_verb("get"))
            };
            rights.extend(
                own.into_iter().map(|right| if is_found(&right) { right.unnamed() } else { right }),
            );
            rights.extend(body.rights());
            rights
                .extend(step.ask_rules(self.session.env.registry, |it, to| it.rights_to_check(to)));
        }
        rights
    }

    /// Returns the IAM statements that running the plan or rolling it back needs.
    pub async fn iam_grants(
        &self,
        preview: &Preview,
        passed_roles: &[String],
    ) -> Result<Vec<Grant>> {
        let Some(eks) = &self.session.cluster.eks else { return Ok(Vec::new()) };
        let mut grants = vec![Grant::on(&["eks:DescribeCluster"], [eks.arn.clone()])];
        for step in &preview.steps {
            let Body::Run(body) = &self.plan.steps[step.position].body else { continue };
            let cx = GrantContext {
                view: &self.session.live,
                eks,
                effects: step.effects().collect(),
                passed_roles: Some(passed_roles),
            };
            grants.extend(body.iam_grants(&cx).await?);
            grants.extend(
                step.ask_rules(self.session.env.registry, |it, to| it.grants_to_check(eks, to)),
            );
            for rules in self.session.env.registry.rules() {
                grants.extend(step.effects().flat_map(|it| rules.grants_for_effect(eks, it)));
            }
        }
        Ok(grants)
    }
}

pub type UsedRights = BTreeMap<Right, bool>;
