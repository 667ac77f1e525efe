//! Finds who the run signs in to the cluster as. A kubeconfig often names another role or profile
//! than the AWS login, so the cluster is asked.

use super::aws_auth::Principal;
use crate::engine::View;

/// The next move when there is no telling who the caller is.
pub const IDENTIFY: &str =
    "make `kubectl auth whoami` work; if it shows no ARN, set `cluster.eks` and log in to AWS";

/// Returns the caller's IAM principal, `None` for a service account, or why it is not known.
pub async fn identify(view: &View) -> Result<Option<Principal>, String> {
    let user = view.user().await.map_err(|error| error.to_string())?;
    let named = user.extra.and_then(|mut extra| extra.remove("canonicalArn")?.pop());
    // An impersonated service account has no UID, and an IAM principal may be behind it.
    let is_service_account = user.uid.is_some_and(|uid| !uid.is_empty())
        && user.username.is_some_and(|name| name.starts_with("system:serviceaccount:"));
    let arn = match (named, view.aws()) {
        (Some(arn), _) => arn,
        (None, _) if is_service_account => return Ok(None),
        // Impersonation hides the ARN, so the AWS login is the best evidence that is left.
        (None, Some(aws)) => aws.caller().await.map_err(|error| error.to_string())?,
        (None, None) => {
            return Err("the cluster gives no ARN, and the plan names no EKS cluster".to_owned());
        }
    };
    arn.parse().map(Some).map_err(|why| format!("you are {arn}, and {why}"))
}
