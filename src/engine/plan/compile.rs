//! Renders and checks each step, expanding `forEach`.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::format::{Common, STEP_FIELDS};
use super::{Body, Header, Identifier, PlanFile, PlanStep};
use crate::engine::{CompileContext, StepKind};
use crate::error::{Error, Result};
use crate::model::finding::Acceptance;
use crate::support::limits::{self, Size};
use crate::support::template::Variables;
use crate::support::text::suggest;
use crate::support::timeout::Timeout;
use crate::support::yaml::{self, Node};

/// A step whose `needs` are still names.
pub(super) struct UnlinkedStep<'a> {
    pub step: PlanStep,
    /// The id as written, without an instance's key.
    pub group: String,
    pub needs: Vec<Node>,
    pub node: &'a Node,
}

impl PlanFile {
    pub(super) fn read_header(&self, scope: &Variables, fields: &[&str]) -> Result<Header> {
        let rendered = scope.render_node(&only(&self.root, fields), &self.source)?;
        let header: Header = rendered.read(&self.source)?;
        self.check_accept(&rendered, &header.accept)?;
        if header.version != 1 {
            let node = self.root.get("version").unwrap_or(&self.root);
            return Err(self
                .error(node, format!("unknown plan format {}", header.version))
                .hint("this program reads `version: 1`"));
        }
        Ok(header)
    }

    /// Checks `entries`, which were read from the `accept` field of `parent`.
    fn check_accept(&self, parent: &Node, entries: &[Acceptance]) -> Result<()> {
        let nodes = parent.get("accept").map_or(&[][..], Node::items);
        entries.iter().zip(nodes).try_for_each(|(entry, node)| {
            entry
                .check(self.registry.codes())
                .map_err(|error| error.at(&self.source, node.span.clone()))
        })
    }

    pub(super) fn check_fields<'a>(
        &self,
        node: &Node,
        known: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<()> {
        let unknown = node.entries().iter().filter_map(|(key, _)| {
            let name = key.text().filter(|name| known.clone().all(|field| field != *name))?;
            Some(
                self.error(key, format!("unknown field `{name}`"))
                    .hint(suggest(name, known.clone())),
            )
        });
        Error::gather(unknown.collect())
    }

    /// Compiles every step. Reports the first mistake of each step, not only of the first bad one.
    pub(super) fn unlinked(
        &self,
        scope: &Variables,
        header: &Header,
    ) -> Result<Vec<UnlinkedStep<'_>>> {
        let list = self.root.get("steps").unwrap_or(&self.root);
        if list.items().is_empty() {
            let example = self.registry.step_kinds().next().map_or("", |kind| kind.name);
            return Err(self
                .error(list, "a plan needs a list of `steps`")
                .hint(format!("each has an `id` and one kind, such as `{example}:`")));
        }
        let mut unlinked = Vec::new();
        let mut errors = Vec::new();
        let accepted = self.root.get("accept").map(Node::size).unwrap_or_default();
        let mut tally = Tally { ids: HashMap::new(), steps: 0, accepted };
        for node in list.items() {
            match self.expand(node, scope, header, &mut tally) {
                Ok(instances) => unlinked.extend(instances),
                Err(mut error) => {
                    let others = std::mem::take(&mut error.others);
                    errors.extend([error].into_iter().chain(others));
                    if tally.steps > limits::STEPS || scope.is_exhausted() {
                        break;
                    }
                }
            }
        }
        Error::gather(errors).map(|()| unlinked)
    }

    fn expand<'a>(
        &self,
        node: &'a Node,
        scope: &Variables,
        header: &Header,
        tally: &mut Tally<'a>,
    ) -> Result<Vec<UnlinkedStep<'a>>> {
        self.check_fields(
            node,
            STEP_FIELDS.into_iter().chain(self.registry.step_kinds().map(|kind| kind.name)),
        )?;
        let id_node = node
            .get("id")
            .ok_or_else(|| self.error(node, "this step has no `id`").hint("add `id: NAME`"))?;
        let Identifier(id) = scope.render_node(id_node, &self.source)?.read(&self.source)?;
        if let Some(first) = tally.ids.insert(id.clone(), id_node) {
            let error = self
                .error(id_node, format!("duplicate step id `{id}`"))
                .hint("give each step its own id");
            return Err(error.related(first.span.clone(), "first used here"));
        }
        let template =
            StepTemplate { file: self, node, group: id, kind: self.kind_of(node)?, header };
        let items_of = |list| self.items(&scope.render_node(list, &self.source)?);
        let items = node.get("forEach").map(items_of).transpose()?;
        tally
            .count(node, items.as_ref().map_or(1, |items| items.len().max(1)), scope)
            .map_err(|error| error.at(&self.source, node.span.clone()))?;
        let Some(items) = items else {
            return Ok(vec![template.instance(template.group.clone(), scope, None)?]);
        };
        if items.is_empty() {
            return Ok(vec![template.instance(
                template.group.clone(),
                scope,
                Some("`forEach` is empty"),
            )?]);
        }
        let instance = |(key, item)| {
            template.instance(format!("{}[{key}]", template.group), &scope.with_item(item), None)
        };
        items.into_iter().map(instance).collect()
    }

    fn kind_of<'a>(&self, step: &'a Node) -> Result<(&'static StepKind, &'a Node)> {
        let mut given = step.entries().iter().filter_map(|(key, spec)| {
            Some((
                self.registry.step_kinds().find(|kind| key.text() == Some(kind.name))?,
                key,
                spec,
            ))
        });
        match (given.next(), given.next()) {
            (Some((kind, _, spec)), None) => Ok((kind, spec)),
            (Some((_, first, _)), Some((_, second, _))) => Err(self
                .error(second, "a step has exactly one kind")
                .related(first.span.clone(), "this is its kind")
                .hint("make this a step of its own")),
            (None, _) => Err(self
                .error(step, "this step has no kind")
                .hint(suggest("", self.registry.step_kinds().map(|kind| kind.name)))),
        }
    }

    /// Returns each item of a `forEach` with its key. Unlike positions, keys survive list edits.
    fn items(&self, list: &Node) -> Result<Vec<(String, Value)>> {
        let keyed: Vec<_> = match &list.kind {
            yaml::Kind::Map(entries) => {
                let entry = |(key, value): &'_ (Node, Node)| json!({"key": key.text(), "value": value.to_lossless_value()});
                entries.iter().map(|pair| (&pair.0, entry(pair))).collect()
            }
            yaml::Kind::List(items) => items
                .iter()
                .map(|item| {
                    let key = ["key", "id", "name"].into_iter().find_map(|field| item.get(field));
                    (key.unwrap_or(item), item.to_lossless_value())
                })
                .collect(),
            _ => return Err(self.error(list, "`forEach` takes a list or a mapping")),
        };
        let mut seen = HashMap::new();
        let check = |(node, item): (&Node, Value)| {
            let key = node.text().filter(|key| {
                !node.is_null() && !key.is_empty() && !key.contains(char::is_control)
            });
            let hint = "an item is text, or a mapping with a `key`, `id` or `name`";
            let key = key.ok_or_else(|| {
                self.error(node, "this item has no key to name its step by").hint(hint)
            })?;
            match seen.insert(key.to_owned(), node.span.clone()) {
                Some(first) => Err(self
                    .error(node, format!("duplicate `forEach` key `{key}`"))
                    .related(first, "first given here")),
                None => Ok((key.to_owned(), item)),
            }
        };
        keyed.into_iter().map(check).collect()
    }
}

/// The ids that the steps so far have used, and how much they count towards the plan's limits.
struct Tally<'a> {
    ids: HashMap<String, &'a Node>,
    steps: usize,
    /// The size of the plan's own `accept`, which each step gets a copy of.
    accepted: Size,
}

impl Tally<'_> {
    /// Counts a step's instances before any is built.
    fn count(&mut self, step: &Node, instances: usize, scope: &Variables) -> Result<()> {
        self.steps += instances;
        if self.steps > limits::STEPS {
            let message = format!("the plan has more than {} steps", limits::STEPS);
            return Err(Error::new(message).hint("split it"));
        }
        let copied = step.entries().iter().filter(|(key, _)| key.text() != Some("forEach"));
        let each = self.accepted + copied.map(|(_, value)| value.size()).sum();
        scope.allowance().spend(each * instances)
    }
}

/// A step as it is written in the file, before `item` is known.
struct StepTemplate<'a, 'b> {
    file: &'b PlanFile,
    node: &'a Node,
    group: String,
    kind: (&'static StepKind, &'a Node),
    header: &'b Header,
}

impl<'a> StepTemplate<'a, '_> {
    fn instance(
        &self,
        id: String,
        scope: &Variables,
        mut skipped: Option<&'static str>,
    ) -> Result<UnlinkedStep<'a>> {
        let PlanFile { source, folder, inputs, .. } = self.file;
        let (kind, spec) = self.kind;
        let render = |fields: &[&str]| scope.render_node(&only(self.node, fields), source);
        let (common, needs) = if skipped.is_some() {
            // With no item, only the needs that do not mention one can be followed.
            let needs = self.node.get("needs").map_or(&[][..], Node::items);
            (
                render(&[])?,
                needs.iter().filter_map(|need| scope.render_node(need, source).ok()).collect(),
            )
        } else {
            let common = render(&["needs", "timeout", "retries", "accept"])?;
            let needs = common.get("needs").map(|needs| needs.items().to_vec());
            (common, needs.unwrap_or_default())
        };
        if let (None, Some(when)) = (skipped, self.node.get("when"))
            && !scope.render_node(when, source)?.read::<bool>(source).map_err(explain_when)?
        {
            skipped = Some("`when` is false");
        }
        let Common { timeout, retries, mut accept, .. } = common.read(source)?;
        self.file.check_accept(&common, &accept)?;
        accept.extend(self.header.accept.iter().cloned());
        let (body, fingerprint, files, holds_secret) = match skipped {
            Some(reason) => {
                self.check_skipped(kind, spec)?;
                (Body::Skipped(reason), String::new(), Vec::new(), false)
            }
            None => {
                let spec = scope.render_node(spec, source)?;
                let cx = CompileContext::new(&spec, source, scope, folder, inputs);
                (
                    Body::Run((kind.compile)(&cx)?),
                    cx.fingerprint(kind.name),
                    cx.files(),
                    cx.holds_secret(),
                )
            }
        };
        let timeout = match (timeout, &body) {
            (Some(Timeout(given)), _) => given,
            (None, Body::Run(step)) => step.default_timeout(),
            (None, Body::Skipped(_)) => Timeout::DEFAULT,
        };
        let step = PlanStep {
            id,
            kind: kind.name,
            role: kind.role,
            needs: Vec::new(),
            timeout,
            retries,
            accept,
            fingerprint,
            holds_secret,
            files,
            body,
        };
        Ok(UnlinkedStep { step, group: self.group.clone(), needs, node: self.node })
    }

    /// Checks a skipped step for misspelt fields only, since its values and files may be absent.
    fn check_skipped(&self, kind: &StepKind, spec: &Node) -> Result<()> {
        let schema = (kind.schema)(&mut schemars::SchemaGenerator::default());
        let fields = schema
            .get("properties")
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(|fields| fields.keys());
        self.file.check_fields(spec, fields.map(String::as_str).collect::<Vec<_>>().into_iter())
    }
}

fn explain_when(error: Error) -> Error {
    error.hint("write a condition, such as \"{{ vars.stage == 'prod' }}\"")
}

/// Returns a mapping with only these fields.
fn only(node: &Node, fields: &[&str]) -> Node {
    let wanted = |(key, _): &&(Node, Node)| key.text().is_some_and(|name| fields.contains(&name));
    Node {
        span: node.span.clone(),
        kind: yaml::Kind::Map(node.entries().iter().filter(wanted).cloned().collect()),
    }
}
