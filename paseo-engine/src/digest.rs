//! Hashes of several fields, for ids, keys and what a vote is bound to.

use serde::Serialize;
use sha2::{Digest as _, Sha256};

/// SHA-256 over fields that cannot run into each other.
pub(crate) struct Digest(Sha256);

impl Digest {
    /// `purpose` keeps hashes of the same fields for different uses apart.
    pub(crate) fn new(purpose: &str) -> Self {
        Self(Sha256::new()).bytes(purpose)
    }

    pub(crate) fn bytes(mut self, field: impl AsRef<[u8]>) -> Self {
        let field = field.as_ref();
        self.0.update((field.len() as u32).to_le_bytes());
        self.0.update(field);
        self
    }

    pub(crate) fn number(mut self, field: u32) -> Self {
        self.0.update(field.to_le_bytes());
        self
    }

    pub(crate) fn json(self, field: &impl Serialize) -> Self {
        let mut value = serde_json::to_value(field).expect("engine data serializes");
        // A host may turn on serde_json's `preserve_order`.
        value.sort_all_objects();
        self.bytes(value.to_string())
    }

    /// The first 128 bits.
    pub(crate) fn finish(self) -> [u8; 16] {
        let mut short = [0; 16];
        short.copy_from_slice(&self.0.finalize()[..16]);
        short
    }

    pub(crate) fn hex(self) -> String {
        hex::encode(self.finish())
    }
}
