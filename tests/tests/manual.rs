//! The README and `docs/` agree with the program. Their Rust is compiled as this package's doctests.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::Sandbox;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Every page, by its path from the root, with its text.
fn pages() -> Vec<(String, String)> {
    let folder = |folder: &'static str| {
        let names = fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().file_name());
        names.map(move |name| format!("{folder}/{}", name.display()))
    };
    let paths = folder("docs").chain(folder("docs/services")).chain(["README.md".into()]);
    let pages = paths.filter(|path| path.ends_with(".md"));
    pages.map(|path| (fs::read_to_string(root().join(&path)).unwrap(), path)).map(|(text, path)| (path, text)).collect()
}

/// The label and the content of each fenced block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap_or((block, "")))
}

#[test]
fn the_files_on_each_page_make_a_project_that_passes_its_checks() {
    let mut projects = 0;
    for (path, page) in pages() {
        let files: Vec<_> =
            blocks(&page).filter_map(|(label, text)| Some((label.split_once(" file=")?.1, text))).collect();
        for (_, text) in blocks(&page).filter(|(label, _)| *label == "yaml") {
            serde_yaml::from_str::<serde_yaml::Value>(text).unwrap_or_else(|error| panic!("{path}: {error}"));
        }
        if files.is_empty() {
            continue;
        }
        println!("{path}");
        let sandbox = Sandbox::new();
        if files.iter().all(|(name, _)| *name != ".paseo/hub.yml") {
            sandbox.run(&["init"]).exits(0);
        }
        for (name, text) in &files {
            sandbox.write(name, format!("{text}\n"));
        }
        sandbox.run(&["check", "--deny-warnings"]).exits(0);
        if files.iter().any(|(name, _)| name.starts_with(".paseo/tests/")) {
            sandbox.run(&["test"]).exits(0);
        }
        projects += 1;
    }
    assert!(projects >= 10, "only {projects} pages have files");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let prose: String = page.split("\n```").step_by(2).flat_map(|text| text.split('`').step_by(2)).collect();
        for link in
            prose.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { root().join(&path) } else { root().join(&path).with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !(target.exists() && (heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))) {
                broken.push(format!("{path}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_page_is_listed_and_its_rust_is_compiled() {
    let pages = pages();
    let doctests = fs::read_to_string(root().join("tests/src/lib.rs")).unwrap();
    let readme = &pages.last().unwrap().1;
    for (path, page) in &pages {
        assert!(
            readme.contains(&format!("({path})")) || !path.starts_with("docs/") || path.contains("/services/"),
            "{path} is not listed"
        );
        let has_rust = blocks(page).any(|(label, _)| label.is_empty() || label.starts_with("rust"));
        assert!(!has_rust || doctests.contains(path), "the Rust in {path} is not compiled");
    }
}
