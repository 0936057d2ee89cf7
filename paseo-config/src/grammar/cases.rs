//! The shape of a file of test cases.

use super::Shape::{Dollars, Either, Integer, Json, List, Map, NonEmpty, Record, Word};
use super::lexical::Lexical;
use super::{ANY_TEXT, BOOL, DOTTED, JSON_MAP, LONG_DURATION, Shape, TEXT, optional, required};

pub(crate) static FILE: Shape = Record(
    "a file of cases",
    &[&[
        required("workflow", &TEXT, "The workflow that the cases run."),
        required("cases", &NonEmpty(&List(&CASE)), "The cases."),
    ]],
);

static CASE: Shape = Record(
    "a case",
    &[&[
        required("name", &TEXT, "What the case shows."),
        optional("start", &Either(&[&ANY_TEXT, &START]), "A start by hand: its message, or more."),
        optional("event", &EVENT, "An event, which must pass the workflow's filters."),
        optional("people", &Map(Lexical::NonEmpty, &List(&TEXT)), "Each person's identities."),
        optional("files", &Map(Lexical::NonEmpty, &ANY_TEXTS), "The text of each prompt file."),
        optional("script", &Map(Lexical::Any, &Either(&[&ACT, &NonEmpty(&List(&ACT))])), "What each step does."),
        optional("votes", &Map(Lexical::Any, &Either(&[&VOTE, &NonEmpty(&List(&VOTE))])), "The votes on each step."),
        optional("operator", &List(&INTERVENTION), "What an operator does to the run."),
        optional("until", &LONG_DURATION, "When to stop and look."),
        required("expect", &NonEmpty(&EXPECT), "What must come of it."),
    ]],
);

static TEXTS: Shape = Either(&[&TEXT, &NonEmpty(&List(&TEXT))]);
static ANY_TEXTS: Shape = Either(&[&ANY_TEXT, &NonEmpty(&List(&ANY_TEXT))]);
static COST: Shape = Dollars { zero: true };

static START: Shape = Record(
    "`start`",
    &[&[
        optional("message", &ANY_TEXT, "The message, which may open with key=value inputs."),
        optional("inputs", &JSON_MAP, "Inputs given apart from the message."),
        optional("by", &TEXT, "Who starts it."),
        optional("context", &Json, "paseo.context."),
        optional("event", &DOTTED, "The event that the run counts as started by. Filters are not applied."),
        optional("can_reply", &BOOL, "Whether that event has a conversation to reply to."),
    ]],
);

static EVENT: Shape = Record(
    "`event`",
    &[&[
        required("name", &DOTTED, "The event, such as slack.mention."),
        optional("text", &ANY_TEXT, "Its text. For a mention, what follows the mention."),
        optional("sender", &TEXT, "Who sent it."),
        optional("connection", &TEXT, "The connection that it came through."),
        optional("facts", &Map(Lexical::Any, &Either(&[&TEXT, &List(&TEXT)])), "What filters compare with."),
        optional("context", &Json, "paseo.context."),
    ]],
);

static ACT: Shape = Record(
    "a step's script",
    &[&[
        optional("takes", &LONG_DURATION, "How long it works."),
        optional("cost", &COST, "The dollars that it reports before it ends."),
        optional("late_cost", &COST, "Dollars that it reports only once it has finished or been stopped."),
        optional("replies", &ANY_TEXTS, "What it replies."),
        optional("text", &ANY_TEXT, "Its final message."),
        optional("output", &Json, "Its result."),
        optional("exit_code", &Integer(0, i32::MAX as u64), "A command's exit code."),
        optional("stdout", &ANY_TEXT, "A command's standard output."),
        optional("stderr", &ANY_TEXT, "A command's standard error."),
        optional("stdout_file", &TEXT, "The file with all of a large standard output."),
        optional("stderr_file", &TEXT, "The file with all of a large standard error."),
        optional(
            "fail",
            &Word(&[
                "agent_error",
                "no_result",
                "timeout",
                "quota",
                "auth",
                "budget_exceeded",
                "connector_unavailable",
                "could_not_run",
            ]),
            "The class that it fails with.",
        ),
        optional("message", &ANY_TEXT, "The message of the failure."),
        optional("retry_after", &LONG_DURATION, "When the provider says that its quota is renewed."),
        optional("then", &Word(&["hang", "silence", "give_up", "crash"]), "What it does in place of ending."),
    ]],
);

static OUTCOME: Shape = Word(&["approve", "request_changes", "reject", "cancel", "none"]);

static VOTE: Shape = Either(&[
    &OUTCOME,
    &Record(
        "a vote",
        &[&[
            required("outcome", &OUTCOME, "What is decided."),
            optional("by", &TEXT, "Who votes."),
            optional("note", &ANY_TEXT, "What they add."),
            optional("after", &LONG_DURATION, "How long after it was asked."),
            optional("refused", &BOOL, "Whether the vote must be refused."),
            optional("checkout_changes", &BOOL, "Whether the checkout changes just after this approval."),
        ]],
    ),
]);

static OPERATION: Shape = Word(&["resume", "cancel", "retry"]);

static INTERVENTION: Shape = Either(&[
    &OPERATION,
    &Record(
        "what an operator does",
        &[&[
            required("do", &OPERATION, "Resume, cancel or retry."),
            optional("at", &LONG_DURATION, "The earliest time, from the start of the run."),
            optional("from", &TEXT, "The step that a retry starts from."),
        ]],
    ),
]);

static PATTERN: Shape = Either(&[
    &ANY_TEXT,
    &NonEmpty(&Record(
        "a pattern",
        &[&[optional("contains", &TEXTS, "What the text must have."), optional("lacks", &TEXTS, "What it must not.")]],
    )),
]);
static PATTERNS: Shape = Either(&[&PATTERN, &List(&PATTERN)]);

static RUN_STATUS: Shape = Word(&[
    "running",
    "waiting",
    "suspended",
    "succeeded",
    "failed",
    "timed_out",
    "halted",
    "cancelled",
    "rejected",
    "dropped",
]);
static STEP_STATUS: Shape = Word(&[
    "pending",
    "running",
    "waiting",
    "suspended",
    "succeeded",
    "skipped",
    "failed",
    "timed_out",
    "rejected",
    "expired",
    "cancelled",
]);

static EXPECT: Shape = Record(
    "`expect`",
    &[&[
        optional("status", &RUN_STATUS, "How the run ends. Default: succeeded."),
        optional("reason", &TEXT, "The code for why."),
        optional("path", &List(&TEXT), "The steps that begin, in order."),
        optional("steps", &NonEmpty(&Map(Lexical::Any, &Either(&[&STEP_STATUS, &NonEmpty(&STEP)]))), "Each step."),
        optional("replies", &PATTERNS, "The replies."),
        optional("writes", &List(&NonEmpty(&WRITE)), "The writes that are made."),
        optional("cost", &COST, "The dollars spent."),
        optional("elapsed", &LONG_DURATION, "The time from the start to the run's last change."),
    ]],
);

static STEP: Shape = Record(
    "what is expected of a step",
    &[&[
        optional("status", &STEP_STATUS, "Its state in the end."),
        optional("reason", &TEXT, "The code for why."),
        optional("outputs", &Json, "Its result in the end."),
        optional("agent", &PATTERNS, "The name of its agent, or the provider of an inline one."),
        optional("environment", &PATTERNS, "The name of its environment."),
        optional("authority", &PATTERNS, "What it is allowed, as the report words it."),
        optional("prompt", &PATTERNS, "Its prompt."),
        optional("command", &PATTERNS, "Its variables and command line."),
        optional("stdin", &PATTERNS, "Its standard input."),
        optional("title", &PATTERNS, "The title of what it asks."),
        optional("body", &PATTERNS, "The body of what it asks."),
        optional("voters", &PATTERNS, "Who may vote, with commas between."),
    ]],
);

static WRITE: Shape = Record(
    "a write",
    &[&[
        optional("step", &TEXT, "The step."),
        optional("action", &DOTTED, "Its action."),
        optional("with", &JSON_MAP, "All of its arguments."),
        optional("key", &ANY_TEXT, "Its rendered effect_key."),
        optional("run_as", &TEXT, "The account that it acts as."),
    ]],
);
