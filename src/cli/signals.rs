//! The first Ctrl-C or SIGTERM asks for a pause, and the second ends the process. A hangup only pauses.

use std::sync::OnceLock;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Exit;
use super::terminal::Terminal;
use crate::error::{Error, Result};

/// Listens for signals, and returns a token that the first one cancels.
pub fn pause_on_signal(terminal: &Terminal) -> Result<CancellationToken> {
    static STOP: OnceLock<CancellationToken> = OnceLock::new();
    if let Some(stop) = STOP.get() {
        return Ok(stop.clone());
    }
    let listen = |kind| {
        signal(kind).map_err(|cause| Error::new(format!("cannot listen for signals: {cause}")))
    };
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let stop = STOP.get_or_init(CancellationToken::new).clone();
    if !is_under_nohup() {
        let (mut hangup, stop) = (listen(SignalKind::hangup())?, stop.clone());
        tokio::spawn(async move { hangup.recv().await.inspect(|()| stop.cancel()) });
    }
    let requested = stop.clone();
    let terminal = terminal.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if requested.is_cancelled() {
                // This is no worse than a crash, and the journal is designed to survive those.
                terminal.err("\nStopped at once. Run the same command again to carry on.\n");
                std::process::exit(Exit::Paused as i32);
            }
            terminal.err("\nPausing at the next checkpoint. Press Ctrl-C again to stop at once.\n");
            requested.cancel();
        }
    });
    Ok(stop)
}

/// Whether the parent has asked for hangups to be ignored. To listen for them would undo that.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 == 1)
}
