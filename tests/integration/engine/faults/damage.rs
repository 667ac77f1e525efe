//! State that is no longer as it was written.

use std::fs;
use std::path::Path;

use rusqlite::Connection;
use serde_json::Value;

use super::recolor;
use crate::common::World;
use crate::common::proxy::Fate;
use crate::engine::apply::{create, gate};
use crate::features::objects::web;

const JOURNAL: &str = "state/journal.db";

/// Every command that reads the journal says why it will not, and writes nowhere.
#[track_caller]
fn assert_refused(world: &World, words: &str) {
    let contents = || fs::read(world.path(JOURNAL)).unwrap();
    let damaged = contents();
    for command in [
        "plan plan.yaml",
        "apply plan.yaml --yes",
        "rollback plan.yaml --yes",
        "status",
        "history",
        "report",
        "prune --keep 1",
    ] {
        world.proxy.behave();
        world.migrate(command).exits(1).says(JOURNAL).says(words).says("help:");
        assert_eq!(world.proxy.writes(), 0, "`{command}` wrote");
        assert!(contents() == damaged, "`{command}` changed the journal");
    }
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Makes an index claim to be empty, which no query would notice.
fn empty_an_index(path: &Path) {
    let query = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size
                 WHERE name = 'entries_by_run'";
    let page: u32 = Connection::open(path).unwrap().query_row(query, [], |row| row.get(0)).unwrap();
    edit(path, |bytes| bytes[page as usize + 3..][..2].fill(0));
}

fn alter_a_prior_value(path: &Path) {
    edit(path, |bytes| {
        while let Some(at) = bytes.windows(5).position(|text| text == br#""red""#) {
            bytes[at + 2] = b'o';
        }
    });
}

fn replace_with_another_database(path: &Path) {
    fs::remove_file(path).unwrap();
    Connection::open(path).unwrap().execute_batch("CREATE TABLE recipes (name)").unwrap();
}

#[test]
fn a_truncated_corrupt_or_newer_journal_is_refused_and_left_as_it_is() {
    let world = recolor();
    world.apply().exits(0);
    let path = world.path(JOURNAL);
    let whole = fs::read(&path).unwrap();
    let damages: [fn(&Path); 7] = [
        |path| edit(path, Vec::clear),
        |path| edit(path, |bytes| bytes.truncate(bytes.len() / 2)),
        |path| edit(path, |bytes| bytes.truncate(bytes.len() - 4096)),
        |path| edit(path, |bytes| bytes.fill(b'x')),
        empty_an_index,
        alter_a_prior_value,
        replace_with_another_database,
    ];
    for damage in damages {
        damage(&path);
        assert_refused(&world, "is damaged");
        fs::write(&path, &whole).unwrap();
    }
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert_refused(&world, "newer than this program");

    fs::write(&path, &whole).unwrap();
    world.rollback().exits(0);
    assert_eq!(world.get("configmaps/web")["data"]["color"], "red");
}

#[test]
fn a_journal_that_has_lost_its_newest_entries_is_refused() {
    let world = web();
    world.plan(&create("first", "")).apply().exits(0);
    world.plan(&create("second", ""));
    world.proxy.once(|seen| seen.writes("/configmaps/"), || Fate::KillAfter);
    assert_eq!(world.apply().code, None);

    let log = world.path("state/journal.db-wal");
    let whole = fs::read(&log).unwrap();
    edit(&log, |bytes| bytes.truncate(bytes.len() - 1));
    assert_refused(&world, "and ends after");
    fs::remove_file(&log).unwrap();
    assert_refused(&world, "and ends after");

    fs::write(&log, &whole).unwrap();
    fs::rename(world.path(JOURNAL), world.path("aside")).unwrap();
    world.migrate("status").exits(1).says("it is gone");
    world.without_changes(|| world.apply().exits(1).says("it is gone"));
    assert!(fs::read(&log).unwrap() == whole);

    fs::rename(world.path("aside"), world.path(JOURNAL)).unwrap();
    world.rollback().exits(0);
    assert_eq!(world.find("configmaps/second"), None);
}

#[test]
fn nothing_is_restored_from_a_damaged_backup_or_done_on_the_strength_of_it() {
    let world = web();
    world.kubectl(&["create", "secret", "generic", "doomed", "--from-literal=a=b"]);
    let save = "- {id: save, backup: {resources: [secrets], namespace: NS}}\n";
    let delete =
        "- {id: drop, needs: [gate], delete: {resource: secret, name: doomed, namespace: NS}}";
    world.plan(&format!("{save}{}{delete}", gate("needs: [save], timeout: 1s"))).apply().exits(1);
    world.send("DELETE", "configmaps/web", &Value::Null);
    world.plan(&format!("{save}{}{delete}", gate("needs: [save]")));

    let only_entry = |folder: &Path| fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
    let file = only_entry(&only_entry(&world.path("state/backups/test")).join("save"));
    let whole = fs::read(&file).unwrap();
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |bytes| bytes.truncate(bytes.len() / 2), |bytes| bytes[20] ^= 1];
    world.without_changes(|| {
        for damage in damages {
            edit(&file, damage);
            world.migrate("restore state/backups --yes").exits(1).says("is damaged");
            world.apply().exits(1).says("blocker[backup.damaged]");
            fs::write(&file, &whole).unwrap();
        }
        fs::remove_file(&file).unwrap();
        world.apply().exits(1).says("blocker[backup.damaged]");
    });
    fs::write(&file, whole).unwrap();
    world.apply().exits(0);
    assert_eq!(world.find("secrets/doomed"), None);
}
