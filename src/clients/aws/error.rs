//! A failed AWS call, with the permission or the login that it lacked.

use aws_sdk_sts::config::http::HttpResponse;
use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};

use crate::error::{Error, ErrorKind};

#[derive(Clone, Debug, Default)]
pub struct AwsError {
    /// The IAM action, such as `eks:DescribeCluster`. It is empty if nothing was sent.
    pub action: &'static str,
    /// AWS's error code, such as `ResourceNotFoundException`. It is empty if no answer came.
    pub code: String,
    pub message: String,
    /// Whether the call may have taken effect.
    pub is_unconfirmed: bool,
    /// Whether someone else changed the thing first, so that reading it again may help.
    pub is_stale: bool,
}

/// The code that is used when there are no credentials to sign a call with.
const NO_LOGIN: &str = "NoCredentials";

impl AwsError {
    /// Makes the error for a call that was not sent at all.
    pub fn local(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    pub(super) fn refused(
        action: &'static str,
        status: u16,
        code: Option<&str>,
        message: Option<&str>,
    ) -> Self {
        Self {
            action,
            code: code.map_or_else(|| status.to_string(), str::to_owned),
            message: without_request(message.unwrap_or("it gave no reason")),
            is_unconfirmed: status >= 500,
            is_stale: false,
        }
    }

    pub(super) fn unanswered(
        action: &'static str,
        error: &(dyn std::error::Error + 'static),
    ) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        let causes: Vec<_> = causes.map(ToString::to_string).collect();
        let innermost = causes.last().cloned().unwrap_or_default();
        if !causes.iter().any(|cause| cause.contains("credential") || cause.contains("identity")) {
            return Self { action, is_unconfirmed: true, ..Self::local(innermost) };
        }
        // Where nothing is set up, the SDK lists each place that it has looked in.
        let reason = innermost.lines().next().filter(|line| !line.contains("in chain"));
        let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        let message = format!("there is no usable AWS login{reason}");
        Self { action, code: NO_LOGIN.to_owned(), ..Self::local(message) }
    }

    pub(super) fn is_throttled(&self) -> bool {
        let codes = ["Throttling", "TooManyRequests", "RequestLimitExceeded"];
        codes.iter().any(|code| self.code.starts_with(code))
    }

    /// Returns the action that was denied. A service checks some on the caller's behalf, such as
    /// `iam:PassRole`, and only its message names those.
    fn denied_action(&self) -> &str {
        let named = self.message.split_once("to perform: ").map(|(_, rest)| rest);
        named.and_then(|rest| rest.split_whitespace().next()).unwrap_or(self.action)
    }

    pub fn is_not_found(&self) -> bool {
        self.code.contains("NotFound") || self.code == "NoSuchEntity"
    }

    pub fn is_denied(&self) -> bool {
        self.code.starts_with("AccessDenied") || self.code == "UnauthorizedOperation"
    }

    fn hint(&self) -> Option<String> {
        let is = |codes: &[&str]| codes.iter().any(|code| self.code.starts_with(code));
        Some(if self.action.is_empty() {
            return None;
        } else if is(&["ExpiredToken", "RequestExpired"]) || self.message.contains("expired") {
            "the AWS login has expired; log in again, as with `aws sso login`".to_owned()
        } else if self.is_denied() {
            format!("allow the IAM action {}, or use a --profile that has it", self.denied_action())
        } else if is(&[NO_LOGIN, "InvalidClientTokenId", "UnrecognizedClient"])
            || is(&["SignatureDoesNot", "InvalidSignature"])
        {
            "log in to AWS, as with `aws sso login`, or name a --profile".to_owned()
        } else if self.is_throttled() {
            "AWS is throttling this account; run the same command again later".to_owned()
        } else if self.code.is_empty() {
            "check the network and the region, and run the same command again".to_owned()
        } else {
            return None;
        })
    }
}

impl std::fmt::Display for AwsError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.action, self.code.as_str()) {
            ("", _) => f.write_str(&self.message),
            (action, "" | NO_LOGIN) => write!(f, "cannot call {action}: {}", self.message),
            (action, code) => write!(f, "AWS refused {action}: {} ({code})", self.message),
        }
    }
}

impl From<AwsError> for Error {
    fn from(cause: AwsError) -> Self {
        let kind = if cause.is_stale { ErrorKind::Stale } else { ErrorKind::Failed };
        Self { kind, hint: cause.hint(), ..Self::new(cause.to_string()) }
    }
}

/// Cuts off the request that AWS quotes after a refused signature. It holds the session token.
fn without_request(message: &str) -> String {
    message.split("The Canonical String").next().unwrap_or(message).trim_end().to_owned()
}

/// Names the IAM action in the result of an SDK call.
pub trait IamContext<T> {
    fn for_action(self, action: &'static str) -> Result<T, AwsError>;

    /// Does the same, but returns `None` if AWS says that there is no such thing.
    fn found(self, action: &'static str) -> Result<Option<T>, AwsError>
    where
        Self: Sized,
    {
        match self.for_action(action) {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }
}

impl<T, E> IamContext<T> for Result<T, SdkError<E, HttpResponse>>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    fn for_action(self, action: &'static str) -> Result<T, AwsError> {
        self.map_err(|error| match &error {
            SdkError::ServiceError(refusal) => {
                let status = refusal.raw().status().as_u16();
                AwsError::refused(action, status, error.code(), error.message())
            }
            _ => AwsError::unanswered(action, &error),
        })
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn the_hint_names_the_action_that_aws_says_is_missing() {
        let message = "User: x is not authorized to perform: iam:PassRole on resource: y";
        let error = AwsError::refused("eks:Act", 403, Some("AccessDeniedException"), Some(message));
        assert!(error.hint().unwrap().contains("action iam:PassRole,"));
    }

    #[test]
    fn a_refusal_comes_with_the_next_move() {
        for (code, words) in [
            ("AccessDeniedException", "allow the IAM action eks:Act"),
            ("ExpiredTokenException", "has expired"),
            ("UnrecognizedClientException", "log in to AWS"),
            ("ThrottlingException", "throttling"),
            ("", "check the network"),
        ] {
            let error = Error::from(AwsError {
                action: "eks:Act",
                code: code.into(),
                ..AwsError::default()
            });
            assert!(error.hint.unwrap().contains(words), "{code}");
        }
    }
}
