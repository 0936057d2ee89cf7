//! The stable name of each kind of problem.

use std::fmt;

use serde::Serialize;

/// Whether a problem stops a project from loading.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Nothing loads.
    Error,
    /// It loads, but probably does not do what its author meant.
    Warning,
}

macro_rules! codes {
    ($($severity:ident $variant:ident $name:literal $summary:literal,)*) => {
        /// A kind of problem. Its name never changes.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $summary] #[serde(rename = $name)] $variant,)*
        }

        impl Code {
            /// Every code, errors first.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that users see, such as `unknown-key`.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Whether it is an error or a warning.
            pub fn severity(self) -> Severity {
                match self { $(Self::$variant => Severity::$severity,)* }
            }
        }
    };
}

codes! {
    Error NoProject "no-project" "There is neither a `hub.yml` nor a `triggers` folder.",
    Error UnreadableFile "unreadable-file" "A file is not UTF-8, is a symbolic link, or cannot be read.",
    Error MisplacedFile "misplaced-file" "A YAML file is where it would never be loaded.",
    Error LimitExceeded "limit-exceeded" "The input is past one of the stated limits.",
    Error YamlSyntax "yaml-syntax" "The file is not valid YAML.",
    Error DuplicateKey "duplicate-key" "A mapping has the same key twice.",
    Error UnknownKey "unknown-key" "A key means nothing in this place.",
    Error MissingKey "missing-key" "A required key is absent.",
    Error WrongType "wrong-type" "A value has the wrong YAML type.",
    Error InvalidValue "invalid-value" "A value has the right type but is not allowed.",
    Error ConflictingKeys "conflicting-keys" "Two settings contradict each other, or one lacks another that it needs.",
    Error DuplicateName "duplicate-name" "A name is used twice in one scope.",
    Error UnknownEnvironment "unknown-environment" "No environment that can run a step has this name.",
    Error UnknownAgent "unknown-agent" "No agent has this name.",
    Error UnknownStep "unknown-step" "No step has this id.",
    Error UnknownInput "unknown-input" "The input is not declared.",
    Error UnknownValue "unknown-value" "The value is not declared.",
    Error UnknownRole "unknown-role" "The role is not declared.",
    Error UnknownWorkflow "unknown-workflow" "No workflow has this name.",
    Error InvalidPath "invalid-path" "A path leaves its folder or is malformed.",
    Error MissingFile "missing-file" "A partial or schema file does not exist.",
    Error InvalidSchema "invalid-schema" "An output schema is not a valid, self-contained JSON Schema.",
    Error InvalidSchedule "invalid-schedule" "A cron pattern, recurrence or time zone is not valid.",
    Error MissingAllowlist "missing-allowlist" "An outside event has no `from_users`.",
    Error ExpressionSyntax "expression-syntax" "An expression or template does not parse.",
    Error UnavailableHere "unavailable-here" "An expression reads something that this field may not.",
    Error Cycle "cycle" "Steps, values or calls depend on each other in a circle.",
    Error NotAnAncestor "not-an-ancestor" "A step refers to one that is not certain to be done before it.",
    Error NoOutput "no-output" "An expression reads a result that the step does not have.",
    Error InvalidRewind "invalid-rewind" "Going back to `loop_to` would not run this step again.",
    Error OpenAuthority "open-authority" "An environment or agent is not chosen from a finite set.",
    Error EmptyAuthority "empty-authority" "An environment or agent field can be null or empty.",
    Error UntrustedCode "untrusted-code" "Untrusted text could become a program name or source code.",
    Error ReservedVariable "reserved-variable" "`env` sets a variable that the engine sets.",
    Error UnsupportedOnDaemon "unsupported-on-daemon" "A daemon cannot do what the step asks.",
    Error NoVoters "no-voters" "Too few people could ever answer a decision or escalation.",
    Error UncoveredWrite "uncovered-write" "A write reads something that its decision did not cover.",
    Error InvalidDirective "invalid-directive" "A workflow directive cannot be read.",
    Error DraftAuthority "draft-authority" "A draft asks for more than roster agents and decisions.",
    Warning IgnoredFile "ignored-file" "A file belongs to another layout and is not loaded.",
    Warning UnusedPartial "unused-partial" "No step includes a partial.",
    Warning UnknownField "unknown-field" "An expression reads a field that cannot exist.",
    Warning ImpossibleComparison "impossible-comparison" "The two sides of a comparison can never match.",
    Warning UnguardedRead "unguarded-read" "An expression reads a step that may be skipped.",
    Warning UnknownEvent "unknown-event" "No provider offers this event.",
    Warning UnknownOutput "unknown-output" "No event of the workflow offers this output type.",
    Warning UnknownAction "unknown-action" "The host does not offer this action, or not with these arguments.",
    Warning RefusedAgent "refused-agent" "The host would refuse to launch this agent on its own machine.",
    Warning FilterNotApplicable "filter-not-applicable" "A filter does not apply to an event.",
    Warning PromptOmitsFinish "prompt-omits-finish" "A prompt never names `finish_execution`.",
    Warning PromptOmitsReply "prompt-omits-reply" "A prompt never names a granted `reply`.",
    Warning TokenExpiresEarly "token-expires-early" "A step can outlive its GitHub token.",
    Warning ArchiveLosesWork "archive-loses-work" "Archiving on a daemon deletes the worktree.",
    Warning IgnoredMarker "ignored-marker" "A marker is where it is never evaluated.",
    Warning UnknownKeyword "unknown-keyword" "A schema has a slip for a keyword, which constrains nothing.",
    Warning IneffectiveRetry "ineffective-retry" "`retry` and `max_attempts` are not set together.",
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
