//! Compares two versions of an object by what they make the cluster do, however they are written.

mod defaults;
pub mod flags;
mod lists;
mod marks;
pub mod permissions;
mod texts;

use std::collections::BTreeSet;

use serde_json::Value;

use super::container::port_number;
use super::{FieldPath, Segment, entries, items, printed, quantity, text};

pub use defaults::{as_written, canonical, respelled_as, without_defaults};
pub use lists::{item_segment, pair_items};
pub use marks::{is_cosmetic, is_descriptive_label};
pub use texts::embedded;

/// One setting that two versions of an object disagree on.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// The path uses the first version's names, and may continue into a flag list or a text.
    pub path: FieldPath,
    pub before: Option<Value>,
    pub after: Option<Value>,
    pub aspect: Aspect,
}

/// What kind of thing differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    Field,
    /// One flag of a container's command line.
    Flag,
    /// Lines or a key of a file that is held in a string.
    Embedded,
    /// What a role allows, as a list of sentences.
    Permissions,
    /// The name of a container or of one of its ports, which has no effect.
    Name,
}

/// Returns the differences between two versions of an object. Both have to be [`canonical`].
pub fn differences(before: &Value, after: &Value) -> Vec<Difference> {
    let mut comparison = Comparison { objects: [before, after], found: Vec::new() };
    comparison.compare(&FieldPath::default(), [Some(before), Some(after)]);
    comparison.found.retain(|difference| !is_inherited_alike(&difference.path, [before, after]));
    comparison.found
}

/// Whether this is a security setting that has only moved between a pod and its containers.
fn is_inherited_alike(path: &FieldPath, objects: [&Value; 2]) -> bool {
    const INHERITED: [&str; 5] =
        ["runAsUser", "runAsGroup", "runAsNonRoot", "seccompProfile", "seLinuxOptions"];
    let field = path.names().skip_while(|name| *name != "securityContext").nth(1);
    let Some(field) = field.filter(|field| INHERITED.contains(field)) else { return false };
    let pods = objects.map(super::config::pod_spec);
    let effective = |side: usize, container: &Value| {
        let own = container["securityContext"].get(field);
        own.or(pods[side]["securityContext"].get(field)).cloned()
    };
    let pairs = ["containers", "initContainers"]
        .map(|list| pair_items(list, items(&pods[0][list]), items(&pods[1][list])));
    let mut pairs = pairs
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|[before, after]| before.zip(after))
        .peekable();
    pairs.peek().is_some()
        && pairs.all(|(before, after)| effective(0, before) == effective(1, after))
}

/// Whether two values of the field `name` mean the same.
pub fn is_same(name: &str, before: &Value, after: &Value) -> bool {
    let mut comparison = Comparison { objects: [&Value::Null; 2], found: Vec::new() };
    comparison.compare(&FieldPath::of([name]), [Some(before), Some(after)]);
    comparison.found.is_empty()
}

type Versions<'v> = [Option<&'v Value>; 2];

struct Comparison<'a> {
    objects: [&'a Value; 2],
    found: Vec<Difference>,
}

impl Comparison<'_> {
    fn note(&mut self, path: FieldPath, [before, after]: Versions<'_>, aspect: Aspect) {
        let before = before.cloned();
        let after = after.cloned();
        self.found.push(Difference { path, before, after, aspect });
    }

    fn compare(&mut self, path: &FieldPath, versions: Versions<'_>) {
        let [before, after] = versions;
        if before == after {
            return;
        }
        let present = || versions.iter().flatten();
        if present().count() == 1 && comes_whole(path) {
            self.note(path.clone(), versions, Aspect::Field);
        } else if present().all(|version| version.is_object()) {
            self.compare_maps(path, versions);
        } else if present().all(|version| version.is_array()) {
            self.compare_lists(path, versions);
        } else if let [Some(before), Some(after)] = versions
            && let Some(found) = self.compare_scalars(path, before, after)
        {
            self.found.extend(found);
        } else {
            let is_port_name = path.names().rev().take(3).eq(["name", "ports", "containers"]);
            self.note(
                path.clone(),
                versions,
                if is_port_name { Aspect::Name } else { Aspect::Field },
            );
        }
    }

    fn compare_maps(&mut self, path: &FieldPath, versions: Versions<'_>) {
        let fields = versions.iter().flatten().flat_map(|version| entries(version));
        let names: BTreeSet<_> = fields.map(|(name, _)| name).collect();
        if names.is_empty() {
            return self.note(path.clone(), versions, Aspect::Field);
        }
        for name in names {
            self.compare(&path.child(name), versions.map(|version| version?.get(name)));
        }
    }

    /// Compares two quantities or two embedded files. Returns `None` if the values simply differ.
    fn compare_scalars(
        &self,
        path: &FieldPath,
        before: &Value,
        after: &Value,
    ) -> Option<Vec<Difference>> {
        let amount = |value| quantity::parse(&printed(value)?);
        let is_quantity =
            path.names().any(|name| ["limits", "requests", "sizeLimit"].contains(&name));
        if is_quantity && amount(before).is_some() && amount(before) == amount(after) {
            return Some(Vec::new());
        }
        let may_hold_a_file =
            path.is_under(&["data"]) || path.names().any(|it| it == "annotations");
        if may_hold_a_file && self.objects[0]["kind"] != "Secret" {
            return texts::compare(path, before.as_str()?, after.as_str()?);
        }
        None
    }

    fn compare_lists(&mut self, path: &FieldPath, versions: Versions<'_>) {
        let name = path.last_name();
        let [before, after] = versions.map(|version| version.map_or(&[][..], items));
        if path.0.len() == 1 && name == "rules" && text(&self.objects[0]["kind"]).ends_with("Role")
        {
            let [lost, gained] = [(before, after), (after, before)]
                .map(|(rules, others)| permissions::beyond(rules, others).into_iter().collect());
            self.note_items(path, [lost, gained], Aspect::Permissions);
        } else if ["tolerations", "subjects"].contains(&name) {
            let [lost, gained] = [(before, after), (after, before)]
                .map(|(ours, theirs)| lists::beyond(name, ours, theirs).cloned().collect());
            self.note_items(path, [lost, gained], Aspect::Field);
        } else if let Some(pairs) = pair_items(name, before, after) {
            self.compare_order(path, before, after);
            for pair in pairs {
                self.compare_items(path, pair);
            }
        } else if !lists::are_same(name, before, after) {
            self.note(path.clone(), versions, Aspect::Field);
        }
    }

    /// Records removed and added items as two differences, since only the removed ones are a loss.
    fn note_items(&mut self, path: &FieldPath, [lost, gained]: [Value; 2], aspect: Aspect) {
        if !items(&lost).is_empty() {
            self.note(path.clone(), [Some(&lost), None], aspect);
        }
        if !items(&gained).is_empty() {
            self.note(path.clone(), [None, Some(&gained)], aspect);
        }
    }

    fn compare_order(&mut self, path: &FieldPath, before: &[Value], after: &[Value]) {
        let [before, after] = [(before, after), (after, before)]
            .map(|(ours, theirs)| lists::order_that_matters(path.last_name(), ours, theirs));
        if before != after {
            self.note(path.join(Segment::Order), [Some(&before), Some(&after)], Aspect::Field);
        }
    }

    fn compare_items(&mut self, list: &FieldPath, pair: Versions<'_>) {
        let Some(first) = pair.into_iter().flatten().next() else { return };
        let path = list.join(item_segment(first));
        match (list.last_name(), pair) {
            ("containers" | "initContainers", [Some(before), Some(after)]) => {
                self.compare_containers(&path, [before, after]);
            }
            // A volume may have any name, so long as the same one is mounted in the same place.
            (list @ ("volumes" | "volumeMounts"), [Some(before), Some(after)])
                if list == "volumes" || self.mount_the_same([before, after]) =>
            {
                let [before, after] = [before, after].map(|item| lists::without(item, &["name"]));
                self.compare(&path, [Some(&before), Some(&after)]);
            }
            _ => self.compare(&path, pair),
        }
    }

    fn mount_the_same(&self, mounts: [&Value; 2]) -> bool {
        let [before, after] = [0, 1].map(|side| {
            let volumes = items(&super::config::pod_spec(self.objects[side])["volumes"]);
            let volume = volumes.iter().find(|volume| volume["name"] == mounts[side]["name"]);
            volume.map(|volume| lists::without(volume, &["name"]))
        });
        before.is_some() && before == after
    }

    fn compare_containers(&mut self, path: &FieldPath, containers: [&Value; 2]) {
        let names = containers.map(|container| container.get("name"));
        if names[0] != names[1] {
            self.note(path.child("name"), names, Aspect::Name);
        }
        self.found.extend(flags::compare(path, containers));
        let [before, after] = containers.map(|container| {
            let mut rest = lists::without(container, &["name", "command", "args"]);
            number_probe_ports(container, &mut rest);
            rest
        });
        self.compare(path, [Some(&before), Some(&after)]);
    }
}

/// Whether to report this field as a whole when one version lacks it, and not each field inside it.
fn comes_whole(path: &FieldPath) -> bool {
    let name = path.last_name();
    matches!(path.0.last(), Some(Segment::Item { .. }))
        || name.ends_with("Probe")
        || name.ends_with("Affinity")
        || ["lifecycle", "valueFrom"].contains(&name)
        || path.names().any(|name| name == "openAPIV3Schema")
}

fn number_probe_ports(container: &Value, copy: &mut Value) {
    for probe in ["livenessProbe", "readinessProbe", "startupProbe"] {
        for handler in ["httpGet", "tcpSocket"] {
            if let Some(port) = copy.pointer_mut(&format!("/{probe}/{handler}/port"))
                && let Some(number) = port_number(std::slice::from_ref(container), port)
            {
                *port = number.clone();
            }
        }
    }
}

#[cfg(test)]
mod tests;
