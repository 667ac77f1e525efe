//! A disk that takes no more. A limit on the size of files makes the kernel refuse the writes.

use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use rusqlite::{Connection, OpenFlags};
use serde_json::json;

use crate::common::outcome::Outcome;
use crate::common::proxy::Fate;
use crate::common::snapshot::Snapshot;
use crate::common::{World, config_map};
use crate::engine::apply::create;

/// What the smallest commit adds to the journal, so that the limit falls on one after another.
const STRIDE_KIB: usize = 12;

fn with_room(world: &World, kib: usize, args: &str) -> Outcome {
    let migrate = world.migrate_command(args);
    let script = format!(r#"trap '' XFSZ; ulimit -f {}; exec "$@""#, kib * 2);
    let mut limited = Command::new("/bin/sh");
    limited.args(["-c", &script, "sh"]).arg(migrate.get_program()).args(migrate.get_args());
    limited.env_clear().envs(migrate.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Outcome::of(limited.current_dir(world.path("")).stdin(Stdio::null()))
}

fn intents(world: &World) -> usize {
    let query = r#"SELECT count(*) FROM entries WHERE record LIKE '{"intent":%'"#;
    Connection::open_with_flags(world.path("state/journal.db"), OpenFlags::SQLITE_OPEN_READ_ONLY)
        .map_or(0, |db| db.query_row(query, [], |row| row.get::<_, u32>(0)).unwrap() as usize)
}

/// Runs a command with no room, and then with ever more. Says how often it failed after a write.
fn squeeze(world: &World, args: &str) -> usize {
    let mut cut_short = 0;
    for kib in (0..1024).step_by(STRIDE_KIB) {
        let (known, writes) = (intents(world), Arc::new(Mutex::new(0)));
        let counter = writes.clone();
        world.proxy.rule(move |seen| {
            *counter.lock().unwrap() += usize::from(seen.writes("/configmaps"));
            Fate::Pass
        });
        let outcome = with_room(world, kib, args);
        let writes = *writes.lock().unwrap();
        assert!(writes <= intents(world) - known, "a write has no entry:\n{}", outcome.text());
        if outcome.code == Some(0) {
            return cut_short;
        }
        outcome.exits(1).says("check the free space");
        cut_short += usize::from(writes > 0);
    }
    panic!("`{args}` never had room enough");
}

#[test]
fn no_write_goes_without_its_entry_and_the_run_carries_on_once_there_is_room() {
    let world = World::new();
    world.by_hand(&format!(
        "---\n{}\n---\n{}",
        config_map("kept", "{a: old}"),
        config_map("gone", "{}")
    ));
    world.plan(&format!(
        "- {{id: save, backup: {{resources: [cm], namespace: NS}}}}
{}- {{id: edit, needs: [made], patch: {{resource: cm, name: kept, namespace: NS, merge: {{data: {{a: new}}}}}}}}
- {{id: drop, needs: [edit], delete: {{resource: cm, name: gone, namespace: NS}}}}",
        create("made", "needs: [save]")
    ));
    let before = Snapshot::of(&world).without_identity();

    assert!(squeeze(&world, "apply plan.yaml --yes") > 0);
    assert_eq!(world.get("configmaps/kept")["data"], json!({"a": "new"}));
    assert_eq!(world.find("configmaps/gone"), None);
    assert_eq!(std::fs::read_to_string(world.path("state/.gitignore")).unwrap(), "*\n");

    assert!(squeeze(&world, "rollback plan.yaml --yes") > 0);
    before.assert_same(&Snapshot::of(&world).without_identity(), "after rollback");
}
