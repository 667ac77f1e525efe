//! Tells whether the claim for the Job's state could bind. One that cannot leaves its pod pending.

use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};

use crate::clients::k8s::Query;
use crate::engine::View;
use crate::error::{ErrorKind, Result};
use crate::model::object::{Object, Resource, text};

const EBS_DRIVER: &str = "ebs.csi.aws.com";

pub const FLEET_NEEDS_CLASS: &str = "a fleet's pods share one claim, which a default StorageClass such as EBS cannot bind; pass --state s3://BUCKET/PREFIX, or --storage-class with one for ReadWriteMany, such as EFS";

/// Says why the claim could not bind, and what to do about it.
pub async fn obstacle(view: &View, wanted: Option<&str>) -> Result<Option<String>> {
    let classes = match view.list(&Query::new(&Resource::of::<StorageClass>(), None)).await {
        Err(error) if error.kind == ErrorKind::Forbidden => {
            return Ok(Some(format!("it is not known whether the Job's claim can bind: {error}")));
        }
        classes => classes?,
    };
    let is_wanted = |class: &&Object| match wanted {
        Some(name) => class.name() == name,
        None => class.annotation("storageclass.kubernetes.io/is-default-class") == Some("true"),
    };
    let names = crate::support::text::some_of(classes.iter().map(Object::name), 5);
    let choice = if classes.is_empty() {
        "create one".to_owned()
    } else {
        format!("pass --storage-class with one of {names}")
    };
    let cause = match (classes.iter().find(is_wanted), wanted) {
        (None, None) => format!("the cluster has no default StorageClass; {choice}"),
        (None, Some(name)) => format!("the cluster has no StorageClass `{name}`; {choice}"),
        (Some(class), _) => {
            let is_ebs =
                [EBS_DRIVER, "kubernetes.io/aws-ebs"].contains(&text(&class["provisioner"]));
            let driver = Resource::of::<CSIDriver>().named(None, EBS_DRIVER);
            if !is_ebs || !matches!(view.get(&driver).await, Ok(None)) {
                return Ok(None);
            }
            format!("`{}` needs the EBS CSI driver; install that add-on first", class.name())
        }
    };
    Ok(Some(format!(
        "the Job's claim would not bind, and its pod not start: {cause}. With --state it needs none"
    )))
}
