//! Odd names stay inside the state directory, behind Helm's `--`, and harmless on a terminal.

use serde_json::json;

use super::{files_under, watch_helm};
use crate::common::outcome::Outcome;
use crate::common::{World, config_map};
use crate::offline::plan_errors::offline;

/// Clears the screen in seven bits and in eight, rings, returns, and turns the text around.
const CODES: &str = "\u{1b}[2J\u{9b}2J\u{7}\r\u{7f}\u{202e}";

#[track_caller]
fn assert_harmless(outcome: &Outcome) {
    let text = outcome.text();
    let steers = |c: &char| CODES.contains(*c) && !c.is_ascii_graphic();
    let mut pieces = text.split("\u{1b}[").skip(1);
    let is_style =
        |piece: &str| piece.trim_start_matches(|c| "0123456789;".contains(c)).starts_with('m');
    assert!(pieces.all(is_style), "{text:?}");
    assert_eq!(text.replace("\u{1b}[", "").chars().find(steers), None, "{text:?}");
}

#[test]
fn step_names_cannot_leave_the_state_directory() {
    let world = World::new();
    let outside = world.path("outside").display().to_string();
    let keys = json!([
        "../../../../up",
        "x/../../../../up",
        outside,
        "..",
        "a/b",
        "a_b",
        "한".repeat(200)
    ]);
    world.plan(&format!(
        "- {{id: save, forEach: {keys}, backup: {{resources: [cm], namespace: NS}}}}
- {{id: run, forEach: {keys}, exec: {{command: [echo, hello], undo: ['true']}}}}"
    ));
    let before = files_under(&world.path("")).len();
    world.apply().exits(0);
    assert_eq!(
        files_under(&world.path("")).len(),
        before
            + ["state", ".config"]
                .map(|it| files_under(&world.path(it)).len())
                .iter()
                .sum::<usize>()
    );
    for folder in ["state/backups/test", "state/logs/test"] {
        assert_eq!(files_under(&world.path(folder)).len(), 7, "one for each key");
    }

    world.write("fleet.yaml", "clusters: [{name: ../up, context: x}]");
    world.migrate("apply plan.yaml --yes --fleet fleet.yaml").exits(1).says("is not a name");
    for (name, id) in [("../up", "a"), ("..", "a"), ("p", "../up"), ("p", "/up")] {
        let plan = json!({"version": 1, "name": name, "steps": [{"id": id, "backup": {"resources": ["cm"]}}]});
        offline(plan.to_string().as_bytes(), "validate plan.yaml").exits(1).says("is not a name");
    }
}

#[test]
fn no_field_becomes_a_flag_of_helm() {
    let world = World::new();
    watch_helm(&world);
    let (repo, _server) =
        crate::lab::http::serve(async |_| Ok(crate::lab::http::reply(404, "text/plain", b"")));
    let preview = |field: &str| {
        let mut spec = json!({"release": "c", "namespace": "NS", "chart": "c", "repo": repo});
        spec[field] = "--debug".into();
        world
            .plan(&format!("- {{id: a, helmAdopt: {spec}}}"))
            .migrate("plan plan.yaml --helm ./helm")
    };
    preview("release").exits(1).says("is not a release name");
    preview("namespace").exits(1).says("is not a Kubernetes name");
    preview("repo").exits(1).says("is not a URL");
    preview("chart").exits(1);
    preview("version").exits(1);

    world.write("--debug/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    world.write("--debug/templates/c.yaml", &config_map("c", "{a: b}"));
    world.plan("- {id: a, helmAdopt: {release: c, namespace: NS, chart: --debug}}");
    world.migrate("apply plan.yaml --yes --helm ./helm").exits(0);

    let seen = std::fs::read_to_string(world.path("seen")).unwrap();
    assert!(seen.contains(" -- --debug") && seen.contains("--version=--debug"), "{seen}");
    let mut flags = seen.lines().flat_map(|line| line.split(' ').take_while(|word| *word != "--"));
    assert!(flags.all(|flag| flag != "--debug"), "{seen}");
}

#[test]
fn escape_codes_from_a_cluster_a_plan_or_a_command_are_spelled_out() {
    let world = World::new();
    let roles = "/apis/rbac.authorization.k8s.io/v1/namespaces/NS/roles";
    let name = format!("role{CODES}");
    let metadata = json!({"name": name, "labels": {"odd": "yes"}, "annotations": {"note": CODES}});
    world.send("POST", roles, &json!({"metadata": metadata}));
    let quoted = r#""\e[2J\x9b2J\a\r\x7f\u202e""#;
    world.plan(&format!(
        "- {{id: save, backup: {{resources: [roles], namespace: NS}}}}
- {{id: drop, needs: [save], delete: {{resource: roles, namespace: NS, selector: odd}}}}
- {{id: say, needs: [drop], forEach: [\"\\u202e\"], exec: {{command: [echo, {quoted}], undo: ['true']}}}}
- {{id: gate, needs: [say], approval: {{message: {quoted}}}}}
description: {quoted}"
    ));
    // Without colours, escape codes are stripped on the way out, which would hide a fault.
    let run = |args: &str| Outcome::of(world.migrate_command(args).env("CLICOLOR_FORCE", "1"));
    run("plan plan.yaml").exits(0).says(r"role\u{1b}[2J\u{9b}2J").says("\u{1b}[1m");
    assert_harmless(&run("plan plan.yaml -o markdown").exits(0));
    for (command, code) in [
        ("graph plan.yaml", 0),
        ("plan plan.yaml", 0),
        ("apply plan.yaml --yes", 3),
        ("status test", 0),
        ("report", 0),
        ("restore state/backups --dry-run", 1),
        ("rollback test --dry-run", 0),
    ] {
        for format in ["text", "json"] {
            assert_harmless(&run(&format!("{command} -vv -o {format}")).exits(code));
        }
    }
    let description = run("plan plan.yaml -o json").json()["description"].clone();
    assert_eq!(description, CODES, "JSON still says the same");
    assert_harmless(&run("rollback test --yes -vv").exits(0));

    world.plan(&format!("- {{id: a, nedes: []}} # {}", CODES.replace('\r', "")));
    assert_harmless(&run("validate plan.yaml").exits(1));
}
