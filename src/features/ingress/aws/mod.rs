//! Reads what the AWS Load Balancer Controller has made, and the role that it runs as.

mod load_balancing;
mod pod_roles;

pub use load_balancing::{
    AlbResource, AlbResourceKind, group_parts, is_deletion_protected, removal_advice, tagged_groups,
};
pub use pod_roles::{Issuer, associated_role, audiences, cluster_issuer, trust_policy};
