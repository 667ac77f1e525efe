//! The README and the docs, held to the program. None of this needs a cluster.

use std::fs;
use std::process::Command;

use super::plan_errors::offline;
use crate::common::outcome::Outcome;
use crate::common::repository_file;

fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(repository_file("docs")).unwrap().map(|page| page.unwrap().path());
    let read =
        |path: std::path::PathBuf| (path.display().to_string(), fs::read_to_string(path).unwrap());
    docs.chain([repository_file("README.md")]).map(read).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let fenced = |(_, text): (String, String)| {
        let blocks = text.split("```").skip(1).step_by(2);
        Vec::from_iter(blocks.filter_map(|block| Some(block.strip_prefix(language)?.to_owned())))
    };
    pages().into_iter().flat_map(fenced).collect()
}

#[test]
fn every_piece_of_yaml_is_valid_in_its_place() {
    const HEAD: &str = "version: 1\nname: p\n";
    const NEEDED: &str = "steps:\n- {id: adopt, approval: {}}\n- {id: settings, approval: {}}\n";
    let examples = blocks("yaml\n");
    assert!(examples.len() > 10);
    for yaml in examples {
        let validate = |plan: String, flags: &str| {
            offline(plan.as_bytes(), &format!("validate plan.yaml {flags}")).exits(0)
        };
        match yaml.split(':').next().unwrap() {
            "version" => validate(yaml, ""),
            "cluster" => validate(format!("{HEAD}{yaml}"), ""),
            "window" => validate(format!("{HEAD}{yaml}{NEEDED}"), ""),
            "vars" => validate(format!("{HEAD}{yaml}{NEEDED}"), "--var dbPassword=hunter2"),
            "- id" => validate(format!("{HEAD}{NEEDED}{yaml}"), ""),
            "ignoreDifferences" => {
                let step = "- id: a\n  argocdHandover:\n    release: r\n    namespace: n\n    ";
                validate(format!("{HEAD}{NEEDED}{step}{}", yaml.replace('\n', "\n    ")), "")
            }
            "parallelism" => offline(yaml.as_bytes(), "status --fleet plan.yaml").exits(0),
            "cilium" => {
                let table = yaml.replace("./charts/billing", ".");
                offline(table.as_bytes(), "scan --known plan.yaml").says("there is no kubeconfig")
            }
            other => panic!("say here how to check an example that starts with `{other}`"),
        };
    }
}

#[test]
fn every_command_has_flags_that_exist() {
    let shown = [blocks("sh\n"), blocks("text\n")].concat().concat();
    let lines = shown.lines().map(|line| line.trim_start_matches("$ "));
    let commands: Vec<_> = lines.filter_map(|line| line.strip_prefix("migrate ")).collect();
    assert!(commands.len() > 10);
    for command in commands {
        let words = command.split(['#', '|']).next().unwrap().replace("\"0 * * * *\"", "@hourly");
        offline(b"", &words).never_says("try '--help'");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (page, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = std::path::Path::new(&page);
            let path = if file.is_empty() { path.to_owned() } else { path.with_file_name(file) };
            let target = fs::read_to_string(path).unwrap_or_else(|_| panic!("{page}: {link}"));
            let is_it = |line: &str| {
                let heading = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
                line.starts_with('#') && heading.replace([':', '\'', ','], "") == anchor
            };
            assert!(anchor.is_empty() || target.lines().any(is_it), "{page}: {link}");
        }
    }
}

#[test]
fn every_field_of_a_plan_is_in_the_reference() {
    let manual: String = pages().into_iter().map(|(_, text)| text).collect();
    let plans = fs::read_to_string(repository_file("docs/plans.md")).unwrap();
    let schema = offline(b"", "schema").json();
    for (name, field) in schema["properties"]["steps"]["items"]["properties"].as_object().unwrap() {
        let Some(fields) = field["properties"].as_object() else {
            assert!(plans.contains(&format!("`{name}`")), "{name}");
            continue;
        };
        let section =
            manual.split("\n## ").find(|it| it.starts_with(&format!("{name}\n"))).expect(name);
        assert!(fields.keys().all(|field| section.contains(&format!("`{field}`"))), "{name}");
    }
}

#[test]
fn every_example_plan_is_valid() {
    let files =
        std::fs::read_dir(repository_file("plans")).unwrap().map(|entry| entry.unwrap().path());
    let plans: Vec<_> = files.filter(|file| file.is_file()).collect();
    assert!(plans.len() >= 2);
    for plan in plans {
        // A plan that has required variables shows them in its opening comment.
        let text = std::fs::read_to_string(&plan).unwrap();
        let comment = text.lines().take_while(|line| line.starts_with('#'));
        let words: Vec<_> = comment.flat_map(str::split_whitespace).collect();
        let vars = words.windows(2).filter(|pair| pair[0] == "--var").flatten();
        let mut validate = Command::new(env!("CARGO_BIN_EXE_migrate"));
        Outcome::of(validate.env_clear().arg("validate").arg(plan).args(vars)).exits(0);
    }
}
