//! Reads from EC2. Its SDK crate would double the time of a build, and only a few reads are needed.

use aws_sigv4::http_request::SigningSettings;
use aws_types::service_config::ServiceConfigKey;
use backon::{ExponentialBuilder, Retryable};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::signing::{Cause, address};
use super::{ATTEMPTS, Aws, AwsError, FIRST_PAUSE, LONGEST_PAUSE};

/// A list in a reply. EC2 calls each member `item`.
#[derive(Deserialize)]
pub struct Items<T> {
    #[serde(default = "Vec::new")]
    pub item: Vec<T>,
}

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self { item: Vec::new() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Refusal {
    errors: Option<Box<Refusal>>,
    error: Option<Box<Refusal>>,
    code: String,
    message: String,
}

impl Refusal {
    /// Returns the part that has the code. EC2 nests it in `Errors` and `Error`.
    fn innermost(self) -> Self {
        match self {
            Self { errors: Some(inner), .. } | Self { error: Some(inner), .. } => inner.innermost(),
            innermost => innermost,
        }
    }
}

impl Aws {
    /// Makes one read, such as `ec2:DescribeSubnets`, and returns one page of its reply.
    pub async fn ec2<T: DeserializeOwned>(
        &self,
        action: &'static str,
        fields: &[(&str, &str)],
    ) -> Result<T, AwsError> {
        let pauses = ExponentialBuilder::new()
            .with_jitter()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .with_max_times(ATTEMPTS as usize - 1);
        let attempt = || self.ask_ec2(action, fields);
        let may_pass = |error: &AwsError| error.is_unconfirmed || error.is_throttled();
        let reply = attempt.retry(pauses).when(may_pass).await?;
        quick_xml::de::from_str(&reply)
            .map_err(|cause| AwsError::local(format!("cannot read the reply to {action}: {cause}")))
    }

    async fn ask_ec2(
        &self,
        action: &'static str,
        fields: &[(&str, &str)],
    ) -> Result<String, AwsError> {
        let unanswered = |cause: Cause| AwsError::unanswered(action, cause.as_ref());
        let (status, body) = self.send_to_ec2(action, fields).await.map_err(unanswered)?;
        if status.is_success() {
            return Ok(body);
        }
        let Refusal { code, message, .. } =
            quick_xml::de::from_str::<Refusal>(&body).unwrap_or_default().innermost();
        let [code, message] =
            [&code, &message].map(|it| Some(it.as_str()).filter(|it| !it.is_empty()));
        Err(AwsError::refused(action, status.as_u16(), code, message))
    }

    async fn send_to_ec2(
        &self,
        action: &str,
        fields: &[(&str, &str)],
    ) -> Result<(http::StatusCode, String), Cause> {
        let head = [("Action", action.trim_start_matches("ec2:")), ("Version", "2016-11-15")];
        let url =
            reqwest::Url::parse_with_params(&self.ec2_address().await?, head.iter().chain(fields))?;
        let credentials = self.credentials().await?;
        let request =
            self.sign(credentials, "ec2", url.as_str(), &[], SigningSettings::default())?;
        let mut request = reqwest::Request::try_from(request)?;
        *request.timeout_mut() =
            self.config.timeout_config().and_then(|it| it.operation_attempt_timeout());
        let reply = reqwest::Client::builder().build()?.execute(request).await?;
        Ok((reply.status(), reply.text().await?))
    }

    /// Returns the address that the SDK's own client would take.
    async fn ec2_address(&self) -> Result<String, Cause> {
        let key = ServiceConfigKey::builder().service_id("EC2");
        let key = key.env("AWS_ENDPOINT_URL").profile("endpoint_url").build()?;
        let own = self.config.service_config().and_then(|settings| settings.load_config(key));
        match own.or_else(|| self.config.endpoint_url().map(str::to_owned)) {
            Some(configured) => Ok(configured),
            None => address("ec2", &self.region, self.config.use_fips() == Some(true)).await,
        }
    }
}
