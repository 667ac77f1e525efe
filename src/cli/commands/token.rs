//! `migrate token`: the credential program of a run that has no kubeconfig.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use crate::cli::args::TokenArgs;
use crate::cli::terminal::Terminal;
use crate::clients::aws::{Aws, AwsOptions};
use crate::error::Result;

pub async fn run(
    TokenArgs { cluster, region, profile }: TokenArgs,
    terminal: &Terminal,
) -> Result<()> {
    let options =
        AwsOptions { region, profile, request_timeout: Duration::from_secs(35), kinds: Vec::new() };
    let (token, expiry) = Aws::connect(&cluster, &options).await?.token().await?;
    let expiry = Timestamp::try_from(expiry).unwrap_or_default();
    terminal.document(&json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": {"token": token, "expirationTimestamp": format!("{expiry:.0}")},
    }));
    Ok(())
}
