//! What a chart renders to, sorted by how Helm treats each part.

use std::collections::HashMap;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use serde_json::Value;

use super::{Helm, HelmFailure, Installation, READ_TIMEOUT, Recipe, scrub};
use crate::error::{Error, Result};
use crate::model::object::config::pod_spec;
use crate::model::object::document::Document;
use crate::model::object::{FieldPath, ObjectRef};
use crate::support::yaml::{self, Duplicate, Node, Parsed};

pub const HOOK: &str = "helm.sh/hook";
const SOURCE: &str = "---\n# Source: ";

/// What to tell Helm about the cluster when it has to render offline.
pub struct Capabilities {
    pub kube_version: String,
    pub api_versions: Vec<String>,
}

#[derive(Default)]
pub struct Rendered {
    /// The objects of the release.
    pub objects: Vec<Document>,
    /// The hooks that an install runs.
    pub hooks: Vec<Document>,
    /// How many more install hooks there are, whose names the server generates.
    pub nameless_hooks: usize,
    /// Whether any of the install's hooks runs pods.
    pub hooks_run_pods: bool,
    /// The hooks that an upgrade runs. Some are in `hooks` too.
    pub upgrade_hooks: Vec<Document>,
    /// All other hooks, such as those of a test or a delete. A generated name is left unfinished.
    pub other_hooks: Vec<Document>,
    pub repeats: Vec<Repeat>,
    /// The positions in `objects` of the objects that have each name.
    index: HashMap<String, Vec<usize>>,
}

/// What Helm has printed under one template's name.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// The template's path, with the chart's name in front.
    pub file: &'a str,
    pub text: &'a str,
}

/// A key that an object has twice, with different values.
pub struct Repeat {
    pub document: Document,
    pub path: FieldPath,
    pub values: [Value; 2],
}

impl Helm {
    /// Renders as the install will, or, given `offline`, without `lookup` and validation.
    pub async fn render(
        &self,
        what: &Installation,
        offline: Option<&Capabilities>,
    ) -> Result<Rendered> {
        let output = self.template(what, offline, &[], READ_TIMEOUT).await;
        Rendered::parse(&output.map_err(|failure| failure.error)?)
    }

    /// Returns what an install would take from `crds/` folders. It is never part of the release.
    ///
    /// Helm prints these first. Their paths do not identify them, as a subchart may have any name.
    pub async fn definitions(
        &self,
        what: &Installation,
        offline: Option<&Capabilities>,
    ) -> Result<Vec<Document>> {
        let with = self.template(what, offline, &["--include-crds"], READ_TIMEOUT);
        let outputs = tokio::try_join!(with, self.template(what, offline, &[], READ_TIMEOUT));
        let (with, without) = outputs.map_err(|failure| failure.error)?;
        let added = Part::all(&with).count().saturating_sub(Part::all(&without).count());
        let mut definitions = Vec::new();
        for part in Part::all(&with).take(1 + added) {
            for node in part.parse()?.documents {
                definitions.extend(Document::expand(node.to_manifest_value())?);
            }
        }
        Ok(definitions)
    }

    /// Runs `helm template` with further `flags`, and returns its output.
    pub async fn template(
        &self,
        what: &Installation,
        offline: Option<&Capabilities>,
        flags: &[&str],
        limit: Duration,
    ) -> Result<String, HelmFailure> {
        let mut flags: Vec<_> = flags.iter().map(|flag| (*flag).to_owned()).collect();
        flags.extend(what.is_upgrade.then(|| "--is-upgrade".to_owned()));
        match offline {
            Some(Capabilities { kube_version, api_versions }) => {
                flags.push(format!("--kube-version={kube_version}"));
                flags
                    .extend(api_versions.iter().map(|version| format!("--api-versions={version}")));
            }
            None => {
                flags.extend(["--dry-run=server".into(), "--take-ownership".into()]);
                flags.extend(
                    (self.recipe().await? == Recipe::ClientSide).then(|| "--validate".into()),
                );
            }
        }
        let (args, values) = what.command_line("template", flags);
        let action = format!("render the chart {}", what.chart.name);
        // Helm retries few of its requests by itself.
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100));
        let attempt = async || {
            let _slot = self.slots.acquire().await;
            self.run(&action, args.clone(), &values, limit).await
        };
        let output = attempt
            .retry(pauses.with_max_times(5).with_jitter())
            .when(|failure| offline.is_none() && is_transient(&failure.error.message))
            .await;
        output.map_err(|mut failure| {
            let said = &failure.error.message;
            failure.error.message = scrub(said, &what.secret_values(said));
            failure
        })
    }
}

impl<'a> Part<'a> {
    /// Splits Helm's output by template. The first part is the text before any name, if any.
    pub fn all(output: &'a str) -> impl Iterator<Item = Self> {
        let starts = output.match_indices(SOURCE).map(|(at, _)| at);
        let mut ends: Vec<_> =
            starts.filter(|&at| at == 0 || output[..at].ends_with('\n')).collect();
        ends.push(output.len());
        ends.into_iter().scan(0, move |start, end| {
            let whole = &output[std::mem::replace(start, end)..end];
            let named = whole.strip_prefix(SOURCE).and_then(|rest| rest.split_once('\n'));
            let (file, text) = named.unwrap_or(("", whole));
            Some(Self { file, text })
        })
    }

    fn parse(self) -> Result<Parsed> {
        yaml::parse_generated(&format!("{} (rendered)", self.file), self.text)
    }
}

/// Whether Helm failed because the cluster did not answer. Only its message shows that.
pub(super) fn is_transient(said: &str) -> bool {
    const SIGNS: [&str; 12] = [
        "\": EOF",
        "\": unexpected EOF",
        "error when reading response body",
        "connection refused",
        "connection reset",
        "connection lost",
        "i/o timeout",
        "etcdserver:",
        "an error on the server",
        "unable to handle the request",
        "unable to return a response",
        "too many requests",
    ];
    SIGNS.iter().any(|sign| said.contains(sign))
}

impl Rendered {
    /// Reads `helm template` output, or the manifest in a release record.
    pub fn parse(output: &str) -> Result<Self> {
        Self::of(Part::all(output))
    }

    pub fn of<'a>(parts: impl IntoIterator<Item = Part<'a>>) -> Result<Self> {
        let mut rendered = Self::default();
        for part in parts {
            let parsed = part.parse()?;
            for (position, node) in parsed.documents.iter().enumerate() {
                let mut value = node.to_manifest_value();
                // Helm looks at a document's own annotation, and not at those of a list's items.
                let events = value["metadata"]["annotations"][HOOK].as_str().map(str::to_lowercase);
                let runs_at = |stage: &str| events.as_ref().is_some_and(|it| it.contains(stage));
                let has_pods = value["kind"] == "Pod" || pod_spec(&value).is_object();
                rendered.hooks_run_pods |= runs_at("-install") && has_pods;
                let is_nameless = events.is_some() && value["metadata"].get("name").is_none();
                if is_nameless && runs_at("-install") {
                    rendered.nameless_hooks += 1;
                    continue;
                } else if is_nameless {
                    value["metadata"]["name"] = value["metadata"]["generateName"].clone();
                    rendered.other_hooks.extend(Document::expand(value).unwrap_or_default());
                    continue;
                }
                let at_node = |error: Error| error.at(&parsed.source, node.span.clone());
                for document in Document::expand(value).map_err(at_node)? {
                    let duplicates =
                        parsed.duplicates.iter().filter(|duplicate| duplicate.document == position);
                    rendered.repeats.extend(
                        duplicates.filter_map(|duplicate| Repeat::of(&document, duplicate)),
                    );
                    if runs_at("-upgrade") {
                        rendered.upgrade_hooks.push(document.clone());
                    }
                    if runs_at("-install") {
                        rendered.hooks.push(document);
                    } else if events.is_none() {
                        rendered.add(document);
                    } else if !runs_at("-upgrade") {
                        rendered.other_hooks.push(document);
                    }
                }
            }
        }
        Ok(rendered)
    }

    /// Takes manifests that Helm has no part in, so that none is a hook.
    pub fn plain(documents: &[Document]) -> Self {
        let mut rendered = Self::default();
        documents.iter().for_each(|document| rendered.add(document.clone()));
        rendered
    }

    /// Adds an ordinary object, whatever its annotations say.
    pub fn add(&mut self, document: Document) {
        self.index.entry(document.name.clone()).or_default().push(self.objects.len());
        self.objects.push(document);
    }

    /// Returns each object and each hook that has a name, once.
    pub fn everything(&self) -> impl Iterator<Item = &Document> {
        let upgrade_hooks = self.upgrade_hooks.iter().filter(|hook| !self.hooks.contains(hook));
        self.objects_and_hooks().chain(upgrade_hooks).chain(&self.other_hooks)
    }

    /// Returns everything that an install writes, CRDs aside.
    pub fn objects_and_hooks(&self) -> impl Iterator<Item = &Document> {
        self.objects.iter().chain(&self.hooks)
    }

    pub fn object(&self, target: &ObjectRef) -> Option<&Document> {
        let mut named =
            self.index.get(&target.name)?.iter().map(|&position| &self.objects[position]);
        named.find(|document| document.is(target))
    }
}

impl Repeat {
    fn of(document: &Document, duplicate: &Duplicate) -> Option<Self> {
        let values = [&duplicate.first.1, &duplicate.second.1].map(Node::to_manifest_value);
        let path = FieldPath::of(duplicate.path.iter().map(String::as_str));
        (values[0] != values[1]).then(|| Self { document: document.clone(), path, values })
    }
}
