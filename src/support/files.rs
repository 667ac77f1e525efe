//! Files that only their owner can read, and that are either whole or absent after a crash.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::{BufWriter, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};

pub fn create_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).doing("create", path)
}

/// Opens a file for reading and writing, creating it if need be.
pub fn open_private(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false).mode(0o600);
    options.open(path).doing("open", path)
}

/// A file that takes its name only once it is complete and on disk.
pub struct AtomicFile {
    path: PathBuf,
    /// A fixed name, so that the next attempt overwrites what a crash left.
    partial: PathBuf,
    writer: BufWriter<File>,
}

impl AtomicFile {
    pub fn create(path: &Path) -> Result<Self> {
        create_private_dir(folder_of(path))?;
        let partial = path.with_added_extension("partial");
        let mut file = Self {
            path: path.to_owned(),
            writer: BufWriter::new(open_private(&partial)?),
            partial,
        };
        file.clear()?;
        Ok(file)
    }

    /// Returns the path that the file has until it is committed, for a library that writes by name.
    pub fn draft(&self) -> &Path {
        &self.partial
    }

    pub fn clear(&mut self) -> Result<()> {
        self.writer
            .rewind()
            .and_then(|()| self.writer.get_ref().set_len(0))
            .doing("write", &self.partial)
    }

    pub fn append(&mut self, text: &str) -> Result<()> {
        self.writer.write_all(text.as_bytes()).doing("write", &self.partial)
    }

    pub fn commit(mut self) -> Result<()> {
        self.writer
            .flush()
            .and_then(|()| self.writer.get_ref().sync_all())
            .doing("write", &self.partial)?;
        std::fs::rename(&self.partial, &self.path).doing("write", &self.path)?;
        let folder = folder_of(&self.path);
        File::open(folder).and_then(|folder| folder.sync_all()).doing("write", folder)
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        std::fs::remove_file(&self.partial).ok();
    }
}

pub fn write_atomically(path: &Path, text: &str) -> Result<()> {
    let mut file = AtomicFile::create(path)?;
    file.append(text)?;
    file.commit()
}

/// Atomically writes a file that others may read, such as one that people commit to Git.
pub fn write_shared(path: &Path, text: &str) -> Result<()> {
    let mut builder = tempfile::Builder::new();
    let draft = builder.permissions(Permissions::from_mode(0o666)).tempfile_in(folder_of(path));
    let mut draft = draft.doing("write", path)?;
    draft.write_all(text.as_bytes()).doing("write", path)?;
    draft.persist(path).map(drop).map_err(|failure| failure.error).doing("write", path)
}

/// Returns a folder's entries, sorted.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = std::fs::read_dir(folder).doing("read", folder)?;
    let paths = listing.map(|entry| entry.map(|entry| entry.path()).doing("read", folder));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
