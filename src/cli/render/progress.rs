//! Events as they happen: a live line for each running step, plain lines, or JSON.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use super::findings::findings;
use super::page::{BOLD, DIM, PLAIN, Page, YELLOW, fits, outcome_style};
use crate::cli::args::Format;
use crate::cli::terminal::Terminal;
use crate::engine::Event;
use crate::support::tally::Tally;
use crate::support::text::printable;

/// In a log, a waiting step prints at most one line in this time.
const WAIT_LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Work that is over sooner gets no bar, which would only flicker.
const BAR_DELAY: Duration = Duration::from_secs(1);
const BAR_WIDTH: usize = 20;

pub struct ProgressPrinter {
    terminal: Terminal,
    running: RefCell<HashMap<String, Running>>,
    /// The line of the run as a whole.
    overall: RefCell<Option<ProgressBar>>,
}

struct Running {
    bar: Option<ProgressBar>,
    last_wait: Option<(String, Instant)>,
}

/// Starts a live line, which gets a bar and a count once its work has taken a while.
fn spinner(terminal: &Terminal, name: &str, tally: &Tally) -> Option<ProgressBar> {
    let tally = tally.clone();
    let count = move |state: &ProgressState, line: &mut dyn Write| {
        if let [Some((done, total)), part] = tally.read()
            && state.elapsed() >= BAR_DELAY
        {
            let bar = "#".repeat(BAR_WIDTH * done / total);
            let part = part.map(|(done, total)| format!("({done}/{total}) ")).unwrap_or_default();
            write!(line, "[{bar:-<BAR_WIDTH$}] {done}/{total} {part}").ok();
        }
    };
    let style =
        ProgressStyle::with_template("{spinner} {prefix} {elapsed:>3} {count}{msg}").ok()?;
    let style = style.with_key("count", count);
    let bar = terminal
        .bars
        .as_ref()?
        .add(ProgressBar::new_spinner().with_style(style).with_prefix(printable(name)));
    bar.enable_steady_tick(Duration::from_millis(100));
    Some(bar)
}

/// Shows a spinner while `work` goes on.
pub async fn during<T>(terminal: &Terminal, name: &str, work: impl Future<Output = T>) -> T {
    Spinner::new(terminal, name).during(work).await
}

/// A spinner that says what is being done. A log gets only the messages marked `is_news`.
pub struct Spinner<'a> {
    terminal: &'a Terminal,
    bar: Option<ProgressBar>,
    tally: Tally,
}

impl<'a> Spinner<'a> {
    pub fn new(terminal: &'a Terminal, name: &str) -> Self {
        let tally = Tally::default();
        Self { terminal, bar: spinner(terminal, name, &tally), tally }
    }

    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        self.tally.of(work).await
    }

    pub fn say(&self, message: &str, is_news: bool) {
        match &self.bar {
            Some(bar) => bar.set_message(printable(message)),
            None if is_news && !self.terminal.quiet && self.terminal.format == Format::Text => {
                self.terminal.err(&printable(&format!("{message}\n")));
            }
            None => {}
        }
    }
}

impl ProgressPrinter {
    pub fn new(terminal: &Terminal) -> Self {
        Self {
            terminal: terminal.clone(),
            running: RefCell::default(),
            overall: RefCell::default(),
        }
    }

    pub fn show(&self, event: &Event) {
        let mut page = Page::default();
        let mut running = self.running.borrow_mut();
        match event {
            Event::RunStarted { run, resumed } => {
                page.blank().line(
                    0,
                    &[(
                        BOLD,
                        &format!("{} run {run}", if *resumed { "Resuming" } else { "Starting" }),
                    )],
                );
            }
            Event::Counting { tally } => {
                self.overall.replace(spinner(&self.terminal, "running", tally));
            }
            Event::StepStarted { step, tally } => {
                running.insert(
                    step.clone(),
                    Running { bar: spinner(&self.terminal, step, tally), last_wait: None },
                );
            }
            Event::Working { step, message } => set_message(&running, step, message),
            Event::Waiting { step, message } => {
                set_message(&running, step, message);
                let Some(Running { bar: None, last_wait }) = running.get_mut(step) else { return };
                if last_wait
                    .as_ref()
                    .is_some_and(|(said, at)| said == message || at.elapsed() < WAIT_LOG_INTERVAL)
                {
                    return;
                }
                *last_wait = Some((message.clone(), Instant::now()));
                page.line(0, &[(DIM, &format!("{step}: ")), (PLAIN, message)]);
            }
            Event::Changed { step, change }
                if self.terminal.bars.is_none() || self.terminal.verbose =>
            {
                page.line(0, &[(DIM, &format!("{step}: ")), (PLAIN, change)]);
            }
            Event::Changed { step, change } => set_message(&running, step, change),
            Event::Output { step, line } => {
                page.line(0, &[(DIM, &format!("{step}| ")), (PLAIN, &line.replace('\t', "    "))]);
            }
            Event::Finding { finding, .. } => {
                findings(&mut page, 0, std::slice::from_ref(finding), true)
            }
            Event::Notice { message } => {
                page.labelled(0, (YELLOW, "note: "), message);
            }
            Event::StepEnded { step, outcome, seconds } => {
                running.remove(step);
                let (status, message) = outcome.parts();
                // The reason for a failure is printed once, at the end, where people look for it.
                let message = outcome.satisfies_needs().then_some(message);
                let tail = message.map(|message| format!(": {message}")).unwrap_or_default();
                let status = (outcome_style(status), &*format!("{status:7} "));
                let time = (DIM, &*format!(" ({seconds:.1}s)"));
                let whole = [status, (BOLD, step), (PLAIN, &tail), time];
                match message {
                    Some(message) if !fits(&whole) => {
                        page.line(0, &[status, (BOLD, step), time]).wrapped(8, message)
                    }
                    _ => page.line(0, &whole),
                };
            }
        }
        match (self.terminal.format, event) {
            (Format::Json, Event::Working { .. } | Event::Counting { .. }) => {}
            (Format::Json, _) => self.terminal.event(event),
            (Format::Text, _) if self.terminal.quiet => {}
            (Format::Text, _) => self.terminal.err(&page.finish()),
        }
    }
}

fn set_message(running: &HashMap<String, Running>, step: &str, message: &str) {
    if let Some(bar) = running.get(step).and_then(|running| running.bar.as_ref()) {
        bar.set_message(printable(message).replace('\n', " "));
    }
}
