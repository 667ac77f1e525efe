//! Where a chart comes from, and the one copy of it that both the preview and the install use.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Serialize;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::Helm;
use crate::error::{Error, IoContext, Result};
use crate::files::entries;
use crate::yaml;

#[derive(Clone, Debug, Serialize)]
pub enum ChartSource {
    /// A folder or an archive. It is known by its content, wherever the plan is checked out.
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
    pub digest: String,
    _download: Option<TempDir>,
}

impl ChartSource {
    pub fn local(path: &Path) -> Result<Self> {
        let path = path.canonicalize().doing("read the chart", path)?;
        Ok(Self::Local { digest: digest(&path)?, path })
    }
}

impl Helm {
    pub async fn fetch(&self, source: &ChartSource) -> Result<Chart> {
        self.recipe().await?;
        let (path, download) = match source {
            ChartSource::Local { path, .. } => (path.clone(), None),
            ChartSource::Remote { chart, repo, version, plain_http } => {
                let folder = TempDir::new().doing("make a folder in", &std::env::temp_dir())?;
                let mut args =
                    vec![OsString::from("pull"), "--destination".into(), folder.path().into()];
                args.extend(repo.iter().map(|repo| format!("--repo={repo}").into()));
                args.extend(version.iter().map(|version| format!("--version={version}").into()));
                args.extend(plain_http.then(|| "--plain-http".into()));
                args.extend(["--".into(), chart.into()]);
                self.read(&format!("fetch the chart {chart}"), args, b"").await.map_err(
                    |error| {
                        error.hint(
                            "check `chart`, `repo` and `version`; a local chart starts with `./`",
                        )
                    },
                )?;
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
        let (name, version) = (field("name"), field("version"));
        Ok(Chart { digest: digest(&path)?, path, name, version, _download: download })
    }
}

/// Hashes a file, or a folder's names and contents without hidden entries such as `.git`.
fn digest(path: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    if path.is_dir() {
        for entry in entries(path)? {
            let name = entry.file_name().unwrap_or_default().as_encoded_bytes();
            if !name.starts_with(b".") {
                hasher.update(name);
                hasher.update(digest(&entry)?);
            }
        }
    } else {
        hasher.update(std::fs::read(path).doing("read", path)?);
    }
    Ok(hex::encode(hasher.finalize()))
}
