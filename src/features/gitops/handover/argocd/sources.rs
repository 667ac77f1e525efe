//! Reads an existing Application's sources as Argo CD does, so that it is judged by what it renders.

use serde_json::{Value, json};

use super::ArgoCd;
use super::application::sources_of;
use crate::clients::git::is_same_repository;
use crate::clients::helm::values;
use crate::engine::Context;
use crate::features::gitops::handover::Found;
use crate::features::gitops::handover::folder::{Files, unpredictable};
use crate::features::gitops::handover::rendering::{ChartUse, Input};
use crate::features::gitops::handover::spec::is_range;
use crate::model::finding::{CheckError, Checked};
use crate::model::object::{FieldPath, Object, entries, items, text};
use crate::support::yaml;

const SOURCE_FIELDS: [&str; 7] =
    ["repoURL", "targetRevision", "name", "ref", "chart", "path", "helm"];
const HELM_FIELDS: [&str; 11] = [
    "releaseName",
    "valueFiles",
    "ignoreMissingValueFiles",
    "values",
    "valuesObject",
    "parameters",
    "skipCrds",
    "skipTests",
    "skipSchemaValidation",
    "passCredentials",
    "version",
];

struct Reader<'a> {
    step: &'a ArgoCd,
    cx: &'a Context<'a>,
    sources: &'a [Value],
    revisions: Vec<String>,
}

impl ArgoCd {
    /// Returns what Argo CD will render, and the version or the commit of each source.
    pub(super) async fn read_sources(
        &self,
        cx: &Context<'_>,
        found: &Found,
        application: &Object,
    ) -> Checked<(Input, Vec<String>)> {
        let sources = sources_of(application);
        let revision =
            |source: &Value| source["targetRevision"].as_str().unwrap_or("HEAD").to_owned();
        let mut reader =
            Reader { step: self, cx, sources, revisions: sources.iter().map(revision).collect() };
        let renders =
            |at: &usize| ["chart", "path"].iter().any(|it| !text(&sources[*at][it]).is_empty());
        let [at] = Vec::from_iter((0..sources.len()).filter(renders))[..] else {
            return Err(reader.unknown("it does not have exactly one chart or folder"));
        };
        let source = &sources[at];
        let odd = other_field(source, &SOURCE_FIELDS)
            .or_else(|| other_field(&source["helm"], &HELM_FIELDS));
        if let Some(field) = odd {
            return Err(reader.unknown(&format!("its source has `{field}`")));
        }
        let input = match (found, source["chart"].as_str()) {
            (Found::Release(deployed), Some(chart)) => {
                let (repo, version) = (text(&source["repoURL"]), text(&source["targetRevision"]));
                if is_range(version) {
                    return Err(reader.unknown("it takes a range of chart versions"));
                }
                Input::Chart(ChartUse {
                    repo: if repo.contains("://") {
                        repo.to_owned()
                    } else {
                        format!("oci://{repo}")
                    },
                    name: chart.to_owned(),
                    version: version.to_owned(),
                    plain_http: deployed.chart.plain_http,
                    values: reader.values(&source["helm"]).await?,
                    with_definitions: source["helm"]["skipCrds"] != true,
                })
            }
            (Found::Objects(_), None) => {
                Input::Manifests(reader.files(at, text(&source["path"])).await?.manifests(cx.view)?)
            }
            (Found::Release(_), None) => {
                return Err(reader.unknown("it renders a folder, and not the chart"));
            }
            (Found::Objects(_), Some(_)) => {
                return Err(reader.unknown("it renders a chart, and not the folder"));
            }
        };
        Ok((input, reader.revisions))
    }
}

impl Reader<'_> {
    fn unknown(&self, cause: &str) -> CheckError {
        unpredictable(&self.step.handover.app, cause).into()
    }

    /// Fetches a path from the source at this position, and notes the commit.
    async fn files(&mut self, at: usize, path: &str) -> Checked<Files> {
        let handover = &self.step.handover;
        let source = &self.sources[at];
        let url = text(&source["repoURL"]);
        let revision =
            source["targetRevision"].as_str().filter(|it| !it.is_empty()).unwrap_or("HEAD");
        let is_planned = handover.git.as_ref().is_some_and(|git| is_same_repository(&git.url, url));
        let checkout = match handover.checkout(self.cx, [url, revision, path]).await {
            // Argo CD may reach a repository that this machine does not.
            Err(error) if !is_planned => return Err(self.unknown(&error.message)),
            checkout => checkout?,
        };
        self.revisions[at].clone_from(&checkout.commit);
        Ok(Files { root: checkout.path.clone(), name: path.to_owned() })
    }

    /// Merges the values files, then the inline values, then the parameters.
    async fn values(&mut self, helm: &Value) -> Checked<Value> {
        let mut all = json!({});
        // The chart's own `values.yaml` applies anyway.
        for file in items(&helm["valueFiles"]).iter().map(text).filter(|it| *it != "values.yaml") {
            let named = file.strip_prefix('$').and_then(|it| it.split_once('/')).and_then(
                |(name, path)| {
                    Some((self.sources.iter().position(|source| source["ref"] == name)?, path))
                },
            );
            let Some((at, path)) = named.filter(|(_, path)| !path.contains(['*', '?', '['])) else {
                return Err(self.unknown(&format!("its values file {file} is not one file in Git")));
            };
            let files = self.files(at, path).await?;
            if files.root.exists() || helm["ignoreMissingValueFiles"] != true {
                values::merge(&mut all, files.values(self.cx.view, "")?);
            }
        }
        let inline = yaml::parse_generated("spec.source.helm.values", text(&helm["values"]))?;
        let inline = inline.documents.first().map(|it| it.to_manifest_value());
        for layer in
            helm.get("valuesObject").cloned().or(inline).into_iter().filter(Value::is_object)
        {
            values::merge(&mut all, layer);
        }
        for parameter in items(&helm["parameters"]) {
            let name = text(&parameter["name"]);
            let (key, value) = as_helm_sets(parameter).ok_or_else(|| {
                self.unknown(&format!("its parameter {name} is not a plain key and value"))
            })?;
            key.set(&mut all, Some(value));
        }
        Ok(all)
    }
}

fn other_field<'a>(map: &'a Value, known: &[&str]) -> Option<&'a String> {
    let is_set = |value: &Value| ![json!({}), json!([]), json!(""), json!(false)].contains(value);
    entries(map)
        .find(|(key, value)| is_set(value) && !known.contains(&key.as_str()))
        .map(|(key, _)| key)
}

/// Reads a parameter as `--set` does, unless it has a list, an escape or a variable.
fn as_helm_sets(parameter: &Value) -> Option<(FieldPath, Value)> {
    let (name, value) = (text(&parameter["name"]), text(&parameter["value"]));
    if name.contains(['[', '\\', ',', '=']) || value.contains(['{', '\\', '$']) {
        return None;
    }
    let typed = match value.to_lowercase().as_str() {
        _ if parameter["forceString"] == true => None,
        word @ ("true" | "false" | "null" | "0") => word.parse().ok(),
        word if word.starts_with('0') => None,
        word => word.parse::<i64>().ok().map(Value::from),
    };
    Some((FieldPath::of(name.split('.')), typed.unwrap_or_else(|| value.into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_gets_the_type_that_helm_gives_it() {
        let set = |name: &str, value: &str| as_helm_sets(&json!({"name": name, "value": value}));
        for (value, expected) in [
            ("True", json!(true)),
            ("12", json!(12)),
            ("012", json!("012")),
            ("1.5", json!("1.5")),
            ("null", Value::Null),
        ] {
            assert_eq!(set("a.b", value), Some((FieldPath::of(["a", "b"]), expected)));
        }
        assert_eq!(
            [set("a[0]", "x"), set("a", "{x,y}"), set("a", "$ARGOCD_APP_NAME")],
            [None, None, None]
        );
    }
}
