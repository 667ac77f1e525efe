//! A failed request, in words that are safe to show.

use serde_json::Value;

use crate::error::{Error, ErrorKind};
use crate::model::object::ObjectRef;
use crate::model::object::{items, text};
use crate::support::secrets::mask;

#[derive(Clone, Debug, Default, thiserror::Error)]
#[error("cannot {action}: {message}")]
pub struct ApiError {
    /// What was attempted, such as `read configmap/web/app`.
    pub action: String,
    /// The HTTP status, or zero if no answer came.
    pub code: u16,
    pub message: String,
    /// The fields that the server blamed, if it named any.
    pub fields: Vec<String>,
    /// Whether one of the attempts may have taken effect.
    pub is_unconfirmed: bool,
    pub(super) retry_after: Option<std::time::Duration>,
}

/// Phrases in the server's messages that decide what happens next. They reveal no object content.
const WEBHOOK_DOWN: &str = "failed calling webhook";
const SCHEMA_MISMATCH: &str = "failed to create typed";
const OVER_QUOTA: &str = "exceeded quota";
const NO_DRY_RUN: &str = "does not support dry run";
const NOT_BASE64: &str = "illegal base64";
const IMMUTABLE: [&str; 3] = ["immutable", "updates to statefulset spec", "may not change"];

impl ApiError {
    pub(super) fn unanswered(message: String) -> Self {
        Self { message, ..Self::default() }
    }

    pub fn without_dry_run(target: &ObjectRef, reason: &str) -> Self {
        let message = format!("{reason}, so it counts as one that {NO_DRY_RUN}");
        Self { action: format!("try a write to {target}"), code: 400, message, ..Self::default() }
    }

    /// Reads an error reply. One about a Secret is cut down, since the server can quote the Secret.
    pub(super) fn from_reply(code: http::StatusCode, body: &[u8], secret: bool) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let causes = items(&status["details"]["causes"]);
        let fields: Vec<_> = causes
            .iter()
            .filter_map(|cause| cause["field"].as_str())
            .filter(|field| *field != "patch")
            .map(str::to_owned)
            .collect();
        let full = match status["message"].as_str() {
            Some(message) => message.to_owned(),
            None => format!("{code} {}", String::from_utf8_lossy(body).trim()),
        };
        let message = if secret && !is_about_access(code, &full) {
            let gist = [
                WEBHOOK_DOWN,
                SCHEMA_MISMATCH,
                NO_DRY_RUN,
                OVER_QUOTA,
                IMMUTABLE[0],
                "unknown field",
                "cannot unmarshal",
            ];
            let reasons = causes.iter().map(|cause| text(&cause["reason"]));
            let parts: Vec<_> = (fields.iter().map(String::as_str))
                .chain(reasons)
                .chain(gist.into_iter().filter(|phrase| full.contains(phrase)))
                .chain(full.contains(NOT_BASE64).then_some(
                    "illegal base64 under `data`; plain text belongs under `stringData`",
                ))
                .collect();
            format!(
                "{code} [{}]; the rest is withheld, as it may quote the Secret",
                parts.join(", ")
            )
        } else {
            // A patch that does not decode comes back as the whole patched object, then the reason.
            let echoed = full
                .split_once("patch: Invalid value: ")
                .and_then(|(_, rest)| rest.rsplit_once("}\": "));
            abridge(&mask::hide(echoed.map_or(&full, |(_, reason)| reason)))
        };
        Self { code: code.as_u16(), message, fields, ..Self::default() }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    pub fn is_conflict(&self) -> bool {
        self.code == 409
    }

    /// Whether the object may have changed under a request's preconditions.
    pub fn may_be_stale(&self) -> bool {
        matches!(self.code, 404 | 409) || self.fields.iter().any(|field| field == "metadata.uid")
    }

    pub fn is_invalid(&self) -> bool {
        let admission = self.message.contains("denied");
        (matches!(self.code, 400 | 413 | 422) && !admission && !self.lacks_dry_run())
            || self.message.contains(SCHEMA_MISMATCH)
            || self.message.contains(NOT_BASE64)
    }

    pub fn is_immutable(&self) -> bool {
        self.is_invalid() && IMMUTABLE.iter().any(|phrase| self.message.contains(phrase))
    }

    /// Whether authorization, quota, a policy or a webhook stands in the way.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code, 400 | 403 | 405 | 422) || self.message.contains(WEBHOOK_DOWN)
    }

    /// Whether the user lacks the right, as opposed to a policy refusing the object.
    pub fn is_unauthorized(&self) -> bool {
        self.code == 403 && self.message.contains("User \"") && self.message.contains("\" cannot ")
    }

    pub fn exceeds_quota(&self) -> bool {
        self.code == 403 && self.message.contains(OVER_QUOTA)
    }

    pub fn is_webhook_down(&self) -> bool {
        self.message.contains(WEBHOOK_DOWN)
    }

    pub fn lacks_dry_run(&self) -> bool {
        self.message.contains(NO_DRY_RUN)
    }

    /// Whether a webhook says "not now", as opposed to "never".
    pub fn is_put_off_by_webhook(&self) -> bool {
        matches!(self.code, 429 | 500) && self.message.contains("denied the request")
    }

    /// Whether an eviction is refused for now. That may last hours.
    pub fn is_eviction_blocked(&self) -> bool {
        let says = |words| self.message.contains(words);
        match self.code {
            _ if self.is_put_off_by_webhook() => true,
            403 => self.action.contains("evict") && says("because it is being terminated"),
            429 => says("disruption budget"),
            500 => says("more than one PodDisruptionBudget"),
            _ => false,
        }
    }

    /// Returns how many times this kind of failure may be retried.
    pub(super) fn retries(&self) -> usize {
        match self.code {
            _ if self.is_invalid() || self.is_eviction_blocked() => 0,
            _ if self.message.contains(WEBHOOK_DOWN) => 3,
            // A restarting server is down for a while, so only the deadline limits these retries.
            0 => usize::MAX,
            429 | 500 | 502 | 503 | 504 => 8,
            _ => 0,
        }
    }
}

fn is_about_access(code: http::StatusCode, message: &str) -> bool {
    matches!(code.as_u16(), 401 | 404 | 429)
        || (code.as_u16() == 403 && message.contains("is forbidden: User "))
}

/// Keeps both ends of a long message: the server quotes a whole value before giving its reason.
fn abridge(message: &str) -> String {
    const KEPT: usize = 300;
    if message.len() <= 2 * KEPT {
        return message.to_owned();
    }
    let head = &message[..message.floor_char_boundary(KEPT)];
    format!("{head} ... {}", &message[message.floor_char_boundary(message.len() - KEPT)..])
}

impl From<ApiError> for Error {
    fn from(cause: ApiError) -> Self {
        let hint = match cause.code {
            0 => Some("check the network or VPN, and that `kubectl get --raw /version` answers"),
            401 => Some("the credentials were not accepted; log in again"),
            403 => Some("grant this permission, or use a context that has it"),
            429 | 500.. => Some("the API server is struggling; run the same command again later"),
            _ => None,
        };
        let kind = match cause.code {
            403 => ErrorKind::Forbidden,
            404 => ErrorKind::NotFound,
            _ => ErrorKind::Failed,
        };
        Self { kind, hint: hint.map(str::to_owned), ..Self::new(cause.to_string()) }
    }
}

#[cfg(test)]
mod tests {

    use serde_json::json;

    use super::*;

    fn reply(code: u16, message: &str, is_secret: bool) -> ApiError {
        let body = json!({"message": message}).to_string();
        ApiError::from_reply(code.try_into().unwrap(), body.as_bytes(), is_secret)
    }

    #[test]
    fn only_what_may_pass_by_itself_is_tried_again() {
        use ErrorKind::{Failed, Forbidden, NotFound};
        for (code, message, retries, may_be_stale, kind) in [
            (404, "not found", 0, true, NotFound),
            (409, "the object has been modified", 0, true, Failed),
            (403, "is forbidden", 0, false, Forbidden),
            (401, "Unauthorized", 0, false, Failed),
            (422, "Invalid value", 0, false, Failed),
            (429, "too many requests", 8, false, Failed),
            (429, "it would violate the pod's disruption budget", 0, false, Failed),
            (500, "failed to create typed patch object", 0, false, Failed),
            (500, "failed calling webhook", 3, false, Failed),
            (503, "starting", 8, false, Failed),
        ] {
            let error = reply(code, message, false);
            assert_eq!(
                (error.retries(), error.may_be_stale(), Error::from(error).kind),
                (retries, may_be_stale, kind),
                "{message}"
            );
        }
    }

    #[test]
    fn a_reply_about_a_secret_is_classified_alike_and_quotes_none_of_it() {
        for (code, phrase) in [
            (422, "field is immutable"),
            (500, WEBHOOK_DOWN),
            (400, NO_DRY_RUN),
            (500, SCHEMA_MISMATCH),
        ] {
            let [plain, secret] = [false, true]
                .map(|is_secret| reply(code, &format!("hunter2: {phrase}"), is_secret));
            let class = |it: &ApiError| {
                [it.is_immutable(), it.is_invalid(), it.is_webhook_down(), it.lacks_dry_run()]
            };
            assert_eq!(class(&secret), class(&plain), "{phrase}");
            assert!(
                class(&plain).contains(&true) && !secret.message.contains("hunter2"),
                "{phrase}"
            );
        }
    }
}
