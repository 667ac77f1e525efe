//! The tests of the real binary that need no cluster. `scripts/test --fast` runs them.

pub mod command_line;
mod limits;
mod manual;
pub mod plan_errors;
