//! The promises that hold whatever the steps are.

pub mod apply;
pub mod faults;
pub mod growth;
pub mod kept_state;
pub mod locks;
pub mod losses;
pub mod preview;
pub mod preview_gaps;
pub mod random_plans;
pub mod read_only;
pub mod rollback;
pub mod rollback_result;
pub mod watching;
