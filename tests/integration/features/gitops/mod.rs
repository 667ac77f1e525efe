//! `argocdHandover` and `fluxHandover`, against stand-ins or, with `LAB_GITOPS`, the real controllers.

mod argocd;
mod checks;
mod demo;
mod flux;
mod hub;
mod no_chart;
mod secrets;
mod through_git;
mod values_in_git;

use serde_json::{Value, json};

use crate::common::harness::{Scenario, assert_as_shown};
use crate::common::outcome::each;
use crate::common::snapshot::Snapshot;
use crate::common::{Helm, World};
use crate::features::helm::beacon;
use crate::lab::git::Repository;
use crate::lab::gitops::{APPLICATIONS, GIT_REPOSITORIES, HELM_RELEASES, Tool};
use crate::lab::{eventually, registry};

const SETTINGS: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\n\
                        data: {level: {{ .Values.level | default \"info\" | quote }}}";

/// The folder in Git, and its copy in the world.
const FOLDER: &str = "apps/beacon";

/// A world whose namespace is also the home of a GitOps tool, with a repository for charts and one for Git.
#[derive(Clone)]
struct Site {
    world: World,
    tool: Tool,
    repo: String,
    git: Repository,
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
        Self::published(tool, world)
    }

    /// Without the tool's kinds and settings.
    fn published(tool: Tool, world: World) -> Self {
        world.helm("package ./chart").exits(0);
        let archive = std::fs::read(world.path("beacon-1.0.0.tgz")).unwrap();
        let repo = registry::publish("beacon", &[("1.0.0", archive)]);
        Self { repo, ..Self::without_chart(tool, world) }
    }

    fn without_chart(tool: Tool, world: World) -> Self {
        let git = Repository::serve();
        world.keep(git.clone());
        Self { repo: String::new(), git, world, tool }
    }

    /// With the release `beacon` of these templates, and a plan to hand it over.
    fn released(tool: Tool, templates: &[&str], flags: &str) -> Self {
        let site = Self::new(tool, Self::release(World::new(), templates, flags));
        site.hand_over("", "");
        site
    }

    fn release(world: World, templates: &[&str], flags: &str) -> World {
        world.write("chart/Chart.yaml", "{apiVersion: v2, name: beacon, version: 1.0.0}");
        world.write("chart/templates/all.yaml", &templates.join("\n---\n"));
        world.helm(&format!("install beacon ./chart {flags}")).exits(0);
        world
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
        self.step_for("release: beacon, namespace: NS", fields)
    }

    fn step_for(&self, component: &str, fields: &str) -> String {
        let (kind, home) = match self.tool {
            Tool::ArgoCd => ("argocdHandover", "argocdNamespace"),
            Tool::Flux => ("fluxHandover", "fluxNamespace"),
        };
        format!("{kind}: {{{component}, {home}: NS, {fields}}}")
    }

    /// Writes a plan of the handover alone, with more fields for the step and for its kind.
    fn hand_over(&self, step: &str, kind: &str) -> &Self {
        let kind = self.step(&format!("repo: '{}', {kind}", self.repo));
        self.plan(&format!("- {{id: hand-over, {kind}, {step}}}"));
        self
    }

    /// The step's `git` field.
    fn git_field(&self) -> String {
        format!("git: {{url: '{}', path: {FOLDER}, writeTo: {FOLDER}}}", self.git.url)
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.path(file)).unwrap()
    }

    fn commit(&self) {
        self.git.commit_folder(&self.path(FOLDER), FOLDER);
    }

    /// Leaves the plan's files in Git, and the cluster as it was.
    fn committed(self) -> Self {
        self.migrate("apply plan.yaml --yes --state-dir first").exits(3);
        self.commit();
        self.migrate("rollback plan.yaml --yes --state-dir first").exits(0);
        self
    }

    /// Commits a change to one of the folder's files, and has the controller look, as a webhook would.
    fn push(&self, file: &str, from: &str, to: &str) {
        let file = format!("{FOLDER}/{file}");
        let text = self.git.read(&file);
        assert!(text.contains(from), "{text}");
        self.git.commit(&file, &text.replace(from, to));
        let (url, annotations) = match self.tool {
            Tool::ArgoCd => (self.agent(), json!({"argocd.argoproj.io/refresh": "hard"})),
            Tool::Flux => (
                format!("{}/beacon", GIT_REPOSITORIES.url("NS")),
                json!({"reconcile.fluxcd.io/requestedAt": jiff::Timestamp::now()}),
            ),
        };
        if self.find(&url).is_some() {
            self.edit(&url, &json!({"metadata": {"annotations": annotations}}));
        }
    }

    fn await_value(&self, what: &str, pointer: &str, expected: Option<&Value>) {
        eventually(|| {
            let object = self.get(what);
            (object.pointer(pointer) == expected).then_some(()).ok_or(object.to_string())
        });
    }

    fn pods(&self) -> Vec<Value> {
        each(&self.settle().get("pods")["items"])
            .map(|pod| pod["metadata"]["uid"].clone())
            .collect()
    }

    /// The field managers of an object's content.
    fn owners(&self, what: &str) -> Vec<Value> {
        let object = self.get(what);
        let entries =
            each(&object["metadata"]["managedFields"]).filter(|it| it["subresource"] != "status");
        entries.map(|entry| entry["manager"].clone()).collect()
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
                let definition = world.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/beacons.example.test");
                assert!(!definition.to_string().contains("helm-controller"), "Flux has applied the chart's CRD");
            }
        };
        Scenario { setup: &|| Site::by_hand(tool, Helm::V4).world, check: &check, keeps_uids: true }.prove();
    }

    fn a_release_of_helm_3_passes_with_no_restart(tool) {
        let site = Site::by_hand(tool, Helm::V3);

        let (before, running) = (Snapshot::of(&site), site.pods());
        site.migrate("plan plan.yaml --out approved").exits(0).says("no restarts");
        site.migrate("apply plan.yaml --yes --expect approved").exits(0);
        site.without_changes(|| site.apply().exits(0).says("Nothing to do"));

        // Going back half-way leaves a release that Helm can work with.
        site.migrate("rollback plan.yaml --yes --step hand-over").exits(0);
        assert_eq!(revisions(&site), ["deployed"]);
        site.helm("upgrade beacon ./chart --dry-run=server").exits(0);
        site.assert_rolls_back_to(&before);
        assert_eq!(site.pods(), running);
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
