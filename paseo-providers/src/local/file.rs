//! The files that prompts take in.

use std::path::Path;

use paseo_engine::Failure;
use tokio::io::AsyncReadExt;

use super::cannot;

const LARGEST: u64 = 1 << 20;

pub(super) async fn read(project: &Path, written: &str) -> Result<String, Failure> {
    let written = Path::new(written);
    let refused = |why: &str| Err(Failure::could_not_run(format!("cannot read {}: {why}", written.display())));
    let path = project.join(written).canonicalize().map_err(cannot("read", written))?;
    // An agent may have put a link in the file's place.
    if written.is_relative() && !path.starts_with(project.canonicalize().map_err(cannot("read", project))?) {
        return refused("it leads out of the project; write an absolute path if that is meant");
    }
    if !path.is_file() {
        return refused("it is not a file");
    }
    let mut bytes = Vec::new();
    let file = tokio::fs::File::open(&path).await.map_err(cannot("read", written))?;
    file.take(LARGEST + 1).read_to_end(&mut bytes).await.map_err(cannot("read", written))?;
    if bytes.len() as u64 > LARGEST {
        return refused("it is larger than 1 MiB");
    }
    match std::str::from_utf8(&bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(_) => refused("it is not UTF-8 text"),
    }
}
