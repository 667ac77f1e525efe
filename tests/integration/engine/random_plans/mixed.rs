//! Several random plans over objects of many kinds, applied and rolled back in any order, with
//! someone's edits in between. Each exit code and each state must be the model's.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::Seed;
use super::model::{CLAIMS, DATABASE, Edit, Model, OWNERS, SHARED, VALUE};
use crate::common::objects::{database, deleting, patching, service};
use crate::common::outcome::each;
use crate::common::{World, config_map, deployment, kills};
use crate::lab::eventually;

const PLANS: [&str; 3] = ["one", "two", "three"];
const NEW: &str = "configmaps/new";
const WORKLOAD: &str = "deployments/web";
const CUSTOM: &str = "beacons/main";
const EDITABLE: [&str; 7] = [OWNERS[0], OWNERS[1], SHARED, NEW, WORKLOAD, CUSTOM, "services/web"];

/// Where each object has the value that stands for it.
fn place(object: &str) -> &'static str {
    match object.split_once('/').unwrap().0 {
        "deployments" => "/spec/template/spec/containers/0/args",
        "beacons" => "/spec/channels",
        "statefulsets" => "/spec/replicas",
        "endpoints" => "/subsets/0/addresses/0/ip",
        "persistentvolumeclaims" => "/metadata/uid",
        "configmaps" => "/data/key",
        _ => "/metadata/labels/key",
    }
}

#[test]
fn mixed_plans_end_where_the_model_does() {
    let count = if kills::is_sweep() { 100 } else { 3 };
    let seeds = Vec::from_iter((0..count).map(|n| Seed(kills::seed() * 1000 + n)));
    let exits = kills::try_each(&seeds, |Seed(seed)| Story::begin(*seed).tell()).concat();
    let with = |code| exits.iter().filter(|exit| **exit == code).count();
    kills::report(&format!(
        "{count} stories, {} commands: {} paused for consent, {} left something",
        exits.len(),
        with(3),
        with(5)
    ));
}

struct Story {
    rng: Rng,
    world: World,
    model: Model,
    /// For each plan that has run: its first run, and the edits of its steps that are in place.
    applied: BTreeMap<&'static str, (String, Vec<Vec<Edit>>)>,
    first_claims: [Value; 2],
    has_touched_database: bool,
    exits: Vec<i32>,
    told: String,
}

impl Story {
    fn begin(seed: u64) -> Self {
        let world = World::new();
        let create = |kind, mut object: Value| {
            object["metadata"]["labels"]["key"] = "first".into();
            world.send("POST", kind, &object);
        };
        let mut workload: Value = deployment("web", "web:1").parse().unwrap();
        workload["spec"]["replicas"] = 0.into();
        workload["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["serve"]);
        create("statefulsets", database(2));
        create("deployments", workload);
        create("services", service(&json!({})));
        create(
            "endpoints",
            json!({"metadata": {"name": "web"}, "subsets": [{"addresses": [{"ip": "192.0.2.1"}]}]}),
        );
        create(
            "beacons",
            json!({"apiVersion": "example.test/v1", "kind": "Beacon", "metadata": {"name": "main"}, "spec": {"channels": ["first"]}}),
        );
        for name in ["x", "y"] {
            create("configmaps", json!({"metadata": {"name": name}, "data": {"key": "first"}}));
        }
        let owners = ["x", "y"].map(|name| world.owner_reference(name));
        create("secrets", json!({"metadata": {"name": "shared", "ownerReferences": owners}}));
        world
            .bind_claims(2)
            .add_volume("spare-0", &Value::Null)
            .add_volume("spare-1", &Value::Null);
        let mut model = Model::default();
        let first = EDITABLE
            .iter()
            .filter(|it| **it != NEW)
            .chain(&CLAIMS)
            .chain(&["endpoints/web", DATABASE]);
        for (origin, object) in (0..).zip(first) {
            model.set(
                object,
                world.get(object).pointer(place(object)).unwrap().clone(),
                "someone",
                origin,
            );
        }
        model
            .0
            .get_mut(SHARED)
            .unwrap()
            .fields
            .extend(OWNERS.map(|owner| (owner, (json!(true), "someone"))));
        let first_claims = CLAIMS.map(|claim| world.uid(claim));
        let (rng, told) = (Rng::with_seed(seed), format!("seed {seed}\n"));
        Self {
            rng,
            world,
            model,
            applied: BTreeMap::new(),
            first_claims,
            has_touched_database: false,
            exits: Vec::new(),
            told,
        }
    }

    fn tell(mut self) -> Vec<i32> {
        let mut waiting = Vec::from(PLANS);
        while !waiting.is_empty() || !self.applied.is_empty() {
            match (self.rng.u8(..6), self.rng.choice(Vec::from_iter(self.applied.keys().copied())))
            {
                (0, Some(_)) => self.meddle(),
                (1 | 2, Some(plan)) => self.roll_back(plan),
                _ => waiting.pop().into_iter().for_each(|plan| self.apply(plan)),
            }
        }
        self.exits
    }

    fn present(&mut self) -> Option<&'static str> {
        self.rng
            .choice(Vec::from_iter(EDITABLE.into_iter().filter(|it| self.model.0.contains_key(it))))
    }

    /// Returns a value that no one has written before, and what it adds if it is a list.
    fn next_value(&mut self, object: &str) -> (Value, Value) {
        let fresh = format!("v{}", self.rng.u32(..));
        match self.model.0.get(object).and_then(|thing| thing.fields[VALUE].0.as_array()) {
            Some(list) => {
                let flag =
                    if object == WORKLOAD { "--flag".to_owned() } else { format!("{fresh}-too") };
                let added = [json!(flag), json!(fresh)];
                ([&list[..], &added].concat().into(), json!(added))
            }
            None => (fresh.into(), Value::Null),
        }
    }

    fn meddle(&mut self) {
        let Some(object) = self.present() else { return };
        let (mut value, _) = self.next_value(object);
        if let Some(list) = value.as_array_mut().filter(|_| self.rng.bool()) {
            // This edits the last item in place of adding a flag.
            list.drain(list.len() - 3..list.len() - 1);
        }
        self.told += &format!("someone sets {object} to {value}\n");
        let patch = json!([{"op": "replace", "path": place(object), "value": value}]);
        self.world.kubectl(&["patch", object, "--type=json", "-p", &patch.to_string()]);
        self.model.set(object, value, "someone", 0);
    }

    fn step(&mut self, plan: &'static str, at: usize) -> (String, Vec<Edit>) {
        let id = format!("s{at}");
        let needs = if at == 0 { String::new() } else { format!("needs: [s{}]", at - 1) };
        let origin = self.rng.u32(100..);
        let (dice, object) = (self.rng.u8(..8), self.present());
        if dice == 0 && !std::mem::replace(&mut self.has_touched_database, true) {
            return match self.rng.u8(..3) {
                2 => (deleting(&id, DATABASE, &needs), self.model.delete(DATABASE)),
                replicas => {
                    let patch = format!("merge: {{spec: {{replicas: {replicas}}}}}");
                    (
                        patching(&id, DATABASE, &patch, &needs),
                        self.model.set(DATABASE, replicas.into(), plan, 0),
                    )
                }
            };
        }
        let object = object.filter(|_| dice > 1).unwrap_or(NEW);
        // Only one plan deletes owners, since a reference says nothing of who brought its owner back.
        if dice > 5
            && self.model.0.contains_key(object)
            && object != SHARED
            && (plan == PLANS[1] || !OWNERS.contains(&object))
        {
            return (deleting(&id, object, &needs), self.model.delete(object));
        }
        let (value, added) = self.next_value(object);
        let edit = match object {
            WORKLOAD => {
                format!("append: {{'spec.template.spec.containers[name=web].args': {added}}}")
            }
            CUSTOM => format!("append: {{spec.channels: {added}}}"),
            _ if object.starts_with("configmaps") => format!("merge: {{data: {{key: {value}}}}}"),
            _ => format!("merge: {{metadata: {{labels: {{key: {value}}}}}}}"),
        };
        let step = if self.model.0.contains_key(object) {
            patching(&id, object, &edit, &needs)
        } else {
            format!(
                "- {{id: {id}, manifest: {{objects: [{}]}}, {needs}}}\n",
                config_map("new", &format!("{{key: {value}}}"))
            )
        };
        (step, self.model.set(object, value, plan, origin))
    }

    fn apply(&mut self, plan: &'static str) {
        let mut text = format!("version: 1\nname: {plan}\nsteps:\n");
        let mut command = format!("apply {plan}.yaml --yes");
        let (mut done, mut paused_in) = (Vec::new(), None);
        for at in 0..self.rng.usize(2..=4) {
            let earlier = self.model.clone();
            let (step, edits) = self.step(plan, at);
            text += &step;
            match edits.iter().any(Edit::is_loss) {
                true if self.rng.bool() => command += &format!(" --allow-irreversible s{at}"),
                true => paused_in = Some(earlier),
                false => {}
            }
            done.extend(paused_in.is_none().then_some(edits));
        }
        self.told += &text;
        self.world.write(&format!("{plan}.yaml"), &text);
        let is_split = done.first().is_some_and(|edits| !edits[0].is_creation()) && self.rng.bool();
        let mut said =
            if is_split { self.run(&format!("{command} --target s0"), 0) } else { String::new() };
        said += &self.run(&command, if paused_in.is_some() { 3 } else { 0 });
        self.model = paused_in.unwrap_or(self.model.clone());
        self.assert_state();
        let first_run = said.split("\nRun ").nth(1).unwrap().split(' ').next().unwrap();
        self.applied.insert(plan, (first_run.to_owned(), done));
    }

    fn roll_back(&mut self, plan: &'static str) {
        let (first_run, mut steps) = self.applied.remove(plan).unwrap();
        let from = (!steps.is_empty() && self.rng.bool()).then(|| self.rng.usize(..steps.len()));
        let command = match from {
            Some(at) => format!("rollback {plan} --yes --timeout 1m --step s{at}"),
            None => format!("rollback {plan} --yes --timeout 1m --run {first_run}"),
        };
        let edits = steps.split_off(from.unwrap_or(0)).concat();

        let is_whole = self.model.undo(plan, &edits);
        self.run(&command, if is_whole { 0 } else { 5 });
        self.assert_state();
        if !is_whole {
            self.run(&format!("{command} --keep *"), 0);
            self.assert_state();
        }
        if !steps.is_empty() {
            self.applied.insert(plan, (first_run, steps));
        }
    }

    fn run(&mut self, command: &str, exit: i32) -> String {
        let outcome = self.world.migrate(command);
        self.told += &format!("$ migrate {command}\n{}\n", outcome.text());
        assert_eq!(outcome.code, Some(exit), "{}", self.told);
        self.exits.push(exit);
        outcome.text()
    }

    /// Waits for the controllers, which make some of the changes.
    fn assert_state(&self) {
        let value = |object: &str| {
            let found = self.world.find(object)?;
            let owns = |owner: &&str| {
                let uid = self.world.find(owner).map(|mut it| it["metadata"]["uid"].take());
                each(&found["metadata"]["ownerReferences"]).any(|it| {
                    owner.ends_with(it["name"].as_str().unwrap())
                        && uid.as_ref().is_none_or(|uid| *uid == it["uid"])
                })
            };
            let mut fields = BTreeMap::from([(VALUE, found.pointer(place(object))?.clone())]);
            fields.extend(
                OWNERS
                    .into_iter()
                    .filter(|_| object == SHARED)
                    .filter(owns)
                    .map(|owner| (owner, json!(true))),
            );
            Some(fields)
        };
        eventually(|| {
            for object in EDITABLE.iter().chain(&CLAIMS).chain(&["endpoints/web", DATABASE]) {
                let values = |thing: &super::model::Thing| {
                    thing.fields.iter().map(|(name, it)| (*name, it.0.clone())).collect()
                };
                let (found, expected) = (value(object), self.model.0.get(object).map(values));
                // The StatefulSet makes new claims in the place of lost ones.
                let is_new_claim = expected.is_none()
                    && CLAIMS.contains(object)
                    && found.as_ref().is_some_and(|it| !self.first_claims.contains(&it[VALUE]));
                if found != expected && !is_new_claim {
                    return Err(format!(
                        "{}\n{object} is {found:?}, and should be {expected:?}",
                        self.told
                    ));
                }
            }
            Ok(())
        });
    }
}
