//! The promises, checked in the same way for every step kind.

use serde_json::Value;

use super::World;
use super::outcome::each;
use super::proxy::{Fate, Seen};
use super::snapshot::{Fields, Snapshot, flatten, is_within};

/// How many kill points of each phase are tried, unless `scripts/test --sweep` asks for all.
const SAMPLE: usize = 2;

pub struct Scenario<'a> {
    /// A fresh world with its objects and its `plan.yaml`.
    pub setup: &'a dyn Fn() -> World,
    /// What must hold once the plan is done.
    pub check: &'a dyn Fn(&World),
    /// False where rollback has to make objects again.
    pub keeps_uids: bool,
}

impl Scenario<'_> {
    pub fn prove(&self) {
        let world = (self.setup)();
        let before = Snapshot::of(&world);
        let preview = world.migrate("plan plan.yaml -o json").exits(0).json();
        assert_eq!(world.audited_writes(), [""; 0], "plan wrote");
        assert!(!world.path("state").exists(), "plan made a state directory");

        world.proxy.behave();
        world.apply().exits(0);
        let apply_writes = world.proxy.writes();
        assert_eq!(
            world.audited_writes().len(),
            apply_writes,
            "the audit log and the proxy disagree"
        );
        let after = Snapshot::of(&world);
        (self.check)(&world);
        assert_as_shown(&preview, &before, &after);

        world.without_changes(|| world.migrate("plan plan.yaml --detailed-exitcode").exits(0));
        world.without_changes(|| world.apply().exits(0));
        world.without_changes(|| world.migrate("rollback plan.yaml --dry-run").exits(0));

        world.proxy.behave();
        world.rollback().exits(0);
        let rollback_writes = world.proxy.writes();
        self.assert_restored(&world, &before, "after rollback");
        world.without_changes(|| world.rollback().exits(0).says("Nothing to roll back"));
        let after = after.without_identity();
        self.assert_applies(&world, &after, "applied after rollback");

        for point in kill_points(apply_writes, 1) {
            let (world, before) = self.killed(point, false);
            self.assert_applies(&world, &after, &format!("resumed from {point:?}"));
            world.rollback().exits(0);
            self.assert_restored(
                &world,
                &before,
                &format!("resumed from {point:?} and rolled back"),
            );
        }
        for point in kill_points(apply_writes, 2) {
            let (world, before) = self.killed(point, false);
            world.rollback().exits(0);
            self.assert_restored(&world, &before, &format!("rolled back from {point:?}"));
            self.assert_applies(&world, &after, &format!("rolled back from {point:?} and applied"));
        }
        for point in kill_points(rollback_writes, 3) {
            let (world, before) = self.killed(point, true);
            world.rollback().exits(0);
            self.assert_restored(&world, &before, &format!("rollback resumed from {point:?}"));
        }
    }

    /// A fresh world in which `migrate` was killed, and how it was before.
    fn killed(&self, point: KillPoint, during_rollback: bool) -> (World, Snapshot) {
        let world = (self.setup)();
        let before = Snapshot::of(&world);
        if during_rollback {
            world.apply().exits(0);
        }
        // The last write releases the Lease, but a run's count varies with renewals and lost races.
        let is_due = move |seen: &Seen| {
            seen.write == Some(point.write) || seen.body.contains(r#""holderIdentity":null"#)
        };
        world
            .proxy
            .once(is_due, move || if point.lands { Fate::KillAfter } else { Fate::KillBefore });
        let outcome = if during_rollback { world.rollback() } else { world.apply() };
        assert_eq!(outcome.code, None, "not killed at {point:?}:\n{}", outcome.text());
        world.proxy.behave();
        (world, before)
    }

    #[track_caller]
    fn assert_applies(&self, world: &World, expected: &Snapshot, when: &str) {
        world.apply().exits(0);
        expected.assert_same(&Snapshot::of(world).without_identity(), when);
        (self.check)(world);
    }

    #[track_caller]
    fn assert_restored(&self, world: &World, before: &Snapshot, when: &str) {
        let comparable = |snapshot: Snapshot| {
            if self.keeps_uids { snapshot } else { snapshot.without_identity() }
        };
        comparable(before.clone()).assert_same(&comparable(Snapshot::of(world)), when);
    }
}

#[derive(Clone, Copy, Debug)]
struct KillPoint {
    write: usize,
    /// Whether the write reaches the server first.
    lands: bool,
}

fn kill_points(writes: usize, phase: u64) -> Vec<KillPoint> {
    let mut points: Vec<_> = (1..=writes)
        .flat_map(|write| [false, true].map(|lands| KillPoint { write, lands }))
        .collect();
    if std::env::var_os("LAB_SWEEP").is_none() {
        let seed =
            std::env::var("LAB_SEED").map_or(0, |seed| seed.parse().expect("the seed is a number"));
        fastrand::Rng::with_seed(seed * 4 + phase).shuffle(&mut points);
        // The first and last writes are the Lease's. The sample prefers those between them.
        points.sort_by_key(|point| point.write == 1 || point.write == writes);
        points.truncate(SAMPLE);
    }
    points
}

/// Every field in the preview has the value that it showed, and nothing else has changed.
pub fn assert_as_shown(preview: &Value, before: &Snapshot, after: &Snapshot) {
    let objects = each(&preview["steps"])
        .flat_map(|step| each(&step["actions"]))
        .flat_map(|action| each(&action["objects"]));
    let mut shown = Vec::new();
    let mut expected = Fields::new();
    for object in objects {
        let name = object["object"].as_str().unwrap();
        // Snapshots leave these out, since they hold ports and their controllers' traces.
        if ["application/", "helmchart/", "helmrelease/", "helmrepository/"]
            .iter()
            .any(|kind| name.starts_with(kind))
        {
            continue;
        }
        // Machines are gone by the end, or have other names. Tests count them instead.
        if ["node/i-", "instance/"].iter().any(|kind| name.starts_with(kind)) {
            continue;
        }
        // A release record is shown without its fields.
        if object["verb"] != "update" || name.contains("sh.helm.release") {
            shown.push(name.to_owned());
        }
        if object["verb"] == "delete" {
            expected.retain(|known, _| !known.starts_with(&format!("{name}#")));
        }
        // Each run tags what it makes with a UID of its own.
        for field in
            each(&object["fields"]).filter(|field| field["path"] != "spec.tags.eks-migrate/run")
        {
            let path = format!("{name}#{}", field["path"].as_str().unwrap());
            expected.retain(|known, _| !is_within(known, &path));
            if let Some(value) = field.get("after").filter(|_| field["masked"] == false) {
                let mut fields = Fields::new();
                flatten(field["path"].as_str().unwrap(), value, &mut fields);
                expected.extend(
                    fields.into_iter().map(|(path, value)| (format!("{name}#{path}"), value)),
                );
            }
            shown.push(path);
        }
    }
    for (subject, value) in &expected {
        let (name, path) = subject.split_once('#').unwrap();
        assert_eq!(
            after.0.get(name).and_then(|fields| fields.get(path)),
            Some(value),
            "{subject} is not as shown"
        );
    }
    let mut unshown = before.differences(after);
    unshown.retain(|subject, _| {
        !subject.starts_with("pods#")
            && !subject.starts_with("machines#")
            && !subject.contains("#owner ")
            && !subject.contains("#text of ")
            && !shown.iter().any(|path| is_within(subject, path))
    });
    assert!(unshown.is_empty(), "changed without being shown: {unshown:#?}");
}
