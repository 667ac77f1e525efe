//! Reads what people hand in: files in any usual encoding, and pipes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use crate::error::{Error, IoContext, Result, Source};
use crate::limits;

/// How long a named pipe may go without a writer. One that has a writer may take its time.
const PIPE_PATIENCE: Duration = Duration::from_secs(5);

impl Source {
    pub fn unquotable(name: &str, text: &str) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), text: text.to_owned(), quotable: false })
    }
}

/// A text file in any of the encodings that editors and PowerShell save, with `\n` for line ends.
pub fn read(path: &Path, quotable: bool) -> Result<Arc<Source>> {
    let name = path.display().to_string();
    let text = decode(&bytes(path)?).ok_or_else(|| {
        Error::new(format!("{name} is not UTF-8 or UTF-16 text")).hint("save it as UTF-8")
    })?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Files that were joined each bring their own byte order mark.
    let text = text.replace("\n---\n\u{feff}", "\n---\n").replace("\n\u{feff}---", "\n---");
    Ok(Arc::new(Source { name, text, quotable }))
}

fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let units: Vec<_> = pairs.iter().map(|pair| unit(*pair)).collect();
        String::from_utf16(&units).ok().filter(|_| odd.is_empty())
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    };
    text.filter(|text| !text.contains('\0'))
}

pub fn bytes(path: &Path) -> Result<Vec<u8>> {
    // A second read of `<(sops -d vars.yaml)`, as for a fleet's next cluster, would find it empty.
    static DRAINED: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());

    if !path.metadata().doing("read", path)?.file_type().is_fifo() {
        return read_limited(File::open(path), path);
    }
    let mut drained = DRAINED.lock().unwrap_or_else(PoisonError::into_inner);
    if !drained.contains_key(path) {
        drained.insert(path.to_owned(), read_limited(open_pipe(path), path)?);
    }
    Ok(drained[path].clone())
}

fn open_pipe(path: &Path) -> io::Result<File> {
    let (path, (opened, outcome)) = (path.to_owned(), mpsc::channel());
    std::thread::Builder::new().spawn(move || opened.send(File::open(path)))?;
    outcome
        .recv_timeout(PIPE_PATIENCE)
        .unwrap_or_else(|_| Err(io::Error::other("it is a pipe that nothing writes to")))
}

fn read_limited(file: io::Result<File>, path: &Path) -> Result<Vec<u8>> {
    let (most, mut bytes) = (limits::FILE.bytes, Vec::new());
    file.and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes)).doing("read", path)?;
    if bytes.len() > most {
        let message = format!("{} is larger than {} MiB", path.display(), most >> 20);
        return Err(Error::new(message).hint("split the file"));
    }
    Ok(bytes)
}
