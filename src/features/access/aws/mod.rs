//! The calls to EKS and IAM that decide who can get in.

mod access_entry;
mod auth_mode;
mod managed_roles;
mod principals;

pub use access_entry::{ADMIN_POLICY, AccessEntry, AdminPolicy, list_access_entries};
pub use auth_mode::{AuthMode, ModeStage, auth_mode, failed_switch};
pub use managed_roles::{ManagedRole, fargate_roles, nodegroup_roles};
pub use principals::{IamPrincipal, iam_role, iam_user, instance_profiles};
