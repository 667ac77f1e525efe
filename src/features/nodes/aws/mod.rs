//! Node groups, Auto Scaling groups, their instances, and what EC2 knows of those.

pub mod activity;
pub mod attachment;
pub mod instance;
pub mod instance_type;
mod lag;
pub mod launch_template;
pub mod nodegroup;
pub mod scaling_group;
mod shape;
