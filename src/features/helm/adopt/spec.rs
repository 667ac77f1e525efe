//! The step's fields, and the chart and values that they name.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::HelmAdopt;
use super::leftovers::Leftovers;
use crate::clients::helm::{ChartSource, Release, values};
use crate::engine::{Compile, CompileContext, Step};
use crate::error::{Error, Result, Source};
use crate::features::helm::codes::HELM_DUPLICATE_VALUE;
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, Name};
use crate::support::digest::digest;
use crate::support::text::url_has_login;
use crate::support::yaml::Duplicate;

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
    /// The version, folder or archive of the chart that is running, if that cannot be detected.
    upgrade_from: Option<String>,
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
    /// Make a workload that cannot be changed in place again, around its running pods.
    #[serde(default)]
    replace_workloads: bool,
    /// What becomes of the component's old objects that the release does not have: `keep` or `delete`.
    leftovers: Option<Leftovers>,
    /// Reach an OCI registry without TLS.
    #[serde(default)]
    plain_http: bool,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        let is_label = |part: &str| {
            let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
            !part.is_empty()
                && part.chars().all(allowed)
                && !part.starts_with('-')
                && !part.ends_with('-')
        };
        if self.release.len() > 53 || !self.release.split('.').all(is_label) {
            let hint = "use up to 53 lower-case letters, digits, `-` and `.`";
            return Err(cx.error(
                "release",
                format!("`{}` is not a release name", self.release),
                hint,
            ));
        }
        let source = self.source(cx)?;
        let upgrade_from = self.upgrade_from.as_ref().map(|from| match source.at_version(from) {
            Some(earlier) if !cx.path(from).exists() => Ok(earlier),
            _ => ChartSource::local(&cx.path(from))
                .map_err(|error| cx.error_at(cx.field("upgradeFrom"), error)),
        });
        let mut values = json!({});
        let mut lints = Vec::new();
        let mut values_files = Vec::new();
        for file in cx.read_files("valuesFiles", &self.values_files)? {
            values_files.push(file.name.as_str().into());
            let parsed = cx.parse(&file)?;
            lints.extend(
                parsed.duplicates.iter().map(|duplicate| duplicate_value(&file, duplicate)),
            );
            for document in parsed.documents {
                let layer = document.to_manifest_value();
                if !layer.is_object() {
                    return Err(Error::new("values must be a mapping").at(&file, document.span));
                }
                values::merge(&mut values, layer);
            }
        }
        let has_inline_values = !self.values.is_empty();
        let inline = Value::from(self.values);
        if values::leaves(&inline).any(|(key, _)| values::touches(&values, &key)) {
            // In an upgrade, the files would win over the plan's own values.
            values_files.clear();
        }
        values::merge(&mut values, inline);
        let inputs = digest(&json!([source, values]))[..32].to_owned();
        cx.depend_on(inputs.as_str().into());
        cx.learn_secrets(&values);
        Ok(Box::new(HelmAdopt {
            release: Release { name: self.release, namespace: self.namespace.to_string() },
            source,
            values,
            hooks: self.hooks.unwrap_or(true),
            wait: self.wait.unwrap_or(true),
            replace_workloads: self.replace_workloads,
            leftovers: self.leftovers.unwrap_or_default(),
            values_files,
            has_inline_values,
            inputs,
            upgrade_from: upgrade_from.transpose()?,
            lints,
            chart: Default::default(),
            running_chart: Default::default(),
            definitions: Default::default(),
            previewed: Default::default(),
            fit: Default::default(),
            trials: Default::default(),
        }))
    }
}

impl Spec {
    fn source(&self, cx: &CompileContext<'_>) -> Result<ChartSource> {
        let Self { chart, repo, version, plain_http, .. } = self;
        for (field, url) in [("chart", Some(chart)), ("repo", repo.as_ref())] {
            if url.is_some_and(|url| url_has_login(url)) {
                let error = Error::new(format!(
                    "`{field}` has credentials in its URL, which other processes could see"
                ));
                return Err(error.hint("log in with `helm repo add` and write `chart: REPO/NAME`, or with `helm registry login`"));
            }
        }
        let path = cx.path(chart);
        let is_alias = chart.split('/').count() == 2
            && !chart.starts_with(['.', '/'])
            && !chart.ends_with(".tgz");
        match repo {
            Some(repo) if !repo.contains("://") => {
                Err(cx.error("repo", "`repo` is not a URL", "it starts with https:// or oci://"))
            }
            Some(repo) => Ok(ChartSource::in_repo(repo, chart, version.clone(), *plain_http)),
            None if chart.contains("://")
                || (is_alias && !path.parent().is_some_and(|folder| folder.exists())) =>
            {
                let chart = chart.clone();
                let version = version.clone();
                Ok(ChartSource::Remote { chart, repo: None, version, plain_http: *plain_http })
            }
            None if path.is_file() || path.join("Chart.yaml").is_file() => {
                ChartSource::local(&path).map_err(|error| cx.error_at(cx.field("chart"), error))
            }
            None => {
                let hint = "a folder or archive is relative to the plan file; a chart in a repository needs `repo`";
                Err(cx.error("chart", format!("there is no chart at {}", path.display()), hint))
            }
        }
    }
}

/// Reports a repeated key. Helm silently takes its last value, and drops the whole first block.
fn duplicate_value(file: &Source, duplicate: &Duplicate) -> Finding {
    let [first, second] =
        [&duplicate.first.0, &duplicate.second.0].map(|key| file.locate(&key.span));
    let key = FieldPath::of(duplicate.path.iter().map(String::as_str));
    let cause = format!("it is set at {first} and again at {second}, so all of the first is lost");
    Finding::new(HELM_DUPLICATE_VALUE, format!("values#{key}"), cause, "merge the two into one")
}
