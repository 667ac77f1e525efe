//! `patch`: a merge patch of one object, and additions to its lists.

use std::collections::BTreeMap;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::append::append;
use super::codes::{PATCH_DROPS_LIST_CONTENT, PATCH_IGNORED};
use crate::engine::codes::OBJECT_MISSING;
use crate::engine::{Compile, CompileContext, Context, Decision, Effect, Step};
use crate::error::{Error, Result};
use crate::model::finding::{Checked, Finding};
use crate::model::object::allocated;
use crate::model::object::diff::{FieldChange, is_identity, leaves};
use crate::model::object::{
    FieldPath, Name, Object, ObjectRef, Resource, Segment, content_of, items, secret,
};
use crate::support::text::some_of;
use crate::support::yaml::{Kind, Node};

/// Changes some fields of an object that exists.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// A kind, as kubectl takes it.
    resource: String,
    name: Name,
    namespace: Option<Name>,
    /// A JSON merge patch: maps merge, lists are replaced, and null removes.
    #[serde(default)]
    merge: Map<String, Value>,
    /// Items to add to lists that lack them, by field path or nested as in the object.
    #[serde(default)]
    append: BTreeMap<String, Value>,
}

struct Patch {
    resource: String,
    name: Name,
    namespace: Option<Name>,
    merge: Value,
    appends: Vec<(FieldPath, Vec<Value>)>,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        let Self { resource, name, namespace, merge, append } = self;
        if merge.is_empty() && append.is_empty() {
            return Err(cx.error(
                "merge",
                "this patch changes nothing",
                "give `merge`, `append` or both",
            ));
        }
        let merge = Value::from(merge);
        if resource.to_lowercase().starts_with("secret") {
            cx.learn_secrets(&json!({"kind": "Secret", "data": merge["data"], "stringData": merge["stringData"]}));
        }
        let content = content_of(merge.clone());
        let is_fixed = |field: &FieldPath| field.get(&content).is_none() || is_identity(field);
        if let Some(field) = leaves(&merge).into_iter().find(is_fixed) {
            return Err(cx.error(
                "merge",
                format!("`{field}` belongs to the server"),
                "leave it out",
            ));
        }
        let mut appends = Vec::new();
        if !append.is_empty() {
            collect_appends(cx, cx.field("append"), &FieldPath::default(), &mut appends)?;
        }
        Ok(Box::new(Patch { resource, name, namespace, merge, appends }))
    }
}

fn collect_appends(
    cx: &CompileContext<'_>,
    node: &Node,
    parent: &FieldPath,
    appends: &mut Vec<(FieldPath, Vec<Value>)>,
) -> Result<()> {
    for (key, value) in node.entries() {
        let tail: FieldPath =
            key.text().unwrap_or_default().parse().map_err(|m| cx.error_at(key, Error::new(m)))?;
        let path = FieldPath([parent.0.clone(), tail.0].concat());
        match &value.kind {
            Kind::List(items) => {
                appends.push((path, items.iter().map(Node::to_manifest_value).collect()))
            }
            Kind::Map(_) => collect_appends(cx, value, &path, appends)?,
            _ => {
                let error = Error::new("expected a list of items to append");
                return Err(cx.error_at(value, error.hint("write `spec.sourceRepos: [ITEM]`")));
            }
        }
    }
    Ok(())
}

#[async_trait(?Send)]
impl Step for Patch {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let target = cx.view.find(&self.resource, self.namespace.as_deref(), &self.name).await?;
        let Some(current) = cx.view.get(&target).await? else {
            let remedy = "correct the name, or make this step need the one that creates it";
            return Err(Finding::new(OBJECT_MISSING, target, "it does not exist", remedy).into());
        };
        let mut body = self.merge.clone();
        if target.resource == Resource::secrets() {
            secret::fold_string_data(&mut body);
        }
        let mut decision = Decision::done(format!("{target} is as patched"));
        decision.claim(&target, leaves(&body));

        let mut result = current.content();
        json_patch::merge(&mut result, &body);
        for (path, wanted) in &self.appends {
            append(&target, &mut result, path, wanted)?;
            path.outermost_list().copy(&result, &mut body);
        }
        let change = cx.view.propose_merge(&target, &current, body.clone(), cx.manager()).await?;
        let effect = change.as_ref().and_then(|change| change.effects.first());
        if !cx.view.is_rewound(&target) {
            decision.findings.extend(ignored(
                &target,
                &body,
                &current,
                effect.and_then(|effect| effect.after.as_ref()).unwrap_or(&current),
            ));
        }
        decision
            .findings
            .extend(effect.map(|it| dropped_list_content(it, &body)).unwrap_or_default());
        decision.changes.extend(change);
        Ok(decision)
    }
}

/// Finds the fields that the server leaves unchanged, although it accepts the patch.
fn ignored(target: &ObjectRef, body: &Value, before: &Object, after: &Object) -> Vec<Finding> {
    let is_ignored = |field: &FieldPath| match (field.get(body), field.get(after)) {
        (_, result) if result != field.get(before) => false,
        // Null and "" ask for the default, and the items of a list may get defaults too.
        (Some(wanted), _) if wanted.is_null() || *wanted == "" || !items(wanted).is_empty() => {
            false
        }
        // `0.5` and `500m` are the same quantity, which only the server can tell.
        (_, Some(Value::String(result))) if result.starts_with(|c: char| c.is_ascii_digit()) => {
            false
        }
        (wanted, result) => result.is_some() && wanted != result,
    };
    let finding = |field: FieldPath| {
        let remedy = "it may have a subresource of its own, or a webhook that sets it";
        Finding::new(
            PATCH_IGNORED,
            target.field(&field),
            "the server would accept the patch and leave this field as it is",
            remedy,
        )
    };
    leaves(body).into_iter().filter(is_ignored).map(finding).collect()
}

/// Finds list content that the patch drops: naming only a container's image erases its `env`.
fn dropped_list_content(effect: &Effect, patch: &Value) -> Vec<Finding> {
    let allocated: Vec<_> = effect
        .before
        .iter()
        .flat_map(|it| allocated::fields(&effect.target.resource, it))
        .collect();
    let drops = |FieldChange { path, before, after }: &FieldChange| match (before, after) {
        // The server itself drops some fields, as it does node ports that a new type rules out.
        _ if path.is_order()
            || allocated.contains(path)
            || path.outermost_list().get(patch).is_none() =>
        {
            false
        }
        (Some(Value::Array(before)), Some(Value::Array(after))) => {
            before.iter().any(|item| !after.contains(item))
        }
        (Some(_), None) => path.0.iter().any(|segment| matches!(segment, Segment::Item { .. })),
        _ => false,
    };
    let mut by_list: BTreeMap<String, (FieldPath, Vec<String>)> = BTreeMap::new();
    for FieldChange { path, .. } in effect.fields().into_iter().filter(drops) {
        let list = path.outermost_list();
        let part = FieldPath(path.0[list.0.len()..].to_vec()).to_string();
        by_list.entry(list.to_string()).or_insert((list, Vec::new())).1.push(part);
    }
    let finding = |(list, parts): (FieldPath, Vec<String>)| {
        let lost = if parts.concat().is_empty() {
            "some of its items".to_owned()
        } else {
            some_of(parts, 4)
        };
        let remedy = "use `append`, or a `manifest` step, which merges lists by key; or write the list in full";
        Finding::new(
            PATCH_DROPS_LIST_CONTENT,
            effect.target.field(&list),
            format!("a merge patch replaces a whole list, and this one leaves out {lost}"),
            remedy,
        )
    };
    by_list.into_values().map(finding).collect()
}
