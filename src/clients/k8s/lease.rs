//! The cluster's lock. It keeps out a second machine, and remembers how far runs have got.
//!
//! A holder starts writes only within one term of its last renewal, and the Lease lasts a term plus
//! a request timeout. So once it has expired, no write of the old holder can still land, unless
//! the holder was suspended in the very act of sending it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Mutex, oneshot, watch};

use super::permit::LeaseState;
use super::transport::Call;
use super::{Api, ApiError, Method, Permit, Request};
use crate::error::{Error, ErrorKind, Result};
use crate::model::object::{Object, ObjectRef, Resource, text};

pub const DEFAULT_NAMESPACE: &str = "kube-system";

const STATE_KEY: &str = "eks-migrate/state";
const UNFINISHED_KEY: &str = "eks-migrate/unfinished";
const REACHED_KEY: &str = "eks-migrate/reached";
/// How many states it remembers. A pipeline that keeps none makes a new one for each run.
const MAX_STATES: usize = 64;
const MIN_TERM: Duration = Duration::from_secs(15);

pub fn location(namespace: &str) -> ObjectRef {
    Resource::leases().named(Some(namespace), "eks-migrate")
}

/// A run that has started and has been neither finished nor rolled back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unfinished {
    pub run: String,
    /// Where its state was: a URL, or `HOST:PATH`.
    pub state: String,
}

/// The newest journal entry of one state that the cluster knows of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reached {
    pub entry: i64,
    pub at: Timestamp,
    pub by: String,
    pub place: String,
}

/// What a holder has the Lease remember.
#[derive(Clone)]
pub struct Notes {
    pub unfinished: Option<Unfinished>,
    /// With `None`, what was known stays.
    pub reached: Option<Reached>,
}

/// The process that asks for the Lease.
#[derive(Clone)]
pub struct LeaseHolder {
    /// Names the process, in words that mean something to a person.
    pub identity: String,
    /// Identifies the state directory. A process that has locked it knows its last user is dead.
    pub state: String,
    pub plan: String,
    /// Names the state, and every copy of it.
    pub state_id: String,
}

/// The Lease as it was last read.
#[derive(Clone)]
pub struct Lease {
    api: Api,
    target: ObjectRef,
    object: Option<Object>,
}

impl Lease {
    pub async fn read(api: &Api, target: &ObjectRef) -> Result<Self> {
        Ok(Self { object: api.get(target).await?, ..Self::unread(api, target) })
    }

    /// Returns one that knows of no run.
    pub fn unread(api: &Api, target: &ObjectRef) -> Self {
        Self { api: api.clone(), target: target.clone(), object: None }
    }

    fn spec(&self, field: &str) -> &Value {
        self.object.as_ref().map_or(&Value::Null, |lease| &lease["spec"][field])
    }

    fn annotation(&self, key: &str) -> &str {
        self.object.as_ref().and_then(|lease| lease.annotation(key)).unwrap_or_default()
    }

    fn holder(&self) -> &str {
        text(self.spec("holderIdentity"))
    }

    /// Checks the state directory too: in containers, two runs can share a host name and a PID.
    fn is_held_by(&self, claimant: &LeaseHolder) -> bool {
        self.holder() == claimant.identity && self.annotation(STATE_KEY) == claimant.state
    }

    /// Returns each plan's unfinished run.
    pub fn unfinished(&self) -> BTreeMap<String, Unfinished> {
        serde_json::from_str(self.annotation(UNFINISHED_KEY)).unwrap_or_default()
    }

    /// Returns how far each state has got, by its name.
    pub fn reached(&self) -> BTreeMap<String, Reached> {
        serde_json::from_str(self.annotation(REACHED_KEY)).unwrap_or_default()
    }

    /// Returns the time until the Lease expires, or `None` if it was released.
    pub fn time_left(&self) -> Option<Duration> {
        let renewed: Timestamp = text(self.spec("renewTime")).parse().ok()?;
        let age = self.api.transport.server_time().duration_since(renewed);
        let lasts = Duration::from_secs(self.spec("leaseDurationSeconds").as_u64()?);
        let left = lasts.saturating_sub(age.try_into().unwrap_or_default());
        (!self.holder().is_empty()).then_some(left)
    }

    /// Whether a process that used the same state directory died holding it.
    pub fn is_abandoned_by(&self, claimant: &LeaseHolder) -> bool {
        !self.holder().is_empty() && self.annotation(STATE_KEY) == claimant.state
    }

    pub fn check_free_for(&self, claimant: &LeaseHolder) -> Result<()> {
        match self.time_left().filter(|left| !left.is_zero() && !self.is_abandoned_by(claimant)) {
            None => Ok(()),
            Some(left) => Err(Error::new(format!("the cluster is locked by {}", self.holder()))
                .hint(format!(
                    "wait for that run to end; if it has died, {} expires by itself in {}",
                    self.target,
                    crate::support::text::duration(left + Duration::from_secs(1))
                ))
                .with_kind(ErrorKind::Locked)),
        }
    }

    /// Takes the Lease. Fails if another run of the plan or of the state has come since it was read.
    pub async fn acquire(mut self, claimant: &LeaseHolder) -> Result<HeldLease> {
        let known = |lease: &Self| {
            (lease.unfinished().remove(&claimant.plan), lease.reached().remove(&claimant.state_id))
        };
        let expected = known(&self);
        let started = loop {
            self.check_free_for(claimant)?;
            if known(&self) != expected {
                return Err(Error::new(format!(
                    "another run of `{}` started in the meantime",
                    claimant.plan
                ))
                .hint("run the same command again to see where things stand")
                .with_kind(ErrorKind::Locked));
            }
            let started = SystemTime::now();
            if self.write(claimant, true, None).await? {
                break started;
            }
        };
        let term = self.term();
        let (state, watched) = watch::channel(LeaseState::Until(started + term));
        let (stop, stopped) = oneshot::channel();
        let holding = Arc::new(Holding {
            lease: self.into(),
            claimant: claimant.clone(),
            notes: watch::Sender::new(None),
        });
        tokio::spawn(holding.clone().keep_renewing(term, state, stopped));
        Ok(HeldLease { permit: Permit { state: watched, renewal_timeout: term }, stop, holding })
    }

    fn term(&self) -> Duration {
        self.api.request_timeout().max(MIN_TERM)
    }

    fn annotations(&self, claimant: &LeaseHolder, notes: Option<&Notes>) -> Value {
        let (mut unfinished, mut reached) = (self.unfinished(), self.reached());
        if let Some(notes) = notes {
            unfinished.remove(&claimant.plan);
            unfinished.extend(notes.unfinished.clone().map(|run| (claimant.plan.clone(), run)));
        }
        if let Some(own) = notes.and_then(|notes| notes.reached.clone()) {
            let mut others =
                Vec::from_iter(reached.into_iter().filter(|(_, it)| it.place != own.place));
            others.sort_by_key(|(_, it)| Reverse(it.at));
            others.truncate(MAX_STATES - 1);
            reached = others.into_iter().collect();
            reached.insert(claimant.state_id.clone(), own);
        }
        let [unfinished, reached] = [json!(unfinished), json!(reached)].map(|it| it.to_string());
        json!({STATE_KEY: claimant.state, UNFINISHED_KEY: unfinished, REACHED_KEY: reached})
    }

    fn why_lost(&self) -> String {
        match self.holder() {
            "" => "the cluster's Lease was taken away from this run".to_owned(),
            holder => format!("the cluster's Lease has passed to {holder}"),
        }
    }

    /// Writes over the version last read. If that is out of date, reads again and returns false.
    async fn write(
        &mut self,
        claimant: &LeaseHolder,
        held: bool,
        notes: Option<&Notes>,
    ) -> Result<bool, ApiError> {
        let body = json!({
            "apiVersion": self.target.resource.api_version(),
            "kind": self.target.resource.kind,
            "metadata": {
                "name": self.target.name,
                "annotations": self.annotations(claimant, notes),
            },
            "spec": {
                "holderIdentity": held.then_some(&claimant.identity),
                "leaseDurationSeconds": (self.term() + self.api.request_timeout()).as_secs() + 2,
                "renewTime": format!("{:.6}", self.api.transport.server_time()),
            },
        });
        let method = if self.object.is_some() { Method::Merge } else { Method::Post };
        let call =
            Request::new(method, &self.target, body, "migrate").call(self.object.as_ref(), false);
        match self.api.transport.send(Call { urgent: true, ..call }, None).await {
            Ok(written) => self.object = Some(written.into()),
            Err(error) => {
                if error.may_be_stale() {
                    let fresh = self.api.get_with(&self.target, true).await?;
                    if std::mem::replace(&mut self.object, fresh) != self.object {
                        return Ok(false);
                    }
                }
                return Err(error);
            }
        }
        Ok(true)
    }
}

/// The Lease while this process holds it. It is renewed in the background.
pub struct HeldLease {
    pub permit: Permit,
    stop: oneshot::Sender<()>,
    holding: Arc<Holding>,
}

struct Holding {
    lease: Mutex<Lease>,
    claimant: LeaseHolder,
    notes: watch::Sender<Option<Notes>>,
}

impl Holding {
    async fn write(&self, lease: &mut Lease, held: bool) -> Result<bool, ApiError> {
        let notes = self.notes.borrow().clone();
        lease.write(&self.claimant, held, notes.as_ref()).await
    }

    async fn keep_renewing(
        self: Arc<Self>,
        term: Duration,
        state: watch::Sender<LeaseState>,
        mut stopped: oneshot::Receiver<()>,
    ) {
        let mut pause = term / 3;
        while tokio::time::timeout(pause, &mut stopped).await.is_err() {
            let mut lease = self.lease.lock().await;
            if !lease.is_held_by(&self.claimant) {
                state.send_replace(LeaseState::Lost(lease.why_lost()));
                break;
            }
            let started = SystemTime::now();
            pause = match self.write(&mut lease, true).await {
                Ok(true) => {
                    state.send_replace(LeaseState::Until(started + term));
                    term / 3
                }
                Ok(false) => Duration::ZERO,
                Err(cause) => {
                    tracing::info!("{cause}");
                    Duration::from_secs(1)
                }
            };
        }
    }
}

impl HeldLease {
    /// Has the next renewal write these.
    pub fn note(&self, notes: Notes) {
        self.holding.notes.send_replace(Some(notes));
    }

    /// Writes the notes now.
    pub async fn announce(&self) -> Result<()> {
        let mut lease = self.holding.lease.lock().await;
        while lease.is_held_by(&self.holding.claimant) {
            if self.holding.write(&mut lease, true).await? {
                return Ok(());
            }
        }
        Err(Error::new(lease.why_lost()).with_kind(ErrorKind::Locked))
    }

    /// Releases the Lease, and leaves the notes in it.
    pub async fn release(self) -> Result<()> {
        drop(self.stop);
        let mut lease = self.holding.lease.lock().await;
        while lease.is_held_by(&self.holding.claimant) {
            self.holding.write(&mut lease, false).await?;
        }
        Ok(())
    }
}
