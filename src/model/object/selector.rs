//! Label selectors, in kubectl's syntax.

use std::fmt;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Expression;
use serde::Deserialize;
use serde_json::Value;

use super::Object;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<Expression>);

impl Selector {
    pub fn equals<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self(labels.into_iter().map(|(k, v)| Expression::Equal(k.into(), v.into())).collect())
    }

    /// Reads the `matchLabels` and `matchExpressions` form. An absent selector matches everything.
    pub fn from_spec(spec: &Value) -> Self {
        Self::from_typed(LabelSelector::deserialize(spec).ok().as_ref())
    }

    pub fn from_typed(spec: Option<&LabelSelector>) -> Self {
        let selector = spec.and_then(|spec| kube::core::Selector::try_from(spec.clone()).ok());
        Self(selector.into_iter().flatten().collect())
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.matches_labels(&object["metadata"]["labels"])
    }

    pub fn matches_labels(&self, labels: &Value) -> bool {
        let of = |key: &String| labels[key].as_str();
        self.0.iter().all(|expression| match expression {
            Expression::In(key, values) => of(key).is_some_and(|it| values.contains(it)),
            Expression::NotIn(key, values) => of(key).is_none_or(|it| !values.contains(it)),
            Expression::Equal(key, value) => of(key) == Some(value),
            Expression::NotEqual(key, value) => of(key) != Some(value),
            Expression::Exists(key) => of(key).is_some(),
            Expression::DoesNotExist(key) => of(key).is_none(),
        })
    }

    /// Returns the labels that every match has.
    pub(super) fn required(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|expression| match expression {
            Expression::Equal(key, value) => Some((key.as_str(), value.as_str())),
            Expression::In(key, values) if values.len() == 1 => Some((key, values.first()?)),
            _ => None,
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        kube::core::Selector::from_iter(self.0.iter().cloned()).fmt(f)
    }
}

impl serde::Serialize for Selector {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("an empty selector would match everything; name a label".to_owned());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let expressions: Option<_> = terms.map(|term| expression(term.trim())).collect();
        expressions.map(Self).ok_or_else(|| {
            format!("`{text}` is not a label selector such as `app=web,tier in (a,b),!canary`")
        })
    }
}

fn expression(term: &str) -> Option<Expression> {
    let word = |text: &str, extra: &str| {
        let text = text.trim();
        let valid = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c) || extra.contains(c);
        text.chars().all(valid).then(|| text.to_owned())
    };
    let key = |text: &str| word(text, "/").filter(|key| !key.is_empty());
    let value = |text: &str| word(text, "");
    if let Some((head, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values = set.split(',').map(value).collect::<Option<_>>()?;
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "in"] => Some(Expression::In(key(name)?, values)),
            [name, "notin"] => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(if let Some((name, text)) = term.split_once("!=") {
        Expression::NotEqual(key(name)?, value(text)?)
    } else if let Some((name, text)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Expression::Equal(key(name)?, value(text)?)
    } else if let Some(name) = term.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(term)?)
    })
}

crate::support::yaml::text_field!(Selector);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_in_kubectl() {
        let object =
            serde_json::json!({"metadata": {"labels": {"a.b/app": "web", "tier": "b"}}}).into();
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&object);
        assert!(matches("a.b/app == web, tier in (a, b), !canary, x!=1, tier"));
        assert!(!matches("tier notin (b)"));
        for invalid in [" ", "a=b,", "a b", "=b", "a in (b", "a=b&watch=1"] {
            assert!(invalid.parse::<Selector>().is_err(), "{invalid}");
        }
    }
}
