//! A bucket's pieces as they were last seen, and how one is added.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::piece::{self, Head, Piece, Writer};
use super::working_copy;
use crate::clients::aws::{Bucket, Listed};
use crate::engine::journal::Seq;
use crate::engine::journal::database::Database;
use crate::engine::journal::rows::{Batch, Rows};
use crate::error::{Error, ErrorKind, Result};
use crate::support::text::duration;

/// A writer puts a piece at least this often, so that others can tell that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(20);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// At this length the chain starts again with a whole journal, so that one request can list it.
const MAX_PIECES: usize = 128;
/// The object with which a new bucket is tested.
const TRIAL: &str = "conditional-put-test";

#[derive(Clone)]
pub struct Chain {
    pub(super) bucket: Bucket,
    pub(super) tip: Tip,
}

/// All that is known of the pieces without their rows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Tip {
    /// The newest piece's. Its number is zero in an empty bucket.
    pub head: Head,
    pub digest: String,
    pub reached: Seq,
    /// The pieces from the base on.
    pub pieces: Vec<Listed>,
}

impl Chain {
    pub fn state_id(&self) -> &str {
        &self.tip.head.state
    }

    pub fn reached(&self) -> Seq {
        self.tip.reached
    }

    pub fn moved_to(&self) -> Option<&str> {
        self.tip.head.moved_to.as_deref()
    }

    /// Returns the command that is writing, and how long its silence would take to mean its death.
    pub fn writer(&self) -> Option<(&Writer, Duration)> {
        let silence = Timestamp::now().duration_since(self.tip.pieces.last()?.modified);
        let left = LONGEST_SILENCE.checked_sub(silence.try_into().unwrap_or_default())?;
        Some((self.tip.head.writer.as_ref()?, left))
    }

    /// Fails if a new piece would stop another command. Its lock or its Lease knows better than
    /// its silence whether it is alive, so this is only for one that shares neither with `own`.
    pub fn check_free_for(&self, own: &Writer) -> Result<()> {
        let is_apart = |(other, _): &(&Writer, _)| {
            other.lock != own.lock && (own.lease.is_none() || other.lease != own.lease)
        };
        let Some((other, left)) = self.writer().filter(is_apart) else { return Ok(()) };
        let left = duration(left + Duration::from_secs(1));
        Err(Error::new(format!("{} is being written by {}", self.bucket.url, other.who))
            .hint(format!(
                "wait for that to end; if it has died, the state is free again in {left}"
            ))
            .with_kind(ErrorKind::Locked))
    }

    /// Puts `batch` in the bucket, and then in the working copy. With no `writer` it is a command's
    /// last, and leaves the journal in one piece.
    pub(in crate::engine::journal) async fn append(
        &mut self,
        db: &Database,
        batch: &Batch,
        writer: Option<&Writer>,
    ) -> Result<()> {
        let is_whole = writer.is_none()
            || !batch.removed.is_empty()
            || !(1..MAX_PIECES).contains(&self.tip.pieces.len());
        // A whole piece is made from the working copy, and replaces all that the bucket has.
        let own = working_copy::tip_of(db)?;
        if own.head.number > self.tip.head.number {
            return Err(self.overtaken());
        } else if own.digest != self.tip.digest {
            return Err(Error::new(format!(
                "the working copy {} has been changed during this command",
                db.path.display()
            ))
            .hint("run the same command again"));
        }
        let rows = if is_whole { db.sql(Rows::read)?.after(batch) } else { batch.added.clone() };
        let head = Head { writer: writer.cloned(), ..self.next_head(is_whole) };
        let replaced = self.put(&Piece { head, rows }).await?;
        working_copy::advance(db, &self.tip, batch)?;
        match self.bucket.delete(replaced.iter().map(String::as_str)).await {
            // They do no harm, unless they hold what is meant to be gone.
            Err(cause) if batch.removed.is_empty() => tracing::info!("{cause}"),
            deleted => deleted?,
        }
        Ok(())
    }

    /// Makes `rows` the whole journal of the state `id`, and notes where that has gone, if it has.
    pub(in crate::engine::journal) async fn replace(
        &mut self,
        (id, rows): (&str, Rows),
        moved_to: Option<String>,
    ) -> Result<()> {
        let head = Head { state: id.to_owned(), moved_to, ..self.next_head(true) };
        let replaced = self.put(&Piece { head, rows }).await?;
        self.bucket.delete(replaced.iter().map(String::as_str)).await
    }

    fn next_head(&self, is_whole: bool) -> Head {
        let Tip { head, digest, .. } = &self.tip;
        let number = head.number + 1;
        let base = if is_whole { number } else { head.base };
        Head {
            state: head.state.clone(),
            number,
            base,
            previous: digest.clone(),
            ..Head::default()
        }
    }

    /// Returns the names of the pieces that are no longer needed.
    async fn put(&mut self, new: &Piece) -> Result<Vec<String>> {
        let Head { number, base, .. } = new.head;
        if number == 1 {
            self.check_conditional_puts().await?;
        }
        let (bytes, digest) = new.encode()?;
        if !self.bucket.create(&piece::name(number), &bytes).await? {
            return Err(self.overtaken());
        }
        // A number is free again once its piece has been replaced, so the put alone proves too little.
        let mut replaced = self.list().await?;
        if replaced.last().is_some_and(|newest| newest.name > piece::name(number)) {
            return Err(self.overtaken());
        }
        let pieces = replaced.split_off(replaced.partition_point(|it| it.name < piece::name(base)));
        for needed in base..=number {
            let find = |pieces: &[Listed]| {
                let at = pieces.binary_search_by(|it| it.name.cmp(&piece::name(needed))).ok()?;
                Some(pieces[at].etag.clone())
            };
            match (find(&pieces), find(&self.tip.pieces)) {
                (None, _) => return Err(self.damaged(needed, "is missing")),
                (now, then @ Some(_)) if now != then => {
                    return Err(self.damaged(needed, "has been changed"));
                }
                _ => {}
            }
        }
        let reached = self.tip.reached.max(new.rows.reached);
        self.tip = Tip { head: new.head.clone(), digest, reached, pieces };
        Ok(replaced.into_iter().map(|it| it.name).collect())
    }

    pub(super) async fn list(&self) -> Result<Vec<Listed>> {
        let mut pieces = self.bucket.list(piece::FOLDER).await?;
        pieces.retain(|it| piece::number(&it.name).is_some());
        Ok(pieces)
    }

    /// Some servers take the condition for a comment, and would let two writers both succeed.
    async fn check_conditional_puts(&self) -> Result<()> {
        let put = || self.bucket.put_if_absent(TRIAL, b"This tests conditional puts.\n");
        if put().await? && put().await? {
            return Err(Error::new(format!(
                "the server of {} ignores If-None-Match, so it cannot keep two runs apart",
                self.bucket.url
            ))
            .hint("use S3 itself, or a server that has conditional writes"));
        }
        Ok(())
    }

    fn overtaken(&self) -> Error {
        Error::new(format!(
            "another command has written to {} since this one read it",
            self.bucket.url
        ))
        .hint("run the same command again to see where things stand")
        .with_kind(ErrorKind::Locked)
    }

    pub(super) fn damaged(&self, number: u64, fault: &str) -> Error {
        let url = &self.bucket.url;
        Error::new(format!("the state in {url} cannot be used: {} {fault}", piece::name(number)))
            .hint(
                "put that object back, as from the bucket's versions; or `migrate move-state` the \
             working copy of the machine that ran last, under STATE-DIR/s3, to a new prefix",
            )
    }
}
