//! The instances of Auto Scaling groups. They are protected from scale-in, or terminated.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::lag::until_shown;
use super::shape;
use crate::clients::aws::{self, Aws, AwsError, AwsKind, IamContext};
use crate::model::object::{Object, ObjectRef, Resource, text};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub id: String,
    pub group: String,
    /// `Pending`, `InService`, `Terminating:Wait` and so on.
    pub state: String,
    pub is_protected: bool,
    #[serde(default)]
    pub zone: String,
}

impl Instance {
    pub fn is_at(target: &ObjectRef) -> bool {
        target.resource == Instances.resource()
    }

    pub fn target(&self) -> ObjectRef {
        Instances.resource().named(None, &self.id)
    }

    pub fn is_going(&self) -> bool {
        self.state.starts_with("Terminat")
    }

    pub fn object(&self) -> Object {
        let spec = json!({"group": self.group, "protectedFromScaleIn": self.is_protected});
        let status = json!({"state": self.state, "zone": self.zone});
        shape::object(&self.target(), &spec, &status, self.is_going())
    }
}

impl From<&Object> for Instance {
    fn from(object: &Object) -> Self {
        Self {
            id: object.name().to_owned(),
            group: text(&object["spec"]["group"]).to_owned(),
            state: text(&object["status"]["state"]).to_owned(),
            is_protected: object["spec"]["protectedFromScaleIn"] == true,
            zone: text(&object["status"]["zone"]).to_owned(),
        }
    }
}

pub struct Instances;

#[async_trait(?Send)]
impl AwsKind for Instances {
    fn resource(&self) -> Resource {
        aws::resource("Instance", "instances")
    }

    async fn read(&self, aws: &Aws, target: &ObjectRef) -> Result<Option<Object>, AwsError> {
        let call = aws.auto_scaling.describe_auto_scaling_instances().instance_ids(&target.name);
        let found = call.into_paginator().items().send().try_collect().await;
        let found = found.for_action("autoscaling:DescribeAutoScalingInstances")?.pop();
        Ok(found.map(|found| {
            let instance = Instance {
                id: target.name.clone(),
                group: found.auto_scaling_group_name.unwrap_or_default(),
                state: found.lifecycle_state.unwrap_or_default(),
                is_protected: found.protected_from_scale_in.unwrap_or_default(),
                zone: found.availability_zone.unwrap_or_default(),
            };
            instance.object()
        }))
    }

    async fn write(
        &self,
        aws: &Aws,
        target: &ObjectRef,
        _: Option<&Object>,
        after: Option<&Object>,
    ) -> Result<(), AwsError> {
        let Some(Instance { id, group, is_protected, .. }) = after.map(Instance::from) else {
            let call = aws.auto_scaling.terminate_instance_in_auto_scaling_group();
            let call = call.instance_id(&target.name).should_decrement_desired_capacity(false);
            let reply = call.send().await;
            reply.for_action("autoscaling:TerminateInstanceInAutoScalingGroup")?;
            until_shown(aws, target, |live| live.is_none_or(Object::is_terminating)).await;
            return Ok(());
        };
        let call = aws.auto_scaling.set_instance_protection().auto_scaling_group_name(group);
        let reply = call.instance_ids(id).protected_from_scale_in(is_protected).send().await;
        reply.for_action("autoscaling:SetInstanceProtection").map_err(|refusal| {
            // An autoscaler may have ended the instance since it was read.
            AwsError { is_stale: refusal.code == "ValidationError", ..refusal }
        })?;
        let shows = |live: &Object| Instance::from(live).is_protected == is_protected;
        until_shown(aws, target, |live| live.is_none_or(shows)).await;
        Ok(())
    }
}
