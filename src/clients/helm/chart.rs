//! Where a chart comes from, and the one copy of it that both the preview and the install use.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde::Serialize;
use serde_json::{Value, json};

use tempfile::TempDir;

use super::{Helm, values};
use crate::error::{Error, IoContext, Result};
use crate::model::object::FieldPath;
use crate::support::digest;
use crate::support::files::entries;
use crate::support::yaml;

#[derive(Clone, Debug, Serialize)]
pub enum ChartSource {
    /// A folder or an archive. Its digest identifies it, wherever the plan is checked out.
    Local {
        #[serde(skip)]
        path: PathBuf,
        digest: String,
    },
    /// A chart in a repository or a registry, or at a URL.
    Remote { chart: String, repo: Option<String>, version: Option<String>, plain_http: bool },
}

pub struct Chart {
    pub path: PathBuf,
    pub name: String,
    pub version: String,
    pub app_version: String,
    pub digest: String,
    _download: Option<TempDir>,
}

impl ChartSource {
    pub fn local(path: &Path) -> Result<Self> {
        let path = path.canonicalize().doing("read the chart", path)?;
        Ok(Self::Local { digest: digest::of_path(&path)?, path })
    }

    /// Names a chart in a repository or, with `oci://`, in a registry.
    pub fn in_repo(repo: &str, chart: &str, version: Option<String>, plain_http: bool) -> Self {
        let (chart, repo) = if repo.starts_with("oci://") {
            (format!("{}/{chart}", repo.trim_end_matches('/')), None)
        } else {
            (chart.to_owned(), Some(repo.to_owned()))
        };
        Self::Remote { chart, repo, version, plain_http }
    }

    /// Returns the arguments that name this chart to Helm.
    pub fn arguments(&self) -> Vec<String> {
        match self {
            Self::Local { path, .. } => vec![path.display().to_string()],
            Self::Remote { chart, repo, version, plain_http } => {
                let repo = repo.iter().map(|repo| format!("--repo={repo}"));
                let version = version.iter().map(|version| format!("--version={version}"));
                let plain = plain_http.then(|| "--plain-http".to_owned());
                [chart.clone()].into_iter().chain(repo).chain(version).chain(plain).collect()
            }
        }
    }

    /// Returns the same chart at another version, or `None` for a local chart.
    pub fn at_version(&self, wanted: &str) -> Option<Self> {
        let mut other = self.clone();
        let Self::Remote { version, .. } = &mut other else { return None };
        *version = Some(wanted.to_owned());
        Some(other)
    }
}

/// The parts of a chart that say which values it takes.
#[derive(Default)]
pub struct ChartContents {
    pub defaults: Value,
    /// The path within the chart, and the text, of each template.
    pub templates: Vec<(String, String)>,
}

impl Chart {
    /// Fails if the chart has changed. A local one may have been edited while earlier steps ran.
    pub fn check_unchanged(&self) -> Result<()> {
        if digest::of_path(&self.path)? == self.digest {
            return Ok(());
        }
        Err(Error::new(format!(
            "the chart {} has been edited since the preview",
            self.path.display()
        ))
        .hint("run the same command again to see it as it is now"))
    }

    /// Whether a render may depend on the cluster's objects. A packed subchart counts as yes.
    pub fn may_look_up(&self, values: &Value) -> Result<bool> {
        self.may_mention(values, &["lookup"])
    }

    /// Whether a render without the cluster may differ from the install's. Such a render also claims
    /// every API version that Helm has heard of, served or not.
    pub fn may_ask_cluster(&self, values: &Value) -> Result<bool> {
        self.may_mention(values, &["lookup", "Capabilities"])
    }

    fn may_mention(&self, values: &Value, words: &[&str]) -> Result<bool> {
        let mentions = |text: &str| words.iter().any(|word| text.contains(word));
        let may = |(name, text): &(String, String)| name.ends_with(".tgz") || mentions(text);
        Ok(self.files()?.iter().any(may) || mentions(&values.to_string()))
    }

    /// Whether there may be a `crds` folder, in a packed subchart too.
    pub fn may_have_definitions(&self) -> Result<bool> {
        let may = |name: &str| name.ends_with(".tgz") || name.split('/').any(|part| part == "crds");
        Ok(self.files()?.iter().any(|(name, _)| may(name)))
    }

    /// Returns a copy of a packed chart with each text rewritten, or `None` if none would change.
    pub(super) fn rewritten(&self, rewrite: impl Fn(&str) -> String) -> Result<Option<Self>> {
        let change = |(name, text): (String, String)| {
            Some((name, rewrite(&text)))
                .filter(|(_, new)| *new != text && !text.contains(char::REPLACEMENT_CHARACTER))
        };
        let changed: Vec<_> = self.files()?.into_iter().filter_map(change).collect();
        if changed.is_empty() {
            return Ok(None);
        }
        let copy = TempDir::new().doing("make a folder in", &std::env::temp_dir())?;
        let archive = std::fs::File::open(&self.path).doing("read", &self.path)?;
        let mut archive = tar::Archive::new(GzDecoder::new(archive));
        archive.unpack(copy.path()).doing("unpack", &self.path)?;
        let path = entries(copy.path())?.pop().unwrap_or_else(|| copy.path().to_owned());
        let root = path.canonicalize().doing("read", &path)?;
        for (name, text) in changed {
            // An archive's names and links may point anywhere.
            let file = path.join(name).canonicalize().ok().filter(|it| it.starts_with(&root));
            file.map_or(Ok(()), |file| std::fs::write(&file, text).doing("write", &file))?;
        }
        let [name, version, app_version, digest] =
            [&self.name, &self.version, &self.app_version, &self.digest].map(String::clone);
        Ok(Some(Self { path, name, version, app_version, digest, _download: Some(copy) }))
    }

    /// Returns each file's path within the chart, and its text. Helm also takes what is not UTF-8.
    fn files(&self) -> Result<Vec<(String, String)>> {
        let mut files = Vec::new();
        if self.path.is_dir() {
            read_folder(&self.path, Path::new(""), &mut files)?;
        } else {
            read_archive(&self.path, &mut files).doing("read", &self.path)?;
        }
        Ok(files)
    }

    /// Reads the default values and templates, and those of subcharts that are unpacked.
    pub fn contents(&self) -> Result<ChartContents> {
        let mut files = self.files()?;
        // A parent's values win over its subcharts' own.
        files.sort_by_key(|(name, _)| std::cmp::Reverse(name.matches('/').count()));
        let mut contents = ChartContents { defaults: json!({}), templates: Vec::new() };
        for (name, text) in files {
            let parts: Vec<_> = name.split('/').collect();
            if parts.contains(&"templates") {
                contents.templates.push((name, text));
            } else if let (subcharts, ["values.yaml"]) = parts.as_chunks()
                && let Some(document) = yaml::parse_generated(&name, &text)?.documents.first()
            {
                let mut layer = json!({});
                FieldPath::of(subcharts.iter().map(|[_, name]| *name))
                    .set(&mut layer, Some(document.to_manifest_value()));
                values::merge(&mut contents.defaults, layer);
            }
        }
        Ok(contents)
    }
}

fn read_folder(root: &Path, inside: &Path, files: &mut Vec<(String, String)>) -> Result<()> {
    for entry in entries(&root.join(inside))? {
        let name = inside.join(entry.file_name().unwrap_or_default());
        if entry.is_dir() {
            read_folder(root, &name, files)?;
        } else {
            let bytes = std::fs::read(&entry).unwrap_or_default();
            files.push((name.display().to_string(), String::from_utf8_lossy(&bytes).into_owned()));
        }
    }
    Ok(())
}

fn read_archive(path: &Path, files: &mut Vec<(String, String)>) -> std::io::Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(std::fs::File::open(path)?)).entries()? {
        let mut entry = entry?;
        let name: PathBuf = entry.path()?.components().skip(1).collect();
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes)?;
        files.push((name.display().to_string(), String::from_utf8_lossy(&bytes).into_owned()));
    }
    Ok(())
}

impl Helm {
    /// Downloads a chart. Helm uses the login from `helm repo add` only if given that name.
    async fn pull(&self, source: &ChartSource, folder: &Path) -> Result<()> {
        let ChartSource::Remote { chart, repo, .. } = source else { return Ok(()) };
        let action = format!("fetch the chart {chart}");
        let pull = async |chart: &str, flags: Vec<OsString>| {
            let start = [OsString::from("pull"), "--destination".into(), folder.into()];
            let args = start.into_iter().chain(flags).chain(["--".into(), chart.into()]);
            self.read(&action, args, b"").await.map(drop)
        };
        let flags = || source.arguments().into_iter().skip(1);
        let Err(error) = pull(chart, flags().map(OsString::from).collect()).await else {
            return Ok(());
        };
        let Some(repo) = repo else { return Err(error) };
        let Some(index) = self.added_index(repo).await? else { return Err(error) };
        let flags = flags().filter(|flag| !flag.starts_with("--repo=")).map(OsString::from);
        pull(&format!("{}/{chart}", index.name), flags.chain(index.flags()).collect()).await
    }

    pub async fn fetch(&self, source: &ChartSource) -> Result<Chart> {
        self.recipe().await?;
        let (path, download) = match source {
            ChartSource::Local { path, .. } => (path.clone(), None),
            ChartSource::Remote { chart, .. } => {
                let folder = TempDir::new().doing("make a folder in", &std::env::temp_dir())?;
                self.pull(source, folder.path()).await.map_err(|error| {
                    error
                        .hint("check `chart`, `repo` and `version`; a local chart starts with `./`")
                })?;
                let archive = entries(folder.path())?.pop();
                (
                    archive
                        .ok_or_else(|| Error::new(format!("Helm fetched nothing for {chart}")))?,
                    Some(folder),
                )
            }
        };
        let args = ["show".as_ref(), "chart".as_ref(), path.as_os_str()];
        let metadata = self.read("read the chart", args, b"").await?;
        let metadata = yaml::parse_generated("Chart.yaml", &metadata)?.documents;
        let field = |name| {
            metadata
                .first()
                .and_then(|chart| chart.get(name)?.text())
                .unwrap_or_default()
                .to_owned()
        };
        let [name, version, app_version] = ["name", "version", "appVersion"].map(field);
        Ok(Chart {
            digest: digest::of_path(&path)?,
            path,
            name,
            version,
            app_version,
            _download: download,
        })
    }
}
