//! Runs other programs so that they cannot outlive this one.

use std::io;
use std::process::{Output, Stdio};

use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// A program whose input and output are pipes.
///
/// It shares a process group with a watchdog that kills the group when a pipe from this process
/// closes. That covers SIGKILL, a dropped future and grandchildren alike. Being outside our own
/// group, the program also misses the terminal's Ctrl-C, so it can finish what it has begun.
pub struct SupervisedProcess {
    pub child: Child,
    watchdog: Child,
}

impl SupervisedProcess {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", "read -r _; kill -s KILL 0"])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let group = watchdog.id().and_then(|id| i32::try_from(id).ok());
        let child = command
            .process_group(group.ok_or_else(|| io::Error::other("its watchdog did not start"))?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { child, watchdog })
    }
}

/// Runs `command` to its end with `input` on stdin, and collects what it prints.
pub async fn run_supervised(command: Command, input: &[u8]) -> io::Result<Output> {
    let SupervisedProcess { mut child, watchdog } = SupervisedProcess::spawn(command)?;
    let stdin = child.stdin.take();
    let feed = async {
        // A program that stops reading says why in its exit status.
        if let Some(mut stdin) = stdin {
            stdin.write_all(input).await.ok();
        }
    };
    let ((), output) = tokio::join!(feed, child.wait_with_output());
    drop(watchdog);
    output
}
