//! An adoption that fails deletes nothing.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{adopt, beacon, release_status};
use crate::common::proxy::Fate;
use crate::common::snapshot::Snapshot;
use crate::common::{Helm, World, on_both_helms};
use crate::lab::eventually;

const REFUSAL: &str =
    r#"{"kind":"Status","apiVersion":"v1","status":"Failure","code":403,"message":"not today"}"#;

fn assert_nothing_deleted(world: &World) {
    let mut deletes = world.audited_writes();
    deletes.retain(|write| write.starts_with("\"delete") && !write.contains("sh.helm.release"));
    assert_eq!(deletes, [""; 0]);
}

/// A Helm that runs a shell command after each install.
fn wrap_helm(world: &World, afterwards: &str) {
    let script = format!(
        "#!/bin/sh\n'{}' \"$@\" || exit\n[ \"$1\" != install ] || {afterwards}\n",
        world.helm_program().display()
    );
    world.write("wrapped", &script);
    std::fs::set_permissions(world.path("wrapped"), std::fs::Permissions::from_mode(0o755))
        .unwrap();
}

on_both_helms! {
    fn success_is_not_believed_when_an_object_is_not_as_rendered(helm) {
        let world = beacon(helm);
        adopt(&world, "accept: [helm.setting-lost]", "values: {range: 6}");
        wrap_helm(&world, r#"kubectl -n NS patch beacon main --type=merge -p '{"spec":{"range":5}}'"#);
        let mut apply = world.migrate_command("apply plan.yaml --yes --helm ./wrapped");
        apply.env("PATH", crate::lab::tool("cluster", "kubectl").parent().unwrap());
        let outcome = world.finish(apply.spawn().unwrap());
        outcome.exits(1).says("beacon/NS/main#spec.range does not hold the value that was just written; it is set by kubectl-patch");
    }

    fn new_pods_get_the_new_configuration_though_helms_write_to_it_fails(helm) {
        let world = beacon(helm);
        adopt(&world, "accept: [helm.setting-lost]", "values: {image: 'beacon:2', logLevel: warn}");
        world.proxy.once(|seen| seen.from_helm && seen.writes("/configmaps/beacon"), || Fate::Reply(403, "no"));
        world.apply().exits(1);
        world.settle().apply().exits(0);
        let pods = world.settle().get("pods");
        assert_eq!(pods.to_string().matches("warn").count(), 2, "{pods}");
        let owners = world.get("configmaps/beacon")["metadata"]["managedFields"].to_string();
        assert!(!owners.contains("migrate/"), "{owners}");
    }

    fn a_rollout_that_never_ends_leaves_everything_and_can_be_mended_or_undone(helm) {
        let world = beacon(helm);
        let before = Snapshot::of(&world);
        adopt(&world, "timeout: 12s, accept: [helm.setting-lost]", "values: {image: broken}");
        world.apply().exits(1).says("ImagePullBackOff").says("To resume:").says("To roll back: migrate rollback plan.yaml");
        assert_nothing_deleted(&world);

        adopt(&world, "", "");
        world.apply().exits(0).says("This resumes run 1");
        assert_nothing_deleted(&world);
        world.rollback().exits(0);
        before.assert_same(&Snapshot::of(&world), "after rollback");
    }

    fn an_immutable_selector_is_named_before_anything_is_written(helm) {
        let world = beacon(helm);
        let template = std::fs::read_to_string(world.path("chart/templates/beacon.yaml")).unwrap();
        world.write("chart/templates/beacon.yaml", &template.replace("abels: {app: beacon}", "abels: {app: beacon, instance: a}"));
        world.apply().exits(1).says("blocker[object.immutable]").says("deployment/NS/beacon#spec.selector");
        assert_eq!(world.audited_writes(), [""; 0]);
    }

    fn its_own_pending_release_is_recovered_and_helm_dies_with_it(helm) {
        let world = beacon(helm);
        world.write("chart/templates/random.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: random}\nstringData: {a: {{ randAlpha 9 }}}");
        let before = Snapshot::of(&world);
        world.proxy.once(|seen| seen.from_helm && seen.writes("/secrets/sh.helm"), || Fate::KillBefore);
        assert_eq!(world.apply().code, None);
        assert_eq!(release_status(&world), Some(json!("pending-install")));
        eventually(|| processes_in(&world).map_or(Ok(()), Err));

        world.apply().exits(0);
        assert_eq!(release_status(&world), Some(json!("deployed")));
        assert_nothing_deleted(&world);
        world.rollback().exits(0);
        before.assert_same(&Snapshot::of(&world), "after rollback");
    }

    fn a_failed_release_of_its_own_is_retried(helm) {
        let world = beacon(helm);
        adopt(&world, "retries: 1", "");
        world.proxy.once(|seen| seen.from_helm && seen.writes("/deployments/"), || Fate::Reply(403, REFUSAL));
        world.apply().exits(0).says("not today").says("trying again");
        assert_eq!(release_status(&world), Some(json!("deployed")));
        assert_nothing_deleted(&world);
    }

    fn objects_are_restored_even_if_someone_deleted_the_stuck_record(helm) {
        let world = beacon(helm);
        let before = Snapshot::of(&world);
        world.proxy.once(|seen| seen.from_helm && seen.writes("/secrets/sh.helm"), || Fate::KillBefore);
        assert_eq!(world.apply().code, None);
        world.send("DELETE", "secrets/sh.helm.release.v1.beacon.v1", &json!(null));
        world.rollback().exits(0);
        before.assert_same(&Snapshot::of(&world), "after rollback");
    }

    fn a_secret_written_as_string_data_is_restored_run_by_run(helm) {
        let world = beacon(helm);
        world.kubectl(&["create", "secret", "generic", "s", "--from-literal=pw=first"]);
        world.write("chart/templates/s.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  pw: {{ .Values.password }}");
        let before = Snapshot::of(&world);
        for password in ["one", "two"] {
            adopt(&world, "accept: [helm.setting-lost]", &format!("values: {{password: {password}}}"));
            world.apply().exits(0);
        }
        world.rollback().exits(0);
        assert_eq!(world.get("secrets/s")["data"]["pw"], "b25l");
        world.migrate("rollback plan.yaml --yes --run 1").exits(0);
        before.assert_same(&Snapshot::of(&world), "after both");

        adopt(&world, "", "values: {password: '*hunter2'}");
        world.preview().exits(1).says("could not render").never_says("hunter2");
    }

    fn other_peoples_releases_are_left_alone(helm) {
        let world = beacon(helm);
        world.helm("install beacon ./chart --take-ownership --skip-crds").exits(0);
        world.without_changes(|| world.apply().exits(0).says("Nothing to do"));
        adopt(&world, "", "values: {range: 1}");
        world.apply().exits(1).says("helm.release-exists");
        for status in ["pending-install", "failed"] {
            world.edit("secrets/sh.helm.release.v1.beacon.v1", &json!({"metadata": {"labels": {"status": status}}}));
            world.apply().exits(1).says("helm.release-busy").never_says("accept:");
        }
        world.plan("- {id: adopt, helmAdopt: {release: thief, namespace: NS, chart: ./chart}}");
        world.apply().exits(1).says("helm.other-release");
        assert_eq!(world.audited_writes(), [""; 0]);
    }
}

/// A process that is running in the world's folder, if there is one.
fn processes_in(world: &World) -> Option<String> {
    let listing = std::process::Command::new("ps")
        .args(["-A", "-ww", "-o", "args"])
        .output()
        .expect("this test needs `ps`");
    let chart = world.path("chart").canonicalize().unwrap();
    String::from_utf8_lossy(&listing.stdout)
        .lines()
        .find(|line| line.contains(chart.to_str().unwrap()))
        .map(str::to_owned)
}

#[test]
fn a_hanging_helm_does_not_outlive_a_killed_migrate() {
    let world = beacon(Helm::V4);
    world
        .proxy
        .rule(|seen| if seen.from_helm && seen.write.is_some() { Fate::Hang } else { Fate::Pass });
    let mut apply = world.start("apply plan.yaml --yes");
    eventually(|| {
        processes_in(&world)
            .filter(|line| line.contains(" install "))
            .ok_or("no Helm yet".to_owned())
    });
    apply.kill().unwrap();
    world.finish(apply);
    eventually(|| processes_in(&world).map_or(Ok(()), Err));
}

#[test]
fn a_missing_or_old_helm_is_explained() {
    let world = beacon(Helm::V4);
    world.migrate("plan plan.yaml --helm ./none").exits(1).says("install Helm 3.18 or later");
    wrap_helm(&world, "true");
    world.write("wrapped", "#!/bin/sh\nprintf v3.17.4");
    world.migrate("plan plan.yaml --helm ./wrapped").exits(1).says("Helm 3.17.4 is not supported");
}

#[test]
fn a_chart_that_is_edited_after_the_preview_is_not_installed() {
    let world = beacon(Helm::V4);
    let editor = world.clone();
    world.proxy.once(
        |seen| seen.writes("/leases"),
        move || {
            editor.write("chart/README", "edited");
            Fate::Pass
        },
    );
    world.without_changes(|| world.apply().exits(1).says("has been edited since the preview"));
}

#[test]
fn a_hook_with_a_random_name_runs_and_an_object_with_one_blocks() {
    let world = beacon(Helm::V4);
    let random = |annotations: &str| {
        let template = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: r-{{ randAlpha 6 | lower }}\n  annotations: ";
        world.write("chart/templates/random.yaml", &format!("{template}{annotations}"))
    };
    random("{}").preview().exits(1).says("names it at random");
    random("{helm.sh/hook: pre-install}").apply().exits(0).says("1 with a generated name");
}
