//! Objects and findings. Nothing here does I/O.

pub mod finding;
pub mod object;
