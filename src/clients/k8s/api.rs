//! Reads, dry runs and writes of single objects.

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::login::Login;
use super::rate_limiter::RateLimiter;
use super::transport::Reply;
use super::transport::{Call, TEXT, Transport};
use super::{ApiError, Catalog, Method, Permit, Request, Right, RightsLog};
use crate::error::{Error, ErrorKind};
use crate::model::object::ownership::Ownership;
use crate::model::object::secret;
use crate::model::object::{Object, ObjectRef};
use crate::support::secrets::mask;

/// How much of the end of a log is read. Where both limits apply, the newest lines are cut off.
#[derive(Clone, Copy)]
pub struct LogTail {
    pub lines: usize,
    pub bytes: usize,
}

impl LogTail {
    /// This much can be shown to a person.
    pub const SHORT: Self = Self { lines: 20, bytes: 4096 };
}

#[derive(Clone)]
pub struct Api {
    pub(super) transport: Arc<Transport>,
    pub(super) catalog: Arc<Mutex<Option<Arc<Catalog>>>>,
    /// For each API version, whether a server other than the API server itself answers for it.
    pub(super) extensions: Arc<Mutex<HashMap<String, bool>>>,
    pub(super) rights_log: Option<RightsLog>,
}

/// The object that a write leads to, and what the server warned of.
#[derive(Clone)]
pub struct Accepted {
    pub object: Object,
    pub warnings: Vec<String>,
}

impl From<Object> for Accepted {
    fn from(object: Object) -> Self {
        Self { object, warnings: Vec::new() }
    }
}

/// A write that was not carried out.
pub enum WriteError {
    /// The object is no longer the one that the request was built on.
    Stale {
        is_unconfirmed: bool,
    },
    Failed(ApiError),
}

impl WriteError {
    pub fn is_unconfirmed(&self) -> bool {
        matches!(
            self,
            Self::Stale { is_unconfirmed: true }
                | Self::Failed(ApiError { is_unconfirmed: true, .. })
        )
    }

    pub fn into_error(self, target: &ObjectRef) -> Error {
        match self {
            // Something else has used up the disruption budget since the dry run.
            Self::Failed(cause) if cause.is_eviction_blocked() => Error::new(cause.to_string())
                .hint("the same command carries on")
                .with_kind(ErrorKind::Stale),
            Self::Failed(cause) => cause.into(),
            Self::Stale { .. } => {
                Error::new(format!("{target} keeps changing while it is being read"))
                    .hint("find out what writes to it, or run the same command again")
                    .with_kind(ErrorKind::Stale)
            }
        }
    }
}

impl Api {
    pub fn new(login: Login, timeout: Duration, qps: Option<NonZeroU16>) -> Self {
        let transport = Transport::new(login, timeout, RateLimiter::new(qps));
        Self {
            transport: Arc::new(transport),
            catalog: Arc::default(),
            extensions: Arc::default(),
            rights_log: None,
        }
    }

    pub fn most_in_flight(&self) -> usize {
        self.transport.rate_limiter.most_in_flight()
    }

    pub fn request_timeout(&self) -> Duration {
        self.transport.timeout
    }

    /// Returns the seconds by which the server's clock is ahead. One second may be only rounding.
    pub fn clock_skew(&self) -> i64 {
        let skew = self.transport.server_time().duration_since(jiff::Timestamp::now()).as_secs();
        if skew.abs() > 1 { skew } else { 0 }
    }

    pub async fn get(&self, target: &ObjectRef) -> Result<Option<Object>, ApiError> {
        secret::learn_names(target);
        let reply = self.get_with(target, false).await;
        self.log_reply(|| vec![Right::on("get", target)], &reply);
        reply
    }

    pub(super) async fn get_with(
        &self,
        target: &ObjectRef,
        urgent: bool,
    ) -> Result<Option<Object>, ApiError> {
        let call =
            Call { urgent, ..Call::new(format!("read {target}"), http::Method::GET, target.url()) };
        match self.transport.send(call, None).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => Ok(Some(Object::from(reply?)).inspect(secret::learn_if_secret)),
        }
    }

    /// Returns the last lines of a container's log.
    pub async fn logs(
        &self,
        pod: &ObjectRef,
        container: &str,
        tail: LogTail,
    ) -> Result<String, ApiError> {
        let call =
            Call::new(format!("read the logs of {pod}"), http::Method::GET, pod.url() + "/log");
        let call = Call {
            accept: TEXT,
            urgent: true,
            ..call
                .param("container", container)
                .param("tailLines", &tail.lines.to_string())
                .param("limitBytes", &tail.bytes.to_string())
        };
        let reply = self.transport.send(call, None).await?;
        let mut log = crate::model::object::text(&reply);
        if log.len() >= tail.bytes {
            // The server has cut the last word off, and a part of a secret would not be known.
            log = log.trim_end_matches(|c: char| !c.is_whitespace());
        }
        Ok(mask::hide_content(log).into_owned())
    }

    /// Returns what the server would store for a request, without storing it.
    pub async fn dry_run(
        &self,
        request: &Request,
        current: Option<&Object>,
    ) -> Result<Accepted, WriteError> {
        if self.is_extension(&request.target.resource).await.map_err(WriteError::Failed)? {
            return Err(WriteError::Failed(ApiError::without_dry_run(
                &request.target,
                "an extension server has it",
            )));
        }
        self.submit(request, current, None).await
    }

    pub async fn write(
        &self,
        request: &Request,
        current: Option<&Object>,
        permit: &Permit,
    ) -> Result<Object, WriteError> {
        Ok(self.submit(request, current, Some(permit)).await?.object)
    }

    /// Sends a request built on `current`, and retries if it still fits the object as it is now.
    async fn submit(
        &self,
        request: &Request,
        current: Option<&Object>,
        permit: Option<&Permit>,
    ) -> Result<Accepted, WriteError> {
        // The server's reply may quote any part of either.
        secret::learn_from(&request.target, &request.body);
        current.inspect(|current| secret::learn_from(&request.target, current));
        let mut current = current.cloned();
        let mut is_unconfirmed = false;
        for attempt in 0..10 {
            let mut reply = self.send_once(request, current.as_ref(), permit).await;
            if request.method == Method::Strategic
                && matches!(&reply, Err(error) if error.code == 415)
            {
                let merge = Request { method: Method::Merge, ..request.clone() };
                reply = self.send_once(&merge, current.as_ref(), permit).await;
            }
            let error = match reply {
                Ok(Reply { body, warnings }) => {
                    return Ok(Accepted { object: body.into(), warnings });
                }
                Err(error) => error,
            };
            is_unconfirmed |= error.is_unconfirmed;
            let failed = |error| WriteError::Failed(ApiError { is_unconfirmed, ..error });
            if !error.may_be_stale() {
                return Err(failed(error));
            }
            match (&current, self.get(&request.target).await.map_err(failed)?) {
                // The object that held the name may have gone between the refusal and this read.
                (None, None) if error.is_conflict() && attempt == 0 => {}
                (known, fresh) if *known == fresh => return Err(failed(error)),
                (Some(known), Some(fresh)) if same_but_for_status(known, &fresh) => {
                    current = Some(fresh)
                }
                _ => break,
            }
        }
        Err(WriteError::Stale { is_unconfirmed })
    }

    async fn send_once(
        &self,
        request: &Request,
        current: Option<&Object>,
        permit: Option<&Permit>,
    ) -> Result<Reply, ApiError> {
        let reply = self.transport.exchange(request.call(current, permit.is_none()), permit).await;
        self.log_reply(
            || Right::to_send(request.method, &request.target, current.is_some()),
            &reply,
        );
        reply
    }
}

fn same_but_for_status(known: &Object, fresh: &Object) -> bool {
    known.uid() == fresh.uid()
        && known.is_terminating() == fresh.is_terminating()
        && known.content() == fresh.content()
        && Ownership::of(known) == Ownership::of(fresh)
}
