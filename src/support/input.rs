//! Reads the files and pipes that people hand in.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, fcntl_setfl};

use super::limits;
use crate::error::{Error, IoContext, Result, Source};

/// How long to wait for a named pipe to get a writer. Once it has one, there is no limit.
const WRITER_TIMEOUT: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

/// The files of one command. Each is read once, so every cluster of a fleet gets the same content,
/// even from a pipe.
#[derive(Clone, Default)]
pub struct Inputs(Rc<RefCell<HashMap<FileId, Rc<[u8]>>>>);

/// The device and the inode, which are the same for every path to one file.
type FileId = (u64, u64);

impl Inputs {
    pub fn bytes(&self, path: &Path) -> Result<Rc<[u8]>> {
        let file = path.metadata().doing("read", path)?;
        Ok(match self.0.borrow_mut().entry((file.dev(), file.ino())) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => slot.insert(bytes(path)?.into()).clone(),
        })
    }

    pub fn read(&self, path: &Path) -> Result<Arc<Source>> {
        decode(path, &self.bytes(path)?)
    }
}

/// Reads a UTF-8 or UTF-16 file, and turns its line ends into `\n`.
pub fn read(path: &Path) -> Result<Arc<Source>> {
    decode(path, &bytes(path)?)
}

fn decode(path: &Path, bytes: &[u8]) -> Result<Arc<Source>> {
    let name = path.display().to_string();
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        return Err(
            Error::new(format!("{name} is not UTF-8 or UTF-16 text")).hint("save it as UTF-8")
        );
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Files that were joined each bring their own byte order mark.
    let text = text.replace("\n---\n\u{feff}", "\n---\n").replace("\n\u{feff}---", "\n---");
    Ok(Arc::new(Source { name, text, quotable: false }))
}

pub fn bytes(path: &Path) -> Result<Vec<u8>> {
    let most = limits::FILE.bytes;
    let bytes = read_up_to(path, most as u64 + 1).doing("read", path)?;
    if bytes.len() > most {
        let message = format!("{} is larger than {} MiB", path.display(), most >> 20);
        return Err(Error::new(message).hint("split the file"));
    }
    Ok(bytes)
}

fn read_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // A blocking open would wait for a pipe's writer without end.
    let file =
        File::from(rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    let timed_out = poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&WRITER_TIMEOUT))? == 0;
    let mut bytes = Vec::new();
    let mut reader = (&file).take(limit);
    match reader.read_to_end(&mut bytes) {
        Ok(0) if timed_out => return Err(io::Error::other("it is a pipe that nothing writes to")),
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
            fcntl_setfl(&file, OFlags::empty())?;
            reader.read_to_end(&mut bytes)?
        }
        read => read?,
    };
    Ok(bytes)
}
