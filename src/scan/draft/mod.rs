//! Drafts plans for what a scan has found. What a scan cannot know becomes a required variable.

mod adoption;
mod gitops;
mod nodes;

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use serde_json::{Value, json};
use tera::{Kwargs, State, Tera};

use super::workloads::Recognised;
use super::{Component, Scan, Tool};
use crate::clients::helm::values::CommentedValues;
use crate::clients::helm::{Helm, Release};
use crate::clients::k8s::Cluster;
use crate::engine::View;
use crate::error::{Error, Result};
use crate::model::object::ObjectRef;
use crate::support::tally::Count;
use crate::support::text::count;
use crate::support::yaml;
use adoption::Adoptable;
use gitops::Controllers;

const HEADING: &str = include_str!("../../../templates/draft-heading.yaml.tera");
const ADOPT: &str = include_str!("../../../templates/draft-adopt.yaml.tera");
const INGRESS_CLASS: &str = include_str!("../../../templates/draft-ingress-class.yaml.tera");
const ROLL_CONFIG: &str = include_str!("../../../templates/draft-roll-config.yaml.tera");

pub struct Draft {
    /// The plan's name, which is also its file's name without `.yaml`.
    pub name: String,
    pub purpose: String,
    pub vars: Vec<Var>,
    /// What the reader should know before running it.
    pub notes: Vec<String>,
    /// The content of its values file, if it has one.
    pub values: Option<CommentedValues>,
    steps: (&'static str, Value),
}

#[derive(Serialize)]
pub struct Var {
    pub name: String,
    pub about: String,
    /// Without a default, the variable is required.
    pub default: Option<String>,
    pub is_secret: bool,
}

impl Var {
    fn new(name: &str, about: String, default: Option<String>) -> Self {
        Self { name: name.to_owned(), about, default, is_secret: false }
    }
}

/// A component that got no plan.
#[derive(Serialize)]
pub struct Undrafted {
    pub component: String,
    pub cause: String,
    /// Whether it got no plan only because its chart failed.
    pub failed: bool,
}

pub struct Drafter<'a> {
    pub view: &'a View,
    pub helm: &'a Helm,
    /// A callback that gets the current activity, and whether that is worth a line in a log.
    pub progress: &'a dyn Fn(&str, bool),
}

/// Returns what is needed to draft a component's adoption, if it has a chart, or why it gets no draft.
async fn subject<'a>(
    view: &View,
    component: &'a Component,
) -> Result<Option<Adoptable<'a>>, String> {
    if component.owner != Tool::HandInstalled && !component.is_adoptable() {
        return Err("another tool keeps it, as shown above".to_owned());
    }
    let Some(Recognised { known, main, instance, .. }) =
        component.members.first().and_then(|it| it.recognised.as_ref())
    else {
        return Ok(None);
    };
    let main = main.as_ref().ok_or("only its helpers are running here, and not its main image")?;
    // A chart puts its release's name in selectors, and those cannot change.
    let name = instance.as_ref().unwrap_or(&component.name).clone();
    let release = Release { name, namespace: component.namespace.clone() };
    let addon = super::addons::addon_of(view, component).await?;
    Ok(Some(Adoptable { component, known, main, release, addon }))
}

pub async fn all(scan: &Scan, drafter: &Drafter<'_>) -> (Vec<Draft>, Vec<Undrafted>) {
    let mut drafts = Vec::new();
    let mut undrafted = Vec::new();
    let controllers = Controllers::find(drafter.view).await;
    let count = Count::start(scan.components.len());
    for it in &scan.components {
        let drafted = match subject(drafter.view, it).await {
            Ok(None) => controllers.draft(it).map_err(|cause| (cause, false)),
            Ok(Some(subject)) => {
                drafter.adoption(&subject).await.map_err(|error| (error.message, true))
            }
            Err(cause) => Err((cause, false)),
        };
        count.add(1);
        match drafted {
            Ok(draft) => drafts.push(draft),
            Err((cause, failed)) => undrafted.push(Undrafted {
                component: format!("{}/{}", it.namespace, it.name),
                cause,
                failed,
            }),
        }
    }
    drafts.extend(roll_config(&scan.stale_workloads));
    drafts.extend(ingress_class(&scan.old_class_ingresses));
    drafts.extend(scan.outdated_groups().map(nodes::replacement));
    drafts.extend(scan.spot_candidates().map(nodes::spot));
    let mut taken = HashSet::new();
    for draft in &mut drafts {
        draft.name = unique(&draft.name, &mut taken);
    }
    (drafts, undrafted)
}

/// Returns an unused name for a plan or a step that is close to `wanted`.
fn unique(wanted: &str, taken: &mut HashSet<String>) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    let stem: String = wanted.chars().take(55).map(safe).collect();
    let stem = stem.trim_matches('-');
    let mut names = std::iter::once(stem.to_owned()).chain((2..).map(|n| format!("{stem}-{n}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

impl Draft {
    fn new(name: String, purpose: String, steps: (&'static str, Value)) -> Self {
        Self { name, purpose, vars: Vec::new(), notes: Vec::new(), values: None, steps }
    }

    pub fn file(&self) -> String {
        format!("{}.yaml", self.name)
    }

    pub fn values_file(&self) -> Option<String> {
        self.values.as_ref().map(|_| format!("{}.values.yaml", self.name))
    }

    pub fn required(&self) -> impl Iterator<Item = &str> {
        self.vars.iter().filter(|var| var.default.is_none()).map(|var| var.name.as_str())
    }

    /// Renders the plan, bound to the cluster that was scanned.
    pub fn text(&self, cluster: &Cluster) -> Result<String> {
        let (steps, facts) = &self.steps;
        let mut facts = facts.clone();
        let notes = self.notes.iter().flat_map(|note| textwrap::wrap(note, 96));
        json_patch::merge(
            &mut facts,
            &json!({
                "name": self.name,
                "purpose": self.purpose,
                "notes": notes.collect::<Vec<_>>(),
                "context": cluster.context,
                "eks": Vec::from_iter(&cluster.eks),
                "vars": self.vars,
                "sensitive": Vec::from_iter(self.vars.iter().filter(|it| it.is_secret).map(|it| &it.name)),
                "required": self.required().collect::<Vec<_>>(),
                "valuesFile": self.values_file().unwrap_or_default(),
            }),
        );
        render(&[HEADING, steps].concat(), &facts)
            .map_err(|cause| Error::new(format!("cannot draft {}: {cause}", self.file())))
    }
}

fn render(template: &str, facts: &Value) -> tera::TeraResult<String> {
    let mut tera = Tera::new();
    // A plan uses `{{ }}` itself, so these templates need other delimiters.
    tera.set_delimiters(tera::Delimiters {
        variable_start: "<<".into(),
        variable_end: ">>".into(),
        ..Default::default()
    })?;
    tera.register_filter("comment", |text: &str, _: Kwargs, _: &State| {
        text.replace(|c: char| c.is_control() || (c.is_whitespace() && c != ' '), " ")
    });
    tera.register_filter("value", |value: &tera::Value, _: Kwargs, _: &State| {
        serde_json::to_value(value).map(|it| yaml::to_json(&it)).map_err(tera::Error::message)
    });
    tera.register_filter("text", |text: &str, _: Kwargs, _: &State| as_text(text));
    tera.add_raw_template("draft", template)?;
    tera.render("draft", &tera::Context::from_serialize(facts)?)
}

/// Returns YAML for a string, escaped so that the plan's own rendering leaves it unchanged.
fn as_text(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.len() > 5
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-./".contains(c));
    match text {
        _ if is_word => text.to_owned(),
        _ if ["{{", "{%"].iter().any(|opening| text.contains(opening)) => {
            yaml::to_json(&text.replace('{', "{{ '{' }}").into())
        }
        _ => yaml::to_json(&text.into()),
    }
}

fn roll_config(workloads: &[ObjectRef]) -> Option<Draft> {
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for ObjectRef { resource, namespace, name } in workloads {
        let named = resource.named(None, name).to_string();
        by_namespace.entry(namespace.as_deref()?).or_default().push(named);
    }
    let mut ids = HashSet::new();
    let step = |(namespace, workloads)| json!({"id": unique(&format!("roll-{namespace}"), &mut ids), "namespace": namespace, "workloads": workloads});
    let steps: Vec<_> = by_namespace.into_iter().map(step).collect();
    let purpose =
        format!("Restart {} whose pods run old settings", count(workloads.len(), "workload"));
    (!steps.is_empty())
        .then(|| Draft::new("roll-config".into(), purpose, (ROLL_CONFIG, json!({"steps": steps}))))
}

fn ingress_class(ingresses: &[ObjectRef]) -> Option<Draft> {
    let mut ids = HashSet::new();
    let mut previous = None;
    let mut steps = Vec::new();
    for ObjectRef { namespace, name, .. } in ingresses {
        let id = unique(&format!("class-{name}"), &mut ids);
        let needs = Vec::from_iter(previous.replace(id.clone()));
        steps.push(json!({"id": id, "needs": needs, "namespace": namespace, "name": name}));
    }
    let purpose = "Move Ingresses from the class annotation to an IngressClass".to_owned();
    (!steps.is_empty()).then(|| {
        Draft::new("ingress-class".into(), purpose, (INGRESS_CLASS, json!({"steps": steps})))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::template::Variables;

    #[test]
    fn text_from_a_cluster_reads_back_from_a_plan_as_it_was() {
        for text in
            ["kube-system", "no", "false", "1e3", "a: b\n- c # d", "{{ x }}{% y %}{#", "'\""]
        {
            let parsed = yaml::parse_generated("plan", &format!("key: {}", as_text(text))).unwrap();
            let node = Variables::new(Default::default())
                .render_node(&parsed.documents[0], &parsed.source);
            assert_eq!(node.unwrap().to_manifest_value(), json!({"key": text}));
        }
    }
}
