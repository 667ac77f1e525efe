//! Replaying the journal, and the form in which it is stored.

use serde_json::{Value, json};

use super::*;
use crate::engine::change::settle::WriteOutcome;
use crate::engine::testing::{config_map, effect, header, intent, run_from, settled};
use crate::engine::{Effect, Purpose, Registry};
use crate::model::object::FieldPath;
use crate::support::secrets::key::Key;
use crate::support::secrets::passphrase::Passphrase;
use crate::support::secrets::vault::Vault;

fn write() -> Record {
    intent("step", "", vec![effect(&config_map("a"), Value::Null, json!({}))])
}

fn rotation() -> Record {
    let secret =
        |text| json!({"kind": "Secret", "data": {"a/b~c": text}, "spec": ["--token", text]});
    intent("step", "", vec![effect(&config_map("a"), secret("b2xk"), secret("bmV3"))])
}

fn landed(intent: Seq) -> Record {
    settled(intent, vec![WriteOutcome::Landed { index: 0, after: None }])
}

fn undone(intent: Seq, left: &[FieldPath]) -> Record {
    Record::Undone { effects: vec![EffectId { intent, index: 0 }], left: left.to_vec() }
}

fn rollback(steps: Option<Vec<String>>) -> Record {
    Record::RollbackBegan { steps, by: String::new() }
}

#[test]
fn a_run_is_the_sum_of_its_entries() {
    use Ending::{Complete, Failed, Partial};
    use Record::{ApplyEnded, RollbackEnded};
    let done = |more: Vec<Record>| [vec![write(), landed(1), ApplyEnded(Complete)], more].concat();
    for (records, expected) in [
        (vec![], "resumable"),
        (vec![write()], "unconfirmed in-place resumable unfinished"),
        (
            vec![write(), settled(1, vec![WriteOutcome::Unconfirmed { index: 0 }])],
            "unconfirmed in-place resumable unfinished",
        ),
        (vec![write(), settled(1, vec![])], "resumable"),
        (vec![write(), landed(1), settled(1, vec![])], "in-place resumable unfinished"),
        (vec![write(), landed(1), ApplyEnded(Failed)], "in-place resumable unfinished"),
        (done(vec![]), "in-place"),
        (done(vec![rollback(None)]), "in-place unfinished"),
        (done(vec![rollback(None), undone(1, &[]), RollbackEnded(Complete)]), ""),
        (
            done(vec![
                rollback(None),
                undone(1, &[FieldPath::of(["data"])]),
                RollbackEnded(Partial),
            ]),
            "in-place",
        ),
        (vec![write(), landed(1), rollback(None), undone(1, &[]), RollbackEnded(Complete)], ""),
        (
            vec![
                write(),
                landed(1),
                rollback(Some(vec!["step".into()])),
                undone(1, &[]),
                RollbackEnded(Complete),
            ],
            "resumable",
        ),
    ] {
        let run = run_from(1, records.clone());
        let facts = [
            (
                "unconfirmed",
                run.changes.values().any(|change| change.unconfirmed().next().is_some()),
            ),
            ("in-place", run.has_changes_in_place()),
            ("resumable", run.is_resumable()),
            ("unfinished", run.is_unfinished()),
        ];
        let holding =
            Vec::from_iter(facts.iter().filter(|(_, holds)| *holds).map(|(name, _)| *name));
        assert_eq!(holding.join(" "), expected, "{records:?}");
    }
}

#[tokio::test]
async fn what_is_read_back_is_the_run_that_was_written() {
    let mut random = fastrand::Rng::with_seed(1);
    for vault in [None, Some(Passphrase::new(b"passphrase"))].map(Vault::new) {
        let vault = vault.with_keys(&[Key::generate().unwrap()]);
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::new(folder.path(), &vault, Registry(&[]));
        let mut newest = 0;
        for id in 1..=8 {
            let journal =
                Journal::open(&state, &state.read().await.unwrap(), Writer::default()).unwrap();
            journal.add_run(&header(id)).await.unwrap();
            let mut run = Run::new(header(id));
            for _ in 0..random.usize(1..20) {
                let earlier = newest - random.i64(0..3);
                let choices = [
                    write(),
                    rotation(),
                    landed(earlier),
                    settled(earlier, vec![]),
                    undone(earlier, &[]),
                    rollback(None),
                    Record::ApplyEnded(Ending::Paused),
                ];
                let entry = journal
                    .append(id, random.choice(choices).unwrap(), async { Ok(()) })
                    .await
                    .unwrap();
                newest = entry.seq;
                run.apply_entry(entry);
            }
            let store = state.local_store().unwrap().unwrap();
            let read =
                store.load_with_secrets(store.headers(None).unwrap().pop().unwrap()).unwrap();
            let facts = |run: &Run| {
                format!("{:?}", (&run.header, run.state, run.updated, run.is_unfinished()))
            };
            let changes = |run: &Run| {
                let each = run
                    .changes
                    .iter()
                    .map(|(seq, it)| format!("{:?}", (seq, &it.effects, &it.left)));
                Vec::from_iter(each)
            };
            assert_eq!((facts(&read), changes(&read)), (facts(&run), changes(&run)));
        }
    }
}

#[test]
fn purposes_and_outcomes_keep_their_stored_names() {
    let agent = config_map("agent");
    for (purpose, stored) in [
        (Purpose::Ordinary, json!({})),
        (Purpose::Transient, json!({"transient": true})),
        (Purpose::NoUndo, json!({"spent": true})),
        (Purpose::Delegated(agent.clone()), json!({"agent": agent})),
        (Purpose::Restore("uid".into()), json!({"restores": "uid"})),
        (Purpose::Detach, json!({"transfer": "detach"})),
        (Purpose::Relabel, json!({"transfer": "relabel"})),
    ] {
        let mut whole =
            json!({"target": config_map("a"), "before": null, "after": null, "writer": "w"});
        whole.as_object_mut().unwrap().extend(stored.as_object().unwrap().clone());
        let read: Effect = serde_json::from_str(&whole.to_string()).unwrap();
        assert_eq!((&read.purpose, json!(read)), (&purpose, whole));
    }
    let outcomes = vec![
        WriteOutcome::Landed { index: 0, after: None },
        WriteOutcome::Unconfirmed { index: 1 },
    ];
    let stored =
        json!([{"state": "landed", "index": 0, "after": null}, {"state": "inDoubt", "index": 1}]);
    assert_eq!(
        json!(settled(7, outcomes)),
        json!({"settled": {"intent": 7, "fates": stored, "quietAt": "1970-01-01T00:00:00Z"}})
    );
}
