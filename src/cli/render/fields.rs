//! One object's field-level diff.

use anstyle::Style;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::page::{DIM, GREEN, PLAIN, Page, RED, YELLOW};
use crate::engine::Verb;
use crate::engine::report::{FieldReport, ObjectReport};
use crate::features::access::aws_auth;
use crate::model::object::secret::{HIDDEN, LAST_APPLIED};
use crate::support::text::{count, some_of};

/// The most fields of a new object to show without `-v`. The plan's own files have the rest.
const MAX_NEW_FIELDS: usize = 8;
const MAX_INLINE: usize = 60;

fn sign(verb: Verb) -> (Style, &'static str) {
    match verb {
        Verb::Create => (GREEN, "+ "),
        Verb::Update => (YELLOW, "~ "),
        Verb::Delete => (RED, "- "),
    }
}

pub fn object(page: &mut Page, indent: usize, object: &ObjectReport, verbose: bool) {
    let is_plain_stamp = |field: &&FieldReport| {
        !verbose && field.is_helm_stamp && (field.before.is_none() || field.after.is_none())
    };
    let (stamps, fields): (Vec<_>, Vec<_>) = object.fields.iter().partition(is_plain_stamp);
    let note = match stamps.first().filter(|_| object.verb == Verb::Update) {
        _ if object.made_again => "  made again",
        Some(stamp) if stamp.after.is_some() => "  gains Helm's label and annotations",
        Some(_) => "  loses Helm's label and annotations",
        None => "",
    };
    let restarts = if object.restarts_pods { "  restarts its pods" } else { "" };
    let sign = sign(object.verb);
    page.folded(indent, &[sign, (sign.0, &object.object), (DIM, note), (YELLOW.bold(), restarts)]);

    // aws-auth is always shown whole, because it decides who can access the cluster.
    let is_whole = verbose
        || object.verb != Verb::Create
        || object.made_again
        || object.object == aws_auth::location().to_string();
    let shown = if is_whole { usize::MAX } else { MAX_NEW_FIELDS };
    for each in fields.iter().take(shown) {
        field(page, indent + 4, each, is_whole);
    }
    if fields.len() > shown {
        page.line(
            indent + 4,
            &[(DIM, &format!("and {}; -v shows all", count(fields.len() - shown, "more field")))],
        );
    }
}

fn field(page: &mut Page, indent: usize, field: &FieldReport, expand: bool) {
    let FieldReport { path, before, after, masked, owners, revealed, .. } = field;
    let (before, after, masked) = match revealed {
        Some([before, after]) => (before, after, false),
        None => (before, after, *masked),
    };
    let inline = |value: &Value| if masked { HIDDEN.to_owned() } else { value.to_string() };
    let old = before.as_ref().map(inline);
    let new = after.as_ref().map(inline);
    let sign = sign(match (&old, &new) {
        (None, _) => Verb::Create,
        (_, None) => Verb::Delete,
        _ => Verb::Update,
    });
    let owners = if owners.is_empty() {
        String::new()
    } else {
        format!("  (set by {})", some_of(owners, 2))
    };
    let name = format!("{path}: ");
    let is_block = |value: &Value| value.as_str().is_none_or(|text| text.trim_end().contains('\n'));
    let is_long = [&old, &new].into_iter().flatten().any(|text| text.len() > MAX_INLINE);
    if !is_long
        || (expand && !before.iter().chain(after).any(is_block) && !path.contains(LAST_APPLIED))
    {
        let arrow = if old.is_some() && new.is_some() { " -> " } else { "" };
        let old = old.unwrap_or_default();
        let new = new.unwrap_or_default();
        page.folded(
            indent,
            &[sign, (PLAIN, &name), (RED, &old), (PLAIN, arrow), (GREEN, &new), (DIM, &owners)],
        );
    } else if expand && !path.contains(LAST_APPLIED) {
        page.folded(indent, &[sign, (PLAIN, name.trim_end()), (DIM, &owners)]);
        lines(page, indent + 4, &as_lines(before.as_ref()), &as_lines(after.as_ref()));
    } else {
        let text = new.or(old).unwrap_or_default();
        let start = format!("{}...", &text[..text.floor_char_boundary(MAX_INLINE)]);
        page.folded(indent, &[sign, (PLAIN, &name), (sign.0, &start)]);
    }
}

fn as_lines(value: Option<&Value>) -> String {
    match value {
        None => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(value) => crate::support::yaml::to_string(value).unwrap_or_else(|_| value.to_string()),
    }
}

fn lines(page: &mut Page, indent: usize, old: &str, new: &str) {
    let diff = TextDiff::from_lines(old, new);
    for (index, group) in diff.grouped_ops(2).iter().enumerate() {
        if index > 0 {
            page.line(indent, &[(DIM, "  ...")]);
        }
        for change in group.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let (style, mark) = match change.tag() {
                ChangeTag::Delete => sign(Verb::Delete),
                ChangeTag::Insert => sign(Verb::Create),
                ChangeTag::Equal => (DIM, "  "),
            };
            page.line(indent, &[(style, mark), (style, change.value().trim_end_matches('\n'))]);
        }
    }
}
