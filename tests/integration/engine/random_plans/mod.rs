//! Random plans, killed, edited and written over at random, and held to a model in memory.

mod mixed;
mod model;
mod plan;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::common::World;
use crate::common::kills::{self, Log};
use crate::common::outcome::{Outcome, each};
use crate::common::proxy::Fate;
use plan::{Objects, Plan};

const APPLY: &str = "apply plan.yaml --yes";
/// An edit after a run's last write makes a second run.
const ROLLBACK: &str = "rollback plan.yaml --yes --run 1";

#[derive(Debug)]
struct Seed(u64);

#[test]
fn random_plans_end_where_the_model_does() {
    let count = if kills::is_sweep() { 200 } else { 6 };
    let seeds = Vec::from_iter((0..count).map(|n| Seed(kills::seed() * 1000 + n)));
    let tallies = kills::try_each(&seeds, |Seed(seed)| Story::begin(*seed).tell());
    let sum = |part: fn(&Tally) -> usize| tallies.iter().map(part).sum::<usize>();
    assert!(sum(|it| it.kills) > 0, "no run was killed");
    kills::report(&format!(
        "{} plans, {} kills, {} edits, {} outside writes",
        tallies.len(),
        sum(|it| it.kills),
        sum(|it| it.edits),
        sum(|it| it.outside_writes)
    ));
}

#[derive(Default)]
struct Tally {
    kills: usize,
    edits: usize,
    outside_writes: usize,
}

/// Someone else, who adds keys to the objects that were there at first.
#[derive(Clone)]
struct Outsider {
    world: World,
    uids: BTreeMap<String, Value>,
    /// Those objects, with all that this writer has added. A rollback must end here.
    originals: Arc<Mutex<Objects>>,
}

impl Outsider {
    /// The server refuses it if the run has deleted the object, so the order of the two is known.
    fn add(&self, name: &str, key: &str) {
        let mut originals = self.originals.lock().unwrap();
        let patch = json!({"metadata": {"uid": self.uids[name]}, "data": {key: "theirs"}});
        let url = self.world.url(&format!("configmaps/{name}"));
        if self.world.cluster.admin.send("PATCH", &url, &patch).0 == 200 {
            originals.get_mut(name).unwrap().insert(key.to_owned(), "theirs".to_owned());
        }
    }

    fn originals(&self) -> Objects {
        self.originals.lock().unwrap().clone()
    }
}

struct Story {
    rng: Rng,
    world: World,
    plan: Plan,
    outsider: Outsider,
    tally: Tally,
    /// For the message of a failure.
    told: String,
}

impl Story {
    fn begin(seed: u64) -> Self {
        let (mut rng, world) = (Rng::with_seed(seed), World::new());
        let plan = Plan::random(&mut rng);
        let create = |(name, data): (&String, _)| {
            let object = json!({"metadata": {"name": name}, "data": data});
            (name.clone(), world.send("POST", "configmaps", &object)["metadata"]["uid"].take())
        };
        let uids = plan.start.iter().map(create).collect();
        let originals = Arc::new(plan.start.clone().into());
        let outsider = Outsider { world: world.clone(), uids, originals };
        let told = format!("seed {seed}, from {:?}\n", plan.start);
        let mut story = Self { rng, world, plan, outsider, tally: Tally::default(), told };
        story.save_plan();
        story
    }

    fn tell(mut self) -> Tally {
        let mut kills = 0;
        for _ in 0..self.rng.usize(1..=3) {
            if !self.is_killed(APPLY, 0) {
                break;
            }
            kills += 1;
            if self.rng.bool() {
                self.plan.edit(&mut self.rng);
                self.tally.edits += 1;
                self.save_plan();
            }
        }
        let mut overwritten = None;
        // One run in four is given up where it was killed.
        if kills == 0 || self.rng.usize(..4) > 0 {
            self.finish(APPLY, 0);
            self.assert_holds(&self.plan.outcome(&self.outsider.originals()));
            self.world.clone().without_changes(|| self.finish(APPLY, 0));
            overwritten = self.overwrite();
        }

        let exit = if overwritten.is_some() { 5 } else { 0 };
        for _ in 0..self.rng.usize(0..=2) {
            self.is_killed(ROLLBACK, exit);
        }
        self.finish(ROLLBACK, exit);
        let mut expected = self.outsider.originals();
        let additions = expected.values().flat_map(|data| data.values());
        self.tally.outside_writes += additions.filter(|value| *value == "theirs").count();
        if let Some((name, key)) = overwritten {
            expected.get_mut(&name).unwrap().insert(key, "theirs".to_owned());
            self.tally.outside_writes += 1;
        }
        self.assert_holds(&expected);
        self.tally
    }

    fn save_plan(&mut self) {
        self.told += &self.plan.to_string();
        self.world.plan(&self.plan.to_string());
    }

    /// Runs a command with a kill at one write, if it gets that far, and an outside write at another.
    fn is_killed(&mut self, command: &str, exit: i32) -> bool {
        let writes = self.plan.len() + 2;
        let (kill_at, lands) = (self.rng.usize(1..=writes), self.rng.bool());
        let meddle_at = self.rng.usize(1..=kill_at);
        let name = self.rng.choice(self.outsider.uids.keys()).unwrap().clone();
        let key = format!("added-{}", self.rng.u32(..));
        self.told += &format!("{name} gets {key} at write {meddle_at}; ");
        self.told += &format!("kill at write {kill_at}, which lands: {lands}\n");

        let (outsider, log) = (self.outsider.clone(), Mutex::new(Log::of(&self.world)));
        self.world.proxy.rule(move |seen| {
            let mut log = log.lock().unwrap();
            let Some(nth) = log.note(seen).map(|_| log.writes.len()) else { return Fate::Pass };
            if nth == meddle_at {
                outsider.add(&name, &key);
            }
            match (nth == kill_at, lands) {
                (false, _) => Fate::Pass,
                (true, false) => Fate::KillBefore,
                (true, true) => Fate::KillAfter,
            }
        });
        let code = self.run(command).code;
        self.world.proxy.behave();
        assert!(code.is_none_or(|code| code == exit), "{}", self.told);
        self.tally.kills += usize::from(code.is_none());
        code.is_none()
    }

    fn finish(&mut self, command: &str, exit: i32) {
        assert_eq!(self.run(command).code, Some(exit), "{}", self.told);
    }

    fn run(&mut self, command: &str) -> Outcome {
        let outcome = self.world.migrate(command);
        self.told += &format!("$ migrate {command}\n{}\n", outcome.text());
        outcome
    }

    /// Now and then, someone changes a value that the run has set in an object that it kept.
    fn overwrite(&mut self) -> Option<(String, String)> {
        let (name, key) = self.rng.choice(self.plan.keys_set_in_place())?;
        self.rng.bool().then(|| {
            self.told += &format!("{name} has {key} overwritten\n");
            self.world.edit(&format!("configmaps/{name}"), &json!({"data": {&key: "theirs"}}));
            (name, key)
        })
    }

    #[track_caller]
    fn assert_holds(&self, expected: &Objects) {
        let mut found = Objects::new();
        for object in each(&self.world.get("configmaps")["items"]) {
            let name = object["metadata"]["name"].as_str().unwrap();
            if let Some(uid) = self.outsider.uids.get(name).filter(|_| !self.plan.deletes(name)) {
                assert_eq!(object["metadata"]["uid"], *uid, "{name} was replaced: {}", self.told);
            }
            let data = serde_json::from_value(object["data"].clone()).unwrap_or_default();
            found.insert(name.to_owned(), data);
        }
        found.remove("kube-root-ca.crt");
        assert_eq!(found, *expected, "{}", self.told);
    }
}
