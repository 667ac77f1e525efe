//! Flags, exit codes and output.

pub mod command_line;
pub mod output;
