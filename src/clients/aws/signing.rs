//! Signs the requests that no SDK client makes, and finds the host that they are for.

use std::time::{Duration, SystemTime};

use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sdk_sts::config::{Credentials, ProvideCredentials};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;

use super::Aws;

pub(super) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Credentials that end sooner than this are fetched again.
const MARGIN: Duration = Duration::from_secs(5 * 60);

/// Returns a service's regional address. The SDK knows each partition's domain only for the
/// services that it has a client for, and the others share STS's.
pub(super) async fn address(service: &str, region: &str, use_fips: bool) -> Result<String, Cause> {
    let params = Params::builder().region(region).use_fips(use_fips).build()?;
    let sts = DefaultResolver::new().resolve_endpoint(&params).await?;
    Ok(sts.url().replacen("//sts", &format!("//{service}"), 1))
}

impl Aws {
    pub(super) async fn credentials(&self) -> Result<Credentials, Cause> {
        let lasts =
            |it: &Credentials| it.expiry().is_none_or(|end| end > SystemTime::now() + MARGIN);
        if let Some(known) = self.credentials.borrow().clone().filter(lasts) {
            return Ok(known);
        }
        let provider = self.config.credentials_provider().ok_or("no credentials")?;
        let fresh = provider.provide_credentials().await?;
        self.credentials.replace(Some(fresh.clone()));
        Ok(fresh)
    }

    /// Signs a GET request, whose `headers` the receiver has to be sent as well.
    pub(super) fn sign(
        &self,
        credentials: Credentials,
        service: &str,
        url: &str,
        headers: &[(&str, &str)],
        settings: SigningSettings,
    ) -> Result<http::Request<Vec<u8>>, Cause> {
        let identity = credentials.into();
        let params = SigningParams::builder().identity(&identity).region(&self.region);
        let params = params.name(service).time(SystemTime::now()).settings(settings).build()?;
        let signable =
            SignableRequest::new("GET", url, headers.iter().copied(), SignableBody::Bytes(&[]))?;
        let mut request = http::Request::get(url).body(Vec::new())?;
        sign(signable, &params.into())?.into_parts().0.apply_to_request_http1x(&mut request);
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_partition_has_a_domain_of_its_own() {
        for (region, domain) in [
            ("eu-west-1", "amazonaws.com"),
            ("us-gov-west-1", "amazonaws.com"),
            ("cn-north-1", "amazonaws.com.cn"),
            ("eusc-de-east-1", "amazonaws.eu"),
            ("us-iso-east-1", "c2s.ic.gov"),
            ("us-isob-east-1", "sc2s.sgov.gov"),
        ] {
            for service in ["sts", "ec2"] {
                let found = address(service, region, false).await.unwrap();
                assert_eq!(found, format!("https://{service}.{region}.{domain}"));
            }
        }
    }
}
