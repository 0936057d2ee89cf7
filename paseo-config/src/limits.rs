//! The largest input that loading accepts. Anything past a limit is refused with `limit-exceeded`.

/// Bytes in one YAML or schema file.
pub(crate) const FILE_BYTES: usize = 8 << 20;
/// Bytes in all files of a project.
pub(crate) const PROJECT_BYTES: usize = 64 << 20;
/// Files in a project.
pub(crate) const FILES: usize = 50_000;
/// Levels of YAML nesting.
pub(crate) const NESTING: usize = 64;
/// Values in one YAML file, once aliases are expanded, and punctuation marks in one string or bracketed value.
pub(crate) const VALUES: usize = 500_000;
/// How many times its own size aliases may make a file.
pub(crate) const ALIAS_GROWTH: usize = 100;
/// Bytes of one file with its aliases expanded, and of what one workflow's steps include, as often as they do.
pub(crate) const EXPANDED_BYTES: usize = 32 << 20;
/// Steps in one workflow.
pub(crate) const STEPS: usize = 20_000;
/// Entries under one workflow's `values`.
pub(crate) const NAMED_VALUES: usize = 1_000;
/// Strings that one authority field, or agents that one inline agent, can become.
pub(crate) const CHOICES: usize = paseo_expr::MAX_COMBINATIONS;
/// Choices of all the authority fields of one workflow together.
pub(crate) const ALL_CHOICES: usize = 200_000;
/// Workflows in a chain of calls.
pub(crate) const CALL_DEPTH: usize = 16;
/// The largest `max_items` of a `for_each`.
pub(crate) const ITEMS: usize = 100_000;
/// Partials that a project includes.
pub(crate) const PARTIALS: usize = 100;
/// Bytes in one partial.
pub(crate) const PARTIAL_BYTES: usize = 1_000_000;
/// Bytes in all included partials.
pub(crate) const ALL_PARTIALS_BYTES: usize = 5_000_000;
/// Characters in the path of a partial, schema file or prompt file.
pub(crate) const PATH_CHARS: usize = 512;
/// Directives that are looked for in one text.
pub(crate) const DIRECTIVES: usize = 32;
/// Bytes in one directive.
pub(crate) const DIRECTIVE_BYTES: usize = 1 << 20;
/// Errors, and separately warnings, reported for one file.
pub(crate) const DIAGNOSTICS: usize = 200;
