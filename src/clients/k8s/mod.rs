//! The Kubernetes API: anyone may read and dry-run, and only the holder of the Lease may write.
//! An approval is the one exception: see [`Api::record_approval`].

mod api;
pub mod approval;
mod bulk;
mod connect;
mod discovery;
mod error;
pub mod keys;
pub mod lease;
mod list;
mod login;
mod mirror;
mod permit;
mod rate_limiter;
mod request;
mod rights;
mod transport;

pub use api::{Accepted, Api, LogTail, WriteError};
pub use bulk::WORTH_LISTING;
pub use connect::{Cluster, ConnectOptions, Eks, Endpoint, connect};
pub use discovery::{Catalog, Served};
pub use error::ApiError;
pub use list::{Chunk, PAGE_SIZE, Page, Query};
pub use mirror::Mirror;
pub use permit::Permit;
pub use request::{Method, Request};
pub use rights::{Right, RightsLog};

/// How many requests are in flight at most, however many steps run and however far the server is.
pub const MAX_IN_FLIGHT: usize = 32;

/// Maps items to requests, a bounded number at a time, and keeps their order.
pub async fn each<I: IntoIterator, F: Future>(
    items: I,
    request: impl FnMut(I::Item) -> F,
) -> Vec<F::Output> {
    super::at_once(MAX_IN_FLIGHT, items, request).await
}
