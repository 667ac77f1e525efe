//! Where to kill `migrate`: at a sample of its writes, or at all with `scripts/test --sweep`.

use std::fmt::Debug;
use std::io::Write as _;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::World;
use super::outcome::Outcome;
use super::proxy::{Fate, Seen};

/// How many kill points of each trial are tried, unless all are asked for.
const SAMPLE: usize = 1;
/// How many a sweep tries at a time, since each spends most of its time in waits.
const AT_ONCE: usize = 4;

/// Kinds whose objects have other names in each world.
const GENERATED: [&str; 2] = ["pods", "clusterrolebindings"];
const BUCKET: &str = "bucket";
const TAKE: &str = "take the Lease";
const RELEASE: &str = "release the Lease";

pub fn is_sweep() -> bool {
    std::env::var_os("LAB_SWEEP").is_some()
}

pub fn seed() -> u64 {
    std::env::var("LAB_SEED").map_or(0, |seed| seed.parse().expect("the seed is a number"))
}

/// A write, named so that it can be found again in another world. Its place among all writes would
/// not do: that moves with the Lease's renewals, and with steps that run side by side.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Write {
    to: String,
    /// Among the writes to the same place, from one.
    nth: usize,
}

impl Write {
    /// The writes to a bucket, and the last of all, which a kill falls back on.
    pub fn of_bucket(mut writes: Vec<Self>) -> Vec<Self> {
        writes.retain(|write| write.to.starts_with(BUCKET) || write.to == RELEASE);
        writes
    }
}

/// The writes so far of one command in one world.
pub struct Log {
    world: String,
    holds_lease: bool,
    pub writes: Vec<Write>,
}

impl Log {
    pub fn of(world: &World) -> Self {
        Self { world: world.name.clone(), holds_lease: false, writes: Vec::new() }
    }

    /// `None` for a read, or a renewal of the Lease.
    pub fn note(&mut self, seen: &Seen) -> Option<Write> {
        seen.write?;
        let path = seen.url.split('?').next().unwrap();
        let to = if seen.is_for_bucket() {
            // The names of pieces and of runs differ between worlds.
            format!("{BUCKET} {} {}", seen.method, path.split('/').nth(3).unwrap())
        } else if let Some(call) = &seen.aws {
            call.to_string()
        } else if path.contains("/leases") {
            let takes = !seen.body.contains(r#""holderIdentity":null"#);
            if std::mem::replace(&mut self.holds_lease, takes) && takes {
                return None;
            }
            if takes { TAKE } else { RELEASE }.to_owned()
        } else {
            let mut parts = Vec::from_iter(path.split('/'));
            let kind = parts.iter().position(|part| GENERATED.contains(part));
            kind.and_then(|kind| parts.get_mut(kind + 1)).into_iter().for_each(|name| *name = "*");
            parts.join("/")
        };
        let to = to.replace(&self.world, "NS");
        let nth = 1 + self.writes.iter().filter(|earlier| earlier.to == to).count();
        self.writes.push(Write { to, nth });
        self.writes.last().cloned()
    }
}

/// Runs `work`, and returns its writes.
pub fn record(world: &World, work: impl FnOnce()) -> Vec<Write> {
    let log = Arc::new(Mutex::new(Log::of(world)));
    let shared = log.clone();
    world.proxy.rule(move |seen| {
        shared.lock().unwrap().note(seen);
        Fate::Pass
    });
    work();
    std::mem::take(&mut log.lock().unwrap().writes)
}

#[derive(Clone)]
pub struct KillPoint {
    /// Which of a scenario's changes it is in.
    pub change: usize,
    write: Write,
    /// Whether the write reaches the server first.
    lands: bool,
    /// Where to kill a run that does without `write`, which may be a retry after a lost race.
    last: Write,
}

impl Debug for KillPoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { change, write: Write { to, nth }, lands, .. } = self;
        write!(f, "change {change}, {} {to} #{nth}", if *lands { "after" } else { "before" })
    }
}

impl KillPoint {
    /// Runs `command` to its death. False if that came at the last write, for want of this one.
    pub fn strike(&self, world: &World, command: impl FnOnce() -> Outcome) -> bool {
        let (point, log) = (self.clone(), Mutex::new(Log::of(world)));
        let hit = Arc::new(AtomicBool::new(false));
        let was_hit = hit.clone();
        let is_due = move |seen: &Seen| {
            let Some(write) = log.lock().unwrap().note(seen) else { return false };
            hit.fetch_or(write == point.write, Ordering::SeqCst);
            write == point.write || write == point.last
        };
        let fate = if self.lands { Fate::KillAfter } else { Fate::KillBefore };
        world.proxy.once(is_due, || fate);
        let outcome = command();
        assert_eq!(outcome.code, None, "it was not killed:\n{}", outcome.text());
        world.proxy.behave();
        was_hit.load(Ordering::SeqCst)
    }
}

/// Before and after each write of each change, or a sample that `salt` and the seed choose.
pub fn points(changes: &[Vec<Write>], salt: u64) -> Vec<KillPoint> {
    let mut points = Vec::new();
    for (change, writes) in changes.iter().enumerate() {
        for (write, lands) in writes.iter().flat_map(|write| [(write, false), (write, true)]) {
            let last = writes.last().unwrap().clone();
            points.push(KillPoint { change, write: write.clone(), lands, last });
        }
    }
    if !is_sweep() {
        fastrand::Rng::with_seed(seed() * 4 + salt).shuffle(&mut points);
        points.sort_by_key(|point| [TAKE, RELEASE].contains(&point.write.to.as_str()));
        points.truncate(SAMPLE);
    }
    points
}

/// Tries every case, even after a failure, and then names all that failed. `LAB_CASE` narrows them
/// to those whose names contain it.
pub fn try_each<C: Debug + Sync, T: Send>(cases: &[C], attempt: impl Fn(&C) -> T + Sync) -> Vec<T> {
    let wanted = std::env::var("LAB_CASE").unwrap_or_default();
    let cases = Vec::from_iter(cases.iter().filter(|case| format!("{case:?}").contains(&wanted)));
    assert!(
        wanted.is_empty() || !cases.is_empty(),
        "LAB_CASE={wanted} matches none of this test's cases"
    );
    let (next, results, failed) = (AtomicUsize::new(0), Mutex::new(vec![]), Mutex::new(vec![]));
    let work = || {
        while let Some(case) = cases.get(next.fetch_add(1, Ordering::SeqCst)) {
            match catch_unwind(AssertUnwindSafe(|| attempt(case))) {
                Ok(result) => results.lock().unwrap().push(result),
                Err(_) => {
                    eprintln!("that was in {case:?}");
                    failed.lock().unwrap().push(format!("{case:?}"));
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..if is_sweep() { AT_ONCE } else { 1 } {
            scope.spawn(work);
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "{} of {} cases failed: {failed:#?}", failed.len(), cases.len());
    results.into_inner().unwrap()
}

/// Says what a sweep has covered, past the test runner's capture of output.
pub fn report(coverage: &str) {
    if is_sweep() {
        let line = format!("swept {}: {coverage}\n", std::thread::current().name().unwrap());
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
}
