//! A repository's index, which says what each version of a chart ships.

use std::ffi::OsString;

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use super::Helm;
use crate::error::{Error, IoContext, Result};
use crate::model::object::{items, text};

#[derive(Deserialize)]
pub struct ChartVersion {
    name: String,
    version: String,
    app_version: String,
}

/// A fresh copy of a repository's index. The user's own list and cache are not changed.
pub(super) struct Index {
    pub name: String,
    /// Whether the repository is in the user's list, and not in one of our own.
    is_added: bool,
    folder: TempDir,
}

impl Index {
    fn new(name: &str, is_added: bool) -> Result<Self> {
        let folder = TempDir::new().doing("make a folder in", &std::env::temp_dir())?;
        Ok(Self { name: name.to_owned(), is_added, folder })
    }

    pub fn flags(&self) -> Vec<OsString> {
        let mut flags = vec!["--repository-cache".into(), self.folder.path().into()];
        if !self.is_added {
            let list = self.folder.path().join("repositories.yaml");
            flags.extend(["--repository-config".into(), list.into()]);
        }
        flags
    }
}

impl Helm {
    async fn with_index(&self, index: &Index, repo: &str, words: &[&str]) -> Result<String> {
        let args = index.flags().into_iter().chain(words.iter().map(OsString::from));
        self.read(&format!("read the index of {repo}"), args, b"").await
    }

    /// Reads the index with the login that `helm repo add` has for this URL, if it has the URL.
    pub(super) async fn added_index(&self, repo: &str) -> Result<Option<Index>> {
        // Helm 3 fails if the list is empty.
        let listed =
            self.read("list its repositories", ["repo", "list", "--output=json"], b"").await;
        let listed: Value = serde_json::from_str(&listed.unwrap_or_default()).unwrap_or_default();
        let is_it =
            |it: &&Value| text(&it["url"]).trim_end_matches('/') == repo.trim_end_matches('/');
        let Some(added) = items(&listed).iter().find(is_it) else { return Ok(None) };
        let index = Index::new(text(&added["name"]), true)?;
        self.with_index(&index, repo, &["repo", "update", "--", &index.name]).await?;
        Ok(Some(index))
    }

    /// Lists a chart's released versions, newest first.
    pub async fn versions(&self, repo: &str, chart: &str) -> Result<Vec<ChartVersion>> {
        self.recipe().await?;
        let mut index = Index::new("index", false)?;
        if let Err(error) =
            self.with_index(&index, repo, &["repo", "add", "--", "index", repo]).await
        {
            index = self.added_index(repo).await?.ok_or(error)?;
        }
        let name = format!("{}/{chart}", index.name);
        let search = ["search", "repo", "--versions", "--output=json", "--", &name];
        let found = self.with_index(&index, repo, &search).await?;
        let mut listed: Vec<ChartVersion> = serde_json::from_str(&found)
            .map_err(|cause| Error::new(format!("cannot read the index of {repo}: {cause}")))?;
        listed.retain(|it| it.name == name);
        if listed.is_empty() {
            Err(Error::new(format!("{repo} has no chart `{chart}`")))
        } else {
            Ok(listed)
        }
    }
}

/// Finds the newest chart version whose app version is `tag`, or else the nearest patch release.
pub fn version_that_ships<'a>(listed: &'a [ChartVersion], tag: &str) -> Option<&'a str> {
    let [major, minor, patch] = numbers(tag)?;
    let distance = |it: &'a ChartVersion| {
        let shipped = numbers(&it.app_version).filter(|shipped| shipped[..2] == [major, minor])?;
        Some(((shipped[2] > patch, shipped[2].abs_diff(patch)), it.version.as_str()))
    };
    listed
        .iter()
        .filter_map(distance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, version)| version)
}

/// Parses major, minor and patch. A vendor's suffix, as in `v1.11.4-eksbuild.2`, is ignored.
fn numbers(version: &str) -> Option<[u32; 3]> {
    let plain = version.trim_start_matches('v').split(['-', '+', '_']).next()?;
    let mut parts = plain.split('.').map(|part| part.parse().ok());
    Some([parts.next()??, parts.next()??, parts.next().unwrap_or(Some(0))?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_chart_for_the_running_program_is_chosen() {
        let listed = [("4", "1.3.0"), ("3", "1.2.4"), ("2", "v1.2.1"), ("1", "1.2.1")].map(
            |(version, ships)| ChartVersion {
                name: String::new(),
                version: version.into(),
                app_version: ships.into(),
            },
        );
        for (tag, expected) in [
            ("v1.2.1-eksbuild.7", Some("2")),
            ("1.2.3", Some("2")),
            ("1.2.0", Some("2")),
            ("1.3", Some("4")),
            ("1.4.0", None),
            ("latest", None),
        ] {
            assert_eq!(version_that_ships(&listed, tag), expected, "{tag}");
        }
    }
}
