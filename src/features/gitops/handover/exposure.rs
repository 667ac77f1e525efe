//! Finds secret values of a release that a GitOps object, and Git, would hold in clear text.

use serde_json::Value;

use crate::clients::helm::{Rendered, values};
use crate::features::gitops::codes::GITOPS_SECRET_IN_CLEAR;
use crate::model::finding::Finding;
use crate::model::object::secret::spellings;
use crate::support::secrets::mask;
use crate::support::secrets::names::sounds_secret;

/// Text that is shorter than this can appear inside a certificate or a file by chance.
const MIN_DISTINCTIVE_LEN: usize = 8;

/// Returns a finding for each exposed value, together with the value's text.
pub(super) fn exposed(given: &Value, rendered: &Rendered) -> Vec<(Finding, String)> {
    let documents = rendered.objects_and_hooks().chain(&rendered.upgrade_hooks);
    let secrets: Vec<_> = documents
        .filter(|document| document.kind == "Secret")
        .flat_map(|secret| spellings(&secret.body).map(|content| (&secret.name, content)))
        .collect();
    let mut found = Vec::new();
    for (key, value) in values::leaves(given) {
        for text in scalars(value).into_iter().filter(|text| !text.is_empty()) {
            let is_distinctive =
                text.len() >= MIN_DISTINCTIVE_LEN || sounds_secret(key.last_name());
            let holds =
                |content: &String| *content == text || (is_distinctive && content.contains(&text));
            let why = match secrets.iter().find(|(_, content)| holds(content)) {
                Some((name, _)) => format!("ends up in the Secret {name}"),
                None if mask::holds_variable(&text) => "holds a sensitive variable".to_owned(),
                None => continue,
            };
            let cause = format!("it {why}, and would be written out in clear");
            let remedy = "first upgrade the release to take it from a Secret that exists";
            found.push((
                Finding::new(GITOPS_SECRET_IN_CLEAR, format!("values#{key}"), cause, remedy),
                text,
            ));
        }
    }
    found
}

fn scalars(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(fields) => fields.values().flat_map(scalars).collect(),
        Value::Bool(_) | Value::Null => Vec::new(),
        scalar => Vec::from_iter(crate::model::object::printed(scalar)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_short_value_counts_only_if_it_is_the_whole_secret_or_is_named_like_one() {
        let manifest = "# Source: a\napiVersion: v1\nkind: Secret\nmetadata: {name: s}\n\
                        stringData: {url: 'pg://app:hunter2@eu/main', pin: '4711', on: 'true'}";
        let given =
            json!({"region": "eu", "db": {"password": "hunter2"}, "codes": [4711], "on": true});
        let found = exposed(&given, &Rendered::parse(&format!("---\n{manifest}")).unwrap());
        let subjects: Vec<_> =
            found.iter().map(|(finding, _)| finding.subject.to_string()).collect();
        assert_eq!(subjects, ["values#codes", "values#db.password"]);
    }

    #[test]
    fn a_sensitive_variable_counts_wherever_the_chart_puts_it() {
        mask::learn("q5-in-a-value", mask::Origin::Variable);
        let found =
            exposed(&json!({"url": "pg://q5-in-a-value@db", "a": "b"}), &Rendered::default());
        assert_eq!(
            Vec::from_iter(found.iter().map(|(finding, _)| finding.subject.to_string())),
            ["values#url"]
        );
    }
}
