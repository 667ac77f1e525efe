//! State that outlives its machine: in a bucket, copied, and moved.

mod bucket;
mod copies;
mod crashes;
mod damage;
mod moving;

use serde_json::{Value, json};

use crate::common::outcome::Outcome;
use crate::common::{World, config_map, making};

/// The Secret's old value, as it is and as Kubernetes stores it.
const SECRET: [&str; 2] = ["hunter2-of-old", "aHVudGVyMi1vZi1vbGQ="];

/// A plan with a backup, a Secret, a command and a gate. `gate` is that step's kind and fields.
fn mixed(gate: &str) -> World {
    let world = World::new();
    world.by_hand(&format!("---\n{}", config_map("dear", "{a: b}")));
    world.send(
        "POST",
        "secrets",
        &json!({"metadata": {"name": "key"}, "data": {"key": SECRET[1]}}),
    );
    world.write("tell.sh", "echo \"told to $1\"").plan(&format!(
        "- {{id: save, backup: {{resources: [cm, secrets], namespace: NS}}}}
- {{id: rotate, needs: [save], patch: {{resource: secret, name: key, namespace: NS, merge: {{data: {{key: bmV3}}}}}}}}
- {{id: tell, needs: [rotate], exec: {{command: [sh, tell.sh, begin], undo: [sh, tell.sh, end]}}}}
- {{id: gate, needs: [tell], {gate}}}
{}- {{id: drop, needs: [last], delete: {{resource: cm, name: dear, namespace: NS}}}}",
        making("last", "1", "needs: [gate]")
    ));
    world
}

const GATE: &str = "approval: {}";
const NO_GATE: &str = "wait: {resource: cm, name: none, namespace: NS, for: deleted}";

/// Whether the Secret is new, `last` is there, and `dear` is gone.
fn progress(world: &World) -> [bool; 3] {
    let secret = world.get("secrets/key")["data"]["key"].clone();
    assert!(secret == "bmV3" || secret == SECRET[1], "{secret}");
    [
        secret == "bmV3",
        world.find("configmaps/last").is_some(),
        world.find("configmaps/dear").is_none(),
    ]
}

fn statuses(history: Outcome) -> Value {
    let runs = history.exits(0).json();
    runs["runs"].as_array().unwrap().iter().map(|run| run["status"].clone()).collect()
}
