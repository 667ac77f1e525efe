//! What a chart renders to, sorted by how Helm treats each part.

use std::collections::HashMap;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use serde_json::Value;

use super::{Helm, Installation, Recipe, scrub};
use crate::error::{Error, Result};
use crate::object::document::Document;
use crate::object::{FieldPath, ObjectRef};
use crate::yaml::{self, Duplicate, Node};

const HOOK: &str = "helm.sh/hook";
const SOURCE: &str = "---\n# Source: ";

/// What to tell Helm about a cluster that it cannot be shown yet.
pub struct Capabilities {
    pub kube_version: String,
    pub api_versions: Vec<String>,
}

#[derive(Default)]
pub struct Rendered {
    /// The objects of the release.
    pub objects: Vec<Document>,
    /// From `crds/`. These are never part of the release.
    pub definitions: Vec<Document>,
    /// The hooks that an install runs.
    pub hooks: Vec<Document>,
    /// How many more there are that leave their name to the server.
    pub nameless_hooks: usize,
    /// The hooks that an upgrade runs. Some are in `hooks` too.
    pub upgrade_hooks: Vec<Document>,
    pub repeats: Vec<Repeat>,
    /// For each name among `objects`, their positions and the templates that made them.
    index: HashMap<String, Vec<(usize, String)>>,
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
        let mut flags = vec!["--include-crds".to_owned()];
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
        // Helm repeats few of its requests by itself.
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100));
        let output = (|| self.read(&action, &args, &values))
            .retry(pauses.with_max_times(5).with_jitter())
            .when(|error| offline.is_none() && is_passing(&error.message))
            .await;
        let output = output.map_err(|error| Error {
            message: scrub(&error.message, &what.secret_values(&error.message)),
            ..error
        })?;
        Rendered::parse(&output)
    }
}

/// Whether Helm failed for want of an answer from the cluster. Only its words tell.
pub(super) fn is_passing(said: &str) -> bool {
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
        let mut rendered = Self::default();
        for part in format!("\n{output}").split(&format!("\n{SOURCE}")) {
            let (file, body) = part.split_once('\n').unwrap_or((part, ""));
            let parsed =
                yaml::parse_generated(&format!("{file} (rendered)"), &format!("{body}\n"))?;
            for (position, node) in parsed.documents.iter().enumerate() {
                let value = node.to_manifest_value();
                if let (Some(events), None) =
                    (value["metadata"]["annotations"][HOOK].as_str(), value["metadata"].get("name"))
                {
                    rendered.nameless_hooks += usize::from(events.contains("-install"));
                    continue;
                }
                for document in Document::expand(value)
                    .map_err(|error| error.at(&parsed.source, node.span.clone()))?
                {
                    let duplicates =
                        parsed.duplicates.iter().filter(|duplicate| duplicate.document == position);
                    rendered.repeats.extend(
                        duplicates.filter_map(|duplicate| Repeat::of(&document, duplicate)),
                    );
                    rendered.add(document, file);
                }
            }
        }
        Ok(rendered)
    }

    fn add(&mut self, document: Document, file: &str) {
        let folder = file.split('/').find(|part| matches!(*part, "crds" | "templates"));
        let events = document.body["metadata"]["annotations"][HOOK].as_str();
        if events.is_some_and(|events| events.contains("-upgrade")) {
            self.upgrade_hooks.push(document.clone());
        }
        match events {
            _ if folder == Some("crds") => self.definitions.push(document),
            Some(events) if events.contains("-install") => self.hooks.push(document),
            Some(_) => {}
            None => {
                self.index
                    .entry(document.name.clone())
                    .or_default()
                    .push((self.objects.len(), file.to_owned()));
                self.objects.push(document);
            }
        }
    }

    fn find(&self, target: &ObjectRef) -> Option<&(usize, String)> {
        self.index
            .get(&target.name)?
            .iter()
            .find(|(position, _)| self.objects[*position].is(target))
    }

    /// Everything that an install writes, CRDs aside.
    pub fn objects_and_hooks(&self) -> impl Iterator<Item = &Document> {
        self.objects.iter().chain(&self.hooks)
    }

    pub fn object(&self, target: &ObjectRef) -> Option<&Document> {
        self.find(target).map(|(position, _)| &self.objects[*position])
    }

    pub fn template_of(&self, target: &ObjectRef) -> &str {
        self.find(target).map_or("", |(_, file)| file)
    }
}

impl Repeat {
    fn of(document: &Document, duplicate: &Duplicate) -> Option<Self> {
        let values = [&duplicate.first.1, &duplicate.second.1].map(Node::to_manifest_value);
        let path = FieldPath::of(duplicate.path.iter().map(String::as_str));
        (values[0] != values[1]).then(|| Self { document: document.clone(), path, values })
    }
}
