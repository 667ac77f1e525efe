//! A user's command: run without a shell, with its output streamed and kept.
//!
//! The journal records it as a created object, whose `status` says how the command ended.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::process::SupervisedProcess;
use crate::error::{Error, IoContext, Result};

use crate::model::object::{FieldPath, LOCAL_GROUP, Object, ObjectRef, Resource, items, text};
use crate::support::files::{create_private_dir, open_private};
use crate::support::secrets::mask::{self, Piece};
use crate::support::secrets::vault::Vault;
use crate::support::text::{duration, shell_word};

/// A longer line is passed on in pieces.
const MAX_LINE_BYTES: u64 = 16 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub argv: Vec<String>,
    pub folder: PathBuf,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CommandEnding {
    Succeeded,
    Failed,
    /// The command or its run was killed, so it is not known how far the command got.
    Interrupted,
}

pub fn resource() -> Resource {
    Resource::custom(&format!("{LOCAL_GROUP}/v1"), "Command", "commands").cluster_wide()
}

/// Returns the object that the journal records before a command is started.
pub fn record(target: &ObjectRef, inputs: &str, undo: Option<&Command>) -> Object {
    let metadata = json!({"name": target.name, "uid": uuid::Uuid::new_v4().to_string()});
    json!({"metadata": metadata, "status": {"inputs": inputs, "undo": undo, "ending": CommandEnding::Interrupted}}).into()
}

pub fn ended(record: &Object, ending: CommandEnding) -> Object {
    record.with(&FieldPath::of(["status", "ending"]), Some(json!(ending)))
}

pub fn ending_of(record: &Object) -> CommandEnding {
    CommandEnding::deserialize(&record["status"]["ending"]).unwrap_or(CommandEnding::Interrupted)
}

pub fn undo_of(record: &Object) -> Option<Command> {
    Command::deserialize(&record["status"]["undo"]).ok()
}

impl std::fmt::Display for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&shown_line(&self.argv))
    }
}

/// Returns a command line with its credentials hidden, because it goes into reports and notices.
pub fn shown_line(argv: &[String]) -> String {
    let masked = mask::value("", &json!(argv));
    Vec::from_iter(items(&masked).iter().map(|word| shell_word(text(word)))).join(" ")
}

/// Runs commands for one cluster.
pub struct Launcher<'a> {
    /// Environment variables that point the command at the run's cluster.
    pub environment: &'a [(&'static str, String)],
    pub on_line: &'a dyn Fn(&str),
    pub vault: &'a Vault,
}

impl Launcher<'_> {
    /// Returns how the command ended, with an error unless it succeeded. `Err`: it did not start.
    pub async fn run(
        &self,
        command: &Command,
        limit: Duration,
        log: Option<&Path>,
    ) -> Result<(CommandEnding, Option<Error>)> {
        let log_file = log.map(|path| self.open_log(path, command)).transpose()?;
        let (program, arguments) =
            command.argv.split_first().ok_or_else(|| Error::new("the command is empty"))?;
        let program =
            if program.contains('/') { command.folder.join(program) } else { program.into() };
        // The command may print what it inherits. `PWD` only sounds like a password.
        for (name, value) in std::env::vars_os().filter(|(name, _)| name != "PWD") {
            mask::learn_from(&name.to_string_lossy(), &value.to_string_lossy().into());
        }
        let mut process = tokio::process::Command::new(&program);
        process.args(arguments).current_dir(&command.folder);
        process.envs(&command.env).envs(self.environment.iter().cloned());
        let mut process = SupervisedProcess::spawn(process).map_err(|cause| {
            Error::io("run", &program, &cause).hint("no shell is involved; the first word is the program, on PATH or relative to the plan")
        })?;
        let child = &mut process.child;
        drop(child.stdin.take());
        let on_line = |Piece { raw, shown }: Piece| {
            let [raw, line] = [&raw, &shown].map(|text| text.trim_end_matches(['\n', '\r']));
            if let Some((file, path)) = log_file.as_ref().zip(log) {
                self.log_line(file, path, raw, raw != line).ok();
            }
            (self.on_line)(line);
        };
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let output = async {
            tokio::join!(forward_lines(stdout, &on_line), forward_lines(stderr, &on_line))
        };
        let ending = async move {
            let status = tokio::time::timeout(limit, process.child.wait()).await;
            // This kills the processes that it left behind, which would keep its output open.
            drop(process);
            status
        };
        let mut output = std::pin::pin!(output);
        let mut ending = std::pin::pin!(ending);
        let status = tokio::select! {
            status = &mut ending => {
                // A process that has left the process group may never close the output.
                tokio::time::timeout(Duration::from_secs(5), output).await.ok();
                status
            }
            _ = &mut output => ending.await,
        };
        let (ending, what) = match status {
            Ok(Ok(status)) if status.success() => return Ok((CommandEnding::Succeeded, None)),
            Ok(Ok(status)) => match status.signal() {
                Some(signal) => {
                    (CommandEnding::Interrupted, format!("was killed by signal {signal}"))
                }
                None => (
                    CommandEnding::Failed,
                    format!("exited with {}", status.code().unwrap_or_default()),
                ),
            },
            Ok(Err(cause)) => (CommandEnding::Interrupted, format!("was lost: {cause}")),
            Err(_) => (
                CommandEnding::Interrupted,
                format!("was ended after {}", duration(limit + Duration::from_millis(500))),
            ),
        };
        Ok((ending, Some(Error::new(format!("`{command}` {what}")))))
    }

    fn open_log(&self, path: &Path, command: &Command) -> Result<std::fs::File> {
        path.parent().map(create_private_dir).transpose()?;
        let mut file = open_private(path)?;
        std::io::Seek::seek(&mut file, std::io::SeekFrom::End(0)).doing("write", path)?;
        self.log_line(&file, path, &format!("# {:.0} {command}", jiff::Timestamp::now()), false)?;
        Ok(file)
    }

    fn log_line(
        &self,
        mut file: &std::fs::File,
        path: &Path,
        line: &str,
        is_secret: bool,
    ) -> Result<()> {
        file.write_all(self.vault.seal(&format!("{line}\n"), is_secret)?.as_bytes())
            .doing("write", path)
    }
}

async fn forward_lines(stream: Option<impl AsyncRead + Unpin>, on_line: &impl Fn(Piece)) {
    let Some(mut stream) = stream.map(BufReader::new) else { return };
    let mut piece = Vec::new();
    let mut masker = mask::Stream::new();
    loop {
        let read = (&mut stream).take(MAX_LINE_BYTES).read_until(b'\n', &mut piece).await;
        let is_over = !read.is_ok_and(|read| read > 0);
        let is_cut = piece.len() as u64 == MAX_LINE_BYTES && !piece.ends_with(b"\n");
        // A colour code could part a secret from its name.
        let line = masker.push(&without_colors(&String::from_utf8_lossy(&piece)), is_cut);
        if !line.raw.is_empty() {
            on_line(line);
        }
        if is_over {
            return;
        }

        piece.clear();
    }
}

/// Takes out the colour codes alone. Any other code is spelled out when it is shown.
fn without_colors(line: &str) -> String {
    let mut pieces = line.split("\u{1b}[");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |plain, piece| {
        match piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m') {
            Some(rest) => plain + rest,
            None => plain + "\u{1b}[" + piece,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(argv: &[&str]) -> String {
        let argv = argv.iter().map(|word| (*word).to_owned()).collect();
        Command { argv, folder: PathBuf::new(), env: BTreeMap::new() }.to_string()
    }

    #[test]
    fn labelled_credentials_are_not_shown() {
        assert_eq!(shown(&["db", "--password=a b", "x"]), "db '--password=(hidden)' x");
        assert_eq!(shown(&["db", "--api-key", "a", "x"]), "db --api-key '(hidden)' x");
        assert_eq!(shown(&["sh", "-c", "PGPASSWORD=a psql"]), "sh -c 'PGPASSWORD=(hidden) psql'");
        assert_eq!(shown(&["sh", "-c", "TOKEN=$(get) x"]), "sh -c 'TOKEN=$(get) x'");
        assert_eq!(shown(&["get", "token", "a", "key=b"]), "get token a key=b");
    }
}
