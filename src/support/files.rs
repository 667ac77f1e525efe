//! Files that only their owner can read, and that are either whole or absent after a crash.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::{BufWriter, ErrorKind, Seek, Write};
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

    pub fn append(&mut self, bytes: &(impl AsRef<[u8]> + ?Sized)) -> Result<()> {
        self.writer.write_all(bytes.as_ref()).doing("write", &self.partial)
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

pub fn write_atomically(path: &Path, bytes: &(impl AsRef<[u8]> + ?Sized)) -> Result<()> {
    let mut file = AtomicFile::create(path)?;
    file.append(bytes)?;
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

/// Returns the files at any depth under a folder, which need not exist.
pub fn under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in if folder.is_dir() { entries(folder)? } else { Vec::new() } {
        files.extend(if entry.is_dir() { under(&entry)? } else { vec![entry] });
    }
    Ok(files)
}

/// Removes a file or a whole folder, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    let removed =
        if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) };
    removed
        .or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
        .doing("remove", path)
}

/// Whether a folder is on a file system that other machines may have mounted too.
#[cfg(target_os = "linux")]
pub fn is_on_network(folder: &Path) -> bool {
    const SHARED: [u32; 11] = [
        0x0000_6969, // NFS, and so EFS
        0x0000_517b, // SMB
        0xff53_4d42, // CIFS
        0xfe53_4d42, // SMB2
        0x6573_5546, // FUSE
        0x00c3_6400, // Ceph
        0x0bd0_0bd0, // Lustre
        0x0116_1970, // GFS2
        0x7461_636f, // OCFS2
        0x4750_4653, // GPFS
        0x5346_414f, // AFS
    ];
    rustix::fs::statfs(folder).is_ok_and(|it| SHARED.contains(&(it.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
pub fn is_on_network(folder: &Path) -> bool {
    const MNT_LOCAL: u64 = 0x1000;
    rustix::fs::statfs(folder).is_ok_and(|it| it.f_flags as u64 & MNT_LOCAL == 0)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
