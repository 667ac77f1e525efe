//! With `create: false`, the test plays Git: it delivers the file, and takes it away again.

use serde_json::{Value, json};

use super::argocd::CASCADE;
use super::{SETTINGS, Site, on_both_tools, revisions};
use crate::common::snapshot::Snapshot;
use crate::lab::eventually;
use crate::lab::gitops::Tool;

fn exported(tool: Tool) -> Site {
    let site = Site::released(tool, &[SETTINGS], "--set level=warn");
    site.hand_over("", "create: false, writeTo: git/beacon.yaml");
    site.without_changes(|| site.apply().exits(3).says("commit").says("git/beacon.yaml"));
    site
}

fn deliver(site: &Site) {
    site.kubectl(&["apply", "--validate=strict", "-f", "git/beacon.yaml"]);
}

on_both_tools! {
    fn it_pauses_for_git_and_will_not_roll_back_against_it(tool) {
        let site = exported(tool).running();
        let before = Snapshot::of(&site);
        site.without_changes(|| site.apply().exits(3));
        deliver(&site);
        let done = site.apply().exits(0);
        if tool == Tool::ArgoCd {
            done.says("argocd.commit-automation");
            assert_eq!(site.get(&site.agent())["spec"]["syncPolicy"]["automated"], Value::Null);
            deliver(&site);
            assert_eq!(site.get(&site.agent())["spec"]["syncPolicy"]["automated"]["prune"], false);
        }
        assert_eq!(revisions(&site).len(), if tool == Tool::Flux { 2 } else { 0 });
        site.without_changes(|| site.apply().exits(0).says("Nothing to do"));

        let refused = site.without_changes(|| site.rollback().exits(5).says("rollback.gitops"));
        if tool == Tool::Flux {
            refused.says("do not take it out of Git yet");
            site.edit(&site.agent(), &json!({"spec": {"suspend": true}}));
            site.rollback().exits(5).says("it is suspended, so take it out of Git now");
        }
        site.kubectl(&["delete", "-f", "git/beacon.yaml"]);
        site.assert_rolls_back_to(&before);
    }

    fn a_range_of_versions_and_a_file_for_two_steps_are_refused(tool) {
        let site = Site::released(tool, &[SETTINGS], "");
        site.hand_over("", "version: '>=1.0.0'");
        site.preview().exits(1).says("a range of versions");

        let field = if tool == Tool::ArgoCd { "application" } else { "name" };
        site.hand_over("forEach: [a, b]", &format!("{field}: '{{{{ item }}}}', create: false, writeTo: one.yaml"));
        site.preview().exits(1).says("gitops.file-exists").says("writes it too");
    }

    fn the_file_of_another_handover_is_not_overwritten(tool) {
        let site = exported(tool);
        let field = if tool == Tool::ArgoCd { "application" } else { "name" };
        site.hand_over("", &format!("{field}: other, create: false, writeTo: git/beacon.yaml"));
        site.preview().exits(1).says("gitops.file-exists");
    }

    fn what_git_delivers_must_be_for_this_release(tool) {
        let site = exported(tool);
        deliver(&site);
        let (spec, field) = match tool {
            Tool::ArgoCd => (json!({"source": {"helm": {"releaseName": "other"}}}), "releaseName"),
            Tool::Flux => (json!({"storageNamespace": "other"}), "spec.storageNamespace"),
        };
        site.edit(&site.agent(), &json!({"spec": spec}));
        site.without_changes(|| site.apply().exits(1).says("gitops.mismatch").says(field));
    }
}

#[test]
fn an_application_that_could_delete_the_workload_blocks() {
    let site = exported(Tool::ArgoCd);
    deliver(&site);
    for (patch, words) in [
        (json!({"spec": {"syncPolicy": {"automated": {"prune": true}}}}), "it prunes"),
        (json!({"metadata": {"finalizers": [CASCADE]}}), "has the finalizer"),
    ] {
        site.edit(&site.agent(), &patch);
        site.without_changes(|| site.apply().exits(1).says("argocd.destructive").says(words));
    }
}

#[test]
fn other_values_are_noticed_even_after_flux_has_applied_them() {
    let site = exported(Tool::Flux);
    deliver(&site);
    site.edit(&site.agent(), &json!({"spec": {"values": {"level": "error"}}}));
    site.start_controller();
    eventually(|| {
        let status = site.get(&site.agent())["status"].take();
        (status["history"][0]["status"] == "deployed").then_some(()).ok_or(status.to_string())
    });
    site.without_changes(|| {
        site.apply().exits(1).says("blocker[gitops.not-as-predicted]").says(r#""warn" -> "error""#)
    });
    site.edit(&site.agent(), &json!({"spec": {"suspend": true}}));
    site.kubectl(&["delete", "-f", "git/beacon.yaml"]);
    site.rollback().exits(0).says("warning[rollback.gitops-stays]").says("data.level");
}
