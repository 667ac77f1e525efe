//! The cluster's authentication mode. It only moves forward, one stage per (slow) EKS update.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Mutex;

use async_trait::async_trait;
use aws_sdk_eks::types::{Update, UpdateAccessConfigRequest, UpdateStatus};
use serde_json::json;

use crate::clients::aws::{self, Aws, AwsError, AwsKind, IamContext, object};
use crate::model::object::{Object, ObjectRef, Resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AuthMode {
    ConfigMap,
    Both,
    Api,
}

impl AuthMode {
    pub fn name(self) -> &'static str {
        ["CONFIG_MAP", "API_AND_CONFIG_MAP", "API"][self as usize]
    }

    /// Returns a reference to the object that exists once the switch to this mode has begun.
    pub fn stage(self) -> ObjectRef {
        ModeStage.resource().named(None, self.name())
    }

    pub fn begun(self) -> Object {
        object(&self.stage(), json!({"authenticationMode": self.name()}), json!({"pending": true}))
    }

    pub fn is_pending(stage: &Object) -> bool {
        stage["status"]["pending"] == true
    }
}

impl fmt::Display for AuthMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for AuthMode {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known =
            [Self::ConfigMap, Self::Both, Self::Api].into_iter().find(|mode| mode.name() == name);
        known.ok_or_else(|| format!("`{name}` is neither `API_AND_CONFIG_MAP` nor `API`"))
    }
}

crate::support::yaml::text_field!(AuthMode);

pub struct ModeStage;

#[async_trait(?Send)]
impl AwsKind for ModeStage {
    fn resource(&self) -> Resource {
        aws::resource("AuthenticationMode", "authenticationmodes")
    }

    async fn read(&self, aws: &Aws, target: &ObjectRef) -> Result<Option<Object>, AwsError> {
        let stage: AuthMode = target.name.parse().map_err(AwsError::local)?;
        let mode = auth_mode(aws).await?;
        // The cluster may show the new mode before the update has ended.
        if mode <= stage {
            let update = latest_switch(aws, stage).await?;
            if update.is_some_and(|update| update.status == Some(UpdateStatus::InProgress)) {
                return Ok(Some(stage.begun()));
            }
        }
        let mode = if mode < stage { auth_mode(aws).await? } else { mode };
        Ok((mode >= stage).then(|| object(target, stage.begun()["spec"].clone(), json!({}))))
    }

    async fn write(
        &self,
        aws: &Aws,
        target: &ObjectRef,
        _: Option<&Object>,
        after: Option<&Object>,
    ) -> Result<(), AwsError> {
        after.ok_or_else(|| AwsError::local("an authentication mode cannot be taken back"))?;
        let config =
            UpdateAccessConfigRequest::builder().authentication_mode((*target.name).into());
        let call = aws.eks.update_cluster_config().name(&aws.cluster).access_config(config.build());
        call.send().await.for_action("eks:UpdateClusterConfig").map(drop)
    }
}

pub async fn auth_mode(aws: &Aws) -> Result<AuthMode, AwsError> {
    let config = aws.describe_cluster().await?.access_config;
    let mode = config.and_then(|config| config.authentication_mode);
    mode.map_or(Ok(AuthMode::ConfigMap), |mode| mode.as_str().parse().map_err(AwsError::local))
}

/// Returns why the latest switch to this mode failed, if it did.
pub async fn failed_switch(aws: &Aws, mode: AuthMode) -> Result<Option<String>, AwsError> {
    Ok(latest_switch(aws, mode).await?.filter(has_failed).map(|update| {
        let reason = update.errors().iter().find_map(|error| error.error_message());
        reason.unwrap_or("EKS gave no reason").to_owned()
    }))
}

fn has_failed(update: &Update) -> bool {
    matches!(update.status, Some(UpdateStatus::Failed | UpdateStatus::Cancelled))
}

async fn latest_switch(aws: &Aws, mode: AuthMode) -> Result<Option<Update>, AwsError> {
    let pages = aws.eks.list_updates().name(&aws.cluster).into_paginator();
    let ids = pages.items().send().try_collect().await.for_action("eks:ListUpdates")?;
    let mut updates = Vec::new();
    for update in aws::each(ids, |id| describe_update(aws, id)).await {
        updates.extend(update?);
    }
    let is_switch = |update: &Update| {
        let mut values = update.params().iter().filter_map(|param| param.value());
        values.any(|value| value.trim_matches('"') == mode.name())
    };
    Ok(updates.into_iter().filter(is_switch).max_by_key(|update| update.created_at))
}

/// Describes an update, but only once if it has ended. EKS lists all that a cluster ever had.
async fn describe_update(aws: &Aws, id: String) -> Result<Option<Update>, AwsError> {
    static ENDED: Mutex<BTreeMap<[String; 2], Update>> = Mutex::new(BTreeMap::new());
    let key = [aws.cluster.clone(), id.clone()];
    if let Some(update) = ENDED.lock().ok().and_then(|ended| ended.get(&key).cloned()) {
        return Ok(Some(update));
    }
    let reply = aws.eks.describe_update().name(&aws.cluster).update_id(id).send().await;
    let update = reply.for_action("eks:DescribeUpdate")?.update;
    if let Some(update) = &update
        && (update.status == Some(UpdateStatus::Successful) || has_failed(update))
        && let Ok(mut ended) = ENDED.lock()
    {
        ended.insert(key, update.clone());
    }
    Ok(update)
}
