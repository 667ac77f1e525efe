//! `approval` and `migrate approve`.

use serde_json::{Value, json};

use crate::common::harness::{Commands, Scenario};
use crate::common::outcome::Outcome;
use crate::common::{World, config_map, deployment, making};
use crate::lab::http::{reply, serve};

fn gated(world: &World, value: &str) {
    let gate = "- {id: gate, needs: [before], approval: {message: Look at the dashboards.}}\n";
    world.plan(
        &[&making("before", "1", ""), gate, &making("after", value, "needs: [gate]")].concat(),
    );
}

/// Approves when the run pauses, and runs it again.
struct Approving;

impl Commands for Approving {
    fn suits_a_job(&self) -> bool {
        false
    }

    fn apply(&self, world: &World) -> Outcome {
        let first = world.apply();
        if first.code != Some(3) {
            return first;
        }
        assert_eq!(world.find("configmaps/after"), None);
        let approval = world.migrate("approve plan.yaml gate");
        if approval.code == Some(0) { world.apply() } else { approval }
    }
}

#[test]
fn keeps_every_promise() {
    let setup = || {
        let world = World::new();
        gated(&world, "1");
        world
    };
    let check = |world: &World| {
        assert_eq!(world.get("configmaps/after")["data"]["key"], "1");
        world.migrate("status plan.yaml").says("approved by NS");
    };
    Scenario { setup: &setup, check: &check, keeps_uids: true }.prove_with(&[&Approving]);
}

#[test]
fn it_pauses_until_approved_from_anywhere_and_records_who_did() {
    let world = World::new();
    gated(&world, "1");
    world.preview().exits(0).says("pause: Look at the dashboards").says("+ configmap/NS/after");
    world.apply().exits(3).says("migrate approve plan.yaml --lock-namespace NS gate");
    assert!(world.find("configmaps/before").is_some() && world.find("configmaps/after").is_none());

    // From a machine that cannot see the run's state, as when that is in a Job's volume.
    world.migrate("approve plan.yaml gate --state-dir elsewhere").exits(0).says("covers after");
    world.apply().exits(0).says("approved by NS (");
    world.migrate("status plan.yaml").says("approved by NS");
    world.without_changes(|| world.apply().exits(0).says("Nothing to do"));

    world.rollback().exits(0);
    world.apply().exits(3).says("rolled back since");
    world.migrate("prune --keep 1").exits(0);
    world.apply().exits(3).says("rolled back since");
}

#[test]
fn an_edit_to_what_it_gates_voids_it() {
    let world = World::new();
    gated(&world, "1");
    world.migrate("approve plan.yaml gate").exits(0);
    gated(&world, "2");
    world.apply().exits(3).says("the plan has changed since NS");
    assert_eq!(world.find("configmaps/after"), None);
    world.migrate("approve plan.yaml after").exits(1).says("whose kind is `manifest`");
    world.migrate("approve plan.yaml gat").exits(1).says("did you mean `gate`?");
}

#[test]
fn a_blocker_behind_it_stops_the_steps_before_it() {
    let world = World::new();
    let patch = "- {id: p, needs: [gate], patch: {resource: cm, name: none, namespace: NS, merge: {data: {a: b}}}}";
    world.plan(
        &[&making("before", "1", ""), "- {id: gate, needs: [before], approval: {}}\n", patch]
            .concat(),
    );
    world.without_changes(|| world.apply().exits(1).says("blocker[object.missing]"));
}

const GATE: &str = "- {id: gate, approval: {}}\n";

/// Approves the plan and saves its preview. After `edit`, neither lets anything be changed.
#[track_caller]
fn refuses(world: &World, edit: impl FnOnce(), code: i32, words: &str) {
    world.migrate("approve plan.yaml gate --state-dir elsewhere").exits(0);
    world.migrate("plan plan.yaml --out saved.json").exits(0).never_says("pause");
    edit();
    world.without_changes(|| {
        world
            .migrate("apply plan.yaml --yes --expect saved.json")
            .exits(1)
            .says("nothing was changed");
        world.apply().exits(code).says(words);
    });
}

#[test]
fn an_edited_script_is_refused_wherever_the_command_names_it() {
    for (command, file) in [
        ("command: [sh, run.sh]", "run.sh"),
        ("command: [sh, -c, 'cat lib/a.sql | sh run.sh >>log']", "lib/a.sql"),
        ("command: [sh, run.sh, ./lib]", "lib/new.sql"),
        ("command: [sh, -c, 'sh run.sh && cd lib && cat a.sql']", "lib/a.sql"),
        ("command: [sh, -c, 'sh run.sh lib/*.sql']", "lib/new.sql"),
        ("command: [sh, run.sh], unless: [sh, check.sh]", "check.sh"),
    ] {
        let world = World::new();
        world.write("run.sh", "touch ran").write("lib/a.sql", "a").write("check.sh", "test -e ran");
        world.plan(&format!(
            "{GATE}- {{id: run, needs: [gate], exec: {{{command}, undo: ['true']}}}}"
        ));
        refuses(
            &world,
            || {
                let text = std::fs::read_to_string(world.path(file)).unwrap_or_default();
                world.write(file, &format!("{text} # Edited."));
            },
            3,
            "`run` has another version of",
        );
        assert!(!world.path("ran").exists());
        world.migrate("approve plan.yaml gate").exits(0).says("run `sh");
        world.apply().exits(0);
        assert!(world.path("ran").exists());
        world.apply().exits(0);
    }
}

#[test]
fn a_step_that_is_taken_from_behind_its_gate_is_refused() {
    let world = World::new();
    for edited in [GATE, "", "- {id: gate, when: false, approval: {}}\n"] {
        world.plan(&(GATE.to_owned() + &making("a", "1", "needs: [gate]")));
        refuses(
            &world,
            || {
                world.plan(&(edited.to_owned() + &making("a", "1", "")));
            },
            1,
            "blocker[approval.bypassed]",
        );
    }
    world
        .plan(&(GATE.to_owned() + &making("a", "1", "")))
        .migrate("approve plan.yaml gate")
        .exits(0);
    world.apply().exits(0);
}

#[test]
fn another_order_behind_the_gate_is_refused() {
    let world = World::new();
    let plan = |needs| {
        world.plan(&[GATE, &making("a", "1", "needs: [gate]"), &making("b", "1", needs)].concat());
    };
    plan("needs: [a]");
    refuses(&world, || plan("needs: [gate]"), 3, "`b` has other fields");
}

#[test]
fn another_object_of_the_same_name_is_not_deleted() {
    let world = World::new();
    let make = || drop(world.send("POST", "configmaps", &json!({"metadata": {"name": "old"}})));
    let remake = || {
        world.send("DELETE", "configmaps/old", &Value::Null);
        make();
    };
    make();
    world.plan(&format!(
        "{GATE}- {{id: drop, needs: [gate], delete: {{resource: cm, name: old, namespace: NS}}}}"
    ));
    refuses(&world, remake, 3, "would delete a configmap/NS/old that was not shown");
}

#[test]
fn an_object_that_is_made_anew_during_the_run_is_not_deleted() {
    let world = World::new();
    let script = "kubectl -n NS delete cm old && kubectl -n NS create cm old";
    world.send("POST", "configmaps", &json!({"metadata": {"name": "old"}}));
    world.plan(&format!(
        "- {{id: swap, exec: {{command: [sh, -c, '{script}'], undo: ['true']}}}}
- {{id: drop, needs: [swap], delete: {{resource: cm, name: old, namespace: NS}}}}"
    ));
    world.apply().exits(1).says("has been made anew since the preview");
    assert!(world.find("configmaps/old").is_some());
}

#[test]
fn what_the_plan_makes_and_deletes_is_covered_before_it_exists() {
    let world = World::new();
    let rest = "- {id: gate, needs: [a], approval: {}}
- {id: drop, needs: [gate], delete: {resource: cm, name: a, namespace: NS}}";
    world.plan(&(making("a", "1", "") + rest)).migrate("approve plan.yaml gate").exits(0);
    world.migrate("apply plan.yaml --yes --target a").exits(0);
    world.apply().exits(0);
    assert_eq!(world.find("configmaps/a"), None);
}

const CHART: &str = r#"
{{- $ca := genCA "ca" 1 }}
apiVersion: v1
kind: Secret
metadata: {name: tls}
data: {crt: {{ $ca.Cert | b64enc }}, key: {{ $ca.Key | b64enc }} }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: made, annotations: {sum: {{ $ca.Cert | sha256sum | quote }}, at: {{ now | unixEpoch | quote }} } }
data: {seen: {{ SEEN | quote }} }
"#;
const LOOKUP: &str = r#"dig "data" "a" "" (lookup "v1" "ConfigMap" "NS" "source")"#;

fn adoption(seen: &str, chart: &str) -> World {
    let world = World::new();
    world.send("POST", "configmaps", &json!({"metadata": {"name": "source"}, "data": {"a": "1"}}));
    world.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    world.write("chart/templates/all.yaml", &CHART.replace("SEEN", seen));
    world.plan(&format!(
        "{GATE}- {{id: adopt, needs: [gate], helmAdopt: {{release: c, namespace: NS, {chart}}}}}"
    ));
    world
}

#[test]
fn a_chart_that_makes_up_a_certificate_passes_unchanged() {
    for seen in ["1", LOOKUP] {
        let world = adoption(seen, "chart: ./chart");
        world.migrate("approve plan.yaml gate").exits(0);
        world.migrate("plan plan.yaml --out saved.json").exits(0);
        world.migrate("apply plan.yaml --yes --expect saved.json").exits(0);
        assert_eq!(world.get("configmaps/made")["data"]["seen"], "1");
        world.apply().exits(0).says("Nothing to do");
    }
}

#[test]
fn another_new_value_is_refused() {
    let world = adoption(LOOKUP, "chart: ./chart");
    refuses(
        &world,
        || {
            world.edit("configmaps/source", &json!({"data": {"a": "2"}}));
        },
        3,
        "`adopt` would write other values",
    );
}

#[test]
fn a_newer_unpinned_chart_is_refused() {
    let files = tempfile::tempdir().unwrap();
    let folder = files.path().to_owned();
    let (repo, _server) = serve(move |request| {
        let file = std::fs::read(folder.join(&request.uri().path()[1..]));
        async move { Ok(reply(200, "application/octet-stream", &file.unwrap_or_default())) }
    });
    let world = adoption("1", &format!("chart: c, repo: '{repo}'"));
    let publish = |version| {
        let folder = files.path().display();
        Outcome::of(
            std::process::Command::new(world.helm_program())
                .arg("package")
                .arg(world.path("chart"))
                .args(["--version", version, "-d"])
                .arg(files.path()),
        )
        .exits(0);
        world.helm(&format!("repo index {folder}")).exits(0);
    };
    publish("1.0.0");
    refuses(&world, || publish("1.1.0"), 3, "has another version of the chart c");
}

#[test]
fn a_new_approval_binds_a_step_that_was_done_before() {
    let world = World::new();
    let config = |value: &str| json!({"data": {"a": value}});
    world.by_hand(&config_map("web", "{a: '1'}")).by_hand(&deployment("web", "web")).settle();
    world.plan(&format!("{GATE}- {{id: roll, needs: [gate], configRollout: {{namespace: NS, workloads: [deployment/web]}}}}"));
    world.migrate("approve plan.yaml gate").exits(0);
    world.apply().exits(0);
    world.edit("configmaps/web", &config("2"));
    world.migrate("approve plan.yaml gate").exits(0);
    world.edit("configmaps/web", &config("3"));
    world.without_changes(|| world.apply().exits(3).says("`roll` would write other values"));
}

#[test]
fn a_saved_preview_still_holds_when_the_run_resumes_after_its_gate() {
    let world = World::new();
    let steps = "- {id: save, backup: {namespace: NS, resources: [cm]}}
- {id: gate, needs: [before, save], approval: {}}
- {id: drop, needs: [gate], delete: {resource: cm, name: before, namespace: NS}}\n";
    let plan = |value| world.plan(&[&making("before", value, ""), steps].concat());
    let apply = || world.migrate("apply plan.yaml --yes --expect saved.json");
    plan("1").migrate("plan plan.yaml --out saved.json").exits(0);
    apply().exits(3);
    world.migrate("approve plan.yaml gate").exits(0);
    plan("2");
    apply().exits(1).says("the plan has changed for `before`");
    plan("1");
    apply().exits(0);
    assert_eq!(world.find("configmaps/before"), None);
}
