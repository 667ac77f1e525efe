//! The writing end of the journal. Entries that arrive during one commit share the next.

use std::cell::Cell;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::bucket::{Chain, HEARTBEAT, Writer};
use super::database::Database;
use super::rows::{Batch, highest_position};
use super::watermark::Watermark;
use super::{Entry, Reading, Record, RunHeader, RunId, Seq, StateDir, sealing};
use crate::error::{Error, Result};
use crate::support::secrets::vault::Vault;

/// How long an entry that no one waits for may stay out of the bucket, so that it can share a put.
const GATHERING: Duration = Duration::from_millis(500);

struct Request {
    batch: Batch,
    reply: Option<oneshot::Sender<Result<()>>>,
}

pub struct Journal {
    vault: Vault,
    newest: Cell<Seq>,
    /// Whether it is kept in a bucket, where a commit takes a round trip.
    pub is_remote: bool,
    /// Why nothing more goes to the bucket.
    failure: Arc<OnceLock<Error>>,
    queue: Option<mpsc::Sender<Request>>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Journal {
    /// Opens the journal where `reading` found it. Nothing goes to a bucket until it is added to.
    pub fn open(state: &StateDir, reading: &Reading, writer: Writer) -> Result<Self> {
        let db = Database::write(&state.journal())?;
        let (queue, requests) = mpsc::channel();
        let failure = Arc::new(OnceLock::new());
        let (newest, thread) = match reading.chain.clone() {
            Some(chain) => {
                let (runtime, failure) = (Handle::current(), failure.clone());
                (
                    chain.reached(),
                    std::thread::spawn(move || {
                        write_bucket((chain, &db, &writer), &requests, &failure, &runtime)
                    }),
                )
            }
            None => {
                let watermark = Watermark::open(&db.path)?;
                (
                    db.sql(highest_position)?,
                    std::thread::spawn(move || write_disk(&db, &watermark, &requests)),
                )
            }
        };
        Ok(Self {
            vault: state.vault.clone(),
            newest: newest.into(),
            is_remote: reading.chain.is_some(),
            failure,
            queue: Some(queue),
            thread: Some(thread),
        })
    }

    pub async fn add_run(&self, run: &RunHeader) -> Result<()> {
        self.send(Batch::of_run(run), false).await
    }

    pub async fn remove_runs(&self, removed: Vec<RunId>) -> Result<()> {
        self.send(Batch { removed, ..Batch::default() }, false).await
    }

    /// Adds an entry. `keep_key` is awaited first, if the entry needs the key.
    ///
    /// An intent, and all before it, is durable when this returns. Other entries may reach a bucket
    /// a moment later: to lose them is the same as to have crashed that much earlier.
    pub async fn append(
        &self,
        run: RunId,
        record: Record,
        keep_key: impl Future<Output = Result<()>>,
    ) -> Result<Entry> {
        let sealing::Sealed { text, uses_key } =
            sealing::seal(&serde_json::json!(record), &self.vault)?;
        if uses_key {
            keep_key.await?;
        }
        self.newest.update(|seq| seq + 1);
        let (seq, at) = (self.newest.get(), Timestamp::now());
        self.send(Batch::of_entry(seq, run, at, text), matches!(record, Record::Intent { .. }))
            .await?;
        Ok(Entry { seq, at, record })
    }

    /// Returns once all that has been added is durable.
    pub async fn flush(&self) -> Result<()> {
        if self.is_remote { self.send(Batch::default(), true).await } else { Ok(()) }
    }

    /// Does the same, and tells others that the bucket is free.
    pub async fn close(mut self) -> Result<()> {
        self.queue = None;
        let Some(thread) = self.thread.take() else { return Ok(()) };
        let ended = tokio::task::spawn_blocking(move || thread.join()).await;
        ended.ok().and_then(Result::ok).unwrap_or_else(|| Err(stopped()))
    }

    /// Fails once a put has failed.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    async fn send(&self, batch: Batch, is_urgent: bool) -> Result<()> {
        self.check()?;
        let (reply, replied) = oneshot::channel();
        let waits = is_urgent || !self.is_remote;
        if let Some(queue) = &self.queue {
            queue.send(Request { batch, reply: waits.then_some(reply) }).ok();
        }
        if waits { replied.await.map_err(|_| stopped())? } else { Ok(()) }
    }
}

/// Lets SQLite fold its write-ahead log into the main file before the process ends.
impl Drop for Journal {
    fn drop(&mut self) {
        self.queue = None;
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

fn stopped() -> Error {
    Error::new("the journal's writer has stopped")
}

/// Requests that share a commit.
#[derive(Default)]
struct Pending {
    batch: Batch,
    replies: Vec<oneshot::Sender<Result<()>>>,
}

impl Pending {
    fn add(&mut self, Request { batch, reply }: Request) {
        self.batch.extend(batch);
        self.replies.extend(reply);
    }

    fn answer(self, result: &Result<()>) {
        for reply in self.replies {
            reply.send(result.clone()).ok();
        }
    }
}

fn write_disk(db: &Database, watermark: &Watermark, requests: &Receiver<Request>) -> Result<()> {
    while let Ok(first) = requests.recv() {
        let mut pending = Pending::default();
        [first].into_iter().chain(requests.try_iter()).for_each(|request| pending.add(request));
        let batch = &pending.batch;
        let result = db.commit(!batch.removed.is_empty(), |db| batch.write(db));
        if result.is_ok() && !batch.added.entries.is_empty() {
            watermark.raise(batch.added.reached);
        }
        pending.answer(&result);
    }
    Ok(())
}

/// After one failure it writes nothing more, since no one knows whether that put has landed.
fn write_bucket(
    (mut chain, db, writer): (Chain, &Database, &Writer),
    requests: &Receiver<Request>,
    failure: &OnceLock<Error>,
    runtime: &Handle,
) -> Result<()> {
    let mut is_used = false;
    loop {
        let mut pending = Pending::default();
        let mut due = Instant::now() + HEARTBEAT;
        let is_closed = loop {
            match requests.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(request) => {
                    let patience = if request.reply.is_some() { Duration::ZERO } else { GATHERING };
                    due = due.min(Instant::now() + patience);
                    is_used = true;
                    pending.add(request);
                }
                Err(ending) => break ending == RecvTimeoutError::Disconnected,
            }
        };
        if is_used
            && failure.get().is_none()
            && let Err(error) =
                runtime.block_on(chain.append(db, &pending.batch, (!is_closed).then_some(writer)))
        {
            failure.get_or_init(|| error);
        }
        let result = failure.get().cloned().map_or(Ok(()), Err);
        pending.answer(&result);
        if is_closed {
            return result;
        }
    }
}
