//! Reads a container's spec: its image, ports, flags and environment variables.

use serde_json::Value;

use super::{items, text};

/// Returns an image's repository and tag.
pub fn image_parts(image: &str) -> (&str, &str) {
    let image = image.split_once('@').map_or(image, |(named, _)| named);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, ""))
}

/// Whether two images are the same program, whatever their registries and versions.
pub fn is_same_program(first: &str, second: &str) -> bool {
    const GENERIC: [&str; 6] = ["controller", "operator", "manager", "server", "agent", "webhook"];
    let [first, second] = [first, second].map(|image| image_parts(image).0.rsplit('/'));
    let mut parts = first.zip(second);
    match parts.next() {
        Some((ours, theirs)) if ours != theirs || ours.is_empty() => false,
        Some((name, _)) if GENERIC.contains(&name) => parts.next().is_none_or(|(a, b)| a == b),
        _ => true,
    }
}

/// Returns the number of a port that is given by number or by name.
pub fn port_number<'a>(containers: &'a [Value], port: &'a Value) -> Option<&'a Value> {
    let mut ports = containers.iter().flat_map(|container| items(&container["ports"]));
    match port {
        Value::String(_) => ports.find(|it| it["name"] == *port).map(|it| &it["containerPort"]),
        number => Some(number),
    }
}

/// Returns the last value of `--NAME=VALUE` or `--NAME VALUE`.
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

/// Returns the value of an environment variable, if the spec gives it literally.
pub fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    items(&container["env"]).iter().rfind(|variable| variable["name"] == name)?["value"].as_str()
}
