//! The plans and the demo that ship with the project.

use std::path::Path;
use std::process::Command;

use crate::lab::demo::Stage;
use crate::lab::tool;
use crate::plan_errors::offline;
use crate::support::outcome::Outcome;
use crate::support::repository_file;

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

#[test]
fn the_demo_tells_its_story_and_the_other_example_runs_on_its_cluster() {
    // A cluster of its own, as in the demo: other tests leave theirs broken for a while.
    let stage = Stage::set();
    let programs = [env!("CARGO_BIN_EXE_migrate").into(), tool("cluster", "helm")];
    let path = programs
        .iter()
        .map(|program| program.parent().unwrap())
        .chain(["/usr/bin", "/bin"].map(Path::new));
    let path = std::env::join_paths(path).unwrap();
    let succeeds = |program: &Path, args: &str| {
        let mut command = Command::new(program);
        command.args(args.split_whitespace()).current_dir(repository_file("")).env_clear();
        command.env("PATH", &path).env("HOME", &stage.cluster.folder);
        command.env("MIGRATE_STATE_DIR", stage.cluster.folder.join("state"));
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        Outcome::of(stage.admit(&mut command)).exits(0)
    };
    succeeds(&repository_file("scripts/demo-story"), "")
        .says("warning[config.stale]")
        .says("blocker[helm.setting-lost]")
        .says("application/argocd/beacon manages")
        .says("have their old UIDs");

    let run = |verb| succeeds(&programs[0], &format!("{verb} plans/reconfigure-beacon.yaml --yes"));
    run("apply");
    run("apply").says("Nothing to do");
    run("rollback");
}

#[test]
fn the_manuals_plan_is_valid_and_every_field_is_in_its_reference() {
    let page =
        |name: &str| std::fs::read_to_string(repository_file(&format!("docs/{name}.md"))).unwrap();
    let plans = page("plans");
    offline(
        plans.split("```").nth(1).unwrap().trim_start_matches("yaml").as_bytes(),
        "validate plan.yaml",
    )
    .exits(0);

    let pages = std::fs::read_dir(repository_file("docs")).unwrap();
    let steps: String =
        pages.map(|page| std::fs::read_to_string(page.unwrap().path()).unwrap()).collect();
    let schema = offline(b"", "schema").json();
    for (name, field) in schema["properties"]["steps"]["items"]["properties"].as_object().unwrap() {
        let Some(fields) = field["properties"].as_object() else {
            assert!(plans.contains(&format!("`{name}`")), "{name}");
            continue;
        };
        let section = steps
            .split("\n## ")
            .find(|section| section.starts_with(&format!("{name}\n")))
            .expect(name);
        assert!(fields.keys().all(|field| section.contains(&format!("`{field}`"))), "{name}");
    }
}
