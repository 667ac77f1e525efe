//! `--fleet`, on three control planes.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use crate::common::outcome::{Outcome, each};
use crate::common::proxy::{Fate, signal};
use crate::common::{World, making, private_cluster};
use crate::lab::bucket::Server;

const NAMES: [&str; 3] = ["canary", "east", "west"];

/// The first world's folder has the plan and the fleet file, and its namespace is on every cluster.
fn on_fleet(test: impl FnOnce(&[World; 3])) {
    let cluster = private_cluster();
    let worlds = [World::new(), World::on(&cluster), World::without_nodes()];
    for other in &worlds[1..] {
        other.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": worlds[0].name}}));
    }
    let member = |(name, world): (&&str, &World)| json!({"name": name, "kubeconfig": world.path("kubeconfig"), "vars": {"site": name}});
    let clusters: Value = NAMES.iter().zip(&worlds).map(member).collect();
    std::fs::write(worlds[0].path("fleet.yaml"), json!({"clusters": clusters}).to_string())
        .unwrap();
    let check = "- {id: check, needs: [a], exec: {command: [test, '{{ vars.site }}', '!=', '{{ vars.broken }}'], undo: ['true']}}";
    let step = making("a", "{{ vars.site }}-{{ vars.take }}", "");
    worlds[0].plan(&format!("{step}{check}\nvars: {{site: null, take: 1, broken: none}}"));
    test(&worlds);
}

fn values(worlds: &[World; 3]) -> [Value; 3] {
    let url = worlds[0].url("configmaps/a");
    worlds.each_ref().map(|world| world.find(&url).unwrap_or_default()["data"]["key"].clone())
}

#[test]
fn a_failing_canary_leaves_the_other_two_untouched_and_so_does_its_rollback() {
    on_fleet(|worlds @ [home, east, west]| {
        let fleet = |words: &str| home.migrate(&format!("{words} plan.yaml --fleet fleet.yaml"));
        fleet("plan --detailed-exitcode")
            .exits(2)
            .says("## west, in wave 1")
            .says("changes pending");
        fleet("apply").exits(1).says("pass --yes");
        fleet("apply --yes").exits(0).says("[east] Run 1 is done");
        assert_eq!(values(worlds), ["canary-1", "east-1", "west-1"]);

        let writes = || (east.audited_writes(), west.audited_writes());
        let before = writes();
        fleet("apply --yes --var take=2 --var broken=canary")
            .exits(1)
            .says("a wave before it is not done");
        assert_eq!(values(worlds), ["canary-2", "east-1", "west-1"]);
        let status = fleet("status -o json").exits(0).json();
        let states: Value =
            each(&status["clusters"]).map(|one| one["run"]["status"].clone()).collect();
        assert_eq!(states, json!(["failed", "done", "done"]));

        fleet("rollback --yes").exits(0).says("the change has not reached it");
        assert_eq!(values(worlds), ["canary-1", "east-1", "west-1"]);
        assert_eq!(writes(), before);

        fleet("rollback --yes --member 1:1").exits(0);
        assert_eq!(values(worlds)[2], Value::Null);
    });
}

#[test]
fn a_blocker_anywhere_stops_all_and_rollback_goes_last_wave_first() {
    on_fleet(|worlds @ [home, _, west]| {
        let fleet = |words: &str| home.migrate(&format!("{words} plan.yaml --fleet fleet.yaml"));
        let frozen = json!({"metadata": {"name": "a"}, "immutable": true});
        west.send("POST", &home.url("configmaps"), &frozen);
        fleet("apply --yes").exits(1).says("object.immutable").says("another cluster is blocked");
        assert_eq!(home.audited_writes(), [""; 0]);

        west.send("DELETE", &home.url("configmaps/a"), &Value::Null);
        fleet("apply --yes -o json")
            .exits(0)
            .says(r#""event":"fleetEnded""#)
            .says(r#""member":"east""#);
        // A change that never begins does not hide that one from the rollback.
        let plan = std::fs::read_to_string(home.path("plan.yaml")).unwrap();
        home.write("plan.yaml", &(plan + &super::windows::window(7200, 10800)));
        fleet("apply --yes --var take=2").exits(3);
        let undone = fleet("rollback --yes").exits(0).stdout;
        assert!(undone.rfind("[west]").unwrap() < undone.find("[canary]").unwrap(), "{undone}");
        assert_eq!(values(worlds), [Value::Null, Value::Null, Value::Null]);
    });
}

#[test]
fn its_waves_are_indexed_jobs_that_wait_for_each_other() {
    on_fleet(|[home, ..]| {
        // The fleet file is read for its clusters and for the Secret, and a pipe gives it only once.
        home.shell(&format!("mkfifo {}", home.path("piped.yaml").display())).exits(0);
        let (pipe, fleet) =
            (home.path("piped.yaml"), std::fs::read(home.path("fleet.yaml")).unwrap());
        std::thread::spawn(move || std::fs::write(pipe, fleet).unwrap());
        super::jobs::print(home, "--fleet piped.yaml");
        home.kubectl(&["apply", "--validate=strict", "-f", "job.yaml"]);
        let second = home.get("jobs/migrate-test-wave-1")["spec"].clone();
        assert_eq!(
            (&second["completionMode"], &second["completions"]),
            (&json!("Indexed"), &json!(2))
        );
        let pod = &second["template"]["spec"];
        assert_eq!(
            each(&pod["containers"][0]["args"]).last().unwrap(),
            "--member=1:$(JOB_COMPLETION_INDEX)"
        );
        assert_eq!(pod["initContainers"][0]["args"][3], "migrate-test-wave-0");

        let failing =
            json!({"containers": [{"name": "c", "image": "broken"}], "restartPolicy": "Never"});
        home.send("POST", "jobs", &json!({"metadata": {"name": "failed"}, "spec": {"backoffLimit": 0, "template": {"spec": failing}}}));
        home.migrate("await-job NS failed").exits(1).says("this wave does not start");
        home.kubectl(&["create", "job", "passed", "--image=fine"]);
        home.migrate("await-job NS passed").exits(0);
        home.kubectl(&["delete", "jobs", "--all"]);
    });
}

#[test]
fn mistakes_in_the_file_are_named() {
    let world = World::new();
    world.plan(&making("a", "1", ""));
    for (clusters, words) in [
        ("[]", "has no clusters"),
        ("[{name: a}]", "nothing says where"),
        ("[{name: a, context: x}, {name: a, context: y}]", "listed twice"),
        ("[{name: a, context: x, wave: 1}, {name: b, context: y}]", "has no `wave`"),
        ("[{name: ../a, context: x}]", "is not a name"),
        ("[{name: a, context: NS}, {name: b, kubeconfig: kubeconfig}]", "the same cluster as `a`"),
    ] {
        world.write("fleet.yaml", &format!("clusters: {clusters}"));
        world.migrate("apply plan.yaml --yes --fleet fleet.yaml").exits(1).says(words);
    }
    assert_eq!(world.audited_writes(), [""; 0]);
}

#[test]
fn with_a_bucket_its_state_moves_whole_and_its_jobs_share_no_volume() {
    on_fleet(|worlds @ [home, ..]| {
        let bucket = home.bucket(Server::Moto);
        let elsewhere = |words: &str| {
            home.runner(&bucket).migrate(&format!("{words} plan.yaml --fleet fleet.yaml"))
        };
        home.migrate("apply plan.yaml --fleet fleet.yaml --yes").exits(0);
        home.migrate(&format!("move-state state {}", bucket.url())).exits(0).says("3 runs");
        elsewhere("apply --yes --var take=2").exits(0).says("[west] Run 2 is done");
        // A repeated move must not put the earlier change in the place of this one.
        home.migrate(&format!("move-state state {}", bucket.url())).exits(0);
        elsewhere("status").exits(0).says("run 2 of test");
        let (world, state, rival) = (home.clone(), bucket.clone(), Arc::new(OnceLock::new()));
        let seen = rival.clone();
        home.proxy.once(
            |seen| seen.writes("/leases"),
            move || {
                let apply = world.runner(&state);
                seen.get_or_init(|| {
                    Outcome::of(&mut apply.command("apply plan.yaml --fleet fleet.yaml --yes"))
                        .exits(4)
                        .text()
                });
                Fate::Pass
            },
        );
        elsewhere("rollback --yes --request-timeout 60s").exits(0);
        assert!(rival.get().unwrap().contains("is being written by"));
        assert_eq!(values(worlds), ["canary-1", "east-1", "west-1"]);
        elsewhere("job --secret-out secret.yaml --role-arn arn:aws-cn:iam::1:role/r")
            .exits(0)
            .says("arn:aws-cn:s3:::team-state/")
            .says("-wave-1")
            .never_says("ReadWriteMany");
    });
}

#[test]
fn one_ctrl_c_ends_a_preview() {
    let world = World::new();
    world.write("fleet.yaml", "clusters: [{name: only, context: NS}]").plan(&making("a", "1", ""));
    let (process, waiting) = std::sync::mpsc::channel();
    world.proxy.once(
        |seen| seen.url.contains("dryRun"),
        move || {
            signal(waiting.recv().unwrap(), "INT");
            Fate::Pass
        },
    );
    let running = world.start("apply plan.yaml --fleet fleet.yaml --yes");
    process.send(running.id()).unwrap();
    assert_eq!(world.finish(running).never_says("Pausing").code, None);
}
