//! A fifth of all requests go wrong, Helm's and those to AWS included.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use super::World;
use super::outcome::Outcome;
use super::proxy::{Fate, Seen};

/// The fewest retries that any request gets. With this, bad luck cannot fail a test.
const LONGEST_STREAK: u32 = 3;

/// Helm repeats few of its requests, and would seldom get as far as its writes. So its reads are
/// spared once a command has failed, and its writes once this many have.
const HELM_FAILURES: usize = 3;

pub struct Storm(Arc<Mutex<Tally>>);

#[derive(Default)]
struct Tally {
    /// For each kind of request: how many there have been, and how many in a row went wrong.
    seen: HashMap<String, (u64, u32)>,
    requests: usize,
    faults: usize,
    reruns: usize,
    has_hit_helm: bool,
    has_hit_bucket: bool,
}

impl Storm {
    pub fn over(world: &World, seed: u64) -> Self {
        let (tally, name) = (Arc::new(Mutex::new(Tally::default())), world.name.clone());
        let shared = tally.clone();
        world.proxy.rule(move |seen| shared.lock().unwrap().strike(seen, &name, seed));
        Self(tally)
    }

    /// Only a fault of Helm's is a reason to need the command again.
    pub fn converge(&self, command: impl Fn() -> Outcome) {
        loop {
            let outcome = command();
            let mut tally = self.0.lock().unwrap();
            if !std::mem::take(&mut tally.has_hit_helm) || outcome.code != Some(1) {
                outcome.exits(0);
                return;
            }
            tally.reruns += 1;
        }
    }

    pub fn has_struck_bucket(&self) -> bool {
        self.0.lock().unwrap().has_hit_bucket
    }

    pub fn end(self) {
        let Tally { requests, faults, reruns, .. } = *self.0.lock().unwrap();
        assert!(faults > 0, "none of {requests} requests went wrong");
        if super::kills::is_sweep() {
            println!("storm: {faults} faults in {requests} requests, {reruns} commands run again");
        }
    }
}

impl Tally {
    /// Each kind of request has a sequence of its own, whatever order they all arrive in.
    fn strike(&mut self, seen: &Seen, world: &str, seed: u64) -> Fate {
        if seen.from_helm && self.reruns >= seen.write.map_or(1, |_| HELM_FAILURES) {
            return Fate::Pass;
        }
        let action = seen.aws.as_ref().map_or("", |call| call.action());
        let kind = format!("{} {} {action}", seen.method, seen.url.replace(world, "NS"));
        let mut hasher = DefaultHasher::new();
        let (count, streak) = self.seen.entry(kind.clone()).or_default();
        (seed, kind, *count).hash(&mut hasher);
        let mut luck = fastrand::Rng::with_seed(hasher.finish());
        let is_hit = luck.u8(..5) == 0 && *streak < LONGEST_STREAK;
        (*count, *streak) = (*count + 1, if is_hit { *streak + 1 } else { 0 });
        self.requests += 1;
        if !is_hit {
            return Fate::Pass;
        }
        self.faults += 1;
        self.has_hit_helm |= seen.from_helm;
        self.has_hit_bucket |= seen.is_for_bucket();
        match (luck.u8(..6), seen.aws.is_some()) {
            (0, false) => Fate::Reply(429, "Too many requests, please try again later."),
            (1, false) => Fate::Reply(500, INTERNAL_ERROR),
            (2, false) => Fate::Reply(503, "upstream is not ready"),
            (0, true) => Fate::AwsRefusal(429, "ThrottlingException"),
            (1, true) => Fate::AwsRefusal(500, "InternalFailure"),
            (2, true) => Fate::AwsRefusal(503, "ServiceUnavailable"),
            (3, _) => Fate::Cut,
            (4, _) => Fate::CutReply,
            _ => Fate::LoseReply,
        }
    }
}

const INTERNAL_ERROR: &str = r#"{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 500,
    "message": "etcdserver: leader changed"}"#;
