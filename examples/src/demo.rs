//! The demo agent's rules: sort a question by its wording, and answer it with the lines that share its rarer words.

use std::fmt::Write;
use std::path::Path;

const LABEL: &str = "[Demo agent: a text search, not a model. Start the message with agent=codex or agent=claude.]";

/// Bounds that keep the search quick in a large repository. Shallow files are read first.
const MOST_FILES: usize = 20_000;
const MOST_BYTES: usize = 32 << 20;
const LARGEST_FILE: u64 = 256 << 10;
const MOST_WORDS: usize = 16;
const LONGEST_LINE: usize = 240;
const LINES_SHOWN: usize = 3;

const FILLER: &str = "about and are can could defined does find for from get has have here how into its please \
                      project run should that the there this use what when where which who why with would you";
const BUILD_FILES: &[&str] = &["makefile", "justfile", "package.json", "pyproject.toml", "taskfile.yml"];

pub(crate) struct Question {
    text: String,
    words: Vec<String>,
}

/// A line that has some of the question's words.
struct Hit {
    place: String,
    text: String,
    has: Vec<bool>,
    /// Which words are in the heading above it.
    under: Vec<bool>,
    weight: f64,
}

impl Question {
    pub(crate) fn new(text: &str) -> Self {
        let text = text.trim().to_lowercase();
        let mut words: Vec<_> = text
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| word.chars().count() > 2 && !FILLER.split(' ').any(|filler| filler == *word))
            .map(|word| stem(word).to_owned())
            .take(MOST_WORDS)
            .collect();
        words.sort();
        words.dedup();
        Self { text, words }
    }

    pub(crate) fn kind(&self) -> &'static str {
        if self.is_how_to() { "how-to" } else { "code" }
    }

    fn is_how_to(&self) -> bool {
        ["how do ", "how to ", "how can ", "how should ", "command"].iter().any(|phrase| self.text.contains(phrase))
    }

    /// The best lines of the files under `dir`, leaving out those that are hidden or that git ignores.
    pub(crate) fn answer(&self, dir: &Path) -> String {
        let walk = ignore::WalkBuilder::new(dir).require_git(false).max_filesize(Some(LARGEST_FILE)).build();
        let files = walk.flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let mut files: Vec<_> = files.take(MOST_FILES).map(|entry| (entry.depth(), entry.into_path())).collect();
        files.sort();

        let (mut hits, mut bytes) = (Vec::new(), 0);
        for (depth, path) in files {
            let Ok(text) = std::fs::read_to_string(&path) else { continue };
            self.search(&path.strip_prefix(dir).unwrap_or(&path).to_string_lossy(), depth, &text, &mut hits);
            bytes += text.len();
            if bytes > MOST_BYTES {
                break;
            }
        }
        if hits.is_empty() {
            return format!("{LABEL}\n\nNo file of this project has the words of that question.");
        }

        let lines_with = |word: usize| hits.iter().filter(|hit| hit.has[word]).count().max(1) as f64;
        let rarity: Vec<_> =
            (0..self.words.len()).map(|word| (1.0 + hits.len() as f64 / lines_with(word)).ln()).collect();
        let worth = |words: &[bool]| rarity.iter().zip(words).filter(|(_, has)| **has).map(|(r, _)| r).sum::<f64>();
        let mut scored: Vec<_> =
            hits.iter().map(|hit| (hit.weight * (worth(&hit.has) + worth(&hit.under) / 2.0), hit)).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));

        let mut answer = format!("{LABEL}\n\nThe closest lines in this project:\n");
        for (_, hit) in scored.into_iter().take(LINES_SHOWN) {
            let _ = write!(answer, "\n  {}: {}", hit.place, hit.text);
        }
        answer
    }

    fn search(&self, file: &str, depth: usize, text: &str, hits: &mut Vec<Hit>) {
        let name = file.to_lowercase();
        let is_prose = [".md", ".rst", ".txt"].iter().any(|ending| name.ends_with(ending));
        let is_guide = is_prose || BUILD_FILES.contains(&name.as_str());
        let file_weight = match (self.is_how_to(), is_guide) {
            (true, true) => 4.0 / depth as f64 + 1.0,
            (false, false) => 2.0,
            _ => 1.0,
        };
        let found_in = |line: &str| self.words.iter().map(|word| line.contains(word)).collect::<Vec<_>>();
        // A file's name says what it is about, as a heading does.
        let (mut under, mut fence) = (found_in(&name), None);
        for (index, line) in text.lines().map(str::trim).enumerate() {
            let lower = line.to_lowercase();
            let has = found_in(&lower);
            if is_prose && let Some(language) = line.strip_prefix("```") {
                fence = fence.xor(Some(language));
            } else if is_prose && fence.is_none() && line.starts_with('#') {
                under = has;
            } else if has.contains(&true) && line.len() <= LONGEST_LINE && !lower.contains(&self.text) {
                let is_command = matches!(fence, Some("" | "sh" | "bash" | "shell" | "console"));
                let command = if self.is_how_to() && is_command { 2.0 } else { 1.0 };
                let weight = file_weight * command / (1.0 + line.len() as f64 / 60.0);
                let place = format!("{file}:{}", index + 1);
                hits.push(Hit { place, text: line.to_owned(), has, under: under.clone(), weight });
            }
        }
    }
}

fn stem(word: &str) -> &str {
    let stems = ["ing", "ed", "es", "s"].into_iter().filter_map(|ending| word.strip_suffix(ending));
    stems.into_iter().find(|stem| stem.len() > 3).unwrap_or(word)
}
