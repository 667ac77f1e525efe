//! The promises, checked in the same way for every step kind.

use serde_json::Value;

use super::World;
use super::kills::{self, KillPoint, Write};
use super::outcome::{Outcome, each};
use super::rights;
use super::snapshot::{Fields, Snapshot, flatten, is_within};
use super::storm::Storm;

/// How many storms a sweep puts each scenario through.
const SWEPT_STORMS: u64 = 2;

pub struct Scenario<'a> {
    /// A fresh world with its objects and its `plan.yaml`.
    pub setup: &'a (dyn Fn() -> World + Sync),
    /// What must hold once the plan is done.
    pub check: &'a (dyn Fn(&World) + Sync),
    /// False where rollback has to make objects again.
    pub keeps_uids: bool,
}

/// The commands for one change. The defaults are those for `plan.yaml`.
pub trait Commands: Sync {
    fn plan(&self) -> &str {
        "plan.yaml"
    }

    /// Whether it runs a plan and nothing else, as a Job does.
    fn suits_a_job(&self) -> bool {
        true
    }

    fn preview(&self, world: &World) -> Outcome {
        world.migrate(&format!("plan {} -o json", self.plan()))
    }

    /// The steps of the previews that followed a pause, which the first one could not show.
    fn steps_shown_later(&self, _world: &World) -> Vec<Value> {
        Vec::new()
    }

    fn assert_nothing_pending(&self, world: &World) {
        world.migrate(&format!("plan {} --detailed-exitcode", self.plan())).exits(0);
    }

    fn apply(&self, world: &World) -> Outcome {
        world.migrate(&format!("apply {} --yes", self.plan()))
    }

    fn rollback(&self, world: &World, flag: &str) -> Outcome {
        world.migrate(&format!("rollback {} {flag}", self.plan()))
    }
}

impl Commands for &str {
    fn plan(&self) -> &str {
        self
    }
}

impl Scenario<'_> {
    pub fn prove(&self) {
        self.prove_with(&[&"plan.yaml"]);
    }

    /// In a sweep, every scenario is.
    pub fn prove_in_a_storm_too(&self) {
        self.put_to_trial(&[&"plan.yaml"], 1);
    }

    /// For changes that are applied one after the other, and rolled back in reverse.
    pub fn prove_with(&self, changes: &[&dyn Commands]) {
        self.put_to_trial(changes, 0);
    }

    fn put_to_trial(&self, changes: &[&dyn Commands], storms: u64) {
        let proof = Proof::unbroken(self, changes);
        let (forth, back) = (&proof.apply_writes, &proof.rollback_writes);
        // Each resumed run has its rollback killed too, which is harsher and spares a world.
        let (mut resumed, mut undone) = (kills::points(forth, 1), kills::points(back, 3));
        let mut trials = Vec::new();
        while !resumed.is_empty() || !undone.is_empty() {
            trials.push(Trial::Resume { apply: resumed.pop(), rollback: undone.pop() });
        }
        trials.extend(kills::points(forth, 2).into_iter().map(Trial::Abandon));
        let storms = if kills::is_sweep() { SWEPT_STORMS } else { storms };
        trials.extend((0..storms).map(|nth| Trial::Storm(kills::seed() * SWEPT_STORMS + nth)));
        let hits = kills::try_each(&trials, |trial| proof.attempt(trial)).concat();
        let count = |writes: &[Vec<Write>]| writes.iter().map(Vec::len).sum::<usize>();
        kills::report(&format!(
            "{} writes in apply, {} in rollback, {} kills, {} of them at a later write",
            count(forth),
            count(back),
            hits.len(),
            hits.iter().filter(|hit| !**hit).count()
        ));
    }
}

#[derive(Debug)]
enum Trial {
    /// `apply` is killed and run again, and then so is `rollback`.
    Resume { apply: Option<KillPoint>, rollback: Option<KillPoint> },
    /// `apply` is killed, rolled back, and run again.
    Abandon(KillPoint),
    /// `apply` and `rollback` run while requests go wrong, as this seed has it.
    Storm(u64),
}

/// What a run with no kill did, which every killed one is held to.
///
/// That run and its rollback have only the rights that `migrate job` renders.
struct Proof<'a> {
    scenario: &'a Scenario<'a>,
    changes: &'a [&'a dyn Commands],
    /// For each change.
    apply_writes: Vec<Vec<Write>>,
    rollback_writes: Vec<Vec<Write>>,
    after: Snapshot,
    made_once_applied: Vec<String>,
    made_once_undone: Vec<String>,
}

impl<'a> Proof<'a> {
    fn unbroken(scenario: &'a Scenario<'a>, changes: &'a [&'a dyn Commands]) -> Self {
        let world = (scenario.setup)();
        let before = Snapshot::of(&world);
        let mut is_job = false;
        let apply = |change: &&dyn Commands| {
            if is_job {
                rights::leave_job(&world);
            }
            is_job = change.suits_a_job();
            apply_as_shown(&world, *change)
        };
        let apply_writes = changes.iter().map(apply).collect();
        let after = Snapshot::of(&world).without_identity();
        (scenario.check)(&world);
        let made_once_applied = world.aws().made();

        let undo = |change: &&dyn Commands| {
            world.without_changes(|| change.rollback(&world, "--dry-run").exits(0));
            let writes = kills::record(&world, || drop(change.rollback(&world, "--yes").exits(0)));
            world.without_changes(|| {
                change.rollback(&world, "--yes").exits(0).says("Nothing to roll back")
            });
            writes
        };
        let mut rollback_writes: Vec<_> = changes.iter().rev().map(undo).collect();
        rollback_writes.reverse();
        if is_job {
            rights::leave_job(&world);
        }
        scenario.assert_restored(&world, &before);
        let proof = Self {
            scenario,
            changes,
            apply_writes,
            rollback_writes,
            after,
            made_once_applied,
            made_once_undone: world.aws().made(),
        };
        proof.assert_applies(&world, changes);
        proof
    }

    /// In a fresh world. Says for each kill whether the run came to that very write.
    fn attempt(&self, trial: &Trial) -> Vec<bool> {
        let (world, changes) = ((self.scenario.setup)(), self.changes);
        let before = Snapshot::of(&world);
        let mut hits = Vec::new();
        let mut kill_apply = |point: &KillPoint| {
            apply(&world, &changes[..point.change]);
            hits.push(point.strike(&world, || changes[point.change].apply(&world)));
            point.change
        };
        let assert_undoes = |changes| {
            roll_back(&world, changes);
            self.scenario.assert_restored(&world, &before);
            assert_none_made_twice(&world, &self.made_once_undone);
        };
        match trial {
            Trial::Resume { apply, rollback } => {
                self.assert_applies(&world, &changes[apply.as_ref().map_or(0, kill_apply)..]);
                assert_none_made_twice(&world, &self.made_once_applied);
                let standing = rollback.as_ref().map_or(changes.len(), |point| point.change + 1);
                roll_back(&world, &changes[standing..]);
                let undo = || changes[standing - 1].rollback(&world, "--yes");
                hits.extend(rollback.as_ref().map(|point| point.strike(&world, undo)));
                assert_undoes(&changes[..standing]);
            }
            Trial::Abandon(point) => {
                assert_undoes(&changes[..=kill_apply(point)]);
                self.assert_applies(&world, changes);
            }
            Trial::Storm(seed) => {
                let storm = Storm::over(&world, *seed);
                changes.iter().for_each(|change| storm.converge(|| change.apply(&world)));
                self.assert_applies(&world, &[]);
                for change in changes.iter().rev() {
                    storm.converge(|| change.rollback(&world, "--yes"));
                }
                storm.end();
                assert_undoes(&[]);
            }
        }
        world.clear_away();
        hits
    }

    fn assert_applies(&self, world: &World, changes: &[&dyn Commands]) {
        apply(world, changes);
        self.after.assert_same(&Snapshot::of(world).without_identity(), "once applied");
        world.assert_invariants();
        (self.scenario.check)(world);
    }
}

impl Scenario<'_> {
    fn assert_restored(&self, world: &World, before: &Snapshot) {
        let comparable = |snapshot: Snapshot| {
            if self.keeps_uids { snapshot } else { snapshot.without_identity() }
        };
        comparable(before.clone()).assert_same(&comparable(Snapshot::of(world)), "once undone");
        world.assert_invariants();
    }
}

fn apply(world: &World, changes: &[&dyn Commands]) {
    for change in changes {
        change.apply(world).exits(0);
    }
}

fn roll_back(world: &World, changes: &[&dyn Commands]) {
    for change in changes.iter().rev() {
        change.rollback(world, "--yes").exits(0);
    }
}

/// Previews, applies, and applies again. Returns the writes.
fn apply_as_shown(world: &World, change: &dyn Commands) -> Vec<Write> {
    let traces = || (world.audited_writes(), world.path("state").exists());
    let (before, earlier) = (Snapshot::of(world), traces());
    let mut preview = change.preview(world).exits(0).json();
    if change.suits_a_job() {
        rights::become_job(world, change.plan());
        let digests = |preview: &Value| {
            each(&preview["steps"])
                .map(|it| format!("{} {}", it["id"], it["digest"]))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            digests(&preview),
            digests(&change.preview(world).exits(0).json()),
            "`--expect` would refuse it"
        );
    }
    assert_eq!(traces(), earlier, "the preview wrote, or made a state directory");

    let writes = kills::record(world, || drop(change.apply(world).exits(0)));
    let audited = world.audited_writes().len() - earlier.0.len();
    assert_eq!(audited, world.proxy.writes(), "the audit log and the proxy disagree");
    preview["steps"].as_array_mut().unwrap().extend(change.steps_shown_later(world));
    assert_as_shown(&preview, &before, &Snapshot::of(world));

    world.without_changes(|| change.assert_nothing_pending(world));
    world.without_changes(|| change.apply(world).exits(0));
    writes
}

/// A snapshot would not show what was made, lost and made again.
fn assert_none_made_twice(world: &World, unbroken: &[String]) {
    let mut extra = world.aws().made();
    for made in unbroken {
        extra.iter().position(|it| it == made).map(|at| extra.remove(at));
    }
    assert_eq!(extra, [""; 0], "AWS made more than it does for an unbroken run");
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
        if [
            "application/",
            "gitrepository/",
            "helmchart/",
            "helmrelease/",
            "helmrepository/",
            "kustomization/",
        ]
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
            // An owner that is yet to be made has no UID to show.
            let is_known = field["masked"] == false && !path.contains("ownerReferences[uid=");
            if let Some(value) = field.get("after").filter(|_| is_known) {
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
