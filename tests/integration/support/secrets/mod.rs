//! Secrets stay out of sight, and names stay text.

mod encryption;
mod masking;
mod names;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::common::World;
use crate::common::outcome::Outcome;

const PASSPHRASE: &str = "MIGRATE_STATE_PASSPHRASE";
const MARKER: &str = "zq7marker-of-a-secret";

fn with_passphrase(world: &World, passphrase: &str, args: &str) -> Outcome {
    world.finish(world.migrate_command(args).env(PASSPHRASE, passphrase).spawn().unwrap())
}

/// Whether the marker is there: as it is, or anywhere within something in base64.
fn is_marked(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let encoded = |skip: usize| BASE64_STANDARD.encode(&MARKER[skip..skip + 9]);
    text.contains(&MARKER[..9]) || (0..3).any(|skip| text.contains(&encoded(skip)))
}

fn files_under(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => [(path.to_owned(), std::fs::read(path).unwrap())].into(),
    }
}

/// The files under `folder` that hold the marker, relative to it.
fn marked_files(world: &World, folder: &str) -> Vec<String> {
    let folder = world.path(folder);
    let marked = files_under(&folder).into_iter().filter(|(_, bytes)| is_marked(bytes));
    marked.map(|(path, _)| path.strip_prefix(&folder).unwrap().display().to_string()).collect()
}

/// Writes `./helm`, which is the real one but for noting its arguments and environment in `seen`.
fn watch_helm(world: &World) {
    let helm = world.helm_program();
    let script = format!("#!/bin/sh\n(echo \"$*\"; env) >>seen\nexec {} \"$@\"", helm.display());
    // A child of another test could inherit the open file, which would then be too busy to run.
    let write = ["-c", "printf %s \"$1\" >\"$0\""];
    let mut shell = std::process::Command::new("sh");
    Outcome::of(shell.args(write).arg(world.path("helm")).arg(script)).exits(0);
    std::fs::set_permissions(world.path("helm"), std::fs::Permissions::from_mode(0o755)).unwrap();
    world.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
}
