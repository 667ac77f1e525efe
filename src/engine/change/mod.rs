//! Changes as data. Steps make them, the preview shows them, and only the engine performs them.
//!
//! Whatever the action, its consequences are a list of [`Effect`]s. Showing, approving,
//! journalling, recognising after a crash and undoing all work on effects alone.

mod effect;
mod key;
mod perform;
mod purpose;
mod reversibility;
pub mod settle;

use std::path::PathBuf;
use std::rc::Rc;

use serde_json::{Value, json};

use super::backup_file::{Save, SavedItem};
use crate::clients::command::Command;
use crate::clients::helm::{Install, Installation, Release};
use crate::clients::k8s::{Method, Request};
use crate::model::object::ownership::Ownership;
use crate::model::object::{Object, ObjectRef};

pub use effect::{CREATED_BY, CustomEdit, EditReader, Effect, Verb};
pub use key::Key;
pub use perform::{Performed, Performer};
pub use purpose::Purpose;
pub use reversibility::Reversibility;

#[derive(Clone)]
pub enum Action {
    /// Creates, updates or deletes one object.
    Write(Request),
    Install(Box<Install>),
    Run(Command),
    /// Makes the single AWS call that causes the first effect.
    Aws,
    /// Writes a file in the state directory, and nothing in the cluster.
    Save(Save),
    /// Writes a file for the operator.
    Export(PathBuf, String),
    /// Only journals its effects, before a controller is told to make them.
    Expect(String),
}

#[derive(Clone)]
pub struct Change {
    pub action: Action,
    /// The first effect is the action's own, and the others follow from it.
    pub effects: Vec<Effect>,
    /// The step's own estimate, until the change is judged. That may make it worse.
    pub reversibility: Reversibility,
    /// Whether it was judged to destroy something that no saved copy holds.
    pub destroys: bool,
    /// Whether it removes what the same step made for its own use, which loses nothing.
    pub is_cleanup: bool,
    /// Why the server could not confirm the effects in advance, if it could not.
    pub unverified: Option<String>,
    /// Why it is needed, where its fields do not show that.
    pub reason: Option<String>,
    /// What progress calls it, where `update` or `delete` would say too little.
    pub verb: Option<&'static str>,
    /// Names a set whose members cannot be known in advance, such as running pods. To
    /// approve one change within it is to approve them all.
    pub scope: Option<Key>,
    /// Text that must not be shown, in whichever field it is.
    pub secrets: Vec<String>,
    /// What its new values follow from, if they differ in each preview. An approval covers this instead.
    pub basis: Option<Rc<Value>>,
    /// The name and the digest of each script or chart that it runs.
    pub sources: Vec<(String, String)>,
}

impl Change {
    pub fn new(action: Action, effects: Vec<Effect>) -> Self {
        let reversibility = effects
            .iter()
            .map(Effect::usual_reversibility)
            .min()
            .unwrap_or(Reversibility::Reversible);
        Self {
            action,
            effects,
            reversibility,
            destroys: false,
            is_cleanup: false,
            unverified: None,
            scope: None,
            reason: None,
            verb: None,
            secrets: Vec::new(),
            basis: None,
            sources: Vec::new(),
        }
    }

    pub fn aws(target: &ObjectRef, before: Option<Object>, after: Option<Object>) -> Self {
        Self::new(Action::Aws, vec![Effect::new(target, before, after, "")])
    }

    /// Makes a merge patch whose result is computed locally, without a dry run.
    pub fn merge(target: &ObjectRef, current: &Object, patch: Value, manager: &str) -> Self {
        let mut after = current.to_value();
        json_patch::merge(&mut after, &patch);
        let effect = Effect::new(target, Some(current.clone()), Some(after.into()), manager);
        Self::new(Action::Write(Request::new(Method::Merge, target, patch, manager)), vec![effect])
    }

    /// Makes a change that only sets who owns an object's fields. Returns `None` if none is needed.
    pub fn ownership(
        target: &ObjectRef,
        current: &Object,
        wanted: &Ownership,
        manager: &str,
    ) -> Option<Self> {
        let patch = || json!({"metadata": {"managedFields": wanted.to_value()}});
        (Ownership::of(current) != *wanted).then(|| Self::merge(target, current, patch(), manager))
    }

    pub fn within(self, scope: &Key) -> Self {
        Self { scope: Some(scope.clone()), ..self }
    }

    pub fn called(self, verb: &'static str) -> Self {
        Self { verb: Some(verb), ..self }
    }

    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    pub fn part_of(mut self, release: &Release) -> Self {
        for effect in &mut self.effects {
            effect.release = Some(release.clone());
        }
        self
    }

    pub fn with_purpose(mut self, purpose: Purpose) -> Self {
        if purpose == Purpose::Transient {
            self.reversibility = Reversibility::Reversible;
        }
        self.effects.iter_mut().for_each(|effect| effect.purpose = purpose.clone());
        self
    }

    /// Adds effects that follow from the action's own, and belong to the same release.
    pub(super) fn add_consequences(&mut self, effects: Vec<Effect>) {
        let Some(Effect { writer, release, .. }) = self.effects.first().cloned() else { return };
        self.effects.extend(effects.into_iter().map(|effect| Effect {
            writer: writer.clone(),
            release: release.clone(),
            purpose: Purpose::Consequence,
            ..effect
        }));
    }

    pub fn is_relabel(&self) -> bool {
        self.effects.iter().any(|effect| effect.purpose == Purpose::Relabel)
    }

    pub fn is_transient(&self) -> bool {
        self.effects.iter().any(Effect::is_transient)
    }

    pub fn touches_cluster(&self) -> bool {
        !self.effects.is_empty()
    }

    /// Returns a one-line description for progress output and for the journal.
    pub fn title(&self) -> String {
        if let Some((verb, effect)) = self.verb.zip(self.effects.first()) {
            return format!("{verb} {}", effect.target);
        }
        match &self.action {
            Action::Write(request) => {
                let verb = match self.effects.first() {
                    _ if request.method == Method::Status => "set the status of",
                    _ if request.method == Method::Evict => "evict",
                    _ if self.is_relabel() => "label",
                    Some(effect) if effect.only_moves_ownership() => "set the field owners of",
                    Some(effect) => effect.verb().name(),
                    None => "write",
                };
                format!("{verb} {}", request.target)
            }
            Action::Install(install) => {
                let Installation { release, chart, .. } = &install.what;
                format!("install {release} from chart {} {}", chart.name, chart.version)
            }
            Action::Aws => {
                let title = |effect: &Effect| format!("{} {}", effect.verb().name(), effect.target);
                self.effects.first().map(title).unwrap_or_default()
            }
            Action::Run(command) => format!("run `{command}`"),
            Action::Export(path, _) => format!("write {}", path.display()),
            Action::Expect(title) => title.clone(),
            Action::Save(Save { subject: SavedItem::Definition(target), .. }) => {
                format!("save {target}")
            }
            Action::Save(Save { subject: SavedItem::Objects(query), .. }) => {
                let mut title = format!("save {}", query.resource);
                if let Some(namespace) = &query.namespace {
                    title += &format!(" in {namespace}");
                }
                if let Some(selector) = &query.selector {
                    title += &format!(" with {selector}");
                }
                title
            }
        }
    }
}
