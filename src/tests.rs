//! Keeps the shape that `docs/architecture.md` describes.

use std::path::{Path, PathBuf};

use crate::features::REGISTRY;
use crate::support::files::entries;
use crate::support::text::split_words;

/// A module may import from its own layer's folder, and from the layers after it.
const LAYERS: [&[&str]; 8] = [
    &["cli"],
    &["ops", "scan"],
    &["features"],
    &["engine"],
    &["clients"],
    &["model"],
    &["support"],
    &["error"],
];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Returns each line of the Rust files at a path, with its place.
fn lines_at(path: &Path) -> Vec<(String, String)> {
    if path.is_dir() {
        return entries(path).unwrap().iter().flat_map(|entry| lines_at(entry)).collect();
    }
    let text = if path.extension().is_some_and(|it| it == "rs") {
        std::fs::read_to_string(path).unwrap()
    } else {
        String::new()
    };
    (1..)
        .zip(text.lines())
        .map(|(number, line)| (format!("{}:{number}", path.display()), line.to_owned()))
        .collect()
}

#[test]
fn imports_only_run_downwards() {
    let layer = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let all = entries(&source()).unwrap();
    assert!(all.len() <= 12);
    let mut imports = 0;
    for entry in all {
        let module = entry.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main", "tests"].contains(&module) {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("give `{module}` a layer"));
        for (place, line) in lines_at(&entry) {
            assert!(!line.contains("super::super"), "{place}: start this path at `crate::`");
            for path in line.split("crate::").skip(1) {
                let used = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                assert!(
                    used == module || layer(used) > Some(own),
                    "{place}: {module} may not use `{used}`"
                );
                imports += 1;
            }
        }
    }
    assert!(imports > 500);
}

#[test]
fn the_engine_names_no_feature() {
    let words = [
        "aws auth",
        "ingress",
        "alb",
        "git ops",
        "gitops",
        "argo",
        "argocd",
        "flux",
        "nodes",
        "nodegroup",
        "drain",
        "cordon",
        "spot",
    ];
    let mut lines = lines_at(&source().join("engine"));
    // The fake cluster serves the built-in kinds that the features' tests need.
    lines.retain(|(place, _)| !place.contains("testing/cluster.rs"));
    for (place, line) in lines {
        let spaced = format!(" {} ", split_words(&line).join(" "));
        // The YAML tree has nodes too.
        let is_exempt = |word: &str| word == "nodes" && place.contains("/plan/");
        for word in words.into_iter().filter(|word| !is_exempt(word)) {
            assert!(!spaced.contains(&format!(" {word} ")), "{place} names {word}");
        }
        // A kubeconfig has a field of this name.
        let line = line.replace(r#""exec":"#, "");
        // These are verbs of RBAC and of the preview too.
        for kind in REGISTRY
            .step_kinds()
            .map(|kind| kind.name)
            .filter(|kind| !["patch", "delete", "wait"].contains(kind))
        {
            let is_named = if kind.contains(char::is_uppercase) {
                line.contains(kind)
            } else {
                line.contains(&format!("\"{kind}\""))
                    || ["`", ":"].iter().any(|end| line.contains(&format!("`{kind}{end}")))
            };
            assert!(!is_named, "{place} names the step kind {kind}");
        }
    }
}
