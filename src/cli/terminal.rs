//! The two streams: results on stdout, and progress, questions and errors on stderr.

use std::io::{IsTerminal, Write};
use std::sync::OnceLock;

use anstream::{AutoStream, ColorChoice};
use indicatif::MultiProgress;
use serde::Serialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::args::{Format, OutputArgs, OutputFormat};
use super::render::json;
use crate::engine::report::FORMAT_VERSION;
use crate::error::{Error, IoContext, Result};
use crate::support::secrets::mask;
use crate::support::text::printable;

const ESCAPE: &str = "\u{1b}";

#[derive(Clone)]
pub struct Terminal {
    pub format: Format,
    pub is_markdown: bool,
    pub verbose: bool,
    pub quiet: bool,
    pub shows_secrets: bool,
    /// The member of a fleet that its lines are about.
    label: Option<String>,
    /// The progress spinners, if stderr is a terminal that can show them.
    pub bars: Option<MultiProgress>,
}

impl Terminal {
    pub fn new(args: &OutputArgs) -> Self {
        if args.no_color {
            ColorChoice::Never.write_global();
        }
        let format = if args.output == OutputFormat::Json { Format::Json } else { Format::Text };
        let bars = Some(MultiProgress::new())
            .filter(|bars| !bars.is_hidden() && format == Format::Text && !args.quiet);
        let is_markdown = args.output == OutputFormat::Markdown;
        let verbose = args.verbose > 0;
        let terminal = Self {
            format,
            is_markdown,
            verbose,
            quiet: args.quiet,
            shows_secrets: args.show_secrets,
            label: None,
            bars,
        };
        // Log only this crate's lines, because those of the client library can hold whole objects.
        let level = [LevelFilter::OFF, LevelFilter::INFO, LevelFilter::DEBUG]
            [usize::from(args.verbose.min(2))];
        let log = terminal.clone();
        let lines = tracing_subscriber::fmt::layer()
            .without_time()
            .with_target(false)
            .with_writer(move || log.clone());
        tracing_subscriber::registry()
            .with(lines)
            .with(Targets::new().with_target("eks_migrate", level))
            .try_init()
            .ok();
        terminal
    }

    /// Carries out `--show-secrets`, unless anything but a person's screen would get the output.
    pub fn reveal_secrets(&self, prints_diffs: bool) -> Result<()> {
        let is_screen = std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
        if !is_screen || self.format != Format::Text || self.is_markdown {
            return Err(Error::new("--show-secrets is only for text on a terminal")
                .hint("leave it out, or drop the pipe, the redirection and -o"));
        } else if !prints_diffs {
            return Err(Error::new("--show-secrets is only for plan, apply, rollback and restore")
                .hint("`migrate decrypt FILE` prints a backup or a log"));
        }
        mask::show_on_terminal();
        Ok(())
    }

    /// Returns a copy that puts `label` before each line, for clusters that run in parallel.
    pub fn labelled(&self, label: &str) -> Self {
        Self { label: Some(label.to_owned()), bars: None, ..self.clone() }
    }

    pub fn in_text(self) -> Self {
        Self { format: Format::Text, ..self }
    }

    pub fn is_labelled(&self) -> bool {
        self.label.is_some()
    }

    /// Makes text printable but keeps its styles, and adds the label. Libraries draw text too.
    fn for_output(&self, styled: &str) -> String {
        let text = styled.split(ESCAPE).map(printable).collect::<Vec<_>>().join(ESCAPE);
        let Some(label) = &self.label else { return text };
        text.lines()
            .filter(|line| !line.is_empty())
            .map(|line| format!("[{label}] {line}\n"))
            .collect()
    }

    /// Prints to stdout. A failure does not stop a run, but it does change the exit code.
    pub fn out(&self, text: &str) {
        self.between_bars(|| {
            note_failure(
                AutoStream::auto(std::io::stdout()).write_all(self.for_output(text).as_bytes()),
            )
        });
    }

    pub fn err(&self, text: &str) {
        if !text.is_empty() {
            self.between_bars(|| {
                AutoStream::auto(std::io::stderr()).write_all(self.for_output(text).as_bytes()).ok()
            });
        }
    }

    /// Prints a file's content: unchanged to a pipe or a file, and made printable to a terminal.
    pub fn verbatim(&self, text: &str) -> Result<()> {
        let mut stdout = std::io::stdout();
        let text = if stdout.is_terminal() { &printable(text) } else { text };
        stdout.write_all(text.as_bytes()).doing("write to", "the output".as_ref())
    }

    fn between_bars<T>(&self, print: impl FnOnce() -> T) {
        match &self.bars {
            Some(bars) => bars.suspend(print),
            None => print(),
        };
    }

    /// Prints one JSON document.
    pub fn document(&self, value: &impl Serialize) {
        note_failure(std::io::stdout().write_all(json::document(value).as_bytes()));
    }

    /// Prints one line of a JSON stream.
    pub fn event(&self, event: &impl Serialize) {
        let mut line =
            serde_json::json!({"formatVersion": FORMAT_VERSION, "time": jiff::Timestamp::now()});
        json_patch::merge(&mut line, &serde_json::json!({"member": self.label}));
        json_patch::merge(&mut line, &serde_json::json!(event));
        note_failure(std::io::stdout().write_all(json::line(&line).as_bytes()));
    }

    /// Asks for the word `yes`. It fails at once if there is no terminal to answer on.
    pub async fn confirm(&self, question: &str) -> Result<()> {
        if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
            return Err(Error::new(
                "there is no terminal to ask for approval on; nothing was changed",
            )
            .hint("pass --yes to go ahead"));
        }
        self.err(&format!("\n{} Type yes to go ahead: ", printable(question)));
        let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await;
        match answer {
            Ok(Some(Ok(answer))) if answer.trim().eq_ignore_ascii_case("yes") => Ok(()),
            _ => Err(Error::new("not approved; nothing was changed")
                .hint("only the word `yes` approves")),
        }
    }
}

/// The first failure to write a result.
static FAILURE: OnceLock<String> = OnceLock::new();

/// A closed pipe is no failure, since its reader has taken all that it wanted.
fn note_failure(result: std::io::Result<()>) {
    if let Err(cause) = result
        && cause.kind() != std::io::ErrorKind::BrokenPipe
    {
        FAILURE.get_or_init(|| cause.to_string());
    }
}

/// Fails if any result could not be written to stdout.
pub fn check_output() -> Result<()> {
    note_failure(std::io::stdout().flush());
    FAILURE.get().map_or(Ok(()), |cause| {
        Err(Error::new(format!("cannot write the output: {cause}"))
            .hint("make room for it; `migrate status` shows whether anything has run"))
    })
}

/// Lets log lines be printed without breaking the progress spinners.
impl Write for Terminal {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.err(&printable(&String::from_utf8_lossy(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
