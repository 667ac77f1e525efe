//! What the main commands say on a terminal of 80 columns, pinned as snapshots.
//!
//! `INSTA_UPDATE=always scripts/test cli::output` writes them anew.

use std::process::Command;

use crate::common::outcome::Outcome;
use crate::common::{World, config_map};
use crate::features::objects::web;
use crate::lab::tool;

/// Gives a program a terminal as the stream that is named first, and copies that to stdout.
const TERMINAL: &str = "
import fcntl, os, pty, struct, subprocess, sys, termios
ours, theirs = pty.openpty()
fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack('4H', 24, 80, 0, 0))
child = subprocess.Popen(sys.argv[2:], **{sys.argv[1]: theirs})
os.close(theirs)
try:
    while text := os.read(ours, 4096):
        sys.stdout.buffer.write(text)
except OSError:
    pass
sys.exit(child.wait())
";

/// Progress, which has times in it, stays on stderr.
fn on_terminal(world: &World, args: &str) -> Outcome {
    with_terminal_as("stdout", world, args)
}

fn with_terminal_as(stream: &str, world: &World, args: &str) -> Outcome {
    let migrate = world.migrate_command(args);
    let mut command = Command::new(tool("venv", "python"));
    command.args(["-c", TERMINAL, stream]).arg(migrate.get_program()).args(migrate.get_args());
    command.env_clear().envs(migrate.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let Outcome { code, stdout, stderr } =
        Outcome::of(command.env("TERM", "xterm").current_dir(world.path("")));
    let steady = |text: String| {
        text.replace("\r\n", "\n").replace(&world.proxy.url, "URL").replace(&world.name, "shop1")
    };
    Outcome { code, stdout: steady(stdout), stderr: steady(stderr) }
}

/// The command, all that it says, and its exit code.
#[track_caller]
fn transcript(world: &World, args: &str) -> String {
    let outcome = on_terminal(world, &format!("--no-color {args}")).never_says("\u{1b}");
    for line in outcome.stdout.lines() {
        assert!(line.chars().count() <= 80, "`{args}` is too wide:\n{line}");
    }
    let errors = outcome.stderr.lines().skip_while(|line| !line.starts_with("error"));
    let errors = String::from_iter(errors.map(|line| format!("{line}\n")));
    format!("$ migrate {args}\n{}{errors}[exit {}]\n\n", outcome.stdout, outcome.code.unwrap())
}

#[test]
fn help() {
    let world = World::new();
    let overview = transcript(&world, "--help");
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    for command in
        listed.filter_map(|line| line.split_whitespace().next()).filter(|it| *it != "help")
    {
        assert!(
            transcript(&world, &format!("{command} --help")).ends_with("[exit 0]\n\n"),
            "{command}"
        );
    }
    insta::assert_snapshot!(overview + &transcript(&world, "apply -h"));
}

#[test]
fn mistakes() {
    let world = World::new();
    world.plan("- id: save\n  backup:\n    resorces: [cm]");
    let mut said = transcript(&world, "validate plan.yaml");
    world.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    world.plan("- {id: adopt, helmAdopt: {release: app, namespace: NS, chart: ./chart}}");
    for args in [
        "plan plan.yaml --helm no-helm",
        "plan plan.yaml --kubeconfig none",
        "apply none.yaml",
        "rollback unknown",
        "explain helm.setting-lots",
        "explain blocker[helm.setting-lost:upgrade]",
    ] {
        said += &transcript(&world, args);
    }
    insta::assert_snapshot!(said);
}

#[test]
fn a_run_from_its_preview_to_its_rollback() {
    let world = web();
    let steps = format!(
        "- {{id: settings, manifest: {{objects: [{}]}}}}
- {{id: roll, needs: [settings], configRollout: {{namespace: NS, workloads: [deployment/web]}}}}",
        config_map("web", "{color: blue}"),
    );
    let missing =
        "- {id: tune, patch: {resource: cm, name: gone, namespace: NS, merge: {data: {a: b}}}}";
    world.plan(&format!("{steps}\n{missing}"));
    let mut said = transcript(&world, "plan plan.yaml");
    let coloured = on_terminal(&world, "plan plan.yaml").says("\u{1b}[").stdout;
    assert!(said.contains(&anstream::adapter::strip_str(&coloured).to_string()));

    world.plan(&steps);
    for args in
        ["apply plan.yaml", "apply plan.yaml --yes", "apply plan.yaml", "rollback test --yes"]
    {
        said += &transcript(&world, args);
    }
    insta::assert_snapshot!(said);
}

#[test]
fn long_work_shows_a_bar_with_a_count() {
    let world = World::new();
    let objects = Vec::from_iter((0..20).map(|n| config_map(&format!("c{n}"), "{a: b}")));
    world.plan(&format!("- {{id: all, manifest: {{objects: [{}]}}}}", objects.join(", ")));
    for (command, label) in [("apply", "previewing"), ("rollback", "all")] {
        let shown =
            with_terminal_as("stderr", &world, &format!("{command} plan.yaml --yes --qps 10"))
                .exits(0);
        let is_bar =
            |line: &str| line.contains(label) && line.contains("#-") && line.contains("/20");
        assert!(shown.stdout.split(['\r', '\n']).any(is_bar), "{}", shown.stdout);
    }
}
