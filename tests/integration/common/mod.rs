//! What the tests share.

pub mod aws_auth;
pub mod harness;
pub mod history;
pub mod kills;
pub mod node;
pub mod nodes;
pub mod objects;
pub mod outcome;
pub mod proxy;
pub mod rights;
pub mod runner;
pub mod snapshot;
pub mod storm;
mod world;

pub use world::{
    Helm, World, config_map, deployment, making, private_cluster, repository_file, workload,
};

/// Makes a test of `body` for each major version of Helm.
macro_rules! on_both_helms {
    ($(fn $name:ident($helm:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($helm: crate::common::Helm) $body

            #[test]
            fn helm3() {
                run(crate::common::Helm::V3);
            }

            #[test]
            fn helm4() {
                run(crate::common::Helm::V4);
            }
        }
    )*};
}
pub(crate) use on_both_helms;
