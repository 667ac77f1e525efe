//! A real Kubernetes control plane on loopback, for the tests and the demo.
//!
//! etcd, the API server, the controller manager and the scheduler are the real programs. Only the
//! kubelet is played by a stand-in, so no container runs.

pub mod alb;
pub mod aws;
pub mod bucket;
mod client;
mod cluster;
pub mod crds;
pub mod demo;
pub mod git;
pub mod gitops;
pub mod http;
pub mod kubelet;
pub mod registry;
mod tether;
pub mod webhook;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use client::Client;
pub use cluster::Cluster;

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// For the environment of Go programs, which by default spend much of their time collecting garbage.
pub const THRIFT: [(&str, &str); 2] = [("GOGC", "600"), ("GOMEMLIMIT", "800MiB")];

/// A program that `scripts/setup` has installed under `prefix`.
pub fn tool(prefix: &str, name: &str) -> PathBuf {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools").join(prefix).join("bin").join(name);
    assert!(path.exists(), "{} is missing; run scripts/setup, or use scripts/test", path.display());
    path
}

fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port())
}

/// Guards the start of a program whose `listener` no flag keeps to loopback.
fn assert_loopback_only(listener: &str) {
    let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
    assert!(
        devices.lines().skip(2).all(|line| line.trim_start().starts_with("lo:")),
        "{listener} listens on every address; scripts/test gives it a network of its own"
    );
}

/// Polls until `check` passes. The limit only turns a hang into a failure with its last reason.
#[track_caller]
pub fn eventually<T>(mut check: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(reason) => {
                assert!(started.elapsed() < Duration::from_secs(90), "gave up: {reason}")
            }
        }
        // Polling hard would only slow a busy machine down further.
        let pause = started.elapsed() / 4;
        std::thread::sleep(pause.clamp(Duration::from_millis(60), Duration::from_millis(500)));
    }
}
