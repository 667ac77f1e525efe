//! State in a bucket. The bucket is the truth, and the state directory a working copy of it.
//!
//! The journal is a chain of numbered pieces that are never changed. A piece is put only if its
//! number is free, so of two writers one is refused. Every other file keeps its own name.

mod chain;
mod files;
mod piece;
mod pull;
mod working_copy;

pub use chain::{Chain, HEARTBEAT};
pub use files::download;
pub use piece::Writer;
pub(super) use working_copy::state_id;
