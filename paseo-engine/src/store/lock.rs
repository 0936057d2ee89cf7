//! Files whose locks show that a process on this machine still lives.
//!
//! The system drops a lock when its process dies, and programs that the process started do not inherit the file. So
//! being alive costs no writes, and death shows at once.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// A folder of locks.
pub(super) struct Locks(PathBuf);

/// A locked file, which is deleted when this is dropped.
pub(super) struct Lock {
    name: i64,
    path: Option<PathBuf>,
    _file: File,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Probe {
    /// Also the answer in doubt, as when this process is out of descriptors: runs are never taken on a guess.
    Held,
    Released,
    Missing,
}

impl Locks {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    fn path(&self, name: i64) -> PathBuf {
        self.0.join(format!("paseo-node-{name:016x}"))
    }

    /// Its name is random, so that no other machine or copy of the database takes it for another node's.
    pub(super) fn create(&self) -> io::Result<Lock> {
        create_private_folder(&self.0)?;
        let name = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?.cast_signed();
        let path = self.path(name);
        let file = create_private_file(&path)?;
        file.try_lock()?;
        Ok(Lock { name, path: Some(path), _file: file })
    }

    pub(super) fn probe(&self, name: i64) -> Probe {
        match File::open(self.path(name)) {
            // Shared, so that two processes which look at once do not take each other for the owner.
            Ok(file) if file.try_lock_shared().is_ok() => Probe::Released,
            Err(error) if error.kind() == ErrorKind::NotFound => Probe::Missing,
            _ => Probe::Held,
        }
    }

    /// Clears up after a dead process. A file that stays behind does no harm.
    pub(super) fn remove(&self, name: i64) {
        let _ = fs::remove_file(self.path(name));
    }
}

impl Lock {
    pub(super) fn name(&self) -> i64 {
        self.name
    }

    /// Unlocks the file and leaves it there, as dying does.
    #[cfg(feature = "postgres")]
    pub(super) fn abandon(mut self) {
        // Closing would not be enough while a child, between fork and exec, has a copy of the descriptor.
        let _ = self._file.unlock();
        self.path = None;
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = fs::remove_file(path);
        }
    }
}

/// Creates a file that only this user can open.
pub(super) fn create_private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

/// Creates the missing folders of `path`, for this user only.
pub(super) fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
