//! Renders in a second process, whose time and memory the system limits.
//!
//! tera cannot be stopped from outside, and a few tags are enough to loop for years, to double a
//! string until the memory is full, or to overflow the stack. The worker reads lines of JSON: first
//! the variables, and then jobs, each of which it answers with a line.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitCode, Stdio};

use rlimit::Resource;
use serde::Serialize;
use serde_json::Value;

use super::engine::{RenderError, RenderJob, TemplateEngine};
use crate::support::limits::{RENDER_MEMORY, RENDER_SECONDS};

/// As its only argument, this makes the program a worker.
pub const WORKER_FLAG: &str = "--render-templates";

const SIGXCPU: i32 = 24;

pub struct Worker {
    process: Child,
    jobs: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    pub fn start(vars: &Value) -> Result<Self, RenderError> {
        Self::spawn(vars).map_err(|cause| RenderError {
            message: format!("cannot start the process that renders expressions: {cause}"),
            hint: "`migrate` has to be able to run its own program file".to_owned(),
            span: 0..0,
        })
    }

    fn spawn(vars: &Value) -> io::Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .arg(WORKER_FLAG)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (jobs, answers) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let mut worker = Self { process, jobs, answers: BufReader::new(answers) };
        send(&mut worker.jobs, vars)?;
        Ok(worker)
    }

    pub fn render(&mut self, job: &RenderJob) -> Result<String, RenderError> {
        self.ask(job).unwrap_or_else(|_| Err(self.cause_of_death()))
    }

    pub fn has_died(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    fn ask(&mut self, job: &RenderJob) -> io::Result<Result<String, RenderError>> {
        let mut answer = String::new();
        send(&mut self.jobs, job)?;
        self.answers.read_line(&mut answer)?;
        Ok(serde_json::from_str(&answer)?)
    }

    fn cause_of_death(&mut self) -> RenderError {
        // Kill it in case it is still running, because it cannot be used any more.
        self.process.kill().ok();
        let message = match self.process.wait().ok().and_then(|status| status.signal()) {
            Some(SIGXCPU) => format!("the plan's expressions take more than {RENDER_SECONDS} s"),
            _ => format!(
                "rendering was cut short: it may use {} MiB of memory, and cannot nest without end",
                RENDER_MEMORY >> 20
            ),
        };
        let hint = "look for loops inside loops, or for a value that is built from itself";
        RenderError { message, hint: hint.to_owned(), span: 0..0 }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// Runs the worker until its input ends, which also happens when its parent process ends.
pub fn serve() -> ExitCode {
    // A core dump would hold the variables.
    lower(Resource::CORE, 0);
    lower(Resource::CPU, RENDER_SECONDS);
    lower(Resource::DATA, RENDER_MEMORY);
    let answer_all = || -> io::Result<()> {
        let mut lines = io::stdin().lines();
        let engine =
            TemplateEngine::new(serde_json::from_str(&lines.next().unwrap_or(Ok(String::new()))?)?);
        lines.try_for_each(|job| {
            send(&mut io::stdout(), &engine.render(&serde_json::from_str(&job?)?))
        })
    };
    answer_all().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Lowers a resource limit. If the system has no such limit, rendering goes on without it.
fn lower(resource: Resource, most: u64) {
    resource.get().and_then(|(soft, hard)| resource.set(soft.min(most), hard.min(most + 1))).ok();
}

fn send(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    pipe.write_all(&line)
}
