//! The Rust in the README and the manual, as doctests.

macro_rules! pages {
    ($($name:ident = $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*
    };
}

pages! {
    readme = "README.md",
    embedding = "docs/embedding.md",
    report = "docs/report.md",
    serve = "docs/serve.md",
    testing = "docs/testing.md",
}
