//! The objects under one prefix of an S3 bucket, or of a server that speaks the same protocol.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use aws_config::Region;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::Builder;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::SdkBody;
use aws_types::service_config::ServiceConfigKey;
use backon::{ExponentialBuilder, Retryable};
use futures::future::LocalBoxFuture;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{ATTEMPTS, AwsError, FIRST_PAUSE, IamContext, LONGEST_PAUSE, load_config};

use crate::error::{Error, Result};

pub const SCHEME: &str = "s3://";

/// A bucket in any other region says where it is.
const FIRST_REGION: &str = "us-east-1";
/// An upload gets one more second for each of these.
const SLOWEST_BYTES_PER_SECOND: usize = 128 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketUrl {
    pub bucket: String,
    /// It has no slash at either end, and may be empty.
    pub prefix: String,
}

impl BucketUrl {
    /// Whether a place that may also be a path is meant as a URL, even if it is mistyped.
    pub fn is_meant_by(place: &str) -> bool {
        let lower = place.to_lowercase();
        place.contains("://") || lower.starts_with("s3:") || lower.starts_with("s3//")
    }

    pub fn join(&self, name: &str) -> Self {
        let prefix = format!("{}/{name}", self.prefix).trim_matches('/').to_owned();
        Self { bucket: self.bucket.clone(), prefix }
    }
}

impl FromStr for BucketUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rest = text
            .strip_prefix(SCHEME)
            .ok_or("write it as s3://BUCKET/PREFIX; a folder is a --state-dir")?;
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = prefix.trim_end_matches('/');
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if bucket.is_empty() || !bucket.chars().all(is_plain) {
            return Err("a bucket's name has only letters, digits, dots and hyphens");
        }
        // Servers disagree on what the others mean in a key, and IAM takes some for wildcards.
        let is_name = |name: &str| {
            !["", ".", ".."].contains(&name)
                && name.chars().all(|c| is_plain(c) || c.is_alphanumeric() || "=@:,+ ".contains(c))
        };
        if !prefix.is_empty() && !prefix.split('/').all(is_name) {
            return Err(
                "a prefix is names with one slash between them, made of letters, digits and -._=@:,+",
            );
        }
        Ok(Self { bucket: bucket.to_owned(), prefix: prefix.to_owned() })
    }
}

impl fmt::Display for BucketUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{SCHEME}{}/{}", self.bucket, self.prefix).trim_end_matches('/'))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    /// Its key, without the prefix.
    pub name: String,
    pub etag: String,
    pub modified: Timestamp,
}

/// It logs in when it is first used.
#[derive(Clone)]
pub struct Bucket {
    pub url: BucketUrl,
    profile: Option<String>,
    timeout: Duration,
    client: Arc<Mutex<Option<Client>>>,
}

/// A failed attempt, with the region that the server has pointed to.
struct Failure(AwsError, Option<String>);

impl Bucket {
    pub fn new(url: BucketUrl, profile: Option<String>, timeout: Duration) -> Self {
        Self { url, profile, timeout, client: Arc::default() }
    }

    /// Returns the objects under `folder`, sorted by name.
    pub async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let [own, wanted] = [&self.url, &self.url.join(folder)]
            .map(|url| format!("{}/", url.prefix).trim_start_matches('/').to_owned());
        let list = async |client: Client| {
            let request = client.list_objects_v2().bucket(&self.url.bucket).prefix(&wanted);
            judged(request.into_paginator().send().try_collect().await, "s3:ListBucket")
        };
        let pages = self.call(list).await.map_err(|cause| self.error(folder, cause))?;
        let listed = pages.iter().flat_map(|page| page.contents()).filter_map(|object| {
            Some(Listed {
                // A console makes an empty object for each folder.
                name: object.key()?.strip_prefix(&own).filter(|it| !it.ends_with('/'))?.to_owned(),
                etag: object.e_tag().unwrap_or_default().to_owned(),
                modified: Timestamp::from_second(object.last_modified()?.secs()).ok()?,
            })
        });
        let mut listed = Vec::from_iter(listed.filter(|it| !it.name.is_empty()));
        listed.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(listed)
    }

    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        const ACTION: &str = "s3:GetObject";
        let get = async |client: Client| {
            let request = client.get_object().bucket(&self.url.bucket).key(self.key(name));
            let body = judged(request.send().await, ACTION)?.body.collect().await;
            body.map_err(|cause| Failure(AwsError::unanswered(ACTION, &cause), None))
        };
        match self.call(get).await {
            Ok(body) => Ok(Some(body.to_vec())),
            Err(cause) if cause.code == "NoSuchKey" => Ok(None),
            Err(cause) => Err(self.error(name, cause)),
        }
    }

    pub async fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.upload(name, bytes, None).await.map_err(|cause| self.error(name, cause))
    }

    /// Writes an object unless its name is taken, and says whether the server took the write.
    pub async fn put_if_absent(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        match self.upload(name, bytes, Some("*")).await {
            Err(cause) if ["PreconditionFailed", "412"].contains(&cause.code.as_str()) => Ok(false),
            result => result.map(|()| true).map_err(|cause| self.error(name, cause)),
        }
    }

    /// Does the same, and says whether the object now has these bytes. A retry after a lost reply
    /// is refused because of its own first attempt.
    pub async fn create(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        Ok(self.put_if_absent(name, bytes).await?
            || self.get(name).await?.as_deref() == Some(bytes))
    }

    pub async fn delete(&self, names: impl IntoIterator<Item = &str>) -> Result<()> {
        let delete = async |name: &str| {
            let attempt = async |client: Client| {
                let request = client.delete_object().bucket(&self.url.bucket).key(self.key(name));
                judged(request.send().await, "s3:DeleteObject")
            };
            self.call(attempt).await.map(drop).map_err(|cause| self.error(name, cause))
        };
        futures::stream::iter(names)
            .map(Ok)
            .try_for_each_concurrent(4 * super::MAX_IN_FLIGHT, delete)
            .await
    }

    async fn upload(&self, name: &str, bytes: &[u8], unless: Option<&str>) -> Result<(), AwsError> {
        let allowance = Duration::from_secs((bytes.len() / SLOWEST_BYTES_PER_SECOND) as u64);
        let timeouts =
            TimeoutConfig::builder().operation_attempt_timeout(self.timeout + allowance).build();
        let put = async |client: Client| {
            let request = (client.put_object().bucket(&self.url.bucket).key(self.key(name)))
                .set_if_none_match(unless.map(str::to_owned))
                .body(SdkBody::from(bytes).into());
            let timed = Builder::new().timeout_config(timeouts.clone());
            judged(request.customize().config_override(timed).send().await, "s3:PutObject")
        };
        self.call(put).await.map(drop)
    }

    fn key(&self, name: &str) -> String {
        self.url.join(name).prefix
    }

    /// Retries here and not in the SDK, which neither follows a bucket to its region nor repeats a
    /// download that was cut off.
    async fn call<T>(
        &self,
        attempt: impl AsyncFn(Client) -> Result<T, Failure>,
    ) -> Result<T, AwsError> {
        let once = async || {
            let client = self.client().await;
            match attempt(client.clone()).await {
                Err(Failure(_, Some(region)))
                    if client.config().region().map(Region::as_ref) != Some(&region) =>
                {
                    let moved = client.config().to_builder().region(Region::new(region)).build();
                    let moved = self.client.lock().await.insert(Client::from_conf(moved)).clone();
                    attempt(moved).await
                }
                result => result,
            }
            .map_err(|Failure(cause, _)| cause)
        };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .with_max_times(ATTEMPTS as usize - 1);
        let deadline = Instant::now() + 3 * self.timeout;
        let may_pass = |cause: &AwsError| {
            let codes = ["ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "429"];
            Instant::now() < deadline
                && (cause.is_unconfirmed
                    || cause.is_throttled()
                    || codes.contains(&cause.code.as_str()))
        };
        let note = |cause: &AwsError, pause: Duration| {
            tracing::info!("{cause}; trying again in {:.1}s", pause.as_secs_f32());
        };
        // The SDK's futures are nested too deeply for the compiler to lay them out in their callers.
        let retrying: LocalBoxFuture<'_, _> =
            Box::pin(once.retry(pauses).when(may_pass).notify(note));
        retrying.await
    }

    async fn client(&self) -> Client {
        let mut known = self.client.lock().await;
        if let Some(client) = &*known {
            return client.clone();
        }
        let config = load_config(None, self.profile.as_deref(), self.timeout).await;
        let key = ServiceConfigKey::builder()
            .service_id("S3")
            .env("AWS_ENDPOINT_URL")
            .profile("endpoint_url");
        let own = key.build().ok().and_then(|key| config.service_config()?.load_config(key));
        let s3 = Builder::from(&config)
            .region(config.region().cloned().unwrap_or(Region::from_static(FIRST_REGION)))
            // Other servers seldom have a host name for each bucket.
            .force_path_style(own.is_some() || config.endpoint_url().is_some())
            .retry_config(RetryConfig::disabled());
        known.insert(Client::from_conf(s3.build())).clone()
    }

    fn error(&self, name: &str, cause: AwsError) -> Error {
        let hint = match cause.code.as_str() {
            "NoSuchBucket" => Some("check its name and the AWS account, or create it"),
            "InvalidAccessKeyId" => {
                Some("log in to the bucket's account, or name a --state-profile")
            }
            "" => Some("check the network and AWS_ENDPOINT_URL_S3, and run the same command again"),
            _ if cause.is_unconfirmed => Some("run the same command again later"),
            _ => None,
        };
        let error = Error::from(cause);
        let message = format!("cannot use {}: {}", self.url.join(name), error.message);
        Error { message, hint: hint.map(str::to_owned).or(error.hint), ..error }
    }
}

fn judged<T, E>(
    result: Result<T, SdkError<E, HttpResponse>>,
    action: &'static str,
) -> Result<T, Failure>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let reply = result.as_ref().err().and_then(SdkError::raw_response);
    let region = reply.and_then(|it| it.headers().get("x-amz-bucket-region")).map(str::to_owned);
    result.for_action(action).map_err(|cause| Failure(cause, region))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_one_spelling_and_cannot_name_another_prefix() {
        for (text, plain) in
            [("s3://b", "s3://b"), ("s3://b/", "s3://b"), ("s3://b/team/prod/", "s3://b/team/prod")]
        {
            let url: BucketUrl = text.parse().unwrap();
            assert_eq!(
                (url.to_string(), url.join("x").to_string()),
                (plain.into(), format!("{plain}/x"))
            );
        }
        for text in [
            "./state",
            "S3://b",
            "s3://",
            "s3:///p",
            "s3://b//p",
            "s3://b/../p",
            "s3://b/p*",
            "s3://k:s@b/p",
            "s3://b/p?region=x",
        ] {
            assert!(text.parse::<BucketUrl>().is_err(), "{text}");
        }
    }
}
