//! The plans and the demo that ship with the project.

use std::path::Path;
use std::process::Command;

use crate::common::outcome::Outcome;
use crate::common::repository_file;
use crate::lab::aws::playground::Playground;
use crate::lab::demo::Stage;
use crate::lab::{Cluster, tool};

#[test]
fn the_demo_tells_its_story_and_the_other_examples_run_on_its_cluster() {
    // A cluster of its own, as in the demo: other tests leave theirs broken for a while.
    let stage = Stage::on(Cluster::awaiting_nodes());
    let playground = Playground::beside(&stage.cluster);
    let programs = [env!("CARGO_BIN_EXE_migrate").into(), tool("cluster", "helm")];
    let path = programs
        .iter()
        .map(|program| program.parent().unwrap())
        .chain(["/usr/bin", "/bin"].map(Path::new));
    let path = std::env::join_paths(path).unwrap();
    let start = |program: &Path, args: &str| {
        let mut command = Command::new(program);
        command.args(args.split_whitespace()).current_dir(repository_file("")).env_clear();
        command.env("PATH", &path).env("HOME", &stage.cluster.folder);
        command.env("MIGRATE_STATE_DIR", stage.cluster.folder.join("state"));
        playground.admit(&mut command);
        Outcome::of(stage.admit(&mut command))
    };
    start(&repository_file("scripts/demo-story"), "")
        .exits(0)
        .says("warning[config.stale]")
        .says("blocker[helm.setting-lost]")
        .says("application/argocd/beacon manages")
        .says("interrupted")
        .says("This resumes run 1")
        .says("Nothing to do")
        .says("have their old UIDs");
    let report = std::fs::read_to_string(stage.cluster.folder.join("report.html")).unwrap();
    assert!(report.contains("spotConversion"));

    let migrate = |args: &str| start(&programs[0], args);
    let tutorial = std::fs::read_to_string(repository_file("docs/first-migration.md")).unwrap();
    let drafts = format!("--draft {}/drafts", stage.cluster.folder.display());
    for line in tutorial.lines().filter_map(|line| line.strip_prefix("migrate ")) {
        match line.split(' ').next().unwrap() {
            "plan" => migrate(line).exits(1).says("blocker[helm.setting-lost]"),
            "apply" | "rollback" if !line.ends_with("--dry-run") => {
                migrate(&format!("{line} --yes")).exits(0).says("release.v1.beacon")
            }
            _ => migrate(&line.replace("--draft drafts", &drafts)).exits(0),
        };
    }

    let run = |verb| migrate(&format!("{verb} plans/reconfigure-beacon.yaml --yes")).exits(0);
    run("apply");
    run("apply").says("Nothing to do");
    run("rollback");
}
