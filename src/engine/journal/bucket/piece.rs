//! One piece of a journal in a bucket. This is a stored format.
//!
//! ```text
//! eks-migrate state v1 sha256=DIGEST OF THE REST
//! GZIP({"head": {...}, "rows": {...}})
//! ```

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::engine::journal::rows::Rows;
use crate::error::{Error, Result};

pub const FOLDER: &str = "journal";
const ANY_VERSION: &str = "eks-migrate state v";
const FIRST_LINE: &str = "eks-migrate state v1 sha256=";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    /// Names the state, wherever it is moved.
    pub state: String,
    pub number: u64,
    /// The newest piece that holds the whole journal. Each later one adds to the one before it.
    pub base: u64,
    /// The digest of the piece before it.
    pub previous: String,
    /// A command's last piece has none.
    pub writer: Option<Writer>,
    pub moved_to: Option<String>,
}

/// The command that is adding pieces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Writer {
    pub who: String,
    pub plan: String,
    /// The cluster and the Lease that it holds, if any.
    pub lease: Option<String>,
    /// The identity of its working copy's lock.
    pub lock: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub head: Head,
    pub rows: Rows,
}

pub fn name(number: u64) -> String {
    format!("{FOLDER}/{number:012}")
}

/// Returns `None` for an object that someone else has put among the pieces.
pub fn number(object: &str) -> Option<u64> {
    object.rsplit('/').next()?.parse().ok().filter(|number| name(*number) == object)
}

impl Piece {
    /// Returns its bytes and its digest.
    pub fn encode(&self) -> Result<(Vec<u8>, String)> {
        let pack = || {
            let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
            packer.write_all(&serde_json::to_vec(self)?)?;
            packer.finish()
        };
        let body =
            pack().map_err(|cause| Error::new(format!("cannot pack the journal: {cause}")))?;
        let digest = hex::encode(Sha256::digest(&body));
        Ok(([format!("{FIRST_LINE}{digest}\n").into_bytes(), body].concat(), digest))
    }

    /// Returns the piece and its digest, or what is wrong with it.
    pub fn decode(bytes: &[u8]) -> Result<(Self, String), &'static str> {
        const ALTERED: &str = "is not as it was written";
        let end = bytes.iter().position(|byte| *byte == b'\n').ok_or(ALTERED)?;
        let (line, body) = (String::from_utf8_lossy(&bytes[..end]), &bytes[end + 1..]);
        let digest = hex::encode(Sha256::digest(body));
        if line != format!("{FIRST_LINE}{digest}") {
            let is_newer = line.starts_with(ANY_VERSION) && !line.starts_with(FIRST_LINE);
            return Err(if is_newer {
                "was written by a later version of migrate"
            } else {
                ALTERED
            });
        }
        let mut json = Vec::new();
        GzDecoder::new(body).read_to_end(&mut json).map_err(|_| ALTERED)?;
        Ok((serde_json::from_slice(&json).map_err(|_| ALTERED)?, digest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::journal::rows::Batch;

    #[test]
    fn its_fields_keep_their_stored_names() {
        let stored = serde_json::json!({
            "head": {
                "state": "s", "number": 2, "base": 1, "previous": "p", "movedTo": "m",
                "writer": {"who": "w", "plan": "p", "lease": "l", "lock": "k"},
            },
            "rows": {
                "runs": [{"id": 1, "uid": "u", "plan": "p", "cluster": "c", "started": "s", "checksum": -1}],
                "entries": [{"seq": 3, "run": 1, "at": "a", "record": "r", "checksum": 4}],
                "reached": 5,
            },
        });
        assert_eq!(serde_json::json!(Piece::deserialize(&stored).unwrap()), stored);
    }

    #[test]
    fn a_piece_reads_back_whole_or_not_at_all() {
        let rows = Batch::of_entry(7, 1, jiff::Timestamp::UNIX_EPOCH, "a\n\"b\"".into()).added;
        let piece = Piece { head: Head { number: 3, ..Head::default() }, rows };
        let (bytes, digest) = piece.encode().unwrap();
        assert_eq!(Piece::decode(&bytes).unwrap(), (piece, digest));
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert!(
                Piece::decode(&flipped).is_err() && Piece::decode(&bytes[..at]).is_err(),
                "{at}"
            );
        }
        assert_eq!(
            [name(3), "journal/3".into(), name(3) + ".bak"].map(|it| number(&it)),
            [Some(3), None, None]
        );
    }
}
