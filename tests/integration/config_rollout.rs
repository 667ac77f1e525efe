//! config_rollout.
