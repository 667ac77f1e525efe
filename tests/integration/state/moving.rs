//! `migrate move-state`.

use serde_json::json;

use super::{GATE, mixed, progress, statuses};
use crate::common::proxy::Fate;
use crate::common::runner::on_both_servers;
use crate::common::{World, making};
use crate::lab::bucket::Server;

on_both_servers! {
    fn a_paused_run_goes_to_a_bucket_and_comes_back(server) {
        let world = mixed(GATE);
        let bucket = world.bucket(server);
        let url = bucket.url();
        world.write("state/logs/alb/theirs.log", "").apply().exits(3);
        world.runner(&bucket).apply().exits(1).says("state.missing");
        // A move that is cut off leaves the source in use, and is simply done again.
        for (place, fate) in [("/backups/", Fate::KillAfter), ("/journal/", Fate::KillAfter)] {
            world.proxy.once(move |seen| seen.puts(place), || fate);
            let killed = world.migrate(&format!("move-state state {url} -v"));
            assert_eq!(killed.code, None, "{}", killed.text());
            world.migrate("status").exits(0).says("paused");
        }
        world.apply().exits(3);
        world.migrate(&format!("move-state state {url}")).exits(0).says("1 run and 3 files");
        world.apply().exits(1).says(&format!("pass --state '{url}'"));

        world.runner(&bucket).migrate("approve plan.yaml gate").exits(0);
        world.runner(&bucket).apply().exits(0).says("This resumes run 1");
        world.migrate(&format!("move-state state {url}")).exits(0);
        assert_eq!(statuses(world.runner(&bucket).migrate("history -o json")), json!(["done"]));

        world.migrate(&format!("move-state {url} state")).exits(0).says("--state-dir state");
        world.runner(&bucket).rollback().exits(1).says("has been moved to");
        world.migrate("restore state/backups --dry-run").exits(0).says("1 to create");
        world.rollback().exits(0);
        assert_eq!(progress(&world), [false; 3]);
        world.migrate(&format!("move-state state {url}")).exits(0);
        assert_eq!(statuses(world.runner(&bucket).migrate("history -o json")), json!(["rolled back"]));
    }
}

#[test]
fn nothing_is_moved_onto_other_runs_or_from_nowhere() {
    let world = World::new();
    let bucket = world.bucket(Server::Moto);
    let url = bucket.url();
    world.migrate(&format!("move-state typo {url}")).exits(1).says("there is no state in typo");
    world.plan(&making("a", "1", "")).apply().exits(0);
    world.plan(&making("b", "1", "")).runner(&bucket).apply().exits(0);
    let pieces = bucket.names("");
    for line in [format!("state {url}"), format!("{url} state")] {
        world.migrate(&format!("move-state {line}")).exits(1).says("already holds other runs");
    }
    world.migrate("move-state state ./state").exits(1).says("already");
    for typo in ["gs://bucket", "s3:/bucket/prefix"] {
        world.migrate(&format!("move-state state {typo}")).exits(1).says("s3://BUCKET/PREFIX");
    }
    world
        .migrate(&format!("apply plan.yaml --yes --state-dir {url}"))
        .exits(1)
        .says("a bucket is a --state");
    assert_eq!((bucket.names(""), world.path("typo").exists()), (pieces, false));
    world.rollback().exits(0);
}
