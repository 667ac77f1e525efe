//! Keeps secrets out of what `migrate job` prints.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use serde_json::Value;

use crate::error::{Error, IoContext, Result};
use crate::model::object::text;
use crate::support::secrets::mask;
use crate::support::yaml;

const HEADING: &str =
    "# Written by `migrate job`. It holds the plan, its files and its variables.\n";

/// Returns the objects that may be printed. With a `path`, the Secret is written there instead.
pub fn write_secret_separately(mut objects: Vec<Value>, path: Option<&Path>) -> Result<Vec<Value>> {
    let is_secret = |object: &mut Value| object["kind"] == "Secret";
    let secret = objects.extract_if(.., is_secret).next();
    if let Some(object) = objects.iter().find(|object| mask::json(object) != **object) {
        return Err(Error::new(format!(
            "the {} that it would print holds a secret",
            text(&object["kind"])
        ))
        .hint("keep its value out of flags, and out of the names of objects"));
    }
    if let Some((path, secret)) = path.zip(secret) {
        save(path, &(HEADING.to_owned() + &yaml::to_string(&secret)?))?;
    }
    Ok(objects)
}

/// Writes the file directly and not by a rename, since `path` may be a pipe.
fn save(path: &Path, text: &str) -> Result<()> {
    if path.is_file() {
        let earlier = std::fs::read(path).doing("read", path)?;
        if !earlier.is_empty() && !earlier.starts_with(HEADING.as_bytes()) {
            return Err(Error::new(format!("{} exists, and would be overwritten", path.display()))
                .hint("name a new file"));
        }
        std::fs::set_permissions(path, Permissions::from_mode(0o600)).doing("write", path)?;
    }
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes())).doing("write", path)
}
