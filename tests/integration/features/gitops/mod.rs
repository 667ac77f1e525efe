//! `argocdHandover` and `fluxHandover`, against stand-ins or, with `LAB_GITOPS`, the real controllers.

mod argocd;
mod checks;
mod demo;
mod flux;
mod through_git;

use serde_json::{Value, json};

use crate::common::harness::{Scenario, assert_as_shown};
use crate::common::outcome::each;
use crate::common::snapshot::Snapshot;
use crate::common::{Helm, World};
use crate::features::helm::beacon;
use crate::lab::gitops::{APPLICATIONS, HELM_RELEASES, Tool};
use crate::lab::{eventually, registry};

const SETTINGS: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\n\
                        data: {level: {{ .Values.level | default \"info\" | quote }}}";

/// A world whose namespace is also the home of a GitOps tool, with its chart in a repository.
struct Site {
    world: World,
    tool: Tool,
    repo: String,
}

impl std::ops::Deref for Site {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Site {
    /// Publishes the world's `chart/`. No controller runs yet.
    fn new(tool: Tool, world: World) -> Self {
        tool.install(&world.cluster, &world.name);
        world.helm("package ./chart").exits(0);
        let archive = std::fs::read(world.path("beacon-1.0.0.tgz")).unwrap();
        Self { repo: registry::publish("beacon", &[("1.0.0", archive)]), world, tool }
    }

    /// With the release `beacon` of these templates, and a plan to hand it over.
    fn released(tool: Tool, templates: &[&str], flags: &str) -> Self {
        let world = World::new();
        world.write("chart/Chart.yaml", "{apiVersion: v2, name: beacon, version: 1.0.0}");
        world.write("chart/templates/all.yaml", &templates.join("\n---\n"));
        world.helm(&format!("install beacon ./chart {flags}")).exits(0);
        let site = Self::new(tool, world);
        site.hand_over("", "");
        site
    }

    /// With the demo's objects installed by hand, and a plan to adopt them and hand them over.
    fn by_hand(tool: Tool, helm: Helm) -> Self {
        let site = Self::new(tool, beacon(helm)).running();
        let (repo, handover) = (&site.repo, site.step(""));
        site.plan(&format!(
            "- {{id: adopt, helmAdopt: {{release: beacon, namespace: NS, repo: '{repo}', chart: beacon, version: 1.0.0, values: {{replicas: 2}}}}}}
- {{id: hand-over, needs: [adopt], {handover}}}"
        ));
        site
    }

    fn running(self) -> Self {
        self.start_controller();
        self
    }

    fn start_controller(&self) {
        self.keep(self.tool.start(&self.cluster, &self.name));
    }

    fn step(&self, fields: &str) -> String {
        let (kind, home) = match self.tool {
            Tool::ArgoCd => ("argocdHandover", "argocdNamespace"),
            Tool::Flux => ("fluxHandover", "fluxNamespace"),
        };
        format!("{kind}: {{release: beacon, namespace: NS, {home}: NS, {fields}}}")
    }

    /// Writes a plan of the handover alone, with more fields for the step and for its kind.
    fn hand_over(&self, step: &str, kind: &str) -> &Self {
        let kind = self.step(&format!("repo: '{}', {kind}", self.repo));
        self.plan(&format!("- {{id: hand-over, {kind}, {step}}}"));
        self
    }

    /// The URL of the Application or the HelmRelease.
    fn agent(&self) -> String {
        agent(self.tool)
    }

    fn await_gone(&self, what: &str) {
        eventually(|| self.find(what).map_or(Ok(()), |object| Err(object.to_string())));
    }

    /// Rolls back, and checks that nothing differs but the identity of release records.
    #[track_caller]
    fn assert_rolls_back_to(&self, before: &Snapshot) {
        self.rollback().exits(0);
        let mut differences = before.differences(&Snapshot::of(self));
        differences.retain(|subject, _| {
            let is_identity = ["uid", "creationTimestamp"].iter().any(|end| subject.ends_with(end));
            !(subject.contains("sh.helm.release") && is_identity)
        });
        assert!(differences.is_empty(), "{differences:#?}");
        assert_eq!(self.find(&self.agent()), None);
    }
}

fn agent(tool: Tool) -> String {
    let kind = if tool == Tool::ArgoCd { APPLICATIONS } else { HELM_RELEASES };
    format!("{}/beacon", kind.url("NS"))
}

/// The status of each revision of the release, oldest first.
fn revisions(world: &World) -> Vec<Value> {
    let records = world.get("secrets?labelSelector=owner%3Dhelm");
    each(&records["items"]).map(|record| record["metadata"]["labels"]["status"].clone()).collect()
}

/// Makes a test of `body` for each tool.
macro_rules! on_both_tools {
    ($(fn $name:ident($tool:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($tool: Tool) $body

            #[test]
            fn argocd() {
                run(Tool::ArgoCd);
            }

            #[test]
            fn flux() {
                run(Tool::Flux);
            }
        }
    )*};
}
use on_both_tools;

on_both_tools! {
    fn keeps_every_promise(tool) {
        let check = |world: &World| {
            let (agent, metadata) = (world.get(&agent(tool)), &world.get("deployments/beacon")["metadata"]);
            if tool == Tool::ArgoCd {
                assert_eq!(agent["spec"]["syncPolicy"]["automated"], json!({"prune": false, "selfHeal": false}));
                assert_eq!(agent["metadata"]["finalizers"], Value::Null);
                assert_eq!(metadata["annotations"]["argocd.argoproj.io/tracking-id"], world.expand("beacon:apps/Deployment:NS/beacon"));
                assert_eq!(revisions(world), [""; 0]);
            } else {
                assert_eq!(metadata["labels"]["helm.toolkit.fluxcd.io/name"], "beacon");
                assert_eq!(revisions(world), ["superseded", "deployed"]);
            }
        };
        Scenario { setup: &|| Site::by_hand(tool, Helm::V4).world, check: &check, keeps_uids: true }.prove();
    }

    fn a_release_of_helm_3_passes_with_no_restart(tool) {
        let site = Site::by_hand(tool, Helm::V3);
        let pods = || Vec::from_iter(each(&site.get("pods")["items"]).map(|pod| pod["metadata"]["uid"].clone()));
        let (before, running) = (Snapshot::of(&site), pods());
        site.migrate("plan plan.yaml --out approved").exits(0).says("no restarts");
        site.migrate("apply plan.yaml --yes --expect approved").exits(0);
        site.without_changes(|| site.apply().exits(0).says("Nothing to do"));

        // Going back half-way leaves a release that Helm can work with.
        site.migrate("rollback plan.yaml --yes --step hand-over").exits(0);
        assert_eq!(revisions(&site), ["deployed"]);
        site.helm("upgrade beacon ./chart --dry-run=server").exits(0);
        site.assert_rolls_back_to(&before);
        assert_eq!(pods(), running);
    }

    fn every_revision_comes_back_and_later_edits_block(tool) {
        let site = Site::released(tool, &[SETTINGS], "").running();
        for level in ["warn", "error"] {
            site.helm(&format!("upgrade beacon ./chart --set level={level}")).exits(0);
        }
        let before = Snapshot::of(&site);
        let preview = site.migrate("plan plan.yaml -o json").exits(0).json();
        site.apply().exits(0);
        assert_as_shown(&preview, &before, &Snapshot::of(&site));
        assert_eq!(revisions(&site).len(), if tool == Tool::Flux { 4 } else { 0 });
        assert_eq!(site.get("configmaps/settings")["data"]["level"], "error");

        let edit = "{id: e, patch: {resource: cm, name: settings, namespace: NS, merge: {data: {level: x}}}}";
        site.write("edit.yaml", &format!("{{version: 1, name: edit, steps: [{edit}]}}"));
        site.migrate("plan edit.yaml").exits(1).says("blocker[gitops.reverted]");

        site.assert_rolls_back_to(&before);
        site.migrate("plan edit.yaml").exits(0).never_says("gitops.reverted");
        site.helm("rollback beacon 2").exits(0);
        assert_eq!(site.get("configmaps/settings")["data"]["level"], "warn");
    }

    fn a_value_that_ends_up_in_a_secret_blocks_and_is_never_shown(tool) {
        let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\ndata: {password: {{ .Values.db.password | b64enc }}}";
        let site = Site::released(tool, &[secret], "--set db.password=hunter2hunter2").running();
        let quietly = |command: &str, code| site.migrate(command).exits(code).never_says("hunter2");
        site.hand_over("", "writeTo: out.yaml");
        quietly("plan plan.yaml -o json", 1);
        quietly("apply plan.yaml --yes -v", 1).says("blocker[gitops.secret-in-clear]").says("values#db.password");
        assert!(site.audited_writes().is_empty() && !site.path("out.yaml").exists());

        site.hand_over("accept: [gitops.secret-in-clear]", "writeTo: out.yaml");
        for command in ["apply plan.yaml --yes -v", "status", "rollback plan.yaml --dry-run -v", "rollback plan.yaml --yes -o json"] {
            quietly(command, 0);
        }
    }

    fn a_parent_that_would_put_it_back_stops_the_rollback(tool) {
        let site = Site::released(tool, &[SETTINGS], "").running();
        let before = Snapshot::of(&site);
        site.apply().exits(0);
        let (field, key) = match tool {
            Tool::ArgoCd => ("annotations", "argocd.argoproj.io/tracking-id"),
            Tool::Flux => ("labels", "kustomize.toolkit.fluxcd.io/name"),
        };
        site.edit(&site.agent(), &json!({"metadata": {field: {key: "root"}}}));
        site.without_changes(|| site.rollback().exits(5).says("rollback.gitops").says("would put it back"));
        site.edit(&site.agent(), &json!({"metadata": {field: {key: null}}}));
        site.assert_rolls_back_to(&before);
    }

    fn rollback_spares_what_a_plain_delete_destroys(tool) {
        let site = Site::released(tool, &[SETTINGS], "").running();
        let before = Snapshot::of(&site);
        let arm = || {
            site.apply().exits(0);
            if tool == Tool::ArgoCd {
                site.edit(&site.agent(), &json!({"metadata": {"finalizers": [argocd::CASCADE]}}));
            }
        };
        arm();
        site.assert_rolls_back_to(&before);

        arm();
        site.send("DELETE", &site.agent(), &Value::Null);
        site.await_gone("configmaps/settings");
    }
}
