//! Argo CD runs in another cluster, which is only read.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::values_in_git::{DATA, VALUES};
use super::{Site, no_chart, revisions};
use crate::common::harness::{Commands, Scenario};
use crate::common::outcome::{Outcome, each};
use crate::common::snapshot::Snapshot;

use crate::common::{World, private_cluster, rights};
use crate::features::helm::loss::findings;
use crate::lab::gitops::{APPLICATIONS, PROJECTS, Tool, register};
use crate::lab::{Cluster, eventually};

const HUB: &str = "hub: {kubeconfig: hub.kubeconfig}, create: false, writeTo: app.yaml";

/// A site, and the hub's user. On the hub, Argo CD's namespace has the site's name.
#[derive(Clone)]
struct Fleet {
    site: Site,
    hub: World,
}

impl Fleet {
    fn new(site: Site) -> Self {
        let hub = World::new();
        hub.cluster.admin.must(
            "POST",
            "/api/v1/namespaces",
            &json!({"metadata": {"name": site.name}}),
        );
        Tool::ArgoCd.install(&hub.cluster, &site.name);
        register(&hub.cluster, &site.name, &site.cluster, "prod");
        std::fs::copy(hub.path("kubeconfig"), site.path("hub.kubeconfig")).unwrap();
        let audited = hub.clone();
        site.always(move |_| {
            let log = std::fs::read_to_string(audited.cluster.folder.join("audit.log")).unwrap();
            let user = format!(r#""username":"{}""#, audited.name);
            assert_eq!(
                log.lines().find(|event| event.contains(&user)),
                None,
                "the hub got a write or a dry run"
            );
        });
        Self { site, hub }
    }

    fn released(spoke: &Arc<Cluster>) -> Self {
        let fleet = Self::new(Site::published(
            Tool::ArgoCd,
            Site::release(World::on(spoke), &[DATA], VALUES),
        ));
        fleet.plan("destination: {name: prod}");
        fleet
    }

    fn running(self) -> Self {
        self.site.keep(Tool::ArgoCd.start(&self.hub.cluster, &self.site.name));
        self
    }

    fn plan(&self, fields: &str) -> &Site {
        self.site.hand_over("", &format!("{HUB}, {}, {fields}", self.site.git_field()))
    }

    fn on_hub(&self, method: &str, url: &str, body: &Value) -> Value {
        self.hub.cluster.admin.send(method, &self.site.expand(url), body).1
    }

    fn deliver(&self) {
        self.site.commit();
        self.hub.kubectl(&[
            "apply",
            "-n",
            &self.site.name,
            "-f",
            self.site.path("app.yaml").to_str().unwrap(),
        ]);
    }

    /// What `argocd app sync` does.
    fn sync(&self) {
        let app = || self.on_hub("GET", &self.site.agent(), &Value::Null);
        let sync = json!({"syncOptions": app()["spec"]["syncPolicy"]["syncOptions"]});
        self.on_hub(
            "PATCH",
            &self.site.agent(),
            &json!({"operation": {"initiatedBy": {"username": "me"}, "sync": sync}}),
        );
        eventually(|| {
            Some(app())
                .filter(|app| app["operation"].is_object())
                .map_or(Ok(()), |app| Err(app.to_string()))
        });
    }
}

/// Does what each pause asks for, and keeps the previews that follow.
#[derive(Default)]
struct Operator(Mutex<HashMap<String, (Fleet, Vec<Value>)>>);

impl Operator {
    fn fleet(&self, world: &World) -> Fleet {
        self.0.lock().unwrap()[&world.name].0.clone()
    }
}

impl Commands for Operator {
    fn suits_a_job(&self) -> bool {
        false
    }

    fn apply(&self, world: &World) -> Outcome {
        for _ in 0..2 {
            match world.apply() {
                paused if paused.code != Some(3) => return paused,
                paused if paused.text().contains("argocd app sync") => self.fleet(world).sync(),
                _ => self.fleet(world).deliver(),
            }
            let preview = self.preview(world).json();
            self.0
                .lock()
                .unwrap()
                .get_mut(&world.name)
                .unwrap()
                .1
                .extend(each(&preview["steps"]).cloned());
        }
        world.apply()
    }

    fn steps_shown_later(&self, world: &World) -> Vec<Value> {
        self.0.lock().unwrap()[&world.name].1.clone()
    }

    fn rollback(&self, world: &World, flag: &str) -> Outcome {
        let fleet = self.fleet(world);
        fleet.on_hub("DELETE", &fleet.site.agent(), &Value::Null);
        world.migrate(&format!("rollback plan.yaml {flag}"))
    }
}

#[test]
fn keeps_every_promise() {
    let (held, operator) = (private_cluster(), Operator::default());
    let spoke = Arc::clone(&held);
    let setup = || {
        let fleet = Fleet::released(&spoke).running();
        let world = fleet.site.world.clone();
        operator.0.lock().unwrap().insert(world.name.clone(), (fleet, Vec::new()));
        world
    };
    let check = |world: &World| {
        let tracked = &world.get("configmaps/settings")["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"];
        assert_eq!(*tracked, world.expand("beacon:/ConfigMap:NS/settings"));
        assert_eq!(revisions(world), [""; 0]);
        assert_eq!(world.find(&APPLICATIONS.url("NS")), None, "this cluster has Argo CD's kinds");
    };
    Scenario { setup: &setup, check: &check, keeps_uids: false }.prove_with(&[&operator]);
}

#[test]
fn objects_pass_to_a_hub_and_the_rollback_asks_it_without_the_plan() {
    let spoke = private_cluster();
    let fleet = Fleet::new(no_chart::by_hand(Tool::ArgoCd, World::on(&spoke))).running();
    let site = &fleet.site;
    site.preview().exits(1).says("add `hub` and `destination`");
    no_chart::plan(
        site,
        "objects: {namespace: NS}",
        &format!("{HUB}, destination: {{name: prod}}"),
    );
    let (before, pods) = (Snapshot::of(site), site.pods());
    site.apply().exits(3).says("to the hub");
    fleet.deliver();
    site.apply().exits(3).says("argocd app sync beacon");
    fleet.sync();
    site.apply().exits(0).says("commit the file again");
    assert!(site.read("app.yaml").contains("prune: false"));
    assert_eq!(site.owners("configmaps/unrelated"), ["argocd-controller"]);

    std::fs::remove_file(site.path("plan.yaml")).unwrap();
    let rollback = || site.migrate("rollback test --yes");
    site.without_changes(|| rollback().exits(5).says("it is on the hub"));
    fleet.on_hub("DELETE", &site.agent(), &Value::Null);
    std::fs::rename(site.path("hub.kubeconfig"), site.path("moved")).unwrap();
    site.without_changes(|| rollback().exits(1).says("cannot read the hub").says("hub.kubeconfig"));
    std::fs::rename(site.path("moved"), site.path("hub.kubeconfig")).unwrap();
    rollback().exits(0);
    before.assert_same(&Snapshot::of(site), "after rollback");
    assert_eq!(site.pods(), pods);
    site.assert_invariants();
}

#[test]
fn the_hub_has_to_answer_and_to_know_this_cluster() {
    let spoke = private_cluster();
    let fleet = Fleet::released(&spoke);
    let site = &fleet.site;
    assert_eq!(findings(site), [""; 0]);
    let refused = |fields: &str| fleet.plan(fields).apply().exits(1);
    refused("").says("add `destination`");
    refused("destination: {}").says("either `server` or `name`");
    refused("destination: {name: prod}, allowRepo: true").says("only read");
    refused("destination: {name: porb}")
        .says("blocker[argocd.destination]")
        .says("prod at https://127.0.0.1:");
    refused("destination: {name: in-cluster}").says("nothing shows that to be this one");
    let other = register(&fleet.hub.cluster, &site.name, &fleet.hub.cluster, "staging");
    refused(&format!("destination: {{server: '{other}'}}"))
        .says("nothing shows that to be this one");

    let project = format!("{}/default", PROJECTS.url("NS"));
    let allow = |name: &str| {
        fleet.on_hub(
            "PATCH",
            &project,
            &json!({"spec": {"destinations": [{"name": name, "namespace": "*"}]}}),
        )
    };
    allow("staging");
    refused("destination: {name: prod}").says("argocd.project");
    allow("prod");
    fleet.on_hub(
        "PATCH",
        "/api/v1/namespaces/NS/secrets/prod",
        &json!({"stringData": {"namespaces": "a,b"}}),
    );
    refused("destination: {name: prod}").says("only for a, b");

    let reads = json!({"apiGroups": ["", "argoproj.io"], "resources": ["configmaps", "applications", "appprojects"], "verbs": ["get"]});
    rights::demote(&fleet.hub);
    rights::await_right(&fleet.hub, &json!({"verb": "get", "resource": "secrets"}), false);
    site.apply().exits(1).says("cannot read the hub").says("grant `get`");
    let role = json!({"metadata": {"name": "reader"}, "rules": [reads]});
    let binding = json!({
        "metadata": {"name": "reader"},
        "roleRef": {"kind": "Role", "name": "reader"},
        "subjects": [{"kind": "User", "name": fleet.hub.name}],
    });
    for (kind, object) in [("roles", role), ("rolebindings", binding)] {
        fleet.on_hub(
            "POST",
            &format!("/apis/rbac.authorization.k8s.io/v1/namespaces/NS/{kind}"),
            &object,
        );
    }
    eventually(|| {
        Some(site.preview().text())
            .filter(|said| said.contains("you may not list"))
            .ok_or("no finding".into())
    });

    site.write(
        "hub.kubeconfig",
        &site.read("hub.kubeconfig").replace(&fleet.hub.proxy.url, "http://127.0.0.1:1"),
    );
    site.apply().exits(1).says("cannot read the hub").says("127.0.0.1:1");
    site.write("hub.kubeconfig", &site.read("kubeconfig"));
    site.apply().exits(1).says("has no applications");
    assert!(site.audited_writes().is_empty() && !site.path("app.yaml").exists());
}
