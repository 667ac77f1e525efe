//! A machine that is lost at any put, and a bucket that answers badly.

use super::{NO_GATE, mixed, progress};
use crate::common::World;
use crate::common::kills::{self, KillPoint, Write};
use crate::common::outcome::Outcome;
use crate::common::runner::on_both_servers;
use crate::common::storm::Storm;
use crate::lab::bucket::{Bucket, Server};

/// A rollback waits this long for a write that a dead machine may have sent.
const ROLLBACK: &str = "rollback plan.yaml --yes --request-timeout 2s";

#[derive(Debug)]
enum Trial {
    Resume(KillPoint),
    Abandon(KillPoint),
    Rollback(KillPoint),
}

/// Each command runs on a new machine.
struct Team(World, Bucket);

impl Team {
    fn new(server: Server) -> Self {
        let world = mixed(NO_GATE);
        let bucket = world.bucket(server);
        Self(world, bucket)
    }

    fn migrate(&self, args: &str) -> Outcome {
        self.0.runner(&self.1).migrate(args)
    }

    fn kill(&self, point: &KillPoint, args: &str) -> bool {
        let is_hit = point.strike(&self.0, || self.migrate(args));
        self.0.expire_lease();
        is_hit
    }

    fn finish(&self) {
        let mut applied = self.migrate("apply plan.yaml --yes");
        if applied.code == Some(3) {
            // No one can know whether a command has run, so a person has to say.
            applied.says("--rerun");
            self.migrate("approve plan.yaml tell --rerun").exits(0);
            applied = self.migrate("apply plan.yaml --yes");
        }
        applied.exits(0);
        assert_eq!(progress(&self.0), [true; 3]);
        // The backup is from before the run's first change.
        let restore = format!("restore {}/backups --dry-run", self.1.url());
        self.migrate(&restore).exits(0).says("1 to create, 1 to update");
    }

    fn undo(&self) {
        let undone = self.migrate(ROLLBACK);
        if undone.code != Some(0) {
            assert_eq!(self.1.names("journal"), [""; 0], "{}", undone.text());
            undone.exits(1).says("there is no run of `test`");
        }
        assert_eq!(progress(&self.0), [false; 3]);
    }
}

on_both_servers! {
    fn a_kill_at_any_put_is_recovered_from_without_the_disk(server) {
        let team = Team::new(server);
        let puts = |args: &str| {
            let writes = kills::record(&team.0, || drop(team.migrate(args).exits(0)));
            [Write::of_bucket(writes)]
        };
        let (forth, back) = (puts("apply plan.yaml --yes"), puts(ROLLBACK));
        let mut trials = Vec::from_iter(kills::points(&forth, 1).into_iter().map(Trial::Resume));
        trials.extend(kills::points(&forth, 2).into_iter().map(Trial::Abandon));
        trials.extend(kills::points(&back, 3).into_iter().map(Trial::Rollback));
        let hits = kills::try_each(&trials, |trial| {
            let team = Team::new(server);
            let is_hit = match trial {
                Trial::Resume(point) | Trial::Abandon(point) => team.kill(point, "apply plan.yaml --yes"),
                Trial::Rollback(point) => {
                    team.finish();
                    team.kill(point, ROLLBACK)
                }
            };
            if !matches!(trial, Trial::Resume(_)) {
                team.undo();
                return is_hit;
            }
            team.finish();
            team.undo();
            is_hit
        });
        let missed = hits.iter().filter(|hit| !**hit).count();
        kills::report(&format!("{} writes in apply, {} in rollback, {} kills, {missed} of them at a later write", forth[0].len(), back[0].len(), hits.len()));
    }

    fn a_storm_on_the_bucket_needs_no_second_command(server) {
        for nth in 0..if kills::is_sweep() { 8 } else { 1 } {
            let team = Team::new(server);
            let storm = Storm::over(&team.0, kills::seed() * 8 + nth);
            team.finish();
            team.migrate("rollback plan.yaml --yes").exits(0);
            assert_eq!(progress(&team.0), [false; 3]);
            assert!(storm.has_struck_bucket());
            storm.end();
        }
    }
}
