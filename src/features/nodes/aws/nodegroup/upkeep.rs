//! The limits on node repair, and the warm pool. They are only ever copied to a new group.

use aws_sdk_eks::types as sdk;
use serde::{Deserialize, Serialize};

use super::convert::word;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RepairLimits {
    max_unhealthy: Option<i32>,
    max_unhealthy_percentage: Option<i32>,
    max_parallel: Option<i32>,
    max_parallel_percentage: Option<i32>,
    overrides: Vec<RepairOverride>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RepairOverride {
    condition: Option<String>,
    reason: Option<String>,
    wait_minutes: Option<i32>,
    action: Option<String>,
}

impl From<sdk::NodeRepairConfig> for RepairLimits {
    fn from(config: sdk::NodeRepairConfig) -> Self {
        let read = |it: sdk::NodeRepairConfigOverrides| RepairOverride {
            condition: it.node_monitoring_condition,
            reason: it.node_unhealthy_reason,
            wait_minutes: it.min_repair_wait_time_mins,
            action: word(it.repair_action),
        };
        Self {
            max_unhealthy: config.max_unhealthy_node_threshold_count,
            max_unhealthy_percentage: config.max_unhealthy_node_threshold_percentage,
            max_parallel: config.max_parallel_nodes_repaired_count,
            max_parallel_percentage: config.max_parallel_nodes_repaired_percentage,
            overrides: config
                .node_repair_config_overrides
                .into_iter()
                .flatten()
                .map(read)
                .collect(),
        }
    }
}

impl RepairLimits {
    pub fn config(self, is_enabled: bool) -> sdk::NodeRepairConfig {
        let write = |it: RepairOverride| {
            sdk::NodeRepairConfigOverrides::builder()
                .set_node_monitoring_condition(it.condition)
                .set_node_unhealthy_reason(it.reason)
                .set_min_repair_wait_time_mins(it.wait_minutes)
                .set_repair_action(it.action.as_deref().map(Into::into))
                .build()
        };
        let overrides: Vec<_> = self.overrides.into_iter().map(write).collect();
        sdk::NodeRepairConfig::builder()
            .enabled(is_enabled)
            .set_max_unhealthy_node_threshold_count(self.max_unhealthy)
            .set_max_unhealthy_node_threshold_percentage(self.max_unhealthy_percentage)
            .set_max_parallel_nodes_repaired_count(self.max_parallel)
            .set_max_parallel_nodes_repaired_percentage(self.max_parallel_percentage)
            .set_node_repair_config_overrides(Some(overrides).filter(|it| !it.is_empty()))
            .build()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WarmPool {
    min: Option<i32>,
    max_prepared: Option<i32>,
    state: Option<String>,
    reuses: Option<bool>,
}

impl WarmPool {
    pub fn of(config: sdk::WarmPoolConfig) -> Option<Self> {
        (config.enabled == Some(true)).then(|| Self {
            min: config.min_size,
            max_prepared: config.max_group_prepared_capacity,
            state: word(config.pool_state),
            reuses: config.reuse_on_scale_in,
        })
    }

    pub fn config(self) -> sdk::WarmPoolConfig {
        sdk::WarmPoolConfig::builder()
            .enabled(true)
            .set_min_size(self.min)
            .set_max_group_prepared_capacity(self.max_prepared)
            .set_pool_state(self.state.as_deref().map(Into::into))
            .set_reuse_on_scale_in(self.reuses)
            .build()
    }
}
