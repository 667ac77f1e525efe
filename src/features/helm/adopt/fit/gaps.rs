//! Compares a render with the live component. Each difference is a gap, and has a cost.

use std::rc::Rc;

use serde_json::{Value, json};

use super::live::{Live, LiveObject, Lookup};
use super::renders::{ChartObject, Render};
use crate::clients::k8s;
use crate::error::Result;
use crate::features::helm::adopt::pairing::pair;
use crate::features::helm::extras::is_written_by_others;
use crate::model::object::config::{pod_spec, used_by};
use crate::model::object::diff::leaves;
use crate::model::object::meaning::{Aspect, Difference, differences, is_descriptive_label};
use crate::model::object::selection::{selector_path, selects, template, workload_kinds};
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, items, text};

/// The cost of a live setting that the render lacks.
const MISSING: usize = 16;
/// The cost of a live setting that the render would overwrite.
pub const CHANGED: usize = 20;
/// The cost of overwriting a secret or part of a file. Leaving the object out may cost less.
const OVERWRITTEN: usize = 48;
/// The cost of a setting that only the render has.
const ADDED: usize = 1;
const ADDED_FLAG: usize = 3;
const ADDED_OBJECT: usize = 6;
const OTHER_SELECTOR: usize = 32;
/// The cost of an object that could not be installed, or would not start.
const BROKEN: usize = 1000;

/// A field of one object. The empty path is the object itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// A live object's name, or else the kind and template of the rendered object.
    pub object: String,
    pub path: FieldPath,
}

pub struct Gap {
    pub place: Place,
    pub cost: usize,
    pub is_live: bool,
    pub is_rendered: bool,
    pub pair: Pair,
}

/// A rendered object and the live one that it stands for. Either may be missing.
#[derive(Clone)]
pub struct Pair {
    pub rendered: Option<Rc<ChartObject>>,
    pub live: Option<Rc<LiveObject>>,
}

#[derive(Default)]
pub struct Assessment {
    pub render: Render,
    pub pairs: Vec<Pair>,
    pub gaps: Vec<Gap>,
}

/// Whether a live setting is one to keep.
pub type Wanted<'a> = &'a dyn Fn(&ObjectRef, &FieldPath) -> bool;

/// Formats the place like the subject of a finding.
impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.object)?;
        if self.path.0.is_empty() { Ok(()) } else { write!(f, "#{}", self.path) }
    }
}

impl Place {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.object == other.object && self.path.overlaps(&other.path)
    }

    pub fn is_name(&self) -> bool {
        self.path.is_under(&["metadata", "name"])
    }
}

impl Assessment {
    /// Compares a render with the live objects. `common_words` are shared by the component's names.
    pub async fn of(
        render: Render,
        live: &Live<'_>,
        common_words: &str,
        wanted: Wanted<'_>,
    ) -> Result<Self> {
        let mut pairs = Vec::new();
        let mut new = Vec::new();
        let lookups =
            k8s::each(&render.objects, |object| live.find_by_name(&object.document)).await;
        for (object, lookup) in render.objects.iter().zip(lookups) {
            match lookup? {
                Lookup::Found(found) => {
                    pairs.push(Pair { rendered: Some(object.clone()), live: Some(found) })
                }
                Lookup::Absent => new.push(object),
                Lookup::Unknown => {}
            }
        }
        let is_paired = |member: &&Rc<LiveObject>| {
            pairs.iter().flat_map(|it| &it.live).any(|it| it.target == member.target)
        };
        let old: Vec<_> = live.members.iter().filter(|member| !is_paired(member)).collect();
        let counterparts = pair(
            &Vec::from_iter(new.iter().map(|it| &it.body)),
            &Vec::from_iter(old.iter().map(|it| &it.body)),
            (
                common_words,
                &Vec::from_iter(
                    pairs.iter().flat_map(|it| &it.rendered).map(|it| it.document.kind.as_str()),
                ),
            ),
        );
        for (object, counterpart) in new.into_iter().zip(&counterparts) {
            pairs.push(Pair {
                rendered: Some(object.clone()),
                live: counterpart.map(|at| old[at].clone()),
            });
        }
        let alone =
            old.into_iter().enumerate().filter(|(at, _)| !counterparts.contains(&Some(*at)));
        pairs.extend(alone.map(|(_, object)| Pair { rendered: None, live: Some(object.clone()) }));

        let mut gaps: Vec<_> = pairs.iter().flat_map(|pair| pair.gaps(live, &render)).collect();
        gaps.retain(|gap| {
            gap.pair.live.as_ref().is_none_or(|live| wanted(&live.target, &gap.place.path))
        });
        Ok(Self { render, pairs, gaps })
    }

    pub fn cost(&self) -> usize {
        self.gaps.iter().map(|gap| gap.cost).sum()
    }

    pub fn gaps_at<'a>(&'a self, places: &'a [Place]) -> impl Iterator<Item = &'a Gap> {
        self.gaps.iter().filter(|gap| places.iter().any(|place| place.overlaps(&gap.place)))
    }

    pub fn cost_at(&self, places: &[Place]) -> usize {
        self.gaps_at(places).map(|gap| gap.cost).sum()
    }

    /// Returns the gaps that `earlier` did not have.
    pub fn new_since<'a>(&'a self, earlier: &Self) -> Vec<&'a Gap> {
        let was_there = |gap: &Gap| {
            let covers = |old: &Gap| {
                old.place.overlaps(&gap.place)
                    && (!gap.place.path.0.is_empty() || old.place.path.0.is_empty())
            };
            earlier.gaps.iter().any(covers)
        };
        self.gaps.iter().filter(|gap| !was_there(gap)).collect()
    }
}

impl Pair {
    pub fn place(&self, path: FieldPath) -> Place {
        let object = match (&self.live, &self.rendered) {
            (Some(live), _) => live.target.to_string(),
            (_, Some(it)) => format!("the {} in {}", it.document.kind, it.file),
            (None, None) => String::new(),
        };
        Place { object, path }
    }

    fn gap(&self, path: FieldPath, cost: usize, [is_live, is_rendered]: [bool; 2]) -> Gap {
        Gap { place: self.place(path), cost, is_live, is_rendered, pair: self.clone() }
    }

    fn gaps(&self, all: &Live<'_>, render: &Render) -> Vec<Gap> {
        let whole = FieldPath::default;
        let mut gaps = match (&self.live, &self.rendered) {
            (Some(live), Some(rendered)) => {
                let gap = |it: Difference| {
                    let cost = if it.path.is_under(&["metadata", "name"]) {
                        cost_of_leaving_out(live) + ADDED_OBJECT
                    } else {
                        cost(live, &it)
                    };
                    let is_left_to_autoscaler = it.path.is_under(&["spec", "replicas"])
                        && rendered.document.body["spec"]["replicas"].is_null()
                        && all.members.iter().any(|other| {
                            other.body["spec"]["scaleTargetRef"]["name"] == *live.target.name
                        });
                    let sides = [it.before.is_some(), it.after.is_some()];
                    (cost > 0 && !is_left_to_autoscaler).then(|| self.gap(it.path, cost, sides))
                };
                differences(&live.body, &rendered.body).into_iter().filter_map(gap).collect()
            }
            (Some(live), None) => vec![self.gap(whole(), cost_of_leaving_out(live), [true, false])],
            (None, _) => vec![self.gap(whole(), ADDED_OBJECT, [false, true])],
        };
        if let Some(rendered) = &self.rendered {
            let faults = faults(rendered, all, render).into_iter();
            gaps.extend(
                faults.map(|fault| self.gap(FieldPath::of([fault]), BROKEN, [false, false])),
            );
        }
        gaps
    }
}

/// Returns the cost of leaving a live object outside the release.
fn cost_of_leaving_out(live: &LiveObject) -> usize {
    let bare = json!({"apiVersion": live.body["apiVersion"], "kind": live.body["kind"], "metadata": {"name": live.target.name}});
    let settings = if live.target.resource == Resource::definitions() {
        MISSING
    } else {
        differences(&live.body, &bare).iter().map(|it| cost(live, it)).sum()
    };
    MISSING + settings
}

fn cost(live: &LiveObject, difference: &Difference) -> usize {
    let Difference { path, before, after, aspect } = difference;
    let resource = &live.target.resource;
    let is_secret = *resource == Resource::secrets() && path.is_under(&["data"]);
    let is_selector =
        resource.is_workload() && selector_path(resource).is_some_and(|it| it.overlaps(path));
    let is_own_label = path.is_under(&["metadata", "labels"]);
    match (before, after, aspect) {
        _ if is_selector => OTHER_SELECTOR,
        (_, _, Aspect::Name) if path.names().any(|name| name == "ports") => 0,
        (Some(_), None, _)
            if is_secret || is_written_by_others(&live.target, &live.object, path) =>
        {
            0
        }
        (_, _, Aspect::Name) => ADDED_OBJECT,
        (Some(_), Some(_), _) if is_own_label && is_descriptive_label(path) => ADDED,
        (None, ..) if is_descriptive_label(path) => 0,
        _ if is_own_label && is_descriptive_label(path) => 0,
        (Some(_), None, _) if is_own_label => 2 * ADDED,
        (None, _, Aspect::Flag | Aspect::Embedded) => ADDED_FLAG,
        (None, ..) if path.last_name().ends_with("ontainers") => ADDED_OBJECT,
        (None, ..) => ADDED,
        (Some(_), _, Aspect::Embedded) => OVERWRITTEN,
        (Some(_), Some(_), _) if is_secret => OVERWRITTEN,
        (Some(_), Some(_), _) => CHANGED,
        (Some(Value::Array(lost)), None, _) => MISSING * lost.len(),
        (Some(lost), None, _) if *resource != Resource::definitions() => {
            MISSING * leaves(lost).len().max(1)
        }
        (Some(_), None, _) => MISSING,
    }
}

/// Returns what would keep an object from being installed, or its pods from starting.
fn faults(object: &ChartObject, live: &Live<'_>, render: &Render) -> Vec<&'static str> {
    let mut faults = Vec::from_iter(
        render.repeats.iter().filter(|file| **file == object.file).map(|_| "a repeated key"),
    );
    let is_its_kind = |kind: &Resource| kind.is(object.document.group(), &[&object.document.kind]);
    let Some(resource) = workload_kinds().into_iter().find(is_its_kind) else { return faults };
    let body = &object.body;
    faults.extend((!selects(&resource, body, template(body))).then_some("a selector that misses"));
    let pod = pod_spec(body);
    let containers = items(&pod["containers"]).iter().chain(items(&pod["initContainers"]));
    let lists =
        containers.flat_map(|it| [(&it["env"], "name"), (&it["volumeMounts"], "mountPath")]);
    for (list, key) in lists.chain([(&pod["volumes"], "name"), (&pod["containers"], "name")]) {
        let repeats =
            |(at, item): &(usize, &Value)| items(list)[..*at].iter().any(|it| it[key] == item[key]);
        faults.extend(items(list).iter().enumerate().filter(repeats).map(|_| "a repeated item"));
    }
    let namespace = Some(object.document.namespace.as_deref().unwrap_or(live.namespace));
    let config = used_by(&Object::from(body.clone())).into_iter().filter(|used| used.required);
    let account = Resource::service_accounts().named(namespace, text(&pod["serviceAccountName"]));
    let needs = config
        .map(|used| used.source.resource.named(namespace, &used.source.name))
        .chain([account]);
    let is_there = |need: &ObjectRef| {
        live.exists(need) || render.objects.iter().any(|it| it.document.is(need))
    };
    faults.extend(needs.filter(|need| !is_there(need)).map(|_| "a missing object"));
    faults
}
