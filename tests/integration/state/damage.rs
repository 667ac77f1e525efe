//! A bucket that is out of reach, or whose objects are missing or altered.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{GATE, NO_GATE, mixed, progress};
use crate::common::outcome::Outcome;
use crate::common::proxy::Fate;
use crate::common::runner::on_both_servers;
use crate::common::{World, making};
use crate::lab::bucket::{Bucket, Server};

/// A run that has died before its second object, and so has left several pieces.
fn interrupted(server: Server) -> (World, Bucket, Vec<String>) {
    let world = mixed(NO_GATE);
    let bucket = world.bucket(server);
    world.proxy.once(|seen| seen.writes("/configmaps/last"), || Fate::KillAfter);
    assert_eq!(world.runner(&bucket).apply().code, None);
    world.expire_lease();
    let pieces = bucket.names("journal");
    assert!(pieces.len() >= 3, "{pieces:?}");
    (world, bucket, pieces)
}

on_both_servers! {
    fn a_missing_or_altered_piece_stops_every_machine_until_it_is_back(server) {
        let (world, bucket, pieces) = interrupted(server);
        let warm = world.runner(&bucket);
        warm.migrate("status").exits(0);
        let (piece, sound) = (&pieces[1], bucket.get(&pieces[1]));
        let mut flipped = sound.clone();
        flipped[sound.len() / 2] ^= 1;
        for (damage, cause) in [
            (None, "is missing"),
            (Some(flipped), "is not as it was written"),
            (Some(bucket.get(&pieces[0])), "is a copy of another piece"),
        ] {
            damage.map_or_else(|| bucket.delete(piece), |bytes| bucket.put(piece, &bytes));
            world.without_changes(|| {
                world.runner(&bucket).apply().exits(1).says(&format!("{piece} {cause}"));
                warm.rollback().exits(1).says(&format!("{piece} {cause}"));
            });
        }
        bucket.put(piece, &sound);
        world.runner(&bucket).rollback().exits(0);
        assert_eq!(progress(&world), [false; 3]);
    }
}

#[test]
fn lost_last_pieces_are_noticed_and_a_working_copy_makes_up_for_them() {
    let world = mixed(GATE);
    let bucket = world.bucket(Server::Moto);
    let warm = world.runner(&bucket);
    warm.apply().exits(3);
    let (older, bytes) =
        bucket.names("journal").pop().map(|it| (it.clone(), bucket.get(&it))).unwrap();
    warm.migrate("approve plan.yaml gate").exits(0);
    warm.apply().exits(0);
    bucket.delete(&bucket.names("journal")[0]);
    world.without_changes(|| {
        world.runner(&bucket).apply().exits(1).says("state.behind");
        bucket.put(&older, &bytes);
        world.runner(&bucket).rollback().exits(1).says("state.behind");
        warm.apply().exits(1).says("which this machine has seen there").says("migrate move-state");
    });

    let copy =
        std::fs::read_dir(warm.path("state/s3")).unwrap().next().unwrap().unwrap().file_name();
    let (copy, new) = (format!("state/s3/{}", copy.display()), world.bucket(Server::Moto));
    warm.migrate(&format!("move-state {copy} {}", new.url())).exits(0);
    world.runner(&new).rollback().exits(0);
    assert_eq!(progress(&world), [false; 3]);
}

#[test]
fn a_run_stops_before_its_next_write_when_the_bucket_fails_it() {
    for fault in ["s3:PutObject", "is missing", "has been changed"] {
        let world = World::new();
        let bucket = world.bucket(Server::Moto);
        world.plan(&(making("a", "1", "") + &making("b", "1", "needs: [a]")));
        let (state, has_begun) = (bucket.clone(), AtomicBool::new(false));
        let (saved, piece) = std::sync::mpsc::channel();
        world.proxy.rule(move |seen| {
            if seen.writes("/configmaps/a") && !has_begun.swap(true, Ordering::SeqCst) {
                let first = &state.names("journal")[0];
                saved.send((first.clone(), state.get(first))).unwrap();
                match fault {
                    "is missing" => state.delete(first),
                    "has been changed" => state.put(first, b"other"),
                    _ => {}
                }
            }
            let is_down = fault == "s3:PutObject" && has_begun.load(Ordering::SeqCst);
            if is_down && seen.is_for_bucket() { Fate::Cut } else { Fate::Pass }
        });
        world
            .runner(&bucket)
            .migrate("apply plan.yaml --yes --request-timeout 2s")
            .exits(1)
            .says(fault);
        assert_eq!(world.find("configmaps/b"), None);

        world.proxy.behave();
        let (name, bytes) = piece.recv().unwrap();
        bucket.put(&name, &bytes);
        world.runner(&bucket).apply().exits(0).says("This resumes run 1");
        world.runner(&bucket).rollback().exits(0);
        assert_eq!([world.find("configmaps/a"), world.find("configmaps/b")], [None, None]);
    }
}

#[test]
fn a_working_copy_that_is_spoilt_never_replaces_what_the_bucket_has() {
    for spoil in
        ["rm state/s3/*/journal.db*", "sed -i s/first-take/other-take/ state/s3/*/journal.db"]
    {
        let world = World::new();
        let bucket = world.bucket(Server::Moto);
        world.plan(&making("a", "first-take", "")).runner(&bucket).apply().exits(0);
        let runner = world.plan(&making("b", "1", "")).runner(&bucket);
        let mut shell = Command::new("sh");
        shell.args(["-c", spoil]).current_dir(runner.path(""));
        world.proxy.once(
            |seen| seen.url.contains("/configmaps/b"),
            move || {
                Outcome::of(&mut shell).exits(0);
                Fate::Pass
            },
        );
        runner.apply().exits(1);
        world.runner(&bucket).migrate("rollback plan.yaml --yes --run 1").exits(0);
        assert_eq!([world.find("configmaps/a"), world.find("configmaps/b")], [None, None]);
    }
}

#[test]
fn a_run_does_not_go_on_without_its_backup_but_can_be_taken_back() {
    let world = mixed(GATE);
    let bucket = world.bucket(Server::Moto);
    world.runner(&bucket).apply().exits(3);
    let file = &bucket.names("backups")[0];
    bucket.put(file, &[b"x", &bucket.get(file)[..]].concat());
    world.runner(&bucket).apply().exits(1).says("backup.damaged");
    bucket.delete(file);
    world.runner(&bucket).apply().exits(1).says(&format!("{}/{file} is missing", bucket.url()));
    world.runner(&bucket).rollback().exits(0);
}

#[test]
fn a_bucket_that_cannot_serve_is_refused_with_the_cause() {
    let world = World::new();
    let bucket = world.bucket(Server::Seaweed);
    let runner = world.plan(&making("a", "1", "")).runner(&bucket);
    let apply = |name, value| {
        world.finish(runner.command("apply plan.yaml --yes").env(name, value).spawn().unwrap())
    };
    world.without_changes(|| {
        apply("MIGRATE_STATE", "./folder").exits(1).says("a folder is a --state-dir");
        apply("MIGRATE_STATE", "s3://no-such-bucket/p")
            .exits(1)
            .says("NoSuchBucket")
            .says("or create it");
        apply("AWS_SECRET_ACCESS_KEY", "wrong")
            .exits(1)
            .says("SignatureDoesNotMatch")
            .says("log in");
        world.proxy.rule(|seen| {
            if seen.puts("") { Fate::AwsRefusal(403, "AccessDenied") } else { Fate::Pass }
        });
        runner.apply().exits(1).says("allow the IAM action s3:PutObject");
        world.proxy.rule(|seen| if seen.puts("") { Fate::Reply(200, "") } else { Fate::Pass });
        runner.apply().exits(1).says("ignores If-None-Match");
    });
}

#[test]
fn a_bucket_in_another_region_is_followed_there() {
    let world = World::new();
    let bucket = world.bucket(Server::Moto);
    world.proxy.rule(|seen| match &seen.aws {
        Some(call)
            if !call.head.headers["authorization"].to_str().unwrap().contains("/ap-south-1/") =>
        {
            Fate::InRegion("ap-south-1")
        }
        _ => Fate::Pass,
    });
    world.plan(&making("a", "1", "")).runner(&bucket).apply().exits(0);
    world.runner(&bucket).migrate("status").exits(0).says("done");
}
