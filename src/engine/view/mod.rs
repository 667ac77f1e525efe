//! The cluster as one step should see it. It is a step's only access, and it cannot write.
//!
//! A view is the live cluster with two kinds of layer on top. In a preview, the effects of earlier
//! steps are laid over it, because dry runs do not stack. For a step that has finished before, what
//! its dependents did afterwards is taken off, so that "scale to 0, then to 3" does not flap.

mod addresses;
mod admission;
mod dry_runs;
mod follow;
mod inventory;
mod kinds;
mod layers;
mod look;
mod predict;
mod read_only;
mod reader;
mod recreate;
mod refresh;
mod removal;
mod shared;
mod survey;
#[cfg(test)]
mod tests;
mod wait;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use k8s_openapi::api::authentication::v1::UserInfo;

use super::codes::CLUSTER_EKS_NEEDED;
use super::remote::{Remote, RemoteView, Remotes};
use super::{Action, Change, Effect, Key, Registry};
use crate::clients::Clients;
use crate::clients::aws::Aws;
use crate::clients::k8s::{Chunk, LogTail, Page, Query, RightsLog};
use crate::error::{Error, ErrorKind, Result};
use crate::model::finding::{Checked, Finding};
use crate::model::object::{Object, ObjectRef, Resource};
use crate::support::input;
use dry_runs::DryRunCache;
use follow::Follower;
use layers::Layers;
use shared::SharedReads;

pub use dry_runs::DryRuns;
pub use layers::Forecast;
pub use look::Look;
pub use predict::{composed_object, rejection, replacing};
pub use reader::ClusterReader;
pub use recreate::dropped_by_schema;
pub use survey::{Survey, is_automatic};

pub use wait::Wait;

#[derive(Clone)]
pub struct View {
    reader: Rc<dyn ClusterReader>,
    aws: Option<Rc<Aws>>,
    remotes: Option<Rc<Remotes>>,
    registry: Registry,
    rights_log: Option<RightsLog>,
    /// The plan's forecast, and the steps in it that come before this one.
    inherited: Option<(Rc<Forecast>, FixedBitSet)>,
    assumed: Layers<Effect>,
    assumed_met: Rc<HashSet<Wait>>,
    ended_holds: HashSet<Key>,
    exported: HashMap<PathBuf, String>,
    /// The effects that this view hides, oldest first.
    rewound: Layers<Effect>,
    /// Whether a step that this one needs has changed anything since this one was last done.
    upstream_changed: bool,
    dry_run_cache: DryRunCache,
    look: Option<Rc<Look>>,
    follower: Option<Rc<Follower>>,
    shared: Rc<SharedReads>,
    is_read_only: bool,
}

impl View {
    pub fn live(clients: &Clients, registry: Registry) -> Self {
        Self::over(Rc::new(clients.clone()), clients.aws.clone(), registry)
    }

    pub(super) fn over(
        reader: Rc<dyn ClusterReader>,
        aws: Option<Rc<Aws>>,
        registry: Registry,
    ) -> Self {
        Self {
            reader,
            aws,
            remotes: None,
            registry,
            rights_log: None,
            inherited: None,
            assumed: Layers::default(),
            assumed_met: Rc::default(),
            ended_holds: HashSet::new(),
            exported: HashMap::new(),
            rewound: Layers::default(),
            upstream_changed: false,
            dry_run_cache: DryRunCache::None,
            look: None,
            follower: None,
            shared: Rc::default(),
            is_read_only: false,
        }
    }

    pub(super) fn reaching(self, remotes: Remotes) -> Self {
        Self { remotes: Some(Rc::new(remotes)), ..self }
    }

    /// Returns another cluster, to be read.
    pub async fn remote(&self, remote: &Remote) -> Result<RemoteView> {
        let remotes = self.remotes.as_ref();
        remotes.ok_or_else(|| Error::new("only a plan reaches other clusters"))?.view(remote).await
    }

    pub(super) fn registry(&self) -> Registry {
        self.registry
    }

    pub fn after(self, forecast: &Rc<Forecast>, steps: FixedBitSet) -> Self {
        Self { inherited: Some((forecast.clone(), steps)), ..self }
    }

    pub fn logging_rights(mut self, rights_log: &RightsLog) -> Self {
        self.reader = self.reader.logging_rights(rights_log);
        self.rights_log = Some(rights_log.clone());
        self
    }

    pub fn rewinding(mut self, effects: Vec<Effect>, upstream_changed: bool) -> Self {
        self.upstream_changed = upstream_changed;
        for effect in effects {
            self.rewound.push(effect.target.clone(), effect);
        }
        self
    }

    /// Returns this view without hiding what the step's dependents have done.
    pub fn actual(&self) -> Self {
        Self { rewound: Layers::default(), ..self.clone() }
    }

    pub fn assume<'a>(&mut self, effects: impl IntoIterator<Item = &'a Effect>) {
        for effect in effects {
            self.assumed.push(effect.target.clone(), effect.clone());
        }
    }

    pub fn assume_made(&mut self, change: &Change) {
        self.assume(&change.effects);
        if let Action::Export(path, text) = &change.action {
            self.exported.insert(path.clone(), text.clone());
        }
    }

    /// Returns what this view's own step has done so far in a preview.
    pub fn assumptions(&self) -> impl Iterator<Item = &Effect> {
        self.assumed.all()
    }

    /// Returns the text of a file that the step exports, if the file exists.
    pub fn export(&self, path: &Path) -> Result<Option<String>> {
        match self.exported.get(path) {
            Some(text) => Ok(Some(text.clone())),
            None if path.exists() => Ok(Some(input::read(path)?.text.clone())),
            None => Ok(None),
        }
    }

    /// Returns the AWS client for lookups, or `None` if the plan names no EKS cluster.
    pub fn aws(&self) -> Option<&Aws> {
        self.aws.as_deref()
    }

    /// Returns the AWS client, or a finding if the plan names no EKS cluster.
    pub fn require_aws(&self, step: &str) -> Checked<&Aws> {
        let cause = "it calls AWS";
        let remedy = "name the cluster in the plan: `cluster: {eks: NAME}`";
        Ok(self.aws().ok_or_else(|| Finding::new(CLUSTER_EKS_NEEDED, step, cause, remedy))?)
    }

    /// Returns who the cluster takes this run for.
    pub async fn user(&self) -> Result<UserInfo> {
        self.reader.user().await
    }

    pub fn clock_skew(&self) -> i64 {
        self.reader.clock_skew()
    }

    pub fn is_preview(&self) -> bool {
        self.inherited.is_some()
    }

    /// Whether the step was done in its present form, and none that it needs has changed the
    /// cluster since, or is about to.
    pub fn is_up_to_date(&self) -> bool {
        !self.upstream_changed
            && !self.inherited.as_ref().is_some_and(|(forecast, steps)| forecast.has_changes(steps))
    }

    pub async fn get(&self, target: &ObjectRef) -> Result<Option<Object>> {
        Ok(self.rewind(target, self.foresee(target, self.get_live(target).await?)))
    }

    /// Reads an object as the cluster has it now, with no layer on top.
    pub async fn get_live(&self, target: &ObjectRef) -> Result<Option<Object>> {
        Ok(self.read_all(&[target]).await.pop().transpose()?.flatten())
    }

    /// Returns what `get` would for each target, in fewer requests.
    pub async fn get_all<'a>(
        &self,
        targets: impl IntoIterator<Item = &'a ObjectRef>,
    ) -> Vec<Result<Option<Object>>> {
        let targets = Vec::from_iter(targets);
        let live = targets.iter().zip(self.read_all(&targets).await);
        live.map(|(target, live)| Ok(self.rewind(target, self.foresee(target, live?)))).collect()
    }

    pub async fn list(&self, query: &Query) -> Result<Vec<Object>> {
        let mut objects = match self.list_live(query).await {
            Err(error)
                if error.kind == ErrorKind::NotFound
                    && self.is_layered(&query.resource.definition()) =>
            {
                Vec::new()
            }
            listed => listed?,
        };
        let layered = self.layered(query);
        if !layered.is_empty() {
            objects.retain(|object| !layered.contains(&query.resource.reference(object)));
        }
        for object in self.get_all(layered.iter().filter(|it| !self.shows_gone(it))).await {
            objects.extend(object?.filter(|object| query.selects(object)));
        }
        objects.sort_by(|a, b| (a.namespace(), a.name()).cmp(&(b.namespace(), b.name())));
        Ok(objects)
    }

    /// Folds the live objects a page at a time, so that only what `take` keeps needs memory.
    pub async fn fold<T: Default>(
        &self,
        query: &Query,
        mut take: impl FnMut(&mut T, Object),
    ) -> Result<T> {
        let mut kept = T::default();
        let mut take_page = |page| match page {
            Page::Objects(objects) => objects.into_iter().for_each(|it| take(&mut kept, it)),
            Page::Restart => kept = T::default(),
        };
        self.reader.pages(query, &mut take_page).await?;
        Ok(kept)
    }

    pub async fn logs(&self, pod: &ObjectRef, container: &str, tail: LogTail) -> Result<String> {
        self.reader.logs(pod, container, tail).await
    }

    /// Whether a query finds anything. It fails as a listing would, but reads only one object.
    pub async fn finds_any(&self, query: &Query) -> Result<bool> {
        if self.is_layered(&query.resource.definition()) {
            return Ok(true);
        }
        let first = match self.reader.first(query, 1).await {
            Err(error) if self.is_read_only && error.kind == ErrorKind::Forbidden => {
                Chunk::default()
            }
            first => first?,
        };
        Ok(!first.objects.is_empty() || !first.next.is_empty() || !self.layered(query).is_empty())
    }

    /// Returns the objects that a query could match and that this view shows differently.
    pub fn layered(&self, query: &Query) -> HashSet<ObjectRef> {
        self.layered_among(Some(&query.resource), |target| query.reaches(target))
    }

    fn layered_among(
        &self,
        resource: Option<&Resource>,
        chosen: impl Fn(&ObjectRef) -> bool,
    ) -> HashSet<ObjectRef> {
        let own = self.assumed.targets(resource).chain(self.rewound.targets(resource));
        let mut targets: HashSet<_> = own.filter(|target| chosen(target)).cloned().collect();
        if let Some((forecast, steps)) = &self.inherited {
            targets.extend(forecast.targets(resource, steps, chosen));
        }
        targets
    }

    /// Whether the layers alone say that an object is not there, so that it need not be read.
    fn shows_gone(&self, target: &ObjectRef) -> bool {
        let is_deletion = |effect: &Effect| effect.after.is_none() && effect.reader.is_none();
        !self.is_rewound(target) && self.foreseen(target).last().is_some_and(is_deletion)
    }

    /// Whether a change to this object has been predicted but not made.
    pub fn is_foreseen(&self, target: &ObjectRef) -> bool {
        !self.foreseen(target).is_empty()
    }

    /// Whether this view's own step has a change to this object predicted.
    fn is_assumed(&self, target: &ObjectRef) -> bool {
        !self.assumed.of(target).is_empty()
    }

    /// Whether this object's creation has been predicted but not made.
    fn is_pending(&self, target: &ObjectRef) -> bool {
        self.foreseen(target).iter().any(|effect| effect.before.is_none())
    }

    /// Whether a dependent of this step has changed the object since the step finished.
    pub fn is_rewound(&self, target: &ObjectRef) -> bool {
        !self.rewound.of(target).is_empty()
    }

    fn is_layered(&self, target: &ObjectRef) -> bool {
        self.is_foreseen(target) || self.is_rewound(target)
    }

    pub fn foreseen(&self, target: &ObjectRef) -> Vec<Effect> {
        let inherited =
            self.inherited.iter().flat_map(|(forecast, steps)| forecast.of(target, steps));
        inherited.chain(self.assumed.of(target).iter().cloned()).collect()
    }

    fn foresee(&self, target: &ObjectRef, live: Option<Object>) -> Option<Object> {
        self.foreseen(target).iter().fold(live, |object, effect| effect.forward(object))
    }

    fn rewind(&self, target: &ObjectRef, actual: Option<Object>) -> Option<Object> {
        self.rewound.of(target).iter().rfold(actual, |object, effect| effect.backward(object))
    }

    /// Returns the CustomResourceDefinitions that only this view has, or has differently.
    fn layered_definitions(&self) -> Vec<Object> {
        let latest = |target: ObjectRef| {
            let foreseen = self.foreseen(&target).pop().and_then(|effect| effect.after);
            self.rewound.of(&target).first().map_or(foreseen, |effect| effect.before.clone())
        };
        self.layered(&Query::new(&Resource::definitions(), None))
            .into_iter()
            .filter_map(latest)
            .collect()
    }
}
