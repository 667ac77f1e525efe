//! Sends one request: a deadline on each attempt, and backoff between attempts.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::AsyncBufRead;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, DATE, RETRY_AFTER, WARNING};
use jiff::{SignedDuration, Timestamp};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::time::Instant;

use super::login::{Credentials, Login};
use super::rate_limiter::RateLimiter;
use super::{ApiError, Permit};
use crate::error::innermost_cause;
use crate::support::text;

pub(super) const JSON: &str = "application/json";

/// With this `Accept` header, the reply is returned as one string.
pub(super) const TEXT: &str = "*/*";

pub(super) struct Call {
    pub action: String,
    pub method: http::Method,
    pub url: String,
    pub accept: &'static str,
    pub content_type: &'static str,
    pub body: Vec<u8>,
    pub about_secret: bool,
    /// Whether it skips the queue and gives up early, as the first request and the Lease's do.
    pub urgent: bool,
}

impl Call {
    pub fn new(action: String, method: http::Method, url: String) -> Self {
        let accept = JSON;
        let content_type = JSON;
        let body = Vec::new();
        Self { action, method, url, accept, content_type, body, about_secret: false, urgent: false }
    }

    pub fn param(mut self, name: &str, value: &str) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        self.url += &format!("{separator}{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
        self
    }

    fn request(&self, login: &Credentials) -> Result<http::Request<Vec<u8>>, ApiError> {
        let mut request = http::Request::builder()
            .method(&self.method)
            .uri(&self.url)
            .header(ACCEPT, self.accept)
            .header(CONTENT_TYPE, self.content_type)
            .body(self.body.clone())
            .map_err(|cause| ApiError { code: 400, ..no_answer(&cause) })?;
        request.headers_mut().extend(login.authorization.clone().map(|it| (AUTHORIZATION, it)));
        Ok(request)
    }
}

pub(super) struct Reply {
    pub body: Value,
    pub warnings: Vec<String>,
}

pub(super) struct Transport {
    login: Login,
    pub timeout: Duration,
    pub rate_limiter: RateLimiter,
    /// Seconds by which the server's clock is ahead of ours.
    skew: AtomicI64,
}

impl Transport {
    pub fn new(login: Login, timeout: Duration, rate_limiter: RateLimiter) -> Self {
        Self { login, timeout, rate_limiter, skew: AtomicI64::new(0) }
    }

    /// Returns the time on the server, the one clock that all machines share.
    pub fn server_time(&self) -> Timestamp {
        let now = Timestamp::now();
        now.checked_add(SignedDuration::from_secs(self.skew.load(Ordering::Relaxed))).unwrap_or(now)
    }

    pub async fn send(&self, call: Call, permit: Option<&Permit>) -> Result<Value, ApiError> {
        Ok(self.exchange(call, permit).await?.body)
    }

    /// Sends a call, with retries. Repeating a write is safe because each carries preconditions.
    pub async fn exchange(&self, call: Call, permit: Option<&Permit>) -> Result<Reply, ApiError> {
        // The server gives up when we do, which bounds how late a write can land.
        let call = call.param("timeout", &format!("{}ms", self.timeout.as_millis()));
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(4))
            .without_max_times()
            .with_jitter()
            .build();
        let mut deadline = Instant::now() + 3 * self.timeout.max(MIN_TIMEOUT);
        let mut attempts = 0;
        let mut answers: usize = 0;
        let mut is_unconfirmed = false;
        let mut was_refused = false;
        loop {
            let queued = Instant::now();
            let slot = if call.urgent { None } else { self.rate_limiter.turn().await };
            let login = self.login.credentials().await.map_err(|cause| ApiError {
                action: call.action.clone(),
                code: 401,
                is_unconfirmed,
                ..ApiError::unanswered(cause)
            })?;
            // Time spent in our own queue, or logging in, does not count towards the deadline.
            deadline += queued.elapsed();
            let action = call.action.clone();
            if let Some(permit) = permit
                && let Err(lost) = permit.confirm().await
            {
                return Err(ApiError {
                    action,
                    code: 423,
                    is_unconfirmed,
                    ..ApiError::unanswered(lost)
                });
            }
            let failure = match tokio::time::timeout(self.timeout, self.attempt(&call, &login))
                .await
            {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(failure)) => failure,
                Err(_) => {
                    ApiError::unanswered(format!("no answer in {}", text::duration(self.timeout)))
                }
            };
            drop(slot);
            is_unconfirmed |= matches!(failure.code, 0 | 500..) && !failure.is_refusal();
            attempts += 1;
            // Only answers use up retries: a server that comes back says 503 while it starts.
            if failure.code != 0 {
                answers += 1;
            }
            // Credentials that were refused have been dropped, and new ones get one try.
            let is_renewed = failure.code == 401
                && self.login.is_renewable()
                && !std::mem::replace(&mut was_refused, true);
            let is_out_of_retries =
                (answers > failure.retries() && !is_renewed) || (call.urgent && attempts > 3);
            if is_out_of_retries || (attempts > 1 && Instant::now() > deadline) {
                return Err(ApiError { action, is_unconfirmed, ..failure });
            }
            let pause =
                pauses.next().max(failure.retry_after).unwrap_or_default().min(self.timeout);
            if failure.code == 429 {
                self.rate_limiter.hold_off(pause);
            }
            tracing::info!(
                "cannot {action} ({}); trying again in {:.1}s",
                failure.message,
                pause.as_secs_f32()
            );
            tokio::time::sleep(pause).await;
        }
    }

    /// Opens a reply that keeps coming. It is not tried again, and once open it is not in flight.
    pub async fn stream(&self, call: &Call) -> Option<impl AsyncBufRead + use<>> {
        let _slot = self.rate_limiter.turn().await;
        let login = self.login.credentials().await.ok()?;
        let opening = login.client.request_stream(call.request(&login).ok()?);
        let stream = tokio::time::timeout(self.timeout, opening).await.ok().and_then(Result::ok);
        let outcome = if stream.is_some() { "open" } else { "failed" };
        tracing::debug!("{} {} -> {outcome}", call.method, call.url);
        stream
    }

    async fn attempt(&self, call: &Call, login: &Credentials) -> Result<Reply, ApiError> {
        let request = call.request(login)?.map(Into::into);
        let sent = Instant::now();
        let (head, body) =
            login.client.send(request).await.map_err(|cause| no_answer(&cause))?.into_parts();
        self.rate_limiter.note_delay(sent.elapsed());
        if head.status == http::StatusCode::UNAUTHORIZED {
            login.mark_refused();
        }
        tracing::debug!("{} {} -> {}", call.method, call.url, head.status.as_u16());
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        if let Some(date) = header(DATE).and_then(|date| jiff::fmt::rfc2822::parse(date).ok()) {
            let skew = date.timestamp().as_second() - Timestamp::now().as_second();
            self.skew.store(skew, Ordering::Relaxed);
        }
        let body = body.collect_bytes().await.map_err(|cause| no_answer(&cause))?;
        if head.status.is_success() {
            let body = match call.accept {
                TEXT => String::from_utf8_lossy(&body).into(),
                _ => serde_json::from_slice(&body).map_err(|cause| no_answer(&cause))?,
            };
            let warnings = head
                .headers
                .get_all(WARNING)
                .iter()
                .filter_map(|it| warning(it.as_bytes(), call.about_secret));
            return Ok(Reply { body, warnings: warnings.collect() });
        }
        let retry_after = header(RETRY_AFTER).and_then(|s| s.parse().ok()).map(Duration::from_secs);
        Err(ApiError { retry_after, ..ApiError::from_reply(head.status, &body, call.about_secret) })
    }
}

/// Retrying ends after three request timeouts. A shorter timeout counts as this long.
const MIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the text of a header such as `299 - "text"`. A policy's warning could quote a Secret.
fn warning(header: &[u8], about_secret: bool) -> Option<String> {
    let text = serde_json::from_slice(header.strip_prefix(b"299 - ")?).ok()?;
    Some(if about_secret {
        "its text is withheld, as it may quote the Secret".to_owned()
    } else {
        text
    })
}

fn no_answer(error: &(dyn std::error::Error + 'static)) -> ApiError {
    ApiError::unanswered(innermost_cause(error))
}
