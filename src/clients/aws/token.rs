//! The bearer token of EKS: a signed request to STS, which the cluster sends to learn who we are.

use std::time::{Duration, SystemTime};

use aws_sdk_sts::config::ProvideCredentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::Aws;
use crate::error::{Error, Result};

/// EKS honours a token for 15 minutes, whatever the request says.
const LIFETIME: Duration = Duration::from_secs(14 * 60);

impl Aws {
    /// Returns a token, and the time when it has to be renewed.
    pub async fn token(&self) -> Result<(String, SystemTime)> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::new(format!("cannot make a token for `{}`: {cause}", self.cluster))
                .hint("log in to AWS, as with `aws sso login`, or name a --profile")
        };
        let provider =
            self.config.credentials_provider().ok_or_else(|| unusable(&"no credentials"))?;
        let credentials = provider.provide_credentials().await.map_err(|cause| unusable(&cause))?;
        let now = SystemTime::now();
        let expiry = credentials.expiry().map_or(now + LIFETIME, |end| end.min(now + LIFETIME));

        let domain =
            if self.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let url = format!(
            "https://sts.{}.{domain}/?Action=GetCallerIdentity&Version=2011-06-15",
            self.region
        );
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(Duration::from_secs(60));
        let identity = credentials.into();
        let params = SigningParams::builder().identity(&identity).region(&self.region).name("sts");
        let params =
            params.time(now).settings(settings).build().map_err(|cause| unusable(&cause))?;
        let headers = [("x-k8s-aws-id", self.cluster.as_str())].into_iter();
        let signed = SignableRequest::new("GET", &url, headers, SignableBody::Bytes(&[]))
            .and_then(|request| sign(request, &params.into()))
            .map_err(|cause| unusable(&cause))?;
        let mut request = http::Request::get(&url).body(()).map_err(|cause| unusable(&cause))?;
        signed.into_parts().0.apply_to_request_http1x(&mut request);
        let encoded = BASE64_URL_SAFE_NO_PAD.encode(request.uri().to_string());
        Ok((format!("k8s-aws-v1.{encoded}"), expiry))
    }
}
