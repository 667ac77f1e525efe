//! A repository's index, which says what each version of a chart ships.

use std::ffi::OsString;

use serde::Deserialize;
use tempfile::TempDir;

use super::Helm;
use crate::error::{Error, IoContext, Result};

#[derive(Deserialize)]
pub struct ChartVersion {
    name: String,
    version: String,
    app_version: String,
}

impl Helm {
    /// Lists a chart's released versions, newest first. The user's repository list is not changed.
    pub async fn versions(&self, repo: &str, chart: &str) -> Result<Vec<ChartVersion>> {
        self.recipe().await?;
        let folder = TempDir::new().doing("make a folder in", &std::env::temp_dir())?;
        let action = format!("read the index of {repo}");
        let run = async |words: &[&str]| {
            let own: [OsString; 4] = [
                "--repository-config".into(),
                folder.path().join("repositories.yaml").into(),
                "--repository-cache".into(),
                folder.path().into(),
            ];
            self.read(&action, own.into_iter().chain(words.iter().map(OsString::from)), b"").await
        };
        let name = format!("index/{chart}");
        run(&["repo", "add", "--", "index", repo]).await?;
        let found = run(&["search", "repo", "--versions", "--output=json", "--", &name]).await?;
        let mut listed: Vec<ChartVersion> = serde_json::from_str(&found)
            .map_err(|cause| Error::new(format!("cannot {action}: {cause}")))?;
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
