//! The cluster's lock. It keeps out a second machine, and remembers unfinished runs.
//!
//! A holder starts writes only within one term of its last renewal, and the Lease lasts a term plus
//! a request timeout. So once it has expired, no write of the old holder can still land, unless
//! the holder was suspended in the very act of sending it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::permit::LeaseState;
use super::transport::Call;
use super::{Api, ApiError, Method, Permit, Request};
use crate::error::{Error, ErrorKind, Result};
use crate::model::object::{Object, ObjectRef, Resource, text};

pub const DEFAULT_NAMESPACE: &str = "kube-system";

const STATE_KEY: &str = "eks-migrate/state";
const UNFINISHED_KEY: &str = "eks-migrate/unfinished";
const MIN_TERM: Duration = Duration::from_secs(15);

pub fn location(namespace: &str) -> ObjectRef {
    Resource::leases().named(Some(namespace), "eks-migrate")
}

/// A run that has started and has been neither finished nor rolled back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unfinished {
    pub run: String,
    /// Where its state directory was, as `host:path`.
    pub state: String,
}

/// The process that asks for the Lease.
#[derive(Clone)]
pub struct LeaseHolder {
    /// Names the process, in words that mean something to a person.
    pub identity: String,
    /// Identifies the state directory. A process that has locked it knows its last user is dead.
    pub state: String,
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
        Ok(Self { api: api.clone(), target: target.clone(), object: api.get(target).await? })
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

    /// Takes the Lease and records `run` for `plan`. Fails if that entry changed since it was read.
    pub async fn acquire(
        mut self,
        claimant: &LeaseHolder,
        plan: &str,
        run: Option<Unfinished>,
    ) -> Result<HeldLease> {
        let expected = self.unfinished().remove(plan);
        let started = loop {
            self.check_free_for(claimant)?;
            // A claim whose reply was lost shows up here as a conflict with ourselves.
            if !self.is_held_by(claimant) && self.unfinished().remove(plan) != expected {
                return Err(Error::new(format!("another run of `{plan}` started in the meantime"))
                    .hint("run the same command again to see where things stand")
                    .with_kind(ErrorKind::Locked));
            }
            let started = SystemTime::now();
            if self.write(claimant, true, self.unfinished_with(plan, run.clone())).await? {
                break started;
            }
        };
        let term = self.term();
        let (state, watched) = watch::channel(LeaseState::Until(started + term));
        let (stop, stopped) = oneshot::channel();
        let renewal = tokio::spawn(self.keep_renewing(claimant.clone(), state, stopped));
        let permit = Permit { state: watched, renewal_timeout: term };
        Ok(HeldLease { permit, stop, renewal, claimant: claimant.clone(), plan: plan.to_owned() })
    }

    fn term(&self) -> Duration {
        self.api.request_timeout().max(MIN_TERM)
    }

    fn unfinished_with(&self, plan: &str, run: Option<Unfinished>) -> BTreeMap<String, Unfinished> {
        let mut all = self.unfinished();
        all.remove(plan);
        all.extend(run.map(|run| (plan.to_owned(), run)));
        all
    }

    async fn keep_renewing(
        mut self,
        claimant: LeaseHolder,
        state: watch::Sender<LeaseState>,
        mut stopped: oneshot::Receiver<()>,
    ) -> Self {
        let mut pause = self.term() / 3;
        while tokio::time::timeout(pause, &mut stopped).await.is_err() {
            let started = SystemTime::now();
            pause = Duration::from_secs(1);
            match self.write(&claimant, true, self.unfinished()).await {
                Ok(true) => {
                    state.send_replace(LeaseState::Until(started + self.term()));
                    pause = self.term() / 3;
                }
                Ok(false) if !self.is_held_by(&claimant) => {
                    let reason = match self.holder() {
                        "" => "the cluster's Lease was taken away from this run".to_owned(),
                        holder => format!("the cluster's Lease has passed to {holder}"),
                    };
                    state.send_replace(LeaseState::Lost(reason));
                    break;
                }
                Ok(false) => {}
                Err(cause) => tracing::info!("{cause}"),
            }
        }
        self
    }

    /// Writes over the version last read. If that is out of date, reads again and returns false.
    async fn write(
        &mut self,
        claimant: &LeaseHolder,
        held: bool,
        unfinished: BTreeMap<String, Unfinished>,
    ) -> Result<bool, ApiError> {
        let body = json!({
            "apiVersion": self.target.resource.api_version(),
            "kind": self.target.resource.kind,
            "metadata": {
                "name": self.target.name,
                "annotations": {STATE_KEY: claimant.state, UNFINISHED_KEY: json!(unfinished).to_string()},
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
    renewal: JoinHandle<Lease>,
    claimant: LeaseHolder,
    plan: String,
}

impl HeldLease {
    /// Releases the Lease, and records the plan's unfinished run in it if there is one.
    pub async fn release(self, run: Option<Unfinished>) -> Result<()> {
        drop(self.stop);
        let mut lease = self.renewal.await.map_err(|cause| Error::new(cause.to_string()))?;
        while lease.is_held_by(&self.claimant) {
            lease
                .write(&self.claimant, false, lease.unfinished_with(&self.plan, run.clone()))
                .await?;
        }
        Ok(())
    }
}
