//! The console's files, embedded in the program. They hold nothing about runs: the page asks the API for that.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Only our own files load, nothing is parsed into markup, and no other page can frame ours to steal a click.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "base.css",
    "canvas.css",
    "canvas.js",
    "dom.js",
    "editor/file.js",
    "editor/form.js",
    "editor/inspector.js",
    "editor/outline.js",
    "editor/page.js",
    "format.js",
    "icon.svg",
    "index.html",
    "layout.js",
    "main.js",
    "pages.css",
    "pages/activity.js",
    "pages/draft.js",
    "pages/inbox.js",
    "pages/people.js",
    "pages/run.js",
    "pages/workflows.js",
    "request.js",
    "ui.js",
];

pub(crate) fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let (path, media_type) = match name.rsplit('.').next() {
            Some("html") => ("/".to_owned(), "text/html; charset=utf-8"),
            Some("css") => (format!("/console/{name}"), "text/css; charset=utf-8"),
            Some("svg") => (format!("/console/{name}"), "image/svg+xml"),
            _ => (format!("/console/{name}"), "text/javascript; charset=utf-8"),
        };
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(&path, get(async move || (headers, text)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_is_embedded() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("console");
        let paths = ignore::Walk::new(&root).map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file());
        let mut names: Vec<_> = paths.map(|path| path.strip_prefix(&root).unwrap().display().to_string()).collect();
        // Only the type checker reads this one.
        names.retain(|name| name != "types.js");
        names.sort();
        assert_eq!(names, FILES.iter().map(|(name, _)| *name).collect::<Vec<_>>());
    }
}
