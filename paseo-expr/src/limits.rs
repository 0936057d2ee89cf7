//! The bounds that keep any input from exhausting the stack, memory or time.

/// The longest expression, in bytes. In a template this applies to each marker.
pub const MAX_EXPRESSION_BYTES: usize = 64 * 1024;

/// How many brackets of any kind may be open at once.
pub const MAX_NESTING: usize = 32;

/// The height of a syntax tree. Each operator of a chain such as `a || b || c` adds a level.
///
/// Code that walks a [`Node`](crate::Node) may therefore recurse.
pub const MAX_DEPTH: usize = 256;

/// The most values, or combinations of values, that the finite-choice analysis lists.
pub const MAX_COMBINATIONS: usize = 4096;

/// The longest rendered template, in bytes. It also bounds the total text that functions build in one evaluation.
pub const MAX_RENDERED_BYTES: usize = 16 * 1024 * 1024;
