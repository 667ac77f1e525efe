//! The only step of `migrate restore`: it returns the objects of a backup to their saved state.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::codes::RESTORE_FIELD_DROPPED;
use super::codes::{RESTORE_OWNER_MISSING, RESTORE_SKIPPED};
use crate::clients::k8s::{self, Method, Request};
use crate::engine::Effect;
use crate::engine::dropped_by_schema;
use crate::engine::{
    CREATED_BY, Change, Context, Decision, Step, Verb, backup_file, is_automatic, replacing,
};
use crate::error::{Error, Result};
use crate::features::objects::losses::renew_token;
use crate::model::finding::{Checked, Finding};
use crate::model::object::diff::FieldChange;
use crate::model::object::document::Document;
use crate::model::object::secret::token_account;
use crate::model::object::selection::services;
use crate::model::object::{FieldPath, Object, ObjectRef, Resource, allocated, text};
use crate::support::digest::digest;
use crate::support::files::entries;
use crate::support::secrets::vault::Vault;
use crate::support::text::count;
use crate::support::text::some_of;

pub struct Restore {
    /// The objects in dependency order: each wave comes before the waves that need it.
    waves: Vec<Vec<Saved>>,
    only_missing: bool,
    /// Identifies the backup by its content, so that moving it changes nothing.
    pub digest: String,
}

struct Saved {
    document: Document,
    object: Object,
}

impl Restore {
    /// Reads a backup file, or all backup files under a folder. Each must be complete.
    pub fn read(path: &Path, vault: &Vault, only_missing: bool) -> Result<Self> {
        let mut objects = Vec::new();
        collect(path, vault, &mut objects)?;
        let mut copies = HashMap::new();
        for object in &objects {
            let identity =
                (&object["kind"], &object["apiVersion"], object.namespace(), object.name());
            if copies.insert(identity, object).is_some_and(|other| {
                other.uid() != object.uid() || other.content() != object.content()
            }) {
                let message = format!(
                    "{} holds different copies of {} {}",
                    path.display(),
                    text(&object["kind"]),
                    object.name()
                );
                return Err(
                    Error::new(message).hint("name the folder of one run's one backup step")
                );
            }
        }
        let mut uids = HashSet::new();
        objects.retain(|object| uids.insert(object.uid().to_owned()));
        if objects.is_empty() {
            let hint = "name a backup step's folder under STATE/backups, or one of its files";
            return Err(Error::new(format!("{} holds no saved object", path.display())).hint(hint));
        }
        let digest = digest(&json!(objects));
        let namespaces: BTreeSet<_> = objects.iter().filter_map(Object::namespace).collect();
        let is_saved = |name: &&str| {
            objects.iter().any(|object| object["kind"] == "Namespace" && object.name() == *name)
        };
        let implied = namespaces.into_iter().filter(|name| !is_saved(name));
        let implied: Vec<Object> = implied
            .map(|name| {
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).into()
            })
            .collect();

        let owners: HashMap<_, _> = objects.iter().map(|object| (object.uid(), object)).collect();
        let saved_owner = |object: &&Object| {
            object
                .owner_references()
                .iter()
                .find_map(|owner| owners.get(text(&owner["uid"])).copied())
        };
        let mut waves: BTreeMap<_, Vec<Saved>> = BTreeMap::new();
        for object in implied.iter().chain(&objects) {
            let depth =
                std::iter::successors(Some(object), saved_owner).take(objects.len() + 1).count();
            for document in Document::expand(object.to_value())? {
                // These belong to an account or a Service, which has to be there first.
                let is_tied = token_account(object).is_some() || document.kind == "Endpoints";
                let wave =
                    waves.entry((depth + usize::from(is_tied), document.tier())).or_default();
                wave.push(Saved { document, object: object.clone() });
            }
        }
        Ok(Self { waves: waves.into_values().collect(), only_missing, digest })
    }
}

fn collect(path: &Path, vault: &Vault, objects: &mut Vec<Object>) -> Result<()> {
    if !path.is_dir() {
        return backup_file::read(path, vault, |object| objects.push(object));
    }
    let is_part = |entry: &std::path::PathBuf| {
        entry.is_dir() || entry.extension().is_some_and(|kind| kind == "yaml")
    };
    entries(path)?.into_iter().filter(is_part).try_for_each(|entry| collect(&entry, vault, objects))
}

#[async_trait(?Send)]
impl Step for Restore {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let saved = self.waves.iter().flatten().filter(|saved| !saved.object.uid().is_empty());
        let mut decision = Decision::done(format!(
            "nothing more to restore of {}",
            count(saved.count(), "saved object")
        ));
        let made: HashSet<_> = cx
            .own_effects()
            .into_iter()
            .filter(|(_, e)| e.verb() == Verb::Create)
            .map(|(_, e)| e.target)
            .collect();
        for wave in &self.waves {
            let mut located = Vec::new();
            for saved in wave {
                let target =
                    decision.collect_finding(cx.view.locate(&saved.document, None).await)?;
                located.extend(target.map(|target| (saved, target)));
            }
            let live = cx.view.get_all(located.iter().map(|(_, target)| target)).await;
            let restore = async |((saved, target), live): ((&Saved, ObjectRef), Result<_>)| {
                self.restore(cx, saved, (target, live?), &made).await
            };
            let mut targets = Vec::new();
            for outcome in k8s::each(located.into_iter().zip(live), restore).await {
                let Some((target, change, mut notes)) = decision.collect_finding(outcome)? else {
                    continue;
                };
                decision.changes.extend(change);
                decision.findings.append(&mut notes);
                targets.push(target);
            }
            decision.await_definitions(cx.view, &targets).await?;
            if decision.has_work() {
                break;
            }
        }
        Ok(decision)
    }
}

impl Restore {
    async fn restore(
        &self,
        cx: &Context<'_>,
        saved: &Saved,
        (target, live): (ObjectRef, Option<Object>),
        made: &HashSet<ObjectRef>,
    ) -> Checked<(ObjectRef, Option<Change>, Vec<Finding>)> {
        let Saved { document, object } = saved;
        // A live CRD may be newer than the saved one, and others' objects depend on it.
        let is_left = self.only_missing
            || object.uid().is_empty()
            || target.resource == Resource::definitions();
        let is_new = made.contains(&target) || cx.view.is_foreseen(&target);
        if is_automatic(&target, object)
            || has_selector(cx, &target).await?
            || (live.is_some() && is_left && !is_new)
        {
            return Ok((target, None, Vec::new()));
        }
        if let Some((cause, remedy)) = unsafe_to_restore(&target, object) {
            let note =
                live.is_none().then(|| Finding::new(RESTORE_SKIPPED, &target, cause, remedy));
            return Ok((target, None, Vec::from_iter(note)));
        }
        let mut content = document.body_for(&target);
        let mut notes = with_live_owners(cx, &target, object, &mut content).await?;
        if let Some(account) = token_account(object)
            && cx.view.get(&account).await?.is_none()
        {
            let cause = format!(
                "it is not restored: Kubernetes would delete it, as {account} is not there"
            );
            notes.push(Finding::new(RESTORE_SKIPPED, &target, cause, "restore that account first"));
            return Ok((target, None, notes));
        }
        let marker = FieldPath::annotation(CREATED_BY);
        let change = match live {
            None => {
                cx.annotate_if_empty(&mut content);
                notes.extend(renew_token(cx.view, &target, object, &mut content).await?);
                let (change, note) =
                    cx.view.propose_recreate(&target, object, content, cx.manager()).await?;
                notes.extend(note);
                let stored = change.effects[0].after.as_ref();
                notes.extend(stored.and_then(|it| dropped_fields(&target, &object.content(), it)));
                Some(change)
            }
            // Its token is not ours to set, since Kubernetes has issued a new one.
            Some(live) if token_account(&live).is_some() && live.uid() != object.uid() => None,
            Some(live) if is_new => {
                cx.view.propose_status(&target, object, &live, cx.manager()).await?
            }
            Some(live) => {
                allocated::fields(&target.resource, &live)
                    .iter()
                    .chain([&marker])
                    .for_each(|field| field.copy(&live, &mut content));
                let wanted = content.clone();
                let like =
                    Request::new(Method::Replace, &target, Value::Null, cx.manager()).lenient();
                let mut change =
                    cx.view.propose(replacing(&like, &live, content), Some(&live)).await?;
                let new_owner = |change: &&mut Change| {
                    change
                        .effects
                        .iter()
                        .flat_map(|e| e.paths())
                        .any(|p| p.is_under(&["metadata", "ownerReferences"]))
                };
                let stored = change.as_ref().and_then(|it| it.effects[0].after.as_ref());
                notes.extend(dropped_fields(&target, &wanted, stored.unwrap_or(&live)));
                change.take_if(|change| is_only_stamped(change, &wanted));
                if let Some(change) = change.as_mut().filter(new_owner) {
                    change.unverified = Some("its owner's UID may be a new one".to_owned());
                }
                change
            }
        };
        Ok((target, change, notes))
    }
}

/// Whether these are the Endpoints of a Service with a selector. Kubernetes writes those, and a
/// backup has no field managers to show it.
async fn has_selector(cx: &Context<'_>, target: &ObjectRef) -> Result<bool> {
    if !target.resource.is("", &["Endpoints"]) {
        return Ok(false);
    }
    let service = cx.view.get(&services().named(target.namespace.as_deref(), &target.name)).await?;
    Ok(service.is_some_and(|service| service["spec"]["selector"].is_object()))
}

/// Whether a write changes only metadata that a webhook sets anew each time, whatever is sent.
fn is_only_stamped(change: &Change, sent: &Value) -> bool {
    let is_stamp = |field: &FieldChange| {
        field.path.is_under(&["metadata"]) && field.after.as_ref() != field.path.get(sent)
    };
    change.effects.iter().flat_map(Effect::fields).all(|field| is_stamp(&field))
}

fn dropped_fields(target: &ObjectRef, saved: &Value, stored: &Object) -> Option<Finding> {
    let dropped = dropped_by_schema(target, saved, stored);
    (!dropped.is_empty()).then(|| {
        let cause = format!(
            "it would come back without {}, which its CRD does not have",
            some_of(dropped, 4)
        );
        Finding::new(
            RESTORE_FIELD_DROPPED,
            target,
            cause,
            "apply the CRD in the backup's `definitions` folder first",
        )
    })
}

/// Returns why restoring a saved object would do harm, and what to do instead.
fn unsafe_to_restore(target: &ObjectRef, saved: &Object) -> Option<(&'static str, &'static str)> {
    let has_run = matches!(text(&saved["status"]["phase"]), "Succeeded" | "Failed")
        || saved["status"]["startTime"].is_string();
    if target.resource.is("", &["PersistentVolume", "PersistentVolumeClaim"]) {
        Some((
            "it is not restored: a saved copy would not bind again, and could get its disk deleted",
            "bind a new claim to the volume by hand",
        ))
    } else if has_run
        && (target.resource.is("batch", &["Job"])
            || (target.resource == Resource::pods() && saved["spec"]["restartPolicy"] != "Always"))
    {
        Some((
            "it is not restored, as that would run it again",
            "create it by hand if it should run again",
        ))
    } else {
        None
    }
}

/// Points each owner reference at the object that has that name now. A reference to a missing owner
/// is dropped, because the garbage collector would delete the object again.
async fn with_live_owners(
    cx: &Context<'_>,
    target: &ObjectRef,
    saved: &Object,
    content: &mut Value,
) -> Result<Vec<Finding>> {
    let mut references = Vec::new();
    let mut notes = Vec::new();
    for reference in saved.owner_references() {
        if let Some(owner) = cx.view.owner(target, reference).await? {
            let mut reference = reference.clone();
            FieldPath::of(["uid"]).set(&mut reference, Some(owner.uid().into()));
            references.push(reference);
        } else {
            let cause = format!(
                "its owner, {} {}, is not there, so it is restored without one",
                text(&reference["kind"]),
                text(&reference["name"])
            );
            notes.push(Finding::new(
                RESTORE_OWNER_MISSING,
                target,
                cause,
                "restore the owner first if it should have one",
            ));
        }
    }
    FieldPath::of(["metadata", "ownerReferences"])
        .set(content, (!references.is_empty()).then(|| references.into()));
    Ok(notes)
}
