//! The step's fields, and the chart and values that they name.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::HelmAdopt;
use crate::error::{Error, Result};
use crate::helm::{ChartSource, Release};
use crate::object::Name;
use crate::steps::{Compile, Site, Step};
use crate::text::digest;
use crate::yaml;

/// Makes live objects a Helm release. With none there, it installs the chart.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    release: String,
    namespace: Name,
    /// A folder, a .tgz, an oci:// reference, or a chart's name in `repo`.
    chart: String,
    /// The URL of a chart repository.
    repo: Option<String>,
    version: Option<String>,
    /// Values files, taken as they are. Later ones win.
    #[serde(default)]
    values_files: Vec<String>,
    /// Values that win over the files.
    #[serde(default)]
    values: Map<String, Value>,
    /// Whether to run the chart's install hooks. They run unless this is false.
    hooks: Option<bool>,
    /// Whether to wait for workloads to roll out. It waits unless this is false.
    wait: Option<bool>,
    /// Reach an OCI registry without TLS.
    #[serde(default)]
    plain_http: bool,
}

impl Compile for Spec {
    fn compile(self, site: &Site<'_>) -> Result<Box<dyn Step>> {
        let is_label = |part: &str| {
            let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
            !part.is_empty()
                && part.chars().all(allowed)
                && !part.starts_with('-')
                && !part.ends_with('-')
        };
        if self.release.len() > 53 || !self.release.split('.').all(is_label) {
            let hint = "use up to 53 lower-case letters, digits, `-` and `.`";
            return Err(site.error(
                "release",
                format!("`{}` is not a release name", self.release),
                hint,
            ));
        }
        let source = self.source(site)?;
        let mut values = json!({});
        for file in site.read_files("valuesFiles", &self.values_files)? {
            for document in yaml::parse(&file)?.unambiguous()? {
                let layer = document.to_manifest_value();
                if !layer.is_object() {
                    return Err(Error::new("values must be a mapping").at(&file, document.span));
                }
                merge_values(&mut values, layer);
            }
        }
        merge_values(&mut values, self.values.into());
        let inputs = digest(&json!([source, values]))[..32].to_owned();
        site.depend_on(inputs.as_str().into());
        Ok(Box::new(HelmAdopt {
            release: Release { name: self.release, namespace: self.namespace.to_string() },
            source,
            values,
            hooks: self.hooks.unwrap_or(true),
            wait: self.wait.unwrap_or(true),
            inputs,
            chart: Default::default(),
        }))
    }
}

impl Spec {
    fn source(&self, site: &Site<'_>) -> Result<ChartSource> {
        let Self { chart, repo, version, plain_http, .. } = self;
        let path = site.path(chart);
        let remote = |chart: String, repo| ChartSource::Remote {
            chart,
            repo,
            version: version.clone(),
            plain_http: *plain_http,
        };
        let is_alias = chart.split('/').count() == 2
            && !chart.starts_with(['.', '/'])
            && !chart.ends_with(".tgz");
        match repo {
            Some(repo) if repo.starts_with("oci://") => {
                Ok(remote(format!("{}/{chart}", repo.trim_end_matches('/')), None))
            }
            Some(repo) if !repo.contains("://") => {
                Err(site.error("repo", "`repo` is not a URL", "it starts with https:// or oci://"))
            }
            Some(_) => Ok(remote(chart.clone(), repo.clone())),
            None if chart.contains("://")
                || (is_alias && !path.parent().is_some_and(|folder| folder.exists())) =>
            {
                Ok(remote(chart.clone(), None))
            }
            None if path.is_file() || path.join("Chart.yaml").is_file() => {
                ChartSource::local(&path).map_err(|error| site.blame(site.field("chart"), error))
            }
            None => {
                let hint = "a folder or archive is relative to the plan file; a chart in a repository needs `repo`";
                Err(site.error("chart", format!("there is no chart at {}", path.display()), hint))
            }
        }
    }
}

/// As Helm merges its values files: maps merge, anything else replaces, and null is kept.
pub fn merge_values(base: &mut Value, layer: Value) {
    match (base, layer) {
        (Value::Object(base), Value::Object(layer)) => {
            for (key, value) in layer {
                merge_values(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, layer) => *base = layer,
    }
}
