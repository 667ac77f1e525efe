//! The table of components that are known by their images, each with its chart.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::Value;
use wildmatch::WildMatch;

use crate::error::{Error, IoContext, Result};
use crate::model::object::container::{flag, image_parts, variable};
use crate::model::object::{FieldPath, text};
use crate::support::input;
use crate::support::text::split_words;
use crate::support::yaml::{self, Parsed};

pub struct KnownComponents(Vec<Rc<Known>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Known {
    #[serde(skip)]
    pub name: String,
    /// How the repository of its main image ends. That image's tag is the component's version.
    images: Vec<String>,
    /// How the repositories of its other images end.
    #[serde(default)]
    companions: Vec<String>,
    pub repo: Option<String>,
    /// The chart's name in `repo`, or a folder if there is no `repo`.
    pub chart: String,
    numbering: Option<Numbering>,
    /// The value that has to be the main workload's name, or the chart would make a second one.
    pub name_value: Option<ValueKey>,
    /// The API groups of its custom resources.
    #[serde(default)]
    pub groups: Vec<String>,
    /// The kinds in those groups whose objects are created and deleted automatically.
    #[serde(default)]
    pub churn: Vec<String>,
    #[serde(default)]
    pub values: Vec<Needed>,
}

/// How a chart's version follows from the main image's tag, for charts where it does.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Numbering {
    Tag,
    /// The tag without its `v`.
    Bare,
}

/// A value that the chart cannot do without.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Needed {
    pub key: ValueKey,
    pub var: String,
    pub about: String,
    flag: Option<String>,
    env: Option<String>,
}

/// A place in a chart's values, such as `settings.clusterName`.
#[derive(Deserialize)]
pub struct ValueKey(String);

impl ValueKey {
    pub fn path(&self) -> FieldPath {
        FieldPath::of(self.0.split('.'))
    }
}

impl KnownComponents {
    /// Loads the built-in table. Entries of `extra` are added, or merged into those of their name.
    pub fn load(extra: Option<&Path>) -> Result<Self> {
        let built_in = yaml::parse_generated("known.yaml", include_str!("known.yaml"))?;
        let mut entries = entries_of(built_in)?;
        if let Some(path) = extra {
            json_patch::merge(&mut entries, &entries_of(yaml::parse(&input::read(path)?)?)?);
        }
        let file = extra.unwrap_or("known.yaml".as_ref());
        let invalid = |problem: String| {
            Error::new(format!("{}: {problem}", file.display()))
                .hint("an entry is like `NAME: {images: [NAME], repo: URL, chart: NAME}`")
        };
        let entries: BTreeMap<String, Value> = serde_json::from_value(entries)
            .map_err(|_| invalid("it has to map names to components".to_owned()))?;
        let read = |(name, entry): (String, Value)| {
            let known: Known = serde_json::from_value(entry)
                .map_err(|cause| invalid(format!("in `{name}`, {cause}")))?;
            let chart = match &known.repo {
                Some(repo) if !repo.contains("://") || repo.contains('@') => {
                    return Err(invalid(format!(
                        "in `{name}`, `repo` is not a URL without a login"
                    )));
                }
                Some(_) => known.chart.clone(),
                None => {
                    let folder = file.with_file_name(&known.chart);
                    folder.canonicalize().doing("read the chart", &folder)?.display().to_string()
                }
            };
            Ok(Rc::new(Known { name, chart, ..known }))
        };
        entries.into_iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// Finds the component that a pod's containers belong to, and its main container if present.
    ///
    /// A sidecar does not make an application that component. So a container other than the first
    /// counts only if the workload is named like the component.
    pub fn recognise<'a>(
        &self,
        workload: &str,
        containers: &'a [Value],
    ) -> Option<(Rc<Known>, Option<&'a Value>)> {
        let first = |images: &[String]| containers.first().filter(|it| runs(it, images));
        let as_main = |known: &Rc<Known>| Some((known.clone(), Some(first(&known.images)?)));
        let as_companion =
            |known: &Rc<Known>| first(&known.companions).map(|_| (known.clone(), None));
        let by_name = |known: &Rc<Known>| {
            let main = containers.iter().find(|it| runs(it, &known.images))?;
            let [ours, theirs] = [workload, &known.name].map(split_words);
            let shared = ours.iter().filter(|word| theirs.contains(word)).count();
            (2 * shared > ours.len()).then(|| (known.clone(), Some(main)))
        };
        let known = || self.0.iter();
        known()
            .find_map(as_main)
            .or_else(|| known().find_map(as_companion))
            .or_else(|| known().find_map(by_name))
    }
}

fn entries_of(file: Parsed) -> Result<Value> {
    let mut entries = serde_json::json!({});
    for document in file.unambiguous()? {
        let layer = document.to_lossless_value();
        match (entries.as_object_mut(), layer) {
            (Some(entries), Value::Object(layer)) => entries.extend(layer),
            (_, other) => return Ok(other),
        }
    }
    Ok(entries)
}

/// Whether the container runs one of `images`, from any registry, as images are often mirrored.
fn runs(container: &Value, images: &[String]) -> bool {
    let repository = format!("/{}", image_parts(text(&container["image"])).0);
    images.iter().any(|image| WildMatch::new(&format!("*/{image}")).matches(&repository))
}

impl Known {
    /// Returns the tag of the main image, if that is among these containers.
    pub fn version<'a>(&self, containers: &'a [Value]) -> Option<&'a str> {
        let main = containers.iter().find(|container| runs(container, &self.images))?;
        Some(image_parts(text(&main["image"])).1).filter(|tag| !tag.is_empty())
    }

    /// Derives the version from the tag or the `helm.sh/chart` label. Only `X.Y.Z` versions count.
    pub fn chart_version(&self, label: Option<&str>, versions: &[String]) -> Option<String> {
        let is_release = |version: &&str| {
            let parts: Vec<_> = version.trim_start_matches('v').split('.').collect();
            parts.len() == 3 && parts.iter().all(|part| part.parse::<u32>().is_ok())
        };
        let version = match (self.numbering, versions) {
            (Some(Numbering::Tag), [tag]) => tag.as_str(),
            (Some(Numbering::Bare), [tag]) => tag.trim_start_matches('v'),
            _ => label?.strip_prefix(&self.chart)?.strip_prefix('-')?,
        };
        Some(version).filter(is_release).map(str::to_owned)
    }
}

impl Needed {
    /// Returns the value from the container's flag or variable, unless it contains `$(NAME)`.
    pub fn seen_in<'a>(&self, container: &'a Value) -> Option<&'a str> {
        let by_flag = self.flag.as_ref().and_then(|name| flag(container, name));
        let seen = by_flag.or_else(|| variable(container, self.env.as_ref()?))?;
        (!seen.is_empty() && !seen.contains("$(")).then_some(seen)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn recognise(image: &str) -> Option<(String, Option<String>)> {
        let containers = [json!({"image": image}), json!({"image": "envoy:1"})];
        let (known, _) = KnownComponents::load(None).unwrap().recognise("any", &containers)?;
        let versions = Vec::from_iter(known.version(&containers).map(str::to_owned));
        Some((known.name.clone(), known.chart_version(None, &versions)))
    }

    #[test]
    fn images_are_known_in_any_registry_and_only_some_tell_their_charts_version() {
        for (image, name, chart) in [
            ("mirror.test:5000/cilium/cilium:v1.17.6@sha256:00", "cilium", Some("1.17.6")),
            ("mirror.test/cilium/cilium:latest", "cilium", None),
            ("mirror.test/cilium/operator-aws:v1.17.6", "cilium", None),
            (
                "mirror.test/jetstack/cert-manager-controller:v1.16.2",
                "cert-manager",
                Some("v1.16.2"),
            ),
            ("mirror.test/karpenter/controller:1.5.0", "karpenter", Some("1.5.0")),
            ("mirror.test/eks/coredns:v1.11.4-eksbuild.2", "coredns", None),
            ("metrics-server:v0.7.2", "metrics-server", None),
        ] {
            assert_eq!(
                recognise(image),
                Some((name.to_owned(), chart.map(str::to_owned))),
                "{image}"
            );
        }
        for other in
            ["mirror.test/my-coredns:1", "mirror.test/shop/controller:1", "cilium/tetragon:1"]
        {
            assert_eq!(recognise(other), None, "{other}");
        }
    }

    #[test]
    fn a_sidecar_does_not_name_its_workload() {
        let containers = [json!({"image": "shop:1"}), json!({"image": "coredns:1.11.4"})];
        let table = KnownComponents::load(None).unwrap();
        assert!(table.recognise("shop-coredns", &containers).is_none());
        assert!(table.recognise("coredns", &containers).is_some());
        assert!(table.recognise("shop", &containers[1..]).is_some());
    }
}
