//! `backup` and `verifyBackup`.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::common::outcome::each;
use crate::common::proxy::Fate;
use crate::common::{World, config_map, private_cluster};
use crate::engine::apply::gate;
use crate::features::objects::{beacon, web};

const SAVE: &str = "- {id: save, backup: {resources: ['*.example.test'], namespace: NS}}\n";

fn saved_files(world: &World) -> Vec<PathBuf> {
    let runs = std::fs::read_dir(world.path("state/backups/test")).into_iter().flatten();
    let files = runs.flat_map(|run| std::fs::read_dir(run.unwrap().path().join("save")).unwrap());
    files.map(|file| file.unwrap().path()).filter(|file| file.is_file()).collect()
}

fn add_beacons(world: &World, names: impl IntoIterator<Item = String>) {
    for name in names {
        world.send("POST", "beacons", &json!({"apiVersion": "example.test/v1", "kind": "Beacon", "metadata": {"name": name}, "spec": {"range": 1}}));
    }
}

#[test]
fn kubectl_can_apply_a_backup_and_gets_the_same_values() {
    let world = World::new();
    let awkward = [
        "on",
        "0644",
        "1e3",
        "1_000",
        "null",
        "a\n\n",
        " x\n--- # uid: y",
        "한글\u{85}\t",
        "2001-01-01",
        "12:30:45",
        "0b11",
        "<<",
    ];
    let data: Value = awkward
        .iter()
        .enumerate()
        .map(|(n, text)| (format!("k{n}"), *text))
        .chain([("on".to_owned(), "y")])
        .collect();
    world.send(
        "POST",
        "configmaps",
        &json!({"metadata": {"name": "c", "labels": {"keep": "yes"}}, "data": data}),
    );
    world
        .plan("- {id: save, backup: {resources: [cm], namespace: NS, selector: keep}}")
        .apply()
        .exits(0)
        .says("1 object saved");

    let folder = saved_files(&world)[0].parent().unwrap().to_owned();
    let folder = folder.to_str().unwrap();
    world.send("DELETE", "configmaps/c", &Value::Null);
    world.kubectl(&["apply", "-f", folder]);
    assert_eq!(world.get("configmaps/c")["data"], data);

    world.send("DELETE", "configmaps/c", &Value::Null);
    world.plan(&format!("- {{id: back, manifest: {{files: ['{folder}']}}}}")).apply().exits(0);
    assert_eq!(world.get("configmaps/c")["data"], data);

    // It holds no UID or version that server-side apply would refuse.
    world.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", folder]);
}

#[test]
fn manifests_mean_what_they_mean_to_kubectl() {
    let world = World::new();
    let open = crate::features::objects::GADGETS.replace(
        "properties: {size: {type: integer}}",
        "x-kubernetes-preserve-unknown-fields: true",
    );
    world.by_hand(&open).await_kind("/apis/NS.test/v1", "gadgets");
    let gadget = |name: &str| {
        format!(
            "apiVersion: NS.test/v1\nkind: Gadget\nmetadata: {{name: {name}}}\n\
                 values: [on, N, 0644, 0o17, 0x1F, 1e3, 1.20, 1.0, 1_000, 012345678901, -0b11, .5, 2001-01-01, 12:30, '1', !!str 2]"
        )
    };
    world.by_hand(&gadget("theirs")).write("ours.yaml", &gadget("ours"));
    world.plan("- {id: a, manifest: {files: [ours.yaml], namespace: NS}}").apply().exits(0);
    let gadgets = world.get("/apis/NS.test/v1/gadgets");
    assert_eq!(gadgets["items"][0]["values"], gadgets["items"][1]["values"]);
    assert_eq!(each(&gadgets["items"][0]["values"]).count(), 16);
}

#[test]
fn pages_are_followed_and_an_expired_listing_starts_over() {
    let world = World::new();
    add_beacons(&world, (0..520).map(|n| format!("b{n}")));
    world.proxy.once(|seen| seen.url.contains("continue="), || Fate::Reply(410, "{}"));
    world.plan(SAVE).apply().exits(0).says("520 objects saved");
    let text = std::fs::read_to_string(&saved_files(&world)[0]).unwrap();
    assert_eq!(text.matches("kind: Beacon").count(), 520);
    assert!(text.lines().last().unwrap().contains("objects=520 sha256="));
}

#[test]
fn a_list_that_fails_is_an_error_and_leaves_no_file() {
    let world = World::new();
    world.plan(SAVE);
    for status in [403, 404] {
        world.proxy.rule(move |seen| {
            if seen.url.contains("/beacons?limit=500") {
                Fate::Reply(status, "{}")
            } else {
                Fate::Pass
            }
        });
        world.apply().exits(1).says("cannot list beacons.example.test");
        assert_eq!(saved_files(&world), [] as [PathBuf; 0]);
    }
    world
        .plan("- {id: save, backup: {resources: ['*.nowhere.test']}}")
        .preview()
        .exits(1)
        .says("backup.nothing-matches");
}

#[test]
fn an_unrelated_broken_api_group_does_not_matter() {
    let cluster = private_cluster();
    let world = World::on(&cluster);
    add_beacons(&world, ["b".to_owned()]);
    let spec = json!({"group": "dead.test", "version": "v1", "service": {"name": "none", "namespace": "NS"},
        "insecureSkipTLSVerify": true, "groupPriorityMinimum": 100, "versionPriority": 1});
    world.send(
        "POST",
        "/apis/apiregistration.k8s.io/v1/apiservices",
        &json!({"metadata": {"name": "v1.dead.test"}, "spec": spec}),
    );
    world.plan("- {id: save, backup: {resources: [things.dead.test]}}");
    crate::lab::eventually(|| {
        Some(world.preview().exits(1).text())
            .filter(|text| text.contains("is not answering"))
            .ok_or("not broken yet".to_owned())
    });

    world
        .plan("- {id: save, backup: {resources: ['*.example.test', secrets], namespace: NS}}")
        .apply()
        .exits(0)
        .says("1 object saved");
    world.send("DELETE", "/apis/apiregistration.k8s.io/v1/apiservices/v1.dead.test", &Value::Null);
}

#[test]
fn verification_names_each_loss_and_a_resume_keeps_the_first_backup() {
    let world = web();
    add_beacons(&world, ["gone", "replaced", "changed", "busy"].map(str::to_owned));
    let rest = |gate: String| gate + "- {id: check, needs: [gate], verifyBackup: {backup: save}}";
    world.plan(&(SAVE.to_owned() + &rest(gate("needs: [save], timeout: 1s")))).apply().exits(1);

    for gone in ["beacons/gone", "beacons/replaced", "configmaps/web"] {
        world.send("DELETE", gone, &Value::Null);
    }
    add_beacons(&world, ["replaced", "added"].map(str::to_owned));
    world
        .edit("beacons/changed", &json!({"spec": {"range": 2}}))
        .edit("beacons/busy/status", &json!({"status": {"phase": "busy"}}));
    let preview = world.migrate("plan plan.yaml -o json").exits(1).json();
    let mut found: Vec<_> = each(&preview["steps"][2]["findings"])
        .map(|finding| finding["accept"].as_str().unwrap())
        .collect();
    found.sort_unstable();
    assert_eq!(
        found,
        [
            "backup.changed:beacon/NS/changed",
            "backup.missing:beacon/NS/gone",
            "backup.replaced:beacon/NS/replaced"
        ]
    );

    // An edit of the backup step must not replace the run's first copy with a later one.
    world
        .plan(&(SAVE.replace("'*.example.test'", "beacons") + &rest(gate("needs: [save]"))))
        .apply()
        .exits(1)
        .says("beacon/NS/gone");
    let file = &saved_files(&world)[0];
    std::fs::write(file, std::fs::read_to_string(file).unwrap().replace("range: 1", "range: 2"))
        .unwrap();
    world.apply().exits(1).says("is damaged");
}

#[test]
fn a_loss_that_the_plan_itself_would_cause_is_foreseen() {
    let world = World::new();
    world.by_hand(&format!("---\n{}\n---\n{}", beacon("b", "{range: 1}"), config_map("c", "{}")));
    let drop = "- {id: drop, needs: [save], delete: {resource: bcn, name: b, namespace: NS}}\n";
    world.plan(&format!(
        "{SAVE}{drop}- {{id: check, needs: [drop], verifyBackup: {{backup: save}}}}"
    ));
    world.apply().exits(1).says("blocker[backup.missing]");
    assert_eq!(world.audited_writes(), [""; 0]);
}

#[test]
fn a_plan_that_saves_a_kind_and_then_removes_it_can_be_applied_again() {
    let world = World::new();
    world.by_hand(crate::features::objects::GADGETS).await_kind("/apis/NS.test/v1", "gadgets");
    world.plan("- {id: save, backup: {resources: [gadgets.NS.test]}}\n- {id: drop, needs: [save], delete: {resource: crd, name: gadgets.NS.test}}");
    world.migrate("apply plan.yaml --yes --allow-irreversible drop").exits(0);
    world.without_changes(|| world.apply().exits(0));
}
