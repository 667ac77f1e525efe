//! The bearer token of EKS: a signed request to STS, which the cluster sends to learn who we are.

use std::time::{Duration, SystemTime};

use aws_sigv4::http_request::{SignatureLocation, SigningSettings};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::Aws;
use super::signing::{Cause, address};
use crate::error::{Error, Result};

/// EKS honours a token for 15 minutes, whatever the request says.
const LIFETIME: Duration = Duration::from_secs(14 * 60);

impl Aws {
    /// Returns a token, and the time when it has to be renewed.
    pub async fn token(&self) -> Result<(String, SystemTime)> {
        self.presign().await.map_err(|cause| {
            Error::new(format!("cannot make a token for `{}`: {cause}", self.cluster))
                .hint("log in to AWS, as with `aws sso login`, or name a --profile")
        })
    }

    async fn presign(&self) -> Result<(String, SystemTime), Cause> {
        let credentials = self.credentials().await?;
        let latest = SystemTime::now() + LIFETIME;
        let expiry = credentials.expiry().map_or(latest, |end| end.min(latest));
        let sts = address("sts", &self.region, false).await?;
        let url = format!("{sts}/?Action=GetCallerIdentity&Version=2011-06-15");
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(Duration::from_secs(60));
        let cluster = [("x-k8s-aws-id", self.cluster.as_str())];
        let request = self.sign(credentials, "sts", &url, &cluster, settings)?;
        let encoded = BASE64_URL_SAFE_NO_PAD.encode(request.uri().to_string());
        Ok((format!("k8s-aws-v1.{encoded}"), expiry))
    }
}
