//! Checks aws-auth, with the same diagnosis as the `awsAuth` step.

use super::account::AwsSummary;
use super::reader::Reader;
use crate::features::access::aws::AuthMode;
use crate::features::access::aws_auth::diagnose::diagnose;
use crate::features::access::aws_auth::location;
use crate::model::finding::Finding;

pub async fn check(reader: &Reader<'_>, account: Option<&AwsSummary>) -> Vec<Finding> {
    let target = location();
    if reader.namespace.is_some() && reader.namespace != target.namespace.as_deref() {
        reader.leave_out("aws-auth");
        return Vec::new();
    }
    // In mode API, nothing reads aws-auth.
    if account.is_some_and(|it| it.authentication_mode == Some(AuthMode::Api.name())) {
        return Vec::new();
    }
    let config_map = reader.attempt("aws-auth", reader.view.get(&target).await).flatten();
    config_map.map(|config_map| diagnose(&config_map)).unwrap_or_default()
}
