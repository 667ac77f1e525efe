//! State directories that earlier versions wrote, which every later one must open.
//!
//! Each folder in `tests/fixtures/state` has a state directory, its two plans, and the cluster's
//! objects at that moment. Those go straight into etcd, so they keep the UIDs that the journal knows.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::outcome::{Outcome, each};
use crate::common::proxy::Fate;
use crate::common::runner::unpacked;
use crate::common::{World, private_cluster, repository_file};
use crate::lab::bucket::Server;
use crate::lab::{Client, RUNTIME, eventually};

const FIXTURES: &str = "tests/fixtures/state";

const FINISHED: &str = "version: 1
name: finished
steps:
- {id: adopt, helmAdopt: {release: app, namespace: HOME, chart: ./chart}}
- {id: drop, delete: {resource: cm, name: old, namespace: HOME}}
";

const HALF_DONE: &str = "version: 1
name: half-done
steps:
- {id: save, backup: {resources: [cm], namespace: HOME, selector: saved}}
- {id: rotate, needs: [save], patch: {resource: secret, name: key, namespace: HOME, merge: {data: {key: bmV3}}}}
- {id: first, needs: [rotate], manifest: {objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: first, namespace: HOME}, data: {a: b}}]}}
- {id: last, needs: [first], manifest: {objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: last, namespace: HOME}, data: {a: b}}]}}
- {id: check, needs: [last], verifyBackup: {backup: save}}
";

/// A fixture's name is also the namespace of its objects and its Lease. If it ends in `encrypted`,
/// the state has a passphrase.
struct Kept<'a> {
    world: World,
    name: &'a str,
}

impl Kept<'_> {
    fn migrate(&self, args: &str) -> Outcome {
        let mut command = self.world.migrate_command(args);
        if self.name.ends_with("encrypted") {
            command.env("MIGRATE_STATE_PASSPHRASE", "kept");
        }
        let child = command.env("MIGRATE_LOCK_NAMESPACE", self.name).spawn().unwrap();
        self.world.proxy.aim_at(child.id());
        self.world.finish(child)
    }

    fn url(&self, what: &str) -> String {
        self.world.url(what).replace(&self.world.name, self.name)
    }

    /// Each object that the plans concern, by its key in etcd.
    fn objects(&self, kinds: &[&str]) -> Value {
        let mut objects = json!({});
        for kind in kinds {
            let list = self.world.get(&self.url(kind));
            let names = each(&list["items"]).map(|item| item["metadata"]["name"].as_str().unwrap());
            for name in names.filter(|name| *name != "kube-root-ca.crt") {
                objects[format!("/registry/{kind}/{}/{name}", self.name)] =
                    self.world.get(&self.url(&format!("{kind}/{name}")));
            }
        }
        objects
    }

    fn contents(&self) -> Value {
        let objects = self.objects(&["configmaps", "secrets"]);
        let content = |(key, object): (&String, &Value)| {
            let [labels, annotations] = ["labels", "annotations"].map(|it| &object["metadata"][it]);
            (
                key.clone(),
                json!({"data": object["data"], "labels": labels, "annotations": annotations}),
            )
        };
        objects
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, _)| !key.ends_with("/eks-migrate-key"))
            .map(content)
            .collect()
    }

    /// Finishes one run, kills another just after a write, and keeps all that in `folder`.
    fn write(&self, folder: &Path) {
        let Self { world, name } = self;
        world.send("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        for (kind, object) in [
            ("configmaps", json!({"metadata": {"name": "app"}, "data": {"a": "b"}})),
            ("configmaps", json!({"metadata": {"name": "old"}, "data": {"a": "b"}})),
            (
                "configmaps",
                json!({"metadata": {"name": "dear", "labels": {"saved": ""}}, "data": {"a": "b"}}),
            ),
            ("secrets", json!({"metadata": {"name": "key"}, "data": {"key": "b2xk"}})),
        ] {
            world.send("POST", &self.url(kind), &object);
        }
        world.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
        let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\ndata: {a: b, c: d}";
        world.write("chart/templates/app.yaml", template);
        world.write("finished.yaml", &FINISHED.replace("HOME", name));
        world.write("half-done.yaml", &HALF_DONE.replace("HOME", name));
        let original = self.contents();

        self.migrate("apply finished.yaml --yes").exits(0);
        world.proxy.once(|seen| seen.writes("/configmaps/first"), || Fate::KillAfter);
        assert_eq!(self.migrate("apply half-done.yaml --yes").code, None);

        let mut stored = self.objects(&["configmaps", "secrets", "leases"]);
        for namespace in ["kube-system", name] {
            stored[format!("/registry/namespaces/{namespace}")] =
                world.get(&format!("/api/v1/namespaces/{namespace}"));
        }
        fs::create_dir(folder).unwrap();
        let cluster = json!({"original": original, "stored": stored});
        let cluster = format!("{cluster:#}\n").replace(world.path("").to_str().unwrap(), "");
        fs::write(folder.join("cluster.json"), cluster).unwrap();
        let files = ["state", "chart", "finished.yaml", "half-done.yaml"];
        self.tar("-czf", folder, &files);
    }

    fn tar(&self, mode: &str, folder: &Path, files: &[&str]) {
        let mut tar = Command::new("tar");
        tar.current_dir(self.world.path("")).arg(mode).arg(folder.join("files.tar.gz"));
        Outcome::of(tar.args(files)).exits(0);
    }

    /// Makes this the cluster that it was, as a restore of etcd would.
    fn revive(&self, stored: &Value) {
        let mut config = kube::Config::new(self.world.cluster.etcd.parse().unwrap());
        config.proxy_url = None;
        let etcd = Client(RUNTIME.block_on(async { kube::Client::try_from(config).unwrap() }));
        for (key, object) in stored.as_object().unwrap() {
            let mut object = object.clone();
            object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
            if object["kind"] == "Lease" {
                object["spec"]["renewTime"] = "2020-01-01T00:00:00.000000Z".into();
            }
            let [key, value] =
                [key.clone(), object.to_string()].map(|it| BASE64_STANDARD.encode(it));
            etcd.must("POST", "/v3/kv/put", &json!({"key": key, "value": value}));
        }
        eventually(|| self.world.find(&self.url("secrets/key")).ok_or("not yet".to_owned()));
    }

    /// Takes its objects out of the cluster, so that another test can revive them.
    fn forget(&self) {
        for kind in ["configmaps", "secrets", "leases"] {
            self.world.send("DELETE", &self.url(kind), &Value::Null);
        }
    }

    fn open(&self, folder: &Path) {
        self.tar("-xzf", folder, &[]);
        if self.name == "format-2" {
            let files = ["", "-wal"]
                .map(|end| fs::read(self.world.path(&format!("state/journal.db{end}"))));
            assert!(
                files.iter().flatten().any(|bytes| shows_secret(bytes)),
                "there is nothing to seal"
            );
        }
        for command in ["status", "history"] {
            let runs = self.migrate(&format!("{command} -o json")).exits(0).json();
            let runs: Vec<_> =
                each(&runs["runs"]).map(|run| [&run["plan"], &run["status"]]).collect();
            assert_eq!(json!(runs), json!([["half-done", "interrupted"], ["finished", "done"]]));
        }
        self.migrate("report 1").exits(0).says("adopt");
        self.migrate("report 2").exits(0).says("rotate");

        let cluster: Value =
            serde_json::from_slice(&fs::read(folder.join("cluster.json")).unwrap()).unwrap();
        self.revive(&cluster["stored"]);
        self.world.without_changes(|| {
            self.migrate("restore state/backups --dry-run").exits(0).says("Summary: no changes");
            self.migrate("apply finished.yaml --yes").exits(0).says("Nothing to do");
        });
        self.migrate("apply half-done.yaml --yes")
            .exits(0)
            .says("This resumes run 2")
            .says("1 object checked against the backup")
            .never_says("state.step-edited");
        assert!(self.world.find(&self.url("configmaps/last")).is_some());
        let journal =
            ["", "-wal"].map(|end| fs::read(self.world.path(&format!("state/journal.db{end}"))));
        let journal = Vec::from_iter(journal.into_iter().flatten()).concat();
        assert!(!shows_secret(&journal), "a Secret is still in the journal's file, in clear");
        self.migrate("rollback half-done --yes").exits(0);
        self.migrate("rollback finished --yes").exits(0);
        assert_eq!(self.contents(), cluster["original"]);
        self.forget();
    }
}

/// Whether this has the Secret's data, or the start of a release record.
fn shows_secret(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    [r#""b2xk""#, r#""bmV3""#, "SDRzSUFBQUFB"].iter().any(|secret| text.contains(secret))
}

#[test]
fn each_kept_state_is_shown_resumed_and_rolled_back() {
    let cluster = private_cluster();
    for folder in fs::read_dir(repository_file(FIXTURES)).unwrap().map(Result::unwrap) {
        let name = folder.file_name().into_string().unwrap();
        println!("opening {name}");
        Kept { world: World::on(&cluster), name: &name }.open(&folder.path());
    }
}

#[test]
fn a_released_state_reaches_a_bucket_whole_and_with_no_secret_in_clear() {
    let cluster = private_cluster();
    let kept = Kept { world: World::on(&cluster), name: "format-2" };
    let (folder, bucket) =
        (repository_file(FIXTURES).join(kept.name), kept.world.bucket(Server::Moto));
    let url = bucket.url();
    kept.tar("-xzf", &folder, &[]);
    let objects: Value = fs::read_to_string(folder.join("cluster.json")).unwrap().parse().unwrap();
    kept.revive(&objects["stored"]);
    let secret = "--- # uid: 1\napiVersion: v1\ndata:\n  key: \"b2xk\"\nkind: Secret\nmetadata:\n  name: key\n";
    let sum = hex::encode(Sha256::digest(secret));
    kept.world.write(
        "state/backups/old/run-9/a.yaml",
        &format!("{secret}# eks-migrate backup v1 objects=1 sha256={sum}\n"),
    );
    kept.world.write("state/logs/old/run-9/a.log", "password=hunter2-of-old\n");

    kept.migrate(&format!("move-state state {url} --kubeconfig none"))
        .exits(1)
        .says("secrets in clear");
    assert_eq!(bucket.names(""), [""; 0]);
    kept.migrate(&format!("move-state state {url}")).exits(0).says("2 runs and 3 files");
    assert!(
        ["b2xk", "bmV3", "SDRzSUFBQUFB", "hunter2"]
            .iter()
            .all(|it| !unpacked(&bucket).contains(it))
    );
    fs::remove_dir_all(kept.world.path("state")).unwrap();
    kept.migrate(&format!("decrypt {url}/backups/old/run-9/a.yaml")).exits(0).says("b2xk");
    kept.migrate(&format!("decrypt {url}/logs/old/run-9/a.log")).exits(0).says("hunter2");
    for line in ["apply half-done.yaml", "rollback half-done", "rollback finished"] {
        kept.migrate(&format!("{line} --yes --state {url}")).exits(0);
    }
    assert_eq!(kept.contents(), objects["original"]);
    kept.forget();
}

/// With `LAB_KEEP_STATE=NAME`, what it writes becomes a fixture of that name.
#[test]
fn the_format_of_this_version_is_among_those_kept() {
    let (cluster, new) = (private_cluster(), std::env::var("LAB_KEEP_STATE").ok());
    let kept = Kept { world: World::on(&cluster), name: new.as_deref().unwrap_or("fresh") };
    let parent = if new.is_some() { repository_file(FIXTURES) } else { kept.world.path("") };
    kept.write(&parent.join(kept.name));

    let journal = rusqlite::Connection::open(kept.world.path("state/journal.db")).unwrap();
    let format: u32 = journal.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    assert!(
        repository_file(FIXTURES).join(format!("format-{format}")).exists(),
        "keep one: LAB_KEEP_STATE=format-{format} scripts/test kept_state::the_format"
    );
}
