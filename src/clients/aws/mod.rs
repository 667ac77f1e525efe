//! AWS, for one EKS cluster: anyone may read, and only the holder of the Lease may write.
//!
//! Whatever a step changes in AWS is an object of an [`AwsKind`], with what is written in `spec`
//! and the rest in `status`. So it is previewed, journalled and undone like any other.

mod bucket;
mod cluster;
mod ec2;
mod error;
mod grant;
mod signing;
mod simulate;
mod token;

use std::cell::RefCell;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sts::config::Credentials;
use serde_json::{Value, json};

use super::k8s::Permit;
use crate::error::{Error, Result};
use crate::model::object::{AWS_GROUP, Object, ObjectRef, Resource};

pub use bucket::{Bucket, BucketUrl, Listed, SCHEME};
pub use cluster::EksCluster;
pub use ec2::Items;
pub use error::{AwsError, IamContext};
pub use grant::Grant;

/// The tag that names the run which created something. Nothing else says so if a reply is lost.
pub const RUN_TAG: &str = "eks-migrate/run";

/// Throttling, 5xx and lost connections are retried by the SDK, with backoff.
const ATTEMPTS: u32 = 9;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// Something in AWS that a feature reads and writes as an object.
#[async_trait(?Send)]
pub trait AwsKind {
    fn resource(&self) -> Resource;

    async fn read(&self, aws: &Aws, target: &ObjectRef) -> Result<Option<Object>, AwsError>;

    /// Makes the one call that leads from `before` to `after`.
    async fn write(
        &self,
        aws: &Aws,
        target: &ObjectRef,
        before: Option<&Object>,
        after: Option<&Object>,
    ) -> Result<(), AwsError>;
}

/// How many calls one batch has in flight at most.
pub const MAX_IN_FLIGHT: usize = 16;

/// Maps items to calls, a bounded number at a time, and keeps their order.
pub async fn each<I: IntoIterator, F: Future>(
    items: I,
    call: impl FnMut(I::Item) -> F,
) -> Vec<F::Output> {
    super::at_once(MAX_IN_FLIGHT, items, call).await
}

pub fn resource(kind: &str, plural: &str) -> Resource {
    Resource::custom(&format!("{AWS_GROUP}/v1"), kind, plural).cluster_wide()
}

pub fn is_aws_object(target: &ObjectRef) -> bool {
    target.resource.group == AWS_GROUP
}

/// Builds the object for something in AWS. Its UID is its name, since AWS gives none in advance.
pub fn object(target: &ObjectRef, spec: Value, status: Value) -> Object {
    let metadata = json!({"name": target.name, "uid": target.to_string()});
    json!({"kind": target.resource.kind, "metadata": metadata, "spec": spec, "status": status})
        .into()
}

/// Whether `live` is what a run made when it asked for `predicted`.
pub fn was_created_as(predicted: &Object, live: &Object) -> bool {
    match &predicted["spec"]["tags"][RUN_TAG] {
        Value::Null => predicted["spec"] == live["spec"],
        run => live["spec"]["tags"][RUN_TAG] == *run,
    }
}

#[derive(Clone)]
pub struct AwsOptions {
    pub region: Option<String>,
    pub profile: Option<String>,
    pub request_timeout: Duration,
    pub kinds: Vec<&'static dyn AwsKind>,
}

pub struct Aws {
    /// The EKS cluster's name.
    pub cluster: String,
    pub region: String,
    /// A feature makes the client of any other service from this.
    pub config: SdkConfig,
    pub eks: aws_sdk_eks::Client,
    pub auto_scaling: aws_sdk_autoscaling::Client,
    /// The latest credentials for requests that no SDK client signs.
    credentials: RefCell<Option<Credentials>>,
    kinds: Vec<&'static dyn AwsKind>,
}

/// Finds a login as the SDK does: environment, profiles, SSO, IRSA, Pod Identity and instance.
async fn load_config(region: Option<&str>, profile: Option<&str>, timeout: Duration) -> SdkConfig {
    let timeouts = TimeoutConfig::builder().operation_attempt_timeout(timeout);
    let retries = RetryConfig::standard()
        .with_max_attempts(ATTEMPTS)
        .with_initial_backoff(FIRST_PAUSE)
        .with_max_backoff(LONGEST_PAUSE);
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .timeout_config(timeouts.build())
        .retry_config(retries);
    if let Some(region) = region {
        loader = loader.region(Region::new(region.to_owned()));
    }
    if let Some(profile) = profile {
        loader = loader.profile_name(profile);
    }
    loader.load().await
}

impl Aws {
    pub async fn connect(cluster: &str, options: &AwsOptions) -> Result<Self> {
        let AwsOptions { region, profile, request_timeout, .. } = options;
        let config = load_config(region.as_deref(), profile.as_deref(), *request_timeout).await;
        let region = config.region().map(Region::to_string).ok_or_else(|| {
            Error::new(format!("no AWS region is set for the EKS cluster `{cluster}`"))
                .hint("add `cluster.region` to the plan, or pass --region")
        })?;
        let eks = aws_sdk_eks::Client::new(&config);
        let auto_scaling = aws_sdk_autoscaling::Client::new(&config);
        Ok(Self {
            cluster: cluster.to_owned(),
            region,
            config,
            eks,
            auto_scaling,
            credentials: RefCell::default(),
            kinds: options.kinds.clone(),
        })
    }

    pub async fn get(&self, target: &ObjectRef) -> Result<Option<Object>, AwsError> {
        self.kind_of(target)?.read(self, target).await
    }

    pub async fn write(
        &self,
        target: &ObjectRef,
        [before, after]: [Option<&Object>; 2],
        permit: &Permit,
    ) -> Result<(), AwsError> {
        permit.confirm().await.map_err(AwsError::local)?;
        let call = self.kind_of(target)?.write(self, target, before, after);
        let cut_off = |reason| AwsError { is_unconfirmed: true, ..AwsError::local(reason) };
        permit.run_while_held(call).await.map_err(cut_off)?
    }

    fn kind_of(&self, target: &ObjectRef) -> Result<&'static dyn AwsKind, AwsError> {
        let kind = self.kinds.iter().find(|kind| kind.resource() == target.resource);
        kind.copied().ok_or_else(|| {
            AwsError::local(format!("{target} is of a kind that this version lacks"))
        })
    }
}
