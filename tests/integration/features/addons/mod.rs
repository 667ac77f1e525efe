//! `addonRelease`, alone and before an adoption, against a stand-in for EKS.

mod adoption;
mod release;
mod rollback;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::common::{Helm, World, config_map, deployment};
use crate::lab::aws::addons::Addons;

const RELEASE: &str = "- {id: release, addonRelease: {addon: beacon}}\n";
const ROLE: &str = "arn:aws:iam::111122223333:role/beacon";

/// Only the workload is named like the add-on.
fn manifest() -> String {
    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: lamp, namespace: NS}}";
    let objects =
        [account, &config_map("settings", "{level: info}"), &deployment("beacon", "beacon:1")];
    objects
        .join("\n---\n")
        .replace(r#""configMapRef":{"name":"beacon"}"#, r#""configMapRef":{"name":"settings"}"#)
}

/// A world with the add-ons `beacon`, which has these fields, and `other`. Its plan releases the first.
fn with_addon(helm: Helm, mut fields: Value) -> (World, Arc<Addons>) {
    let world = World::with_helm(helm);
    let addons = world.aws().add(Addons::on(&world.cluster));
    addons.offer("beacon", &world.expand(&manifest()));
    addons.offer("other", &world.expand(&config_map("other", "{level: info}")));
    fields["addonName"] = "beacon".into();
    fields["namespaceConfig"] = json!({"namespace": world.name});
    addons.install(fields);
    addons.install(json!({"addonName": "other"}));
    world.settle().eks_plan(RELEASE);
    (world, addons)
}

fn plain() -> (World, Arc<Addons>) {
    with_addon(Helm::V4, json!({}))
}

fn with_pod_identity() -> Value {
    json!({"podIdentityAssociations": [{"serviceAccount": "lamp", "roleArn": ROLE}]})
}

/// The state that the add-on is really in, or null if there is none.
fn status(world: &World) -> Value {
    world.aws().service::<Addons>().unwrap().lock().now("beacon")["status"].clone()
}

/// The writes that have reached AWS, each by its method and the end of its path.
fn writes(world: &World) -> Vec<String> {
    let writes = world.aws().writes.lock().unwrap();
    writes.iter().map(|it| it.replace("eks ", "").replace("/clusters/lab/", " ")).collect()
}
