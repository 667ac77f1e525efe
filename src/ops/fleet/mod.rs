//! The fleet file: clusters, their variables and their waves.

pub mod rollout;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::engine::plan::Identifier;
use crate::error::{Error, Result};
use crate::support::input::Inputs;
use crate::support::text::suggest;
use crate::support::yaml;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    parallelism: Option<usize>,
    clusters: Vec<ClusterEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterEntry {
    name: Identifier,
    wave: Option<u32>,
    pub context: Option<String>,
    pub kubeconfig: Option<String>,
    pub eks: Option<String>,
    pub region: Option<String>,
    pub profile: Option<String>,
    #[serde(default, rename = "vars")]
    _vars: BTreeMap<String, serde_json::Value>,
    #[serde(default)]
    pub var_files: Vec<String>,
}

pub struct Member {
    pub name: String,
    pub wave: u32,
    pub entry: ClusterEntry,
    /// The variables as `NAME=VALUE`, the form that `--var` takes.
    pub vars: Vec<String>,
    pub folder: PathBuf,
}

pub struct Fleet {
    /// The clusters, sorted by wave and then in the order of the file.
    pub members: Vec<Member>,
    /// How many clusters of a wave are worked on at the same time.
    pub parallelism: usize,
}

impl Fleet {
    pub fn read(path: &Path, inputs: &Inputs) -> Result<Self> {
        let source = inputs.read(path)?;
        let hint = "a fleet file is one mapping, with a list of `clusters`";
        let Ok([root]) = <[_; 1]>::try_from(yaml::parse(&source)?.unambiguous()?) else {
            return Err(Error::new(format!("{} is not a fleet file", path.display())).hint(hint));
        };
        let File { parallelism, clusters } = root.read(&source)?;
        let nodes = root.get("clusters").map_or(&[][..], yaml::Node::items);
        let has_waves = clusters.iter().any(|entry| entry.wave.is_some());
        let mut members = Vec::new();
        let mut names = HashSet::new();
        let mut locations = HashSet::new();
        for (position, (entry, node)) in clusters.into_iter().zip(nodes).enumerate() {
            let wrong = |message: &str, hint: &str| {
                Err(Error::new(message).hint(hint).at(&source, node.span.clone()))
            };
            let location =
                [&entry.context, &entry.kubeconfig, &entry.eks, &entry.region, &entry.profile]
                    .map(Option::clone);
            if location[..3].iter().all(Option::is_none) {
                return wrong(
                    "nothing says where this cluster is",
                    "add `context`, `kubeconfig` or `eks`",
                );
            } else if !names.insert(entry.name.0.clone()) || !locations.insert(location) {
                return wrong("this cluster, or its name, is listed twice", "keep one of the two");
            } else if has_waves && entry.wave.is_none() {
                return wrong(
                    "this cluster has no `wave`, though others do",
                    "give one to all, or to none",
                );
            }
            let var = |(name, value): &(yaml::Node, yaml::Node)| {
                let text = value
                    .text()
                    .map_or_else(|| value.to_lossless_value().to_string(), str::to_owned);
                format!("{}={text}", name.text().unwrap_or_default())
            };
            let vars = node
                .get("vars")
                .map_or(&[][..], yaml::Node::entries)
                .iter()
                .filter(|(_, value)| !value.is_null());
            members.push(Member {
                name: entry.name.0.clone(),
                // With no waves given, the first cluster is the canary.
                wave: entry.wave.unwrap_or(u32::from(position > 0)),
                vars: vars.map(var).collect(),
                folder: path.parent().map(Path::to_owned).unwrap_or_default(),
                entry,
            });
        }
        if members.is_empty() {
            return Err(Error::new("this fleet has no clusters").hint(hint).at(&source, root.span));
        }
        members.sort_by_key(|member| member.wave);
        Ok(Self { members, parallelism: parallelism.unwrap_or(4).max(1) })
    }

    pub fn waves(&self) -> impl DoubleEndedIterator<Item = &[Member]> {
        self.members.chunk_by(|a, b| a.wave == b.wave)
    }

    /// Finds a cluster by name, or by `WAVE:POSITION`, which is what a Job's pod uses.
    pub fn member(&self, wanted: &str) -> Result<&Member> {
        let mut numbered = self.waves().flat_map(|wave| wave.iter().enumerate());
        let found = numbered.find(|(position, member)| {
            member.name == wanted || format!("{}:{position}", member.wave) == wanted
        });
        found.map(|(_, member)| member).ok_or_else(|| {
            let hint = suggest(wanted, self.members.iter().map(|member| member.name.as_str()));
            Error::new(format!("the fleet has no cluster `{wanted}`")).hint(hint)
        })
    }
}

impl Member {
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.entry.kubeconfig.iter().chain(&self.entry.var_files).map(|file| self.folder.join(file))
    }

    /// Whether it can be reached only through this machine's own kubeconfig.
    pub fn is_local(&self) -> bool {
        self.entry.context.is_some() && self.entry.kubeconfig.is_none()
    }
}
