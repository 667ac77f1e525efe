//! Waits are ended by a watch, and by polling wherever a watch fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::Value;

use crate::common::proxy::Fate;
use crate::common::{World, config_map};

/// Deletes what a step waits for, some time after `watch` has met the step's watch. Returns how
/// often the object was read by name since then.
fn reads_after(watch: fn() -> Fate) -> usize {
    let world = World::new();
    world.by_hand(&config_map("slow", "{}"));
    world.plan("- {id: gone, wait: {resource: cm, name: slow, namespace: NS, for: deleted}}");
    let (reads, other) = (Arc::new(AtomicUsize::new(0)), world.clone());
    let counter = reads.clone();
    world.proxy.rule(move |seen| {
        counter.fetch_add(usize::from(seen.url.contains("/configmaps/slow")), Ordering::SeqCst);
        if !seen.url.contains("watch=true") {
            return Fate::Pass;
        }
        counter.store(0, Ordering::SeqCst);
        let other = other.clone();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_secs(2));
            other.send("DELETE", "configmaps/slow", &Value::Null);
        });
        watch()
    });
    world.apply().exits(0).says("slow is gone");
    reads.load(Ordering::SeqCst)
}

#[test]
fn a_watched_object_is_read_only_to_confirm_the_end() {
    assert_eq!(reads_after(|| Fate::Pass), 1);
}

#[test]
fn a_watch_that_is_refused_cut_or_out_of_date_gives_way_to_polling() {
    const EXPIRED: &str = r#"{"type": "ERROR", "object": {"kind": "Status", "code": 410}}"#;
    let failures: [fn() -> Fate; 4] = [
        || Fate::Reply(403, "no"),
        || Fate::Cut,
        || Fate::Reply(200, EXPIRED),
        || Fate::Reply(200, ""),
    ];
    for failure in failures {
        assert!(reads_after(failure) > 1);
    }
}
