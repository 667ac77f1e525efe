//! Runs tera on one piece of text, and refuses variables that do not exist.

use std::io::{self, Write};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tera::{Context, ErrorKind, Kwargs, State, Tera};

use super::SEAL;
use super::references::{Reference, references};
use crate::error::Span;
use crate::support::text::suggest;
use crate::support::{limits, yaml};

/// Placeholders that aws-auth expands itself. They render to their own spelling.
const AWS_AUTH_PLACEHOLDERS: [&str; 5] =
    ["EC2PrivateDNSName", "SessionName", "SessionNameRaw", "AccountID", "AccessKeyID"];

const NAME: &str = "template";

#[derive(Serialize, Deserialize)]
pub struct RenderJob {
    pub text: String,
    pub item: Option<Rc<Value>>,
    /// Whether to enclose what expressions yield in [`SEAL`]s.
    pub sealed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RenderError {
    pub message: String,
    pub hint: String,
    /// The place of the error in the job's text.
    pub span: Span,
}

pub struct TemplateEngine {
    names: Map<String, Value>,
    context: Context,
}

impl TemplateEngine {
    pub fn new(vars: Value) -> Self {
        let mut names = Map::from_iter([("vars".to_owned(), vars)]);
        names.extend(
            AWS_AUTH_PLACEHOLDERS.map(|name| (name.into(), format!("{{{{{name}}}}}").into())),
        );
        let mut context = Context::new();
        names.iter().for_each(|(name, value)| context.insert(name.clone(), value));
        Self { names, context }
    }

    pub fn vars(&self) -> &Value {
        &self.names["vars"]
    }

    pub fn render(&self, job: &RenderJob) -> Result<String, RenderError> {
        let mut tera = Tera::new();
        tera.register_filter("json", |value: &tera::Value, _: Kwargs, _: &State| {
            if value.is_undefined() {
                return Err(tera::Error::message("this expression has no value"));
            }
            let json = serde_json::to_value(value).map_err(tera::Error::message)?;
            Ok(tera::Value::safe_string(&yaml::to_json(&json)))
        });
        tera.autoescape_on(job.sealed.then_some(NAME));
        tera.set_escape_fn(|text, out| write!(out, "{SEAL}{}{SEAL}", hex::encode(text)));
        tera.add_raw_template(NAME, &job.text)?;
        // tera takes an unknown name in a condition as false, which would hide a typing mistake.
        let used = tera.get_template_variables(NAME)?;
        if let Some(name) = used.into_iter().filter(|name| self.value(name, job).is_none()).min() {
            return Err(self.unknown_name(name, &job.text));
        }
        references(&job.text).iter().try_for_each(|reference| self.check(reference, job))?;

        let mut context = self.context.clone();
        let mut output = LimitedOutput::default();
        if let Some(item) = &job.item {
            context.insert("item", item);
        }
        match tera.render_to(NAME, &context, &mut output) {
            _ if output.is_full => Err(RenderError {
                message: format!("this renders to more than {} MiB", limits::FILE.bytes >> 20),
                hint: "look for a loop that runs too often".to_owned(),
                span: 0..0,
            }),
            result => Ok(result.map(|()| String::from_utf8_lossy(&output.bytes).into_owned())?),
        }
    }

    fn value<'a>(&'a self, name: &str, job: &'a RenderJob) -> Option<&'a Value> {
        if name == "item" { job.item.as_deref() } else { self.names.get(name) }
    }

    fn unknown_name(&self, name: &str, text: &str) -> RenderError {
        let hint = match name {
            "item" => "`item` exists only in a step that has `forEach`".to_owned(),
            _ if self.vars().get(name).is_some() => format!("did you mean `vars.{name}`?"),
            _ => "variables are written `vars.NAME`; keep braces meant for another program \
                  inside {% raw %}...{% endraw %}"
                .to_owned(),
        };
        let at = text.find(name).unwrap_or_default();
        RenderError {
            message: format!("unknown variable `{name}`"),
            hint,
            span: at..at + name.len(),
        }
    }

    fn check(&self, reference: &Reference<'_>, job: &RenderJob) -> Result<(), RenderError> {
        let Reference { names, span, guarded } = reference;
        let mut value = self.value(names[0], job);
        for (depth, name) in names.iter().enumerate().skip(1) {
            let Some(Value::Object(known)) = value else { break };
            value = known.get(*name);
            let must_be_declared = depth == 1 && names[0] == "vars";
            if value.is_none() && (must_be_declared || !guarded) {
                return Err(RenderError {
                    message: format!("unknown variable `{}`", names[..=depth].join(".")),
                    hint: suggest(name, known.keys().map(String::as_str)),
                    span: span.clone(),
                });
            }
        }
        Ok(())
    }
}

impl From<tera::Error> for RenderError {
    fn from(error: tera::Error) -> Self {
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
        let hint = match error.kind() {
            ErrorKind::RenderingError(_) => "check the values that this expression is given",
            _ => {
                "if the braces are meant for another program, put them inside {% raw %}...{% endraw %}"
            }
        };
        Self { message: format!("cannot render this: {message}"), hint: hint.to_owned(), span }
    }
}

/// A buffer that refuses to grow past the size limit of a file.
#[derive(Default)]
struct LimitedOutput {
    bytes: Vec<u8>,
    is_full: bool,
}

impl Write for LimitedOutput {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.is_full |= self.bytes.len() + more.len() > limits::FILE.bytes;
        if self.is_full { Err(io::ErrorKind::FileTooLarge.into()) } else { self.bytes.write(more) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
