//! Backups, logs and leftovers in a bucket. Without one, these methods have nothing to do.

use std::path::{Component, Path, PathBuf};

use crate::clients::aws::Bucket;
use crate::clients::k8s;
use crate::engine::journal::StateDir;
use crate::error::{Error, IoContext, Result};
use crate::support::files::{self, write_atomically};

impl StateDir {
    /// Returns where people find a file of the state, from any machine.
    pub fn shown(&self, path: &Path) -> String {
        match self.in_bucket(path) {
            Some((bucket, name)) => bucket.url.join(&name).to_string(),
            None => path.display().to_string(),
        }
    }

    fn in_bucket(&self, path: &Path) -> Option<(&Bucket, String)> {
        Some((self.bucket()?, path.strip_prefix(self.path()).ok()?.to_string_lossy().into_owned()))
    }

    /// Gets a file from the bucket, and says whether the state has it.
    pub async fn fetch(&self, path: &Path) -> Result<bool> {
        let Some((bucket, name)) = self.in_bucket(path) else { return Ok(path.exists()) };
        let Some(bytes) = bucket.get(&name).await? else { return Ok(false) };
        self.prepare()?;
        match std::fs::read(path) {
            Ok(own) if own == bytes => return Ok(true),
            // This machine's may be the only sound copy.
            Ok(own) if !bytes.starts_with(&own) => {
                std::fs::rename(path, path.with_added_extension("replaced"))
                    .doing("rename", path)?;
            }
            _ => {}
        }
        write_atomically(path, &bytes).map(|()| true)
    }

    /// Gets a file that the journal names.
    pub async fn require(&self, path: &Path) -> Result<()> {
        if self.bucket().is_none() || self.fetch(path).await? {
            return Ok(());
        }
        let source = if path.exists() {
            path.display().to_string()
        } else {
            "the bucket's versions".to_owned()
        };
        Err(Error::new(format!("{} is missing", self.shown(path)))
            .hint(format!("put it back from {source}, or roll back and start afresh")))
    }

    pub async fn publish(&self, path: &Path) -> Result<()> {
        let Some((bucket, name)) = self.in_bucket(path).filter(|_| path.exists()) else {
            return Ok(());
        };
        bucket.put(&name, &std::fs::read(path).doing("read", path)?).await
    }

    /// Publishes a file that must never change. If the bucket has another of that name, this gets
    /// that one instead, and returns false.
    pub async fn publish_once(&self, path: &Path) -> Result<bool> {
        let Some((bucket, name)) = self.in_bucket(path) else { return Ok(true) };
        if bucket.create(&name, &std::fs::read(path).doing("read", path)?).await? {
            return Ok(true);
        }
        self.require(path).await.map(|()| false)
    }

    /// Returns the files under a folder of the state, as they are named here.
    pub async fn list(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let Some((bucket, name)) = self.in_bucket(folder) else { return files::under(folder) };
        let listed = bucket.list(&name).await?.into_iter().filter(|it| is_inside(&it.name));
        Ok(listed.map(|it| self.path().join(it.name)).collect())
    }

    pub(in crate::engine::journal) async fn unpublish(&self, paths: &[&PathBuf]) -> Result<()> {
        let Some(bucket) = self.bucket() else { return Ok(()) };
        let names = Vec::from_iter(paths.iter().filter_map(|path| Some(self.in_bucket(path)?.1)));
        bucket.delete(names.iter().map(String::as_str)).await
    }
}

/// Copies the object that `bucket` names to `path`, or else all that is under it.
pub async fn download(bucket: &Bucket, path: &Path) -> Result<()> {
    let copy = async |name: &str, path: PathBuf| match bucket.get(name).await? {
        // Some servers answer for a folder with an empty object.
        Some(bytes) if !bytes.is_empty() => write_atomically(&path, &bytes),
        _ => Err(Error::new(format!("there is nothing at {}", bucket.url.join(name))).hint(
            "`migrate status PLAN` names a backup's folder, and `migrate decrypt FOLDER` its files",
        )),
    };
    let listed = bucket.list("").await?;
    if listed.is_empty() && !bucket.url.prefix.is_empty() {
        return copy("", path.to_owned()).await;
    }
    let inside = listed.iter().filter(|it| is_inside(&it.name));
    k8s::each(inside, |it| copy(&it.name, path.join(&it.name))).await.into_iter().collect()
}

/// A key may be any text, and must not lead out of the folder that it is saved in.
fn is_inside(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}
