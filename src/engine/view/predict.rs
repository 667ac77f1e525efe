//! Asks the server what a write would do, or computes it locally if the server cannot say yet.

use serde_json::Value;

use super::View;
use crate::clients::k8s::{Accepted, ApiError, Method, Query, Request, Right, WriteError};
use crate::engine::codes::{
    OBJECT_IMMUTABLE, OBJECT_INVALID, OBJECT_MISSING, OBJECT_REFUSED, OBJECT_TERMINATING,
    WEBHOOK_DOWN,
};
use crate::engine::{Action, Change, Effect};
use crate::model::finding::{CheckError, Checked, Finding, Subject};
use crate::model::object::meaning::respelled_as;
use crate::model::object::merge::{Prefer, overlay, replay};
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, allocated, health, text};

impl View {
    /// Returns the change that `request` makes to `seen`, or `None` if it makes none.
    pub async fn propose(
        &self,
        request: Request,
        seen: Option<&Object>,
    ) -> Checked<Option<Change>> {
        let change = match seen {
            Some(seen) if self.is_rewound(&request.target) => {
                // Only what has drifted is repaired; what dependents have set stays as it is.
                let actual = self.actual();
                let Some(current) = actual.get(&request.target).await? else { return Ok(None) };
                let wanted = compose(&request, Some(seen));
                let body =
                    replay(&seen.content(), &wanted, &current.content(), Prefer::Current).value;
                actual.predict(replacing(&request, &current, body), Some(&current)).await?
            }
            // Asking the server again about its own prediction would add nothing.
            Some(seen)
                if self.is_assumed(&request.target)
                    && compose(&request, Some(seen)) == seen.content() =>
            {
                return Ok(None);
            }
            Some(seen)
                if !self.is_foreseen(&request.target)
                    && !seen.is_terminating()
                    && request.changes_nothing_in(seen) =>
            {
                // This request is skipped now, but a later run may need the right to send it.
                if let Some(log) = &self.rights_log {
                    log.add(Right::to_send(request.method, &request.target, true), false);
                }
                return Ok(None);
            }
            _ => self.predict(request, seen).await?,
        };
        Ok(Some(change).filter(|change| !change.effects.iter().all(Effect::only_moves_ownership)))
    }

    /// Returns the change that a merge patch makes, or `None` if it makes none.
    pub async fn propose_merge(
        &self,
        target: &ObjectRef,
        seen: &Object,
        patch: Value,
        manager: &str,
    ) -> Checked<Option<Change>> {
        self.propose(Request::new(Method::Merge, target, patch, manager), Some(seen)).await
    }

    /// Returns the change that `request` makes to `current`, even if its content stays the same.
    pub async fn predict(&self, mut request: Request, current: Option<&Object>) -> Checked<Change> {
        let target = &request.target.clone();
        if let Some(object) = current.filter(|object| object.is_terminating()) {
            let remedy = "wait until it is gone; a `wait` step with `for: deleted` does that";
            return Err(Finding::new(
                OBJECT_TERMINATING,
                target,
                health::why_terminating(object),
                remedy,
            )
            .into());
        }
        let mut current = current.cloned();
        let (local, attempt) = if self.is_foreseen(target) {
            self.try_composed(&request, current.as_ref()).await?
        } else {
            (None, self.dry_run_latest(&mut request, &mut current).await?)
        };
        let current = current.as_ref();
        let local = || local.unwrap_or_else(|| composed_object(&request, current));
        let definition = target.resource.definition();
        let mut warnings = Vec::new();
        let (mut after, unverified) = match attempt {
            // The server has dropped the fields that its present schema lacks.
            Ok(_) if !request.strict && self.is_foreseen(&definition) => {
                (local(), Some(format!("{definition} is still to change")))
            }
            Ok(accepted) => {
                warnings = accepted.warnings;
                (accepted.object, None)
            }
            Err(WriteError::Failed(error)) => {
                self.assume_valid_if_pending(&request, local(), error).await?
            }
            Err(stale) => return Err(stale.into_error(target).into()),
        };
        if let Some(current) = current.filter(|_| self.is_read_only) {
            after = after.with_content(respelled_as(&current.content(), after.content()));
        }
        if current.is_none() || self.is_pending(target) {
            let asked = compose(&request, current);
            for field in allocated::fields(&target.resource, &after) {
                after = after.with(&field, field.get(&asked).cloned());
            }
        }
        let effect = Effect { warnings, ..self.effect_of(&request, current, after) };
        Ok(Change { unverified, ..Change::new(Action::Write(request), vec![effect]) })
    }

    fn effect_of(&self, request: &Request, before: Option<&Object>, after: Object) -> Effect {
        let mut effect =
            Effect::new(&request.target, before.cloned(), Some(after), &request.manager);
        self.registry.attach_reader(&mut effect);
        effect
    }

    /// Sends a dry run of a write to the live object, for a step that judges the answer itself.
    pub async fn try_write(&self, request: &Request, live: &Object) -> Result<Object, WriteError> {
        Ok(self.reader.dry_run(request, Some(live)).await?.object)
    }

    /// Builds the object that will result from earlier changes and this one, and has the server
    /// validate it and fill in its defaults.
    async fn try_composed(
        &self,
        request: &Request,
        current: Option<&Object>,
    ) -> Checked<(Option<Object>, Result<Accepted, WriteError>)> {
        let live = self.get_live(&request.target).await?;
        let live = live.filter(|live| current.is_some_and(|current| current.uid() == live.uid()));
        let mut base = current.cloned();
        // Only the server knows which fields an apply drops, and who will own the rest.
        if matches!(request.method, Method::Apply | Method::Strategic)
            && live.is_some()
            && let Ok(alone) = self.reader.dry_run(request, live.as_ref()).await
        {
            base = self.effect_of(request, live.as_ref(), alone.object).forward(base);
        }
        let local = composed_object(request, base.as_ref());
        let check = match &live {
            Some(live) => replacing(request, live, local.content()),
            None => {
                Request { method: Method::Post, body: local.content().into(), ..request.clone() }
            }
        };
        let attempt = match self.reader.dry_run(&check, live.as_ref()).await {
            Ok(checked) if base.is_none() => Ok(checked),
            Ok(checked) => {
                Ok(Accepted { object: local.with_content(checked.object.content()), ..checked })
            }
            // The name is taken by an object that will be gone by then. All other checks passed.
            Err(WriteError::Stale { .. }) if live.is_none() => {
                Ok(self.with_defaults(&check, &local).await.into())
            }
            failed => failed,
        };
        Ok((Some(local), attempt))
    }

    /// Returns `local` with the server's defaults, found by a dry run under an unused name.
    async fn with_defaults(&self, creation: &Request, local: &Object) -> Object {
        let name = FieldPath::of(["metadata", "name"]);
        let target = ObjectRef {
            name: format!("x{}", uuid::Uuid::new_v4().simple()),
            ..creation.target.clone()
        };
        let body = local.with(&name, Some(target.name.as_str().into())).content();
        // Other kinds take defaults from their names, or hold values that must be unique.
        if target.resource.is_workload()
            && let Ok(checked) = self
                .reader
                .dry_run(&Request { target, body: body.into(), ..creation.clone() }, None)
                .await
        {
            return checked.object.with(&name, name.get(local).cloned());
        }
        local.clone()
    }

    /// Falls back on `local` if the dry run failed only because something is not created yet.
    async fn assume_valid_if_pending(
        &self,
        request: &Request,
        local: Object,
        error: ApiError,
    ) -> Checked<(Object, Option<String>)> {
        let target = &request.target;
        let pending = |what: &ObjectRef| Some(format!("{what} is still to come"));
        let lacks_namespace = match target.parent_namespace() {
            Some(namespace) if self.is_read_only => self.get(&namespace).await?.is_none(),
            _ => false,
        };
        if error.lacks_dry_run() && !lacks_namespace {
            return Ok((
                local,
                Some("a webhook or an extension server rules out a dry run".to_owned()),
            ));
        }
        if self.is_foreseen(&target.resource.definition()) {
            return Ok((local, pending(&target.resource.definition())));
        }
        if let Some(namespace) = target.parent_namespace()
            && (error.is_not_found() || lacks_namespace)
        {
            if self.is_foreseen(&namespace) && self.get(&namespace).await?.is_some() {
                return Ok((self.try_in_default(request, local).await?, pending(&namespace)));
            }
            let cause = "it does not exist";
            let remedy = "create it in an earlier step, or correct the name";
            return Err(Finding::new(OBJECT_MISSING, namespace, cause, remedy).into());
        }
        // The checks of the whole plan tell whether enough is given up by then.
        let is_contested = error.exceeds_quota() || error.message.contains("already allocated");
        if is_contested && self.frees_some(&target.resource) {
            return Ok((local, Some("an earlier change has to make room for it".to_owned())));
        }
        let account = Resource::service_accounts()
            .named(target.namespace.as_deref(), text(&local["spec"]["serviceAccountName"]));
        if target.resource == Resource::pods() && error.code == 403 && self.is_foreseen(&account) {
            return Ok((local, pending(&account)));
        }
        Err(rejection(target, error))
    }

    /// Whether an object of this kind is to be changed or deleted first.
    fn frees_some(&self, resource: &Resource) -> bool {
        let changed = self.layered(&Query::new(resource, None));
        changed
            .iter()
            .flat_map(|target| self.foreseen(target))
            .any(|effect| effect.before.is_some())
    }

    /// Validates an object in `default`, because its own namespace does not exist yet.
    async fn try_in_default(&self, request: &Request, local: Object) -> Checked<Object> {
        let namespace = FieldPath::of(["metadata", "namespace"]);
        let target = request.target.resource.named(Some("default"), &request.target.name);
        let body = local.with(&namespace, Some("default".into())).content();
        match self
            .reader
            .dry_run(
                &Request { target, body: body.into(), method: Method::Post, ..request.clone() },
                None,
            )
            .await
        {
            Ok(checked) => Ok(checked.object.with(&namespace, namespace.get(&local).cloned())),
            Err(WriteError::Failed(error)) if error.is_invalid() => {
                Err(rejection(&request.target, error))
            }
            Err(_) => Ok(local),
        }
    }
}

/// Builds a PUT of `content` over `current`.
pub fn replacing(like: &Request, current: &Object, content: Value) -> Request {
    let body = current.with_content(content).without_ownership();
    Request { method: Method::Replace, body, ..like.clone() }
}

/// Returns the content that a request leads to, without the server's defaults.
fn compose(request: &Request, current: Option<&Object>) -> Value {
    let mut body = request.body.content();
    strip_directives(&mut body);
    match (request.method, current.map(Object::content)) {
        (Method::Merge, Some(mut content)) => {
            json_patch::merge(&mut content, &body);
            content
        }
        (Method::Apply | Method::Strategic, Some(content)) => overlay(&content, &body),
        _ => body,
    }
}

/// Returns the object that a request leads to, as far as that is known without the server.
pub fn composed_object(request: &Request, current: Option<&Object>) -> Object {
    let content = compose(request, current);
    let identity =
        serde_json::json!({"metadata": {"uid": uuid::Uuid::new_v4().to_string(), "generation": 1}});
    let composed = current.cloned().unwrap_or_else(|| identity.into()).with_content(content);
    match current.and_then(|current| current["metadata"]["generation"].as_i64()) {
        Some(generation) if current.is_some_and(|current| current["spec"] != composed["spec"]) => {
            composed.with(&FieldPath::of(["metadata", "generation"]), Some((generation + 1).into()))
        }
        _ => composed,
    }
}

fn strip_directives(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.remove("$retainKeys");
            fields.values_mut().for_each(strip_directives);
        }
        Value::Array(items) => items.iter_mut().for_each(strip_directives),
        _ => {}
    }
}

/// Turns the server's rejection of an object into a finding. Any other failure stays an error.
pub fn rejection(target: &ObjectRef, error: ApiError) -> CheckError {
    let (code, remedy) = if error.is_immutable() {
        (OBJECT_IMMUTABLE, "give this field its live value; only a new object can have another")
    } else if error.is_invalid()
        && ["of type string", "expected string"].iter().any(|words| error.message.contains(words))
    {
        (OBJECT_INVALID, "this has to be text: put it in quotes, or add `| str` to its expression")
    } else if error.is_invalid() {
        (OBJECT_INVALID, "correct the object")
    } else if error.is_webhook_down() {
        (WEBHOOK_DOWN, "repair the webhook's service, or exempt this object from the webhook")
    } else if error.exceeds_quota() {
        (OBJECT_REFUSED, "raise the quota, or free some of it in a step that this one needs")
    } else if error.is_refusal() {
        (OBJECT_REFUSED, "grant the permission, or satisfy the policy")
    } else {
        return error.into();
    };
    let subject = match error.fields.first() {
        Some(field) if code != OBJECT_REFUSED => Subject::name(format!("{target}#{field}")),
        _ => target.into(),
    };
    Finding::new(code, subject, format!("the server refuses it: {}", error.message), remedy).into()
}
