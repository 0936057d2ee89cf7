//! Reading the files that arguments name.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

const LARGEST_MIB: u64 = 32;

/// The text of a file, or of standard input for `-`, without a byte-order mark.
pub(crate) fn read(path: &Path) -> Result<String> {
    let name = path.display();
    let cannot_read = || format!("cannot read {name}");
    let source: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).with_context(cannot_read)?) };
    let mut bytes = Vec::new();
    source.take((LARGEST_MIB << 20) + 1).read_to_end(&mut bytes).with_context(cannot_read)?;
    ensure!(bytes.len() as u64 <= LARGEST_MIB << 20, "{name} is larger than {LARGEST_MIB} MiB");
    let text = String::from_utf8(bytes).ok().with_context(|| format!("{name} is not UTF-8 text: save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The words of a command line as one text, or standard input for `-`.
pub(crate) fn words(words: &[String]) -> Result<String> {
    if words == ["-"] { read("-".as_ref()) } else { Ok(words.join(" ")) }
}

/// The JSON document in a file.
pub(crate) fn json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read(path)?).with_context(|| format!("{} is not the JSON that is needed", path.display()))
}

/// The document in a file that people write by hand. JSON is read as JSON, since YAML refuses some of its escapes.
pub(crate) fn json_or_yaml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read(path)?;
    let parse = || -> Result<T> {
        let document = match serde_json::from_str(&text) {
            Ok(json) => json,
            Err(_) => {
                let mut yaml = yaml(&text)?;
                yaml.apply_merge()?;
                serde_json::to_value(yaml)?
            }
        };
        Ok(serde_json::from_value(document)?)
    };
    parse().with_context(|| format!("{} is not the JSON or YAML that is needed", path.display()))
}

/// A YAML document. The parser's own words for a tab do not mention it.
pub(crate) fn yaml(text: &str) -> Result<serde_yaml::Value> {
    serde_yaml::from_str(text).map_err(|error: serde_yaml::Error| {
        let number = error.location().map_or(0, |location| location.line());
        match text.lines().nth(number.saturating_sub(1)) {
            Some(line) if line.trim_start_matches(' ').starts_with('\t') => {
                anyhow!("line {number} is indented with a tab, and YAML takes only spaces")
            }
            _ => error.into(),
        }
    })
}

/// An argument such as `90s` or `1h30m`. A bare number is seconds, as for `sleep`.
pub(crate) fn duration(text: &str) -> Result<std::time::Duration, &'static str> {
    let text = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_owned() };
    let parse = || text.parse::<jiff::Span>()?.to_duration(jiff::SpanRelativeTo::days_are_24_hours())?.try_into();
    parse().map_err(|_: jiff::Error| "give a duration such as 30s, 2m or 1h")
}
