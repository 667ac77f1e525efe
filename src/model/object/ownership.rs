//! Who owns which field, as the API server records it in `metadata.managedFields`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::provenance::EKS_MANAGER;
use super::{FieldPath, Object, Segment, items, text};

/// The owner that the server invents for an object that had none when it was first applied to.
const IMPLICIT_MANAGER: &str = "before-first-apply";

fn is_kubernetes(manager: &str) -> bool {
    matches!(
        manager,
        "kubelet"
            | "kube-apiserver"
            | "kube-controller-manager"
            | "kube-scheduler"
            | "clusterrole-aggregation-controller"
    )
}

/// Guesses from its name whether a field manager is a program that keeps setting its fields.
pub fn is_controller(manager: &str) -> bool {
    let marks = ["controller", "operator", "autoscaler", "scheduler", "cainjector", "keda"];
    is_kubernetes(manager)
        || manager == "manager"
        || (!is_ours(manager) && marks.iter().any(|mark| manager.contains(mark)))
}

/// Returns the field manager of everything that a plan writes.
pub fn plan_manager(plan: &str) -> String {
    format!("migrate/{plan}")
}

/// The field manager of undo. It is separate so that its fields can go back to their old owners.
pub const UNDO_MANAGER: &str = "migrate-undo";

pub fn is_ours(manager: &str) -> bool {
    manager.starts_with("migrate/") || manager == UNDO_MANAGER
}

pub fn is_by_hand(manager: &str) -> bool {
    manager.starts_with("kubectl") || manager == IMPLICIT_MANAGER
}

/// Whether a manager's last apply named this very field.
pub fn has_applied(object: &Object, path: &FieldPath, manager: &str) -> bool {
    let mut applied =
        entries(object).iter().filter(|it| it["manager"] == manager && it["operation"] == "Apply");
    applied.any(|entry| claim_depth(&entry["fieldsV1"], object, path) == Some(path.0.len()))
}

pub(super) fn entries(object: &Object) -> &[Value] {
    items(&object["metadata"]["managedFields"])
}

/// Returns the managers of a field, or else of the atomic value that holds it.
pub fn owners<'a>(object: &'a Object, path: &FieldPath) -> Vec<&'a str> {
    // An apply of a Secret's `stringData` is recorded under that name, though it lands in `data`.
    let as_written = (path.is_under(&["data"]) && object["kind"] == "Secret")
        .then(|| FieldPath::of(["stringData", path.last_name()]));
    let claims: Vec<_> = entries(object)
        .iter()
        .filter_map(|entry| {
            let depth = |path| claim_depth(&entry["fieldsV1"], object, path);
            Some((depth(path).max(as_written.as_ref().and_then(depth))?, text(&entry["manager"])))
        })
        .collect();
    let deepest = claims.iter().map(|(depth, _)| *depth).max();
    let mut owners: Vec<_> =
        claims.iter().filter(|(depth, _)| Some(*depth) == deepest).map(|(_, name)| *name).collect();
    owners.dedup();
    owners
}

/// Returns how far along `path` a field set goes, or `None` if it does not claim the field.
fn claim_depth(mut set: &Value, object: &Value, path: &FieldPath) -> Option<usize> {
    let mut value = Some(object);
    for (depth, segment) in path.0.iter().enumerate() {
        let members = set.as_object()?;
        if members.is_empty() {
            return (depth > 0).then_some(depth);
        }
        value = value.and_then(|parent| segment.get(parent));
        set = match segment {
            Segment::Field(name) => members.get(&format!("f:{name}"))?,
            Segment::Item { .. } => members.iter().find(|(key, _)| names_item(key, value))?.1,
            Segment::Order => set,
        };
    }
    Some(path.0.len())
}

pub(super) fn names_item(member: &str, item: Option<&Value>) -> bool {
    let keys = member.strip_prefix("k:").and_then(|keys| serde_json::from_str(keys).ok());
    matches!((keys, item), (Some(Value::Object(keys)), Some(item))
        if keys.iter().all(|(key, value)| item[key] == *value))
}

type FieldSet = BTreeSet<Vec<String>>;

/// An entry's identity: manager, operation, subresource and API version.
type EntryId = [String; 4];

/// `managedFields` as sets that can be added to and taken from.
#[derive(Clone, Default)]
pub struct Ownership(BTreeMap<EntryId, (FieldSet, Value)>);

impl Ownership {
    pub fn of(object: &Object) -> Self {
        let entry = |entry: &Value| {
            let id = ["manager", "operation", "subresource", "apiVersion"];
            let mut fields = FieldSet::new();
            flatten(&entry["fieldsV1"], &mut Vec::new(), &mut fields);
            (id.map(|part| text(&entry[part]).to_owned()), (fields, entry.clone()))
        };
        Self(entries(object).iter().map(entry).collect())
    }

    pub fn has(&self, manager: &str) -> bool {
        self.0.keys().any(|[name, ..]| name == manager)
    }

    /// Returns the managers that own any part of the content.
    pub fn managers(&self) -> impl Iterator<Item = &str> {
        self.claims().map(|([name, ..], _)| name.as_str())
    }

    /// Whether some manager owns a field here that it does not own in `later`.
    pub fn has_more_than(&self, later: &Self) -> bool {
        self.claims()
            .any(|(id, fields)| later.fields(id).is_none_or(|left| !fields.is_subset(left)))
    }

    /// Returns the managers whose work would be lost with the object. It leaves out Kubernetes' own
    /// controllers, and any other controller that only sets metadata or injects a certificate.
    pub fn authors(&self) -> impl Iterator<Item = &str> {
        let is_upkeep = |field: &Vec<String>| {
            field[0] == "f:metadata" || field.last().is_some_and(|last| last == "f:caBundle")
        };
        let is_author = move |name: &str, fields: &FieldSet| {
            !(is_kubernetes(name) || (is_controller(name) && fields.iter().all(is_upkeep)))
        };
        self.claims()
            .filter(move |([name, ..], fields)| is_author(name, fields))
            .map(|([name, ..], _)| name.as_str())
    }

    /// Whether `manager` has written some of `heir`'s fields without an apply. It then also owns the
    /// defaults around them.
    pub fn has_written_for(&self, manager: &str, heir: &str) -> bool {
        let of_heir = || self.claims().filter(|([name, ..], _)| name == heir);
        self.claims().any(|([name, operation, ..], fields)| {
            name == manager
                && operation == "Update"
                && of_heir().any(|(_, inherited)| !fields.is_disjoint(inherited))
        })
    }

    /// Makes `new_owner` the only owner of its fields, so that its next apply meets no conflict.
    ///
    /// kubectl's entries are removed whole, since they also claim defaults that a chart may set.
    /// So is EKS's, or the object would still look like an add-on's.
    /// `new_owner` gains no field, because its next apply would delete any that it does not render.
    pub fn handed_to(self, new_owner: &str) -> Self {
        self.handed_on(new_owner, |manager| is_by_hand(manager) || manager == EKS_MANAGER)
    }

    /// Does the same, and removes the entries of each `predecessor` whole.
    pub fn handed_on(mut self, new_owner: &str, is_predecessor: impl Fn(&str) -> bool) -> Self {
        let inherited: FieldSet = (self.0.iter())
            .filter(|([name, ..], _)| name == new_owner)
            .flat_map(|(_, (fields, _))| fields.iter().cloned())
            .collect();
        for ([name, _, subresource, _], (fields, _)) in &mut self.0 {
            if name == new_owner || subresource == "status" || is_controller(name) {
                continue;
            }
            fields.retain(|field| !is_predecessor(name) && !inherited.contains(field));
        }
        self
    }

    /// Gives kubectl's fields to `keeper`, for a controller that would claim them and then delete
    /// those that it does not set.
    ///
    /// An object with no owner gets one. At its first apply, the server would otherwise invent an
    /// owner of everything, which such a controller takes for kubectl.
    pub fn kept_from_kubectl(mut self, keeper: &str, api_version: &str) -> Self {
        let is_kubectls = |[name, _, subresource, _]: &EntryId, _: &mut _| {
            is_by_hand(name) && subresource.is_empty()
        };
        let taken = self.0.extract_if(.., is_kubectls);
        let mut kept: Vec<_> =
            taken.map(|([.., version], (fields, _))| (version, fields)).collect();
        if kept.is_empty() && self.0.is_empty() {
            let labels = vec!["f:metadata".to_owned(), "f:labels".to_owned()];
            kept.push((api_version.to_owned(), FieldSet::from([labels])));
        }
        for (version, fields) in kept {
            let entry = json!({"manager": keeper, "operation": "Update", "apiVersion": version, "fieldsType": "FieldsV1"});
            let id = [keeper, "Update", "", &version].map(str::to_owned);
            self.0.entry(id).or_insert((FieldSet::new(), entry)).0.extend(fields);
        }
        self
    }

    /// Reverses what `writer`'s write did to ownership between `before` and `after`, and drops
    /// the claims that undoing its values has left in `live`.
    pub fn returned(live: &Object, before: &Object, after: &Self, writer: &str) -> Self {
        let is_restored = |field: &Vec<String>| value_at(live, field) == value_at(before, field);
        let mut owners = Self::of(live);
        let before = Self::of(before);
        let none = FieldSet::new();
        let undone = owners.take(UNDO_MANAGER);
        // The writer keeps a field that it took from another manager only if undo did not reset it.
        let taken = before.0.iter().filter(|([name, ..], _)| name != writer);
        let taken = taken.flat_map(|(id, (had, _))| had - after.fields(id).unwrap_or(&none));
        let taken: FieldSet = taken.filter(|field| !is_restored(field)).collect();
        let mut not_undone = FieldSet::new();
        for (id @ [name, ..], (fields, _)) in &mut owners.0 {
            if name == writer || name == IMPLICIT_MANAGER {
                let gained = after.fields(id).unwrap_or(&none) - before.fields(id).unwrap_or(&none);
                not_undone.extend(&(&gained & &taken) & fields);
                fields.retain(|field| !gained.contains(field) || not_undone.contains(field));
            }
        }
        let taken_since: FieldSet = (owners.0.iter())
            .flat_map(|(id, (fields, _))| {
                let known = [&before, after].map(|then| then.fields(id).unwrap_or(&none));
                &(fields - known[0]) - known[1]
            })
            .collect();
        for (id, (had, entry)) in &before.0 {
            let lost = &(had - after.fields(id).unwrap_or(&none)) | &(had & &undone);
            let (fields, current) =
                owners.0.entry(id.clone()).or_insert((none.clone(), entry.clone()));
            fields.extend(&(&lost - &taken_since) - &not_undone);
            if fields == had {
                current.clone_from(entry);
            }
        }
        owners
    }

    pub fn without(mut self, manager: &str) -> Self {
        self.take(manager);
        self
    }

    fn fields(&self, id: &EntryId) -> Option<&FieldSet> {
        self.0.get(id).map(|(fields, _)| fields)
    }

    fn take(&mut self, manager: &str) -> FieldSet {
        let taken = self.0.extract_if(.., |[name, ..], _| name == manager);
        taken.flat_map(|(_, (fields, _))| fields).collect()
    }

    /// Returns the value to write to `metadata.managedFields`.
    pub fn to_value(&self) -> Value {
        let entry = |(fields, entry): &(FieldSet, Value)| {
            let mut entry = entry.clone();
            FieldPath::of(["fieldsV1"]).set(&mut entry, Some(nest(fields)));
            entry
        };
        let entries: Vec<_> =
            self.0.values().filter(|(fields, _)| !fields.is_empty()).map(entry).collect();
        // The server ignores an empty list. One empty entry is how it is told to clear them.
        if entries.is_empty() { json!([{}]) } else { entries.into() }
    }

    fn claims(&self) -> impl Iterator<Item = (&EntryId, &FieldSet)> {
        let claims = self.0.iter().map(|(id, (fields, _))| (id, fields));
        claims.filter(|([_, _, subresource, _], fields)| {
            subresource != "status" && !fields.is_empty()
        })
    }
}

/// Two are equal if the same managers own the same fields. Times and status are ignored.
impl PartialEq for Ownership {
    fn eq(&self, other: &Self) -> bool {
        self.claims().eq(other.claims())
    }
}

/// Returns the value of a field that is named as in a field set.
fn value_at<'a>(object: &'a Value, field: &[String]) -> Option<&'a Value> {
    field.iter().try_fold(object, |value, member| match member.strip_prefix("f:") {
        Some(name) => value.get(name),
        None => (items(value).iter())
            .find(|item| names_item(member, Some(item)) || *member == format!("v:{item}")),
    })
}

fn flatten(set: &Value, path: &mut Vec<String>, fields: &mut FieldSet) {
    let Some(members) = set.as_object() else { return };
    if !path.is_empty() && (members.is_empty() || members.contains_key(".")) {
        fields.insert(path.clone());
    }
    for (name, below) in members.iter().filter(|(name, _)| *name != ".") {
        path.push(name.clone());
        flatten(below, path, fields);
        path.pop();
    }
}

fn nest(fields: &FieldSet) -> Value {
    let mut set = json!({});
    // A parent sorts just before its children, so going backwards they are there first.
    for field in fields.iter().rev() {
        let path = FieldPath::of(field.iter().map(String::as_str));
        let member =
            if path.get(&set).is_some() { path.join(Segment::Field(".".into())) } else { path };
        member.set(&mut set, Some(json!({})));
    }
    set
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owned(entries: &[(&str, Value)]) -> Object {
        let entries: Vec<_> =
            entries.iter().map(|(name, set)| json!({"manager": name, "fieldsV1": set})).collect();
        let ports = json!([{"name": "http", "port": 80, "protocol": "TCP"}]);
        json!({"metadata": {"managedFields": entries}, "ports": ports}).into()
    }

    #[test]
    fn owners_are_found_through_list_keys_and_indivisible_parents() {
        let object = owned(&[
            ("a", json!({"f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {"f:port": {}}}})),
            ("b", json!({"f:selector": {}})),
        ]);
        let owners = |path: &str| owners(&object, &path.parse().unwrap());
        assert_eq!(owners("ports[name=http].port"), ["a"]);
        assert_eq!(owners("selector.app"), ["b"]);
        assert!(owners("ports[name=http].protocol").is_empty());
    }

    #[test]
    fn field_sets_survive_a_round_trip() {
        let object =
            owned(&[("a", json!({"f:data": {".": {}, "f:x": {}}, "f:spec": {"f:y": {}}}))]);
        assert_eq!(Ownership::of(&object).to_value(), object["metadata"]["managedFields"]);
    }

    #[test]
    fn a_handover_adds_nothing_to_the_heir() {
        let both = json!({"f:shared": {}, "f:extra": {}});
        let new_owner = ("helm", json!({"f:shared": {}}));
        let object = owned(&[new_owner.clone(), ("kubectl-edit", both.clone()), ("script", both)]);
        let expected = owned(&[new_owner, ("script", json!({"f:extra": {}}))]);
        assert!(Ownership::of(&object).handed_to("helm") == Ownership::of(&expected));
    }

    #[test]
    fn fields_are_kept_from_kubectl_once_and_an_ownerless_object_gets_an_owner() {
        let kept = |ownership: Ownership| ownership.kept_from_kubectl("us", "v1");
        let object = owned(&[
            ("kubectl-edit", json!({"f:a": {}})),
            (IMPLICIT_MANAGER, json!({"f:b": {}})),
            ("script", json!({"f:c": {}})),
        ]);
        let once = kept(Ownership::of(&object));
        assert_eq!(Vec::from_iter(once.managers()), ["script", "us"]);
        assert_eq!(once.to_value()[1]["fieldsV1"], json!({"f:a": {}, "f:b": {}}));
        assert!(kept(once.clone()) == once);
        assert!(kept(Ownership::default()).has("us"));
    }

    #[test]
    fn returning_ownership_keeps_later_owners() {
        let first = ("kubectl", json!({"f:a": {}}));
        let later = ("later", json!({"f:b": {}}));
        let before = owned(std::slice::from_ref(&first));
        let after = Ownership::of(&owned(&[("us", json!({"f:a": {}}))]));
        let live = owned(&[(UNDO_MANAGER, json!({"f:a": {}})), later.clone()]);
        let returned = Ownership::returned(&live, &before, &after, "us");
        assert!(returned == Ownership::of(&owned(&[first, later])));
    }

    #[test]
    fn a_field_that_was_taken_without_a_change_goes_back_to_its_owner() {
        let [before, after] =
            ["kubectl", "helm"].map(|name| owned(&[(name, json!({"f:ports": {}}))]));
        let returned =
            |live: &Object| Ownership::returned(live, &before, &Ownership::of(&after), "helm");
        assert!(returned(&after) == Ownership::of(&before));
        let changed = after.with(&FieldPath::of(["ports"]), Some(json!([])));
        assert!(returned(&changed) == Ownership::of(&after));
    }
}
