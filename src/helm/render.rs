//! What a chart renders to, sorted by how Helm treats each part.

use super::{Helm, Installation, Recipe};
use crate::error::Result;
use crate::object::document::Document;
use crate::object::text;
use crate::yaml;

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
}

impl Helm {
    /// Renders as the install will, or, given `offline`, without `lookup` and validation.
    pub async fn render(
        &self,
        what: &Installation,
        offline: Option<&Capabilities>,
    ) -> Result<Rendered> {
        let mut flags = vec!["--include-crds".to_owned()];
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
        let output =
            self.read(&format!("render the chart {}", what.chart.name), args, &values).await?;
        Rendered::parse(&output)
    }
}

impl Rendered {
    /// Reads `helm template` output, or the manifest in a release record.
    pub fn parse(output: &str) -> Result<Self> {
        let mut rendered = Self::default();
        for part in format!("\n{output}").split(&format!("\n{SOURCE}")) {
            let (file, body) = part.split_once('\n').unwrap_or((part, ""));
            let folder = file.split('/').find(|part| matches!(*part, "crds" | "templates"));
            let parsed =
                yaml::parse_generated(&format!("{file} (rendered)"), &format!("{body}\n"))?;
            for node in &parsed.documents {
                let value = node.to_manifest_value();
                let events = value["metadata"]["annotations"][HOOK].as_str();
                let list = match events {
                    _ if folder == Some("crds") => &mut rendered.definitions,
                    None => &mut rendered.objects,
                    Some(events) if events.contains("-install") => &mut rendered.hooks,
                    Some(_) => continue,
                };
                // A hook may leave its name to the server. It then replaces nothing.
                if events.is_none() || !text(&value["metadata"]["name"]).is_empty() {
                    let documents = Document::expand(value);
                    list.extend(documents.map_err(|e| e.at(&parsed.source, node.span.clone()))?);
                }
            }
        }
        Ok(rendered)
    }
}
