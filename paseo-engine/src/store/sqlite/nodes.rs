//! Which nodes live, told by file locks.
//!
//! A node keeps one file locked. The system drops the lock when the process dies, and programs that it started do not
//! inherit the file, so being alive costs no writes and death shows at once.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::Connection;

use super::file::{create_file, create_folder};
use super::read;
use crate::id::NodeId;
use crate::store::Change;
use crate::store::changes::Changes;

/// A locked file. Its name is random, so that a restored or recreated database never takes it for another node's.
pub(super) struct Lock {
    pub(super) name: i64,
    path: PathBuf,
    _file: File,
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A file that stays behind is unlocked, which means the same.
        let _ = fs::remove_file(&self.path);
    }
}

/// The nodes of one handle, and what it last saw of the others.
pub(super) struct Nodes {
    folder: PathBuf,
    own: BTreeMap<NodeId, Lock>,
    /// The other handles' living nodes, with the names of their locks.
    others: BTreeMap<NodeId, i64>,
    data_version: Option<i64>,
    pub(super) changes: Arc<Changes>,
}

impl Nodes {
    pub(super) fn new(database: &Path, changes: Arc<Changes>) -> Self {
        let mut folder = database.as_os_str().to_owned();
        folder.push("-nodes");
        Self { folder: folder.into(), own: BTreeMap::new(), others: BTreeMap::new(), data_version: None, changes }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.own.is_empty()
    }

    fn path(&self, name: i64) -> PathBuf {
        self.folder.join(format!("{name:016x}"))
    }

    pub(super) fn new_lock(&self) -> io::Result<Lock> {
        create_folder(&self.folder)?;
        let name = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?.cast_signed();
        let path = self.path(name);
        let file = create_file(&path)?;
        file.try_lock()?;
        Ok(Lock { name, path, _file: file })
    }

    pub(super) fn add(&mut self, node: NodeId, lock: Lock) {
        self.own.insert(node, lock);
        self.changes.add(node);
    }

    pub(super) fn remove(&mut self, node: NodeId) {
        self.own.remove(&node);
        self.changes.remove(node);
    }

    /// In doubt, as when this process is out of descriptors, a node lives: its runs are never taken on a guess.
    fn is_locked(&self, name: i64) -> bool {
        match File::open(self.path(name)) {
            // Shared, so that two processes which look at once do not take each other for the node.
            Ok(file) => file.try_lock_shared().is_err(),
            Err(error) => error.kind() != ErrorKind::NotFound,
        }
    }

    /// Strikes the dead from the table of nodes, which is what fences them.
    pub(super) fn bury(&self, db: &Connection) -> rusqlite::Result<()> {
        for (node, name) in read::nodes(db)? {
            if !self.own.contains_key(&node) && !self.is_locked(name) {
                db.execute("DELETE FROM nodes WHERE id = ?", [node.0])?;
                let _ = fs::remove_file(self.path(name));
            }
        }
        Ok(())
    }

    /// Reports what other handles have done since the last look, and says whether they wrote.
    pub(super) fn look(&mut self, db: &Connection) -> rusqlite::Result<bool> {
        let version = Some(db.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?);
        let written = version != self.data_version;
        let mut others = if written { read::nodes(db)? } else { self.others.clone() };
        if written {
            let struck: Vec<NodeId> = self.own.keys().copied().filter(|node| others.remove(node).is_none()).collect();
            struck.into_iter().for_each(|node| self.remove(node));
            self.changes.report(Change::Written, None);
        }
        others.retain(|_, name| self.is_locked(*name));

        let is_gone = |node: &NodeId| !others.contains_key(node) && !self.own.contains_key(node);
        if self.others.keys().any(is_gone) || written && read::holders(db)?.iter().any(is_gone) {
            self.changes.report(Change::Orphans, None);
        }
        self.others = others;
        self.data_version = version;
        Ok(written)
    }
}
