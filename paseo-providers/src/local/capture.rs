//! Keeping what a process prints, in bounded memory.

use std::path::{Path, PathBuf};

use futures::StreamExt;
use paseo_engine::{Activity, Execution, ExecutionId, Failure};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use super::process::Pipe;
use super::{Local, cannot};

/// How much of a stream is kept as text.
pub(super) const SHOWN: usize = 64 << 10;
/// The same, for a stream that will be parsed.
pub(super) const PARSED: usize = 4 << 20;
/// Where a file stops growing, so that a runaway loop cannot fill the disk.
const LARGEST_FILE: u64 = 1 << 30;

/// The end of a stream.
pub(super) struct Tail {
    bytes: Vec<u8>,
    keep: usize,
    total: u64,
}

impl Tail {
    pub(super) fn new(keep: usize) -> Self {
        Self { bytes: Vec::new(), keep, total: 0 }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > 2 * self.keep {
            self.bytes.drain(..self.bytes.len() - self.keep);
        }
    }

    fn is_cut(&self) -> bool {
        self.total > self.keep as u64
    }

    pub(super) fn text(&self) -> String {
        let mut kept = &self.bytes[self.bytes.len().saturating_sub(self.keep)..];
        // The cut may have fallen inside a character.
        while self.is_cut()
            && let [0x80..0xc0, rest @ ..] = kept
        {
            kept = rest;
        }
        String::from_utf8_lossy(kept).into_owned()
    }
}

/// Where in the state folder an execution's own files go.
pub(super) fn folder_of(execution: ExecutionId) -> String {
    format!("executions/{execution}")
}

/// One stream of a command or agent.
pub(super) struct Captured {
    /// All of it, or its end under a line that says so.
    pub(super) text: String,
    /// The file with the whole, if `text` is only the end.
    pub(super) file: Option<PathBuf>,
}

/// Reads `pipe` to its end, showing it as activity. Past `keep` bytes, the whole goes to a file.
pub(super) async fn capture(
    local: &Local,
    execution: &Execution,
    name: &str,
    mut pipe: Pipe,
    keep: usize,
) -> Result<Captured, Failure> {
    let mut tail = Tail::new(keep);
    let mut spill: Option<(File, PathBuf)> = None;
    let mut unshown = Vec::new();
    while let Some(Ok(bytes)) = pipe.next().await {
        unshown.extend_from_slice(&bytes);
        execution.activity(Activity::Text(take_whole_characters(&mut unshown)));
        if spill.is_none() && tail.total + bytes.len() as u64 > keep as u64 {
            let path = local.folder(&folder_of(execution.id()))?.join(name);
            let mut file = File::create(&path).await.map_err(cannot("write", &path))?;
            file.write_all(&tail.bytes).await.map_err(cannot("write", &path))?;
            spill = Some((file, path));
        }
        if let Some((file, path)) = &mut spill {
            let room = LARGEST_FILE.saturating_sub(tail.total).min(bytes.len() as u64);
            file.write_all(&bytes[..room as usize]).await.map_err(cannot("write", path))?;
        }
        tail.push(&bytes);
    }
    let Some((mut file, path)) = spill else { return Ok(Captured { text: tail.text(), file: None }) };
    file.flush().await.map_err(cannot("write", &path))?;
    Ok(Captured { text: format!("{}\n{}", cut_notice(tail.total, &path), tail.text()), file: Some(path) })
}

fn cut_notice(total: u64, path: &Path) -> String {
    let held = if total > LARGEST_FILE { "the first 1 GiB" } else { "the whole" };
    format!("[truncated: this is the end of {total} bytes; {held} is in {}]", path.display())
}

/// Leaves behind a character that a read has cut in two.
fn take_whole_characters(bytes: &mut Vec<u8>) -> String {
    let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    let rest = bytes.split_off(bytes.len() - unfinished);
    String::from_utf8_lossy(&std::mem::replace(bytes, rest)).into_owned()
}

/// `what` happened, followed by the last of what the process said.
pub(super) fn with_stderr(what: String, stderr: &str) -> String {
    const QUOTED: usize = 2000;
    let stderr = stderr.trim();
    match stderr.ceil_char_boundary(stderr.len().saturating_sub(QUOTED)) {
        _ if stderr.is_empty() => what,
        0 => format!("{what}: {stderr}"),
        start => format!("{what}: …{}", &stderr[start..]),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn however_text_arrives_no_character_is_broken(text in "\\PC{0,200}", keep in 1_usize..100, read in 1_usize..9) {
            let (mut tail, mut unshown, mut shown) = (Tail::new(keep), Vec::new(), String::new());
            for bytes in text.as_bytes().chunks(read) {
                tail.push(bytes);
                unshown.extend_from_slice(bytes);
                shown += &take_whole_characters(&mut unshown);
            }
            prop_assert_eq!(tail.text(), &text[text.ceil_char_boundary(text.len().saturating_sub(keep))..]);
            prop_assert_eq!(shown, text);
        }
    }
}
