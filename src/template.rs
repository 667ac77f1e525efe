//! Renders tera expressions so that a value stays a value and never becomes YAML structure.

use std::sync::Arc;

use serde_json::{Map, Value};
use tera::{Context, ErrorKind, Kwargs, State, Tera};

use crate::error::{Error, Result, Source, Span};
use crate::text::suggest;
use crate::yaml::{self, Kind, Node};

/// Placeholders that aws-auth expands itself. They render to their own spelling.
const AWS_AUTH_PLACEHOLDERS: [&str; 5] =
    ["EC2PrivateDNSName", "SessionName", "SessionNameRaw", "AccountID", "AccessKeyID"];

/// Private-use characters that enclose a hex-encoded value while its file is parsed.
const SEAL: char = '\u{e000}';

const NAME: &str = "template";

/// The names that expressions can use: `vars`, and `item` under `forEach`.
#[derive(Clone)]
pub struct Scope {
    names: Map<String, Value>,
}

impl Scope {
    pub fn new(vars: Map<String, Value>) -> Self {
        let mut names = Map::from_iter([("vars".to_owned(), vars.into())]);
        names.extend(
            AWS_AUTH_PLACEHOLDERS.map(|name| (name.into(), format!("{{{{{name}}}}}").into())),
        );
        Self { names }
    }

    pub fn with_item(&self, item: Value) -> Self {
        let mut scope = self.clone();
        scope.names.insert("item".to_owned(), item);
        scope
    }

    /// Renders each string of a parsed tree. One that is a single expression keeps its type.
    pub fn render_node(&self, node: &Node, source: &Arc<Source>) -> Result<Node> {
        node.map_scalars(&|scalar, text| {
            if !["{{", "{%"].iter().any(|opening| text.contains(opening)) {
                return Ok(scalar.clone());
            }
            let rendered = match sole_expression(text) {
                Some(expression) => self
                    .render(&format!("{{{{ ({expression}) | json }}}}"), false)
                    .map(|json| serde_json::from_str(&json).unwrap_or_default()),
                None => self.render(text, false).map(Value::from),
            };
            let value = rendered.map_err(|(error, _)| error.at(source, scalar.span.clone()))?;
            Ok(Node::from_value(&value, &scalar.span))
        })
    }

    /// Renders a whole file, loops included, and parses it. Text that an expression yields is
    /// sealed until after parsing, so it is always part of one string.
    pub fn render_file(&self, source: &Arc<Source>) -> Result<(Arc<Source>, Vec<Node>)> {
        if let Some(at) = source.text.find(SEAL) {
            return Err(Error::new("a template cannot contain U+E000").at(source, at..at));
        }
        let text =
            self.render(&source.text, true).map_err(|(error, span)| error.at(source, span))?;
        let parsed = yaml::parse_generated(&format!("{} (rendered)", source.name), &text)?;
        let rendered = parsed.source.clone();
        let unseal = |scalar: &Node, text: &str| {
            let kind =
                if text.contains(SEAL) { Kind::Text(unseal(text)) } else { scalar.kind.clone() };
            Ok(Node { span: scalar.span.clone(), kind })
        };
        let documents = parsed.unambiguous()?.into_iter().map(|node| node.map_scalars(&unseal));
        Ok((rendered, documents.collect::<Result<_>>()?))
    }

    fn render(&self, text: &str, sealed: bool) -> Result<String, (Error, Span)> {
        let mut tera = Tera::new();
        tera.register_filter("json", |value: &tera::Value, _: Kwargs, _: &State| {
            if value.is_undefined() {
                return Err(tera::Error::message("this expression has no value"));
            }
            let json = serde_json::to_value(value).map_err(tera::Error::message)?;
            Ok(tera::Value::safe_string(&yaml::to_json(&json)))
        });
        tera.autoescape_on(sealed.then_some(NAME));
        tera.set_escape_fn(|text, out| write!(out, "{SEAL}{}{SEAL}", hex::encode(text)));
        tera.add_raw_template(NAME, text).map_err(describe)?;
        // tera takes an unknown name in a condition as false, which would hide a typing mistake.
        let mut used = Vec::from_iter(tera.get_template_variables(NAME).map_err(describe)?);
        used.sort_unstable();
        if let Some(name) = used.into_iter().find(|name| !self.names.contains_key(*name)) {
            let at = text.find(name).unwrap_or_default();
            return Err((self.unknown_name(name), at..at + name.len()));
        }
        for reference in references(text) {
            self.check(&reference).map_err(|error| (error, reference.span))?;
        }
        tera.render(NAME, &Context::from_serialize(&self.names).map_err(describe)?)
            .map_err(describe)
    }

    fn unknown_name(&self, name: &str) -> Error {
        let hint = match name {
            "item" => "`item` exists only in a step that has `forEach`".to_owned(),
            _ if self.names["vars"].get(name).is_some() => format!("did you mean `vars.{name}`?"),
            _ => "variables are written `vars.NAME`; keep braces meant for another program \
                  inside {% raw %}...{% endraw %}"
                .to_owned(),
        };
        Error::new(format!("unknown variable `{name}`")).hint(hint)
    }

    fn check(&self, reference: &Reference<'_>) -> Result<()> {
        let mut known = &self.names;
        for (depth, name) in reference.names.iter().enumerate() {
            let declared = depth == 1 && reference.names[0] == "vars";
            match known.get(*name) {
                Some(Value::Object(inner)) => known = inner,
                None if depth > 0 && (declared || !reference.guarded) => {
                    let path = reference.names[..=depth].join(".");
                    let hint = suggest(name, known.keys().map(String::as_str));
                    return Err(Error::new(format!("unknown variable `{path}`")).hint(hint));
                }
                _ => break,
            }
        }
        Ok(())
    }
}

/// The objects that one of the program's own templates makes of `vars`.
pub fn built_in(text: &str, vars: &Value) -> Result<Vec<Value>> {
    let source = Source { name: NAME.to_owned(), text: text.to_owned(), quotable: false };
    let scope = Scope::new(vars.as_object().cloned().unwrap_or_default());
    Ok(scope.render_file(&source.into())?.1.iter().map(Node::to_manifest_value).collect())
}

fn describe(error: tera::Error) -> (Error, Span) {
    let (message, span) = match error.kind() {
        ErrorKind::SyntaxError(report) | ErrorKind::RenderingError(report) => {
            (report.message().to_owned(), report.span().range.clone())
        }
        other => {
            let report = other.to_string();
            let first = report.lines().next().unwrap_or_default();
            (first.trim_start_matches("error: ").to_owned(), 0..0)
        }
    };
    let hint =
        "if the braces are meant for another program, put them inside {% raw %}...{% endraw %}";
    (Error::new(format!("cannot render this: {message}")).hint(hint), span)
}

fn sole_expression(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("{{")?.strip_suffix("}}")?;
    let inside = inside.strip_prefix('-').unwrap_or(inside);
    let inside = inside.strip_suffix('-').unwrap_or(inside);
    (!inside.contains("}}") && !inside.contains("{{")).then_some(inside)
}

fn unseal(text: &str) -> String {
    let decode = |(index, part): (usize, &str)| match hex::decode(part) {
        Ok(bytes) if index % 2 == 1 => String::from_utf8_lossy(&bytes).into_owned(),
        _ => part.to_owned(),
    };
    text.split(SEAL).enumerate().map(decode).collect()
}

/// A dotted name such as `vars.chart.version` inside a tag.
struct Reference<'a> {
    names: Vec<&'a str>,
    span: Span,
    /// Whether the template itself allows for its absence.
    guarded: bool,
}

/// tera reports only the first name of each reference, so the rest are found here.
fn references(text: &str) -> Vec<Reference<'_>> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let mut found = Vec::new();
    let mut rest = text;
    let mut in_tag = false;
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let skip_past = |end: &str| after.split_once(end).map_or("", |(_, rest)| rest);
        rest = match first {
            '{' if !in_tag && after.starts_with('#') => skip_past("#}"),
            '{' if !in_tag && after.starts_with(['{', '%']) => {
                let tag = after.trim_start_matches(['%', '-', ' ']);
                in_tag = !(after.starts_with('%') && tag.starts_with("raw"));
                if in_tag { after } else { skip_past("endraw") }
            }
            '}' | '%' if in_tag && after.starts_with('}') => {
                in_tag = false;
                after
            }
            '"' | '\'' | '`' if in_tag => skip_past(&first.to_string()),
            _ if in_tag && is_name(first) => {
                let (dotted, mut tail) =
                    rest.split_at(rest.find(|c| !is_name(c) && c != '.').unwrap_or(rest.len()));
                let mut names: Vec<_> = dotted.split('.').collect();
                while let Some(quoted) = tail.strip_prefix("[\"").or(tail.strip_prefix("['"))
                    && let Some((name, more)) = quoted.split_once(['"', '\''])
                {
                    names.push(name);
                    tail = more.trim_start_matches(']');
                }
                let next = tail.trim_start_matches([' ', '|']);
                let guards = ["default", "is defined", "is not defined", "is undefined", "?"];
                let guarded = guards.iter().any(|guard| next.starts_with(guard));
                let span = text.len() - rest.len()..text.len() - tail.len();
                found.push(Reference { names, span, guarded });
                tail
            }
            _ => after,
        };
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn scope() -> Scope {
        let vars = json!({"n": 3, "text": "a\nkind: x", "word": "on", "map": {"k": [1]}});
        Scope::new(serde_json::from_value(vars).unwrap())
    }

    fn render(text: &str) -> Result<Value> {
        let source = Arc::new(Source { name: "t".into(), text: String::new(), quotable: true });
        let node = Node::from_value(&text.into(), &(0..0));
        Ok(scope().render_node(&node, &source)?.to_manifest_value())
    }

    #[test]
    fn only_a_sole_expression_keeps_its_type() {
        assert_eq!(render("{{ vars.n + 1 }}").unwrap(), json!(4));
        assert_eq!(render("{{ vars.map }}").unwrap(), json!({"k": [1]}));
        assert_eq!(render("{{ vars.word }}").unwrap(), json!("on"));
        assert_eq!(render("{{ vars.n }}{{ vars.n }}").unwrap(), json!("33"));
    }

    #[test]
    fn aws_auth_placeholders_and_raw_blocks_pass_through() {
        for text in ["{{SessionName}}", "system:node:{{EC2PrivateDNSName}}"] {
            assert_eq!(render(text).unwrap(), json!(text));
        }
        assert_eq!(render("{% raw %}{{ vars.x }}{% endraw %}").unwrap(), json!("{{ vars.x }}"));
    }

    #[test]
    fn unknown_names_are_errors_even_in_conditions() {
        for (text, name) in [
            ("{% if nope %}x{% endif %}", "nope"),
            ("{% if vars.nope == 'vars.other' %}x{% endif %}", "vars.nope"),
            ("{% if vars['nope'] %}x{% endif %}", "vars.nope"),
            ("{% if vars.map.nope %}x{% endif %}", "vars.map.nope"),
        ] {
            assert_eq!(render(text).unwrap_err().message, format!("unknown variable `{name}`"));
        }
        assert_eq!(render("{{ vars.map.nope | default(value=1) }}").unwrap(), json!(1));
    }

    #[test]
    fn values_in_a_file_cannot_add_structure() {
        let text = "a: {{ vars.text }}\nb: \"<{{ vars.text }}>\"\nc: {{ vars.n }}\n\
                    {{ vars.word }}: {{ vars.map | json }}\n";
        let source = Arc::new(Source { name: "t".into(), text: text.into(), quotable: false });
        let (_, documents) = scope().render_file(&source).unwrap();
        let expected = json!({"a": "a\nkind: x", "b": "<a\nkind: x>", "c": 3, "on": {"k": [1]}});
        assert_eq!(documents[0].to_manifest_value(), expected);
    }
}
