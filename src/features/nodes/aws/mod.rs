//! Node groups, Auto Scaling groups and their instances.

pub mod instance;
pub mod nodegroup;
pub mod scaling_group;
mod shape;
