//! Renders tera expressions so that a value stays a value and never becomes YAML structure.

mod engine;
mod references;
mod worker;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::limits::{self, Allowance, Size};
use super::yaml::{self, Kind, Node};
use crate::error::{Error, Result, Source};
use engine::{RenderError, RenderJob, TemplateEngine};
use worker::Worker;

pub use worker::{WORKER_FLAG, serve};

/// A private-use character that encloses a hex-encoded value while its file is parsed.
const SEAL: char = '\u{e000}';

/// The names that expressions can use: `vars`, and `item` under `forEach`.
pub struct Variables {
    shared: Rc<PlanScope>,
    item: Option<Rc<Value>>,
}

/// What all the scopes of one plan have in common.
struct PlanScope {
    engine: TemplateEngine,
    /// Whether its templates may always run in this process, without a worker's limits.
    is_trusted: bool,
    worker: RefCell<Option<Worker>>,
    allowance: Allowance,
}

impl Variables {
    pub fn new(vars: Map<String, Value>) -> Self {
        // A unit test's program cannot be started as a worker.
        Self::trusting(vars.into(), cfg!(test))
    }

    fn trusting(vars: Value, is_trusted: bool) -> Self {
        let engine = TemplateEngine::new(vars);
        let allowance = Allowance::for_plan();
        let shared = PlanScope { engine, is_trusted, worker: RefCell::default(), allowance };
        Self { shared: Rc::new(shared), item: None }
    }

    pub fn with_item(&self, item: Value) -> Self {
        Self { shared: self.shared.clone(), item: Some(Rc::new(item)) }
    }

    pub fn allowance(&self) -> &Allowance {
        &self.shared.allowance
    }

    /// Whether a limit has been reached, so that all further work would fail in the same way.
    pub fn is_exhausted(&self) -> bool {
        self.allowance().exceeded().is_some()
            || self.shared.worker.borrow_mut().as_mut().is_some_and(Worker::has_died)
    }

    /// Renders each string of a parsed tree. One that is a single expression keeps its type.
    pub fn render_node(&self, node: &Node, source: &Arc<Source>) -> Result<Node> {
        let rendered = node.map_scalars(&|scalar, text| {
            if !["{{", "{%"].iter().any(|opening| text.contains(opening)) {
                return Ok(scalar.clone());
            }
            let value =
                self.evaluate(text).map_err(|error| error.at(source, scalar.span.clone()))?;
            Ok(Node::from_value(&value, &scalar.span))
        })?;
        limits::check_depth(rendered.height())
            .map_err(|error| error.at(source, node.span.clone()))?;
        Ok(rendered)
    }

    fn evaluate(&self, text: &str) -> Result<Value> {
        let value = match sole_expression(text) {
            Some(expression) => {
                let json = self.render(text, format!("{{{{ ({expression}) | json }}}}"), false)?;
                serde_json::from_str(&json).map_err(|cause| {
                    Error::new(format!("this expression's value cannot be used: {cause}"))
                })?
            }
            None => self.render(text, text.to_owned(), false)?.into(),
        };
        self.allowance().spend(Size::of(&value)).map(|()| value)
    }

    /// Renders a whole file, loops included, and parses it. Text that an expression yields is
    /// hex-encoded until after parsing, so it is always part of one string.
    pub fn render_file(&self, source: &Arc<Source>) -> Result<(Arc<Source>, Vec<Node>)> {
        if let Some(at) = source.text.find(SEAL) {
            return Err(Error::new("a template cannot contain U+E000").at(source, at..at));
        }
        let text = self.render(&source.text, source.text.clone(), true).map_err(|cause| {
            let span = cause.span.clone();
            Error::from(cause).at(source, span)
        })?;
        let rendered = Source::unquotable(&format!("{} (rendered)", source.name), &text);
        let parsed = yaml::parse_manifest(&rendered)?;
        let size = Size { bytes: text.len().max(parsed.size.bytes), ..parsed.size };
        self.allowance().spend(size).map_err(|error| error.at(source, 0..0))?;
        let unseal = |scalar: &Node, text: &str| {
            let kind =
                if text.contains(SEAL) { Kind::Text(unseal(text)) } else { scalar.kind.clone() };
            Ok(Node { span: scalar.span.clone(), kind })
        };
        let documents = parsed.unambiguous()?.into_iter().map(|node| node.map_scalars(&unseal));
        Ok((rendered, documents.collect::<Result<_>>()?))
    }

    /// Renders `text`, which was made for tera from what a person has `written`.
    fn render(&self, written: &str, text: String, sealed: bool) -> Result<String, RenderError> {
        let PlanScope { engine, is_trusted, worker, .. } = &*self.shared;
        let job = RenderJob { text, item: self.item.clone(), sealed };
        if *is_trusted || only_inserts_names(written) {
            return engine.render(&job);
        }
        match &mut *worker.borrow_mut() {
            Some(worker) => worker.render(&job),
            idle => idle.insert(Worker::start(engine.vars())?).render(&job),
        }
    }
}

impl From<RenderError> for Error {
    fn from(cause: RenderError) -> Self {
        Self::new(cause.message).hint(cause.hint)
    }
}

/// Renders one of the program's own templates with `vars`, and returns its objects.
pub fn built_in(text: &str, vars: &Value) -> Result<Vec<Value>> {
    let scope = Variables::trusting(vars.clone(), true);
    let (_, documents) = scope.render_file(&Source::unquotable("template", text))?;
    Ok(documents.iter().map(Node::to_manifest_value).collect())
}

/// Whether a text is short and has only tags like `{{ vars.name }}`, which are cheap to render.
fn only_inserts_names(text: &str) -> bool {
    let is_name = |name: &str| name.trim().chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
    text.len() < 1 << 16
        && !text.contains("{%")
        && text
            .split("{{")
            .skip(1)
            .all(|tag| tag.split_once("}}").is_some_and(|tag| is_name(tag.0)))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn scope() -> Variables {
        let vars = json!({"n": 3, "text": "a\nkind: x", "word": "on", "map": {"k": [1]}});
        Variables::new(serde_json::from_value(vars).unwrap())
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
