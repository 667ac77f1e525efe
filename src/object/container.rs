//! What a container's spec says of the program that it runs.

use serde_json::Value;

use super::{items, text};

/// An image's repository and tag.
pub fn image_parts(image: &str) -> (&str, &str) {
    let image = image.split_once('@').map_or(image, |(named, _)| named);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, ""))
}

/// The last value of `--NAME=VALUE` or `--NAME VALUE`.
pub fn flag<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    let words = items(&container["command"]).iter().chain(items(&container["args"]));
    let words: Vec<_> = words.map(text).collect();
    words.iter().enumerate().rev().find_map(|(at, word)| {
        match word.strip_prefix("--")?.strip_prefix(name)? {
            "" => words.get(at + 1).copied(),
            rest => rest.strip_prefix('='),
        }
    })
}

/// The value of an environment variable, if the spec spells it out.
pub fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    items(&container["env"]).iter().rfind(|variable| variable["name"] == name)?["value"].as_str()
}
