//! The plan and its files, as the entries of a ConfigMap or a Secret that is mounted in their own layout.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::error::{Error, IoContext, Result};
use crate::support::files::entries;
use crate::support::input::Inputs;
use crate::support::secrets::mask;

const MOUNT: &str = "/plan";
const MAX_BYTES: usize = 1000 << 10;

pub struct Bundle {
    /// The innermost folder that holds all of the files.
    root: PathBuf,
    pub data: Map<String, Value>,
    pub items: Vec<Value>,
    /// The first file that holds a secret, or that is packed and so may hold one.
    pub secret_file: Option<PathBuf>,
}

impl Bundle {
    pub fn of(named: impl IntoIterator<Item = PathBuf>, inputs: &Inputs) -> Result<Self> {
        let mut files = BTreeSet::new();
        named.into_iter().try_for_each(|path| collect_files(normalize(&path)?, &mut files))?;
        let mut folders = files.first().into_iter().flat_map(|first| first.ancestors().skip(1));
        let root = folders.find(|folder| files.iter().all(|file| file.starts_with(folder)));
        let mut bundle = Self {
            root: root.map(Path::to_owned).unwrap_or_default(),
            data: Map::new(),
            items: Vec::new(),
            secret_file: None,
        };
        let mut size = 0;
        for (number, file) in files.iter().enumerate() {
            let bytes = inputs.bytes(file)?;
            size += bytes.len();
            if size > MAX_BYTES {
                return Err(Error::new(
                    "the plan's files are more than the 1 MiB that a pod can mount",
                )
                .hint("take the chart from a repository, or pack it with `helm package`"));
            }
            let is_plain = |text| mask::hide_content(text) == text;
            if bundle.secret_file.is_none() && !std::str::from_utf8(&bytes).is_ok_and(is_plain) {
                bundle.secret_file = Some(file.clone());
            }
            let key = format!("file-{number}");
            let path = file.strip_prefix(&bundle.root).unwrap_or(file);
            bundle.items.push(json!({"key": key, "path": path.to_string_lossy()}));
            bundle.data.insert(key, BASE64_STANDARD.encode(bytes).into());
        }
        Ok(bundle)
    }

    /// Returns the path of one of the files inside the pod.
    pub fn mounted(&self, file: &Path) -> Result<String> {
        let file = normalize(file)?;
        Ok(Path::new(MOUNT)
            .join(file.strip_prefix(&self.root).unwrap_or(&file))
            .display()
            .to_string())
    }
}

/// Returns an absolute path without `..`. Links are not followed, so the plan's layout is kept.
fn normalize(path: &Path) -> Result<PathBuf> {
    let mut plain = PathBuf::new();
    for part in std::path::absolute(path).doing("find", path)?.components() {
        match part {
            Component::ParentDir => {
                plain.pop();
            }
            part => plain.push(part),
        }
    }
    Ok(plain)
}

/// Collects the files under `path`. It skips hidden ones such as `.git`, as a chart's digest does.
fn collect_files(path: PathBuf, files: &mut BTreeSet<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.insert(path);
        return Ok(());
    }
    let is_shown = |entry: &PathBuf| {
        entry.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    };
    entries(&path)?.into_iter().filter(is_shown).try_for_each(|entry| collect_files(entry, files))
}
