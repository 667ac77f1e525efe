//! Reads a bucket's pieces, checks that they are all there and unchanged, and keeps their rows.

use super::chain::{Chain, Tip};
use super::piece::{self, Head, Piece};
use super::working_copy;
use crate::clients::aws::{Bucket, Listed};
use crate::clients::k8s;
use crate::engine::journal::StateDir;
use crate::engine::journal::rows::Rows;
use crate::error::{Error, Result};

/// How often a writer may replace the pieces while they are being read.
const ATTEMPTS: usize = 4;

impl Chain {
    /// Brings the working copy up to date. If it is, that takes one request.
    pub async fn pull(bucket: &Bucket, state: &StateDir) -> Result<Self> {
        // This is read first, so that a run on this machine cannot make the bucket look behind.
        let known = working_copy::tip(&state.journal());
        let mut chain = Self { bucket: bucket.clone(), tip: known.clone() };
        let mut listed = chain.list().await?;
        if !known.pieces.is_empty() && listed.ends_with(&known.pieces) {
            return Ok(chain);
        }
        let mut attempts = 1..ATTEMPTS;
        let (tip, rows) = loop {
            match chain.download(&listed).await {
                Ok(found) => break found,
                Err(error) => {
                    let earlier = std::mem::replace(&mut listed, chain.list().await?);
                    if earlier == listed || attempts.next().is_none() {
                        return Err(error);
                    }
                }
            }
        };
        if known.head.number > 0 && !tip.follows(&known) {
            let (url, copy) = (&bucket.url, state.path().display());
            return Err(Error::new(format!(
                "the state in {url} cannot be used: it lacks {}, which this machine has seen there",
                piece::name(known.head.number)
            ))
            .hint(format!(
                "put that object back, or keep this machine's copy with `migrate move-state {copy} \
                 s3://BUCKET/NEW-PREFIX`; if the bucket is right, delete {copy}"
            )));
        }
        chain.tip = tip;
        if chain.tip.head.number > 0 {
            working_copy::replace(state, &chain.tip, rows)?;
        }
        Ok(chain)
    }

    async fn download(&self, listed: &[Listed]) -> Result<(Tip, Rows)> {
        let Some(number) = listed.last().and_then(|newest| piece::number(&newest.name)) else {
            let head = Head { state: uuid::Uuid::new_v4().to_string(), ..Head::default() };
            return Ok((Tip { head, ..Tip::default() }, Rows::default()));
        };
        let (newest, digest) = self.read(number).await?;
        let head = newest.head.clone();
        let earlier = k8s::each(head.base..number, |number| self.read(number)).await;
        let mut rows = Rows::default();
        let mut previous = None;
        for piece in earlier.into_iter().chain([Ok((newest, digest.clone()))]) {
            let (piece, digest) = piece?;
            if previous.replace(digest).is_some_and(|previous| previous != piece.head.previous) {
                return Err(self
                    .damaged(piece.head.number - 1, "is not the one that the next piece follows"));
            }
            rows.extend(piece.rows);
        }
        let pieces =
            listed.iter().filter(|it| it.name >= piece::name(head.base)).cloned().collect();
        Ok((Tip { head, digest, reached: rows.reached, pieces }, rows))
    }

    async fn read(&self, number: u64) -> Result<(Piece, String)> {
        let bytes = self.bucket.get(&piece::name(number)).await?;
        let bytes = bytes.ok_or_else(|| self.damaged(number, "is missing"))?;
        let (piece, digest) = Piece::decode(&bytes).map_err(|fault| self.damaged(number, fault))?;
        if piece.head.number != number {
            return Err(self.damaged(number, "is a copy of another piece"));
        }
        Ok((piece, digest))
    }
}

impl Tip {
    /// Whether this is `known`, or has grown from it as far as can be told.
    fn follows(&self, known: &Self) -> bool {
        let is_later = self.head.number > known.head.number && self.reached >= known.reached;
        self.head.state == known.head.state && (is_later || self.digest == known.digest)
    }
}
