//! `manifest`: server-side apply of files, templates and inline objects.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::append::is_stored_form;
use super::takeover;
use crate::clients::k8s::{self, Method, Request};
use crate::engine::Effect;
use crate::engine::{
    CREATED_BY, Change, Compile, CompileContext, Context, Decision, Placed, Step, place,
};
use crate::error::{Error, Result, Source};
use crate::model::finding::Checked;
use crate::model::object::diff::leaves;
use crate::model::object::document::Document;
use crate::model::object::merge::overlay;
use crate::model::object::ownership::owners;
use crate::model::object::{FieldPath, Name, Object, ObjectRef};
use crate::support::text::count;
use crate::support::yaml::{self, Node};

/// Creates or updates objects by server-side apply.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// Manifest files or folders, taken as they are.
    #[serde(default)]
    files: Vec<String>,
    /// Manifest files that are rendered with the plan's variables first.
    #[serde(default)]
    templates: Vec<String>,
    /// Objects written in the plan.
    #[serde(default)]
    objects: Vec<Map<String, Value>>,
    /// For objects that name no namespace themselves.
    namespace: Option<Name>,
    /// Fields to set only on creation and then leave to others, such as `spec.replicas`.
    #[serde(default)]
    cede: Vec<FieldPathText>,
}

struct FieldPathText(FieldPath);

impl std::str::FromStr for FieldPathText {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self)
    }
}

yaml::text_field!(FieldPathText);

struct Manifest {
    documents: Vec<Document>,
    ceded: Vec<FieldPath>,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        let mut nodes: Vec<(Arc<Source>, Node)> = Vec::new();
        for source in cx.read_files("files", &self.files)? {
            nodes.extend(
                cx.parse(&source)?.unambiguous()?.into_iter().map(|node| (source.clone(), node)),
            );
        }
        for template in cx.read_files("templates", &self.templates)? {
            let (source, documents) = cx.scope.render_file(&template)?;
            nodes.extend(documents.into_iter().map(|node| (source.clone(), node)));
        }
        let inline = cx.field("objects").items().iter().take(self.objects.len());
        nodes.extend(inline.map(|node| (cx.source.clone(), node.clone())));

        let mut documents = Vec::new();
        let mut places = HashMap::new();
        for (source, node) in nodes {
            let here = |error: Error| error.at(&source, node.span.clone());
            for mut document in Document::expand(node.to_manifest_value()).map_err(here)? {
                document.namespace =
                    document.namespace.or_else(|| self.namespace.as_deref().map(str::to_owned));
                document.forget_last_applied();
                let Document { kind, namespace, name, .. } = &document;
                let identity = json!([document.group(), kind, namespace, name]);
                if let Some((first, span)) =
                    places.insert(identity, (source.clone(), node.span.clone()))
                {
                    let hint = format!("it is also at {}; keep one", first.locate(&span));
                    return Err(here(
                        Error::new(format!("{kind} `{name}` is given twice")).hint(hint),
                    ));
                }
                cx.depend_on(document.body.to_value());
                documents.push(document);
            }
        }
        if documents.is_empty() {
            return Err(cx.error(
                "files",
                "this manifest has no objects",
                "give `files`, `templates` or `objects`",
            ));
        }
        Ok(Box::new(Manifest {
            documents,
            ceded: self.cede.into_iter().map(|path| path.0).collect(),
        }))
    }
}

#[async_trait(?Send)]
impl Step for Manifest {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let mut decision =
            Decision::done(format!("{} in place", count(self.documents.len(), "object")));
        for tier in 0..=Document::LAST_TIER {
            let documents = self.documents.iter().filter(|document| document.tier() == tier);
            let objects = place(cx.view, None, documents, &mut decision).await?;
            let outcomes = k8s::each(&objects, |placed| self.apply(cx, placed)).await;
            let mut targets = Vec::new();
            for (Placed { document, target, .. }, outcome) in objects.into_iter().zip(outcomes) {
                let Some(change) = decision.collect_finding(outcome)? else { continue };
                if cx.view.is_preview() {
                    let claimed =
                        leaves(&document.body).into_iter().filter(|field| !self.cedes(field));
                    decision.claim(&target, claimed.collect());
                }
                decision.changes.extend(change);
                targets.push(target);
            }
            decision.await_definitions(cx.view, &targets).await?;
            if decision.has_work() {
                break;
            }
        }
        Ok(decision)
    }

    fn declares(&self) -> &[Document] {
        &self.documents
    }
}

impl Manifest {
    fn cedes(&self, field: &FieldPath) -> bool {
        self.ceded.iter().any(|ceded| ceded.overlaps(field))
    }

    async fn apply(&self, cx: &Context<'_>, placed: &Placed<'_>) -> Checked<Option<Change>> {
        let Placed { document, target, live } = placed;
        let mut body = document.body_for(target);
        let marker = FieldPath::annotation(CREATED_BY);
        match live {
            None if has_expired(cx, target, &body) => return Ok(None),
            None => cx.annotate_if_empty(&mut body),
            Some(current) => {
                body = with_other_steps_fields(cx, document, target, current);
                // An apply that left these out would delete them.
                for kept in
                    self.ceded.iter().chain([&marker]).filter(|field| field.get(current).is_some())
                {
                    kept.copy(current, &mut body);
                }
            }
        }
        // Most requests are the document as it stands, and then need no copy of it.
        let body = if body == *document.body { document.body.clone() } else { body.into() };
        let request = Request::new(Method::Apply, target, body, cx.manager());
        match live {
            Some(live) if takeover::is_needed(cx.view, &request, live) => {
                takeover::propose(cx.view, request, live).await
            }
            _ => cx.view.propose(request, live.as_ref()).await,
        }
    }
}

/// Whether this is a Job that the step has made before, and that removes itself once it has run.
fn has_expired(cx: &Context<'_>, target: &ObjectRef, body: &Value) -> bool {
    let is_it = |effect: &Effect| {
        effect.target == *target
            && !effect.is_unconfirmed
            && effect.after.as_ref().is_some_and(|made| {
                made["spec"]["ttlSecondsAfterFinished"].is_number()
                    && is_stored_form(&made["spec"], &body["spec"], ["", ""])
            })
    };
    target.resource.is("batch", &["Job"])
        && !cx.view.is_foreseen(target)
        && cx.effects_in_any_run().iter().any(is_it)
}

/// Adds the fields that other steps have applied, since the plan has only one field manager. It
/// follows the plan's order, so list items keep the same order whichever step is applying.
fn with_other_steps_fields(
    cx: &Context<'_>,
    own: &Document,
    target: &ObjectRef,
    current: &Object,
) -> Value {
    let mut body = json!({});
    for document in cx.declarations(target) {
        for field in leaves(&document.body) {
            let in_place = field.get(current) == field.get(&document.body);
            if std::ptr::eq(document, own) {
                field.copy(&own.body, &mut body);
            } else if in_place || owners(current, &field).contains(&cx.manager()) {
                field.copy(current, &mut body);
            }
        }
    }
    overlay(&body, &own.body_for(target))
}
