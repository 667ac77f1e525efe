//! A random plan over a few ConfigMaps, and what the manual says that it does to them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fastrand::Rng;
use serde_json::json;

/// Each ConfigMap's data, by its name.
pub type Objects = BTreeMap<String, BTreeMap<String, String>>;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const KEYS: [&str; 4] = ["k", "l", "m", "o"];

pub struct Plan {
    pub start: Objects,
    /// In an order in which they could run.
    steps: Vec<Step>,
}

struct Step {
    needs: BTreeSet<usize>,
    object: &'static str,
    kind: Kind,
    /// In a patch, `None` removes the key.
    data: BTreeMap<&'static str, Option<String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Manifest,
    Patch,
    Delete,
}

/// No two writes have the same value, so a value shows which one it came from.
fn fresh_value(rng: &mut Rng) -> String {
    format!("v{}", rng.u32(..))
}

fn some_of(all: [&'static str; 4], rng: &mut Rng) -> Vec<&'static str> {
    let count = rng.usize(1..all.len());
    rng.choose_multiple(all, count)
}

impl Plan {
    pub fn random(rng: &mut Rng) -> Self {
        let mut plan = Self { start: Objects::new(), steps: Vec::new() };
        for name in some_of(NAMES, rng) {
            let data = some_of(KEYS, rng).into_iter().map(|key| (key.into(), fresh_value(rng)));
            plan.start.insert(name.to_owned(), data.collect());
        }
        (0..rng.usize(3..=8)).for_each(|_| plan.add_step(rng));
        plan
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    fn add_step(&mut self, rng: &mut Rng) {
        let object = rng.choice(NAMES).unwrap();
        let kind = if self.outcome(&self.start).contains_key(object) {
            rng.choice([Kind::Manifest, Kind::Patch, Kind::Patch, Kind::Delete]).unwrap()
        } else {
            Kind::Manifest
        };
        let mut needs: BTreeSet<_> = (0..self.len()).filter(|_| rng.usize(..5) == 0).collect();
        needs.extend(self.steps.iter().rposition(|step| step.object == object));
        let data = some_of(KEYS, rng).into_iter().map(|key| {
            let removes = kind == Kind::Patch && rng.usize(..3) == 0;
            (key, (!removes).then(|| fresh_value(rng)))
        });
        let data = data.collect();
        self.steps.push(Step { needs, object, kind, data });
    }

    /// Adds a step, or gives one other values. Either way, however far a run has come, it should
    /// end where a run of the new plan would.
    pub fn edit(&mut self, rng: &mut Rng) {
        let lasts = |at: &usize| {
            let is_undoing =
                |later: &Step| later.object == self.steps[*at].object && later.kind == Kind::Delete;
            !self.steps[*at..].iter().any(is_undoing)
        };
        match rng.choice(Vec::from_iter((0..self.len()).filter(lasts))).filter(|_| rng.bool()) {
            Some(at) => {
                self.steps[at].data.values_mut().flatten().for_each(|it| *it = fresh_value(rng));
            }
            None => self.add_step(rng),
        }
    }

    pub fn deletes(&self, name: &str) -> bool {
        self.steps.iter().any(|step| step.object == name && step.kind == Kind::Delete)
    }

    /// Each object that is there throughout, with each key that ends with a value of the plan's.
    pub fn keys_set_in_place(&self) -> Vec<(String, String)> {
        let mut keys = Vec::new();
        for (name, data) in self.outcome(&self.start) {
            let Some(first) = self.start.get(&name).filter(|_| !self.deletes(&name)) else {
                continue;
            };
            let set = data.into_iter().filter(|(key, value)| first.get(key) != Some(value));
            keys.extend(set.map(|(key, _)| (name.clone(), key)));
        }
        keys
    }

    pub fn outcome(&self, start: &Objects) -> Objects {
        let mut objects = start.clone();
        for Step { object, kind, data, .. } in &self.steps {
            if *kind == Kind::Delete {
                objects.remove(*object);
                continue;
            }
            let live = objects.entry(object.to_string()).or_default();
            for (key, value) in data {
                match value {
                    Some(value) => live.insert(key.to_string(), value.clone()),
                    None => live.remove(*key),
                };
            }
        }
        objects
    }
}

/// As the `steps` of a plan file.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, Step { needs, object, kind, data }) in self.steps.iter().enumerate() {
            let target = format!("resource: cm, name: {object}, namespace: NS");
            let body = match (kind, json!(data).to_string()) {
                (Kind::Manifest, data) => {
                    format!("manifest: {{objects: [{}]}}", crate::common::config_map(object, &data))
                }
                (Kind::Patch, data) => format!("patch: {{{target}, merge: {{data: {data}}}}}"),
                (Kind::Delete, _) => format!("delete: {{{target}}}"),
            };
            let needs = Vec::from_iter(needs.iter().map(|need| format!("s{need}"))).join(", ");
            writeln!(f, "- {{id: s{at}, needs: [{needs}], {body}}}")?;
        }
        Ok(())
    }
}
