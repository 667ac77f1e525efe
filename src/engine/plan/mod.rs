//! Compiles a plan file into a graph of steps. Nothing here touches a cluster.

mod compile;
mod format;
mod graph;
mod schema;
mod sensitive;
mod vars;
mod window;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Map;

use super::{Registry, Role, Step};
use crate::error::{Error, Result, Source};
use crate::model::finding::Acceptance;
use crate::support::input::Inputs;
use crate::support::secrets::mask;
use crate::support::template::Variables;
use crate::support::yaml::{self, Node};

pub use format::{ClusterChoice, Header, Identifier};
pub use graph::Ancestry;
pub use schema::schema;
pub use vars::Overrides;
pub use window::Opening;

pub struct Plan {
    pub header: Header,
    /// Every step comes after those that it needs.
    pub steps: Vec<PlanStep>,
}

pub struct PlanStep {
    /// `id`, or `id[key]` for an instance of a `forEach`.
    pub id: String,
    pub kind: &'static str,
    pub role: Role,
    /// Positions in [`Plan::steps`].
    pub needs: Vec<usize>,
    pub timeout: Duration,
    pub retries: u32,
    /// The step's own entries and the plan's.
    pub accept: Vec<Acceptance>,
    /// Changes whenever the step's fields or files do.
    pub fingerprint: String,
    /// Whether its fields or files hold anything that is masked.
    pub holds_secret: bool,
    /// The files and folders that it names.
    pub files: Vec<PathBuf>,
    pub body: Body,
}

impl PlanStep {
    pub fn is_gate(&self) -> bool {
        self.role == Role::Gate && matches!(self.body, Body::Run(_))
    }
}

pub enum Body {
    Run(Box<dyn Step>),
    /// The text says why. The step stays in the graph, so the steps around it keep their order.
    Skipped(&'static str),
}

/// Whether `name` is the step `id`, or the `forEach` that `id` is an instance of.
pub fn names_step(name: &str, id: &str) -> bool {
    id.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('['))
}

/// A plan file that has been parsed but not yet compiled.
pub struct PlanFile {
    source: Arc<Source>,
    root: Node,
    folder: PathBuf,
    inputs: Inputs,
    registry: Registry,
}

impl PlanFile {
    pub fn read(path: &Path, inputs: &Inputs, registry: Registry) -> Result<Self> {
        let unquoted = inputs.read(path)?;
        let name = unquoted.name.clone();
        let text = unquoted.text.clone();
        // Errors must not quote a plan that may hold a Secret's data, which masking cannot know.
        let quotable = !text.to_lowercase().contains("secret") && !text.contains("stringData");
        let source = Arc::new(Source { name, text, quotable });
        // Sensitive defaults are known only after parsing, so parse errors must not quote them.
        let first = if source.text.contains("sensitive") { &unquoted } else { &source };
        let mut documents = yaml::parse(first)?.unambiguous()?.into_iter();
        let hint = "a plan is one mapping with `version: 1`, `name` and `steps`";
        let Some(root) = documents.next() else {
            return Err(Error::new(format!("{} is empty", path.display())).hint(hint));
        };
        if let Some(extra) = documents.next() {
            return Err(Error::new("a plan is a single YAML document")
                .hint(hint)
                .at(first, extra.span));
        }
        if root.entries().is_empty() {
            return Err(Error::new("this is not a plan").hint(hint).at(&source, root.span));
        }
        mask::learn_from("", &root.to_lossless_value());
        Ok(Self {
            source,
            root,
            folder: path.parent().map(Path::to_owned).unwrap_or_default(),
            inputs: inputs.clone(),
            registry,
        })
    }

    /// Reads only the name and the cluster, which need neither the files nor all the variables.
    pub fn header(&self, overrides: &Overrides) -> Result<Header> {
        let (mut missing, given): (Map<_, _>, Map<_, _>) =
            self.vars(overrides)?.into_iter().partition(|(_, value)| value.is_null());
        self.read_header(&Variables::new(given), &["version", "name", "cluster"]).or_else(|error| {
            let blamed = error.excerpt.as_ref().and_then(|it| it.source.text.get(it.span.clone()));
            missing.retain(|name, _| blamed.is_some_and(|blamed| blamed.contains(name)));
            self.require(&missing).and(Err(error))
        })
    }

    pub fn compile(&self, overrides: &Overrides) -> Result<Plan> {
        // This comes first, since any error may quote a line that holds a sensitive default.
        let vars = self.vars(overrides);
        self.check_fields(&self.root, format::PLAN_FIELDS.iter().copied())?;
        let vars = vars?;
        self.require(&vars)?;
        let scope = Variables::new(vars);
        let header = self.read_header(
            &scope,
            &["version", "name", "cluster", "description", "window", "accept"],
        )?;
        let steps = self.link(self.unlinked(&scope, &header)?)?;
        let plan = Plan { header, steps };
        plan.steps
            .iter()
            .map(|step| &step.id)
            .chain([&plan.header.name.0])
            .for_each(|name| mask::learn_name(name));
        sensitive::check_names(&plan).map(|()| plan)
    }

    fn error(&self, node: &Node, message: impl Into<String>) -> Error {
        Error::new(message).at(&self.source, node.span.clone())
    }
}

impl Plan {
    /// Builds a plan of one step, without a plan file.
    pub fn of_one_step(
        name: &str,
        kind: &'static str,
        fingerprint: String,
        accept: Vec<Acceptance>,
        step: Box<dyn Step>,
    ) -> Self {
        let cluster = ClusterChoice::default();
        let name = Identifier(name.to_owned());
        let header = Header {
            version: 1,
            name,
            description: None,
            window: None,
            cluster,
            accept: accept.clone(),
        };
        let id = kind.to_owned();
        let timeout = Duration::from_secs(3600);
        let body = Body::Run(step);
        Self {
            header,
            steps: vec![PlanStep {
                id,
                kind,
                role: Role::Other,
                needs: Vec::new(),
                timeout,
                retries: 0,
                accept,
                fingerprint,
                holds_secret: false,
                files: Vec::new(),
                body,
            }],
        }
    }

    /// Returns the positions of the steps that `name` refers to.
    pub fn find(&self, name: &str) -> Result<Vec<usize>> {
        let found: Vec<_> =
            (0..self.steps.len()).filter(|&at| names_step(name, &self.steps[at].id)).collect();
        if found.is_empty() {
            let hint =
                crate::support::text::suggest(name, self.steps.iter().map(|step| step.id.as_str()));
            return Err(Error::new(format!("the plan has no step `{name}`")).hint(hint));
        }
        Ok(found)
    }
}
