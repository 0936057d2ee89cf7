//! The shape of a step.

use super::Shape::{Dollars, Either, Integer, List, Map, NonEmpty, Record, Text, Word};
use super::lexical::Lexical;
use super::{
    ANY_TEXT, BOOL, BUDGET, COUNT, COUNT_OR_ZERO, DOTTED, DURATION, EXPRESSION, Field, ID, IDENTIFIER, JSON_MAP,
    LONG_DURATION, SCALAR, SLUG, Shape, TEXT, Tagged, Variant, optional, required,
};
use crate::limits;

pub(super) static STEPS: Shape = NonEmpty(&List(&STEP));

static STEP: Shape = Shape::Tagged(&Tagged {
    name: "step",
    key: "kind",
    about: "What the step does. Default: agent.",
    default: Some("agent"),
    variants: &[
        Variant("agent", "an agent step", &[&COMMON, &PROCESS, &ACCESS, &AGENT_STEP, &FOR_EACH]),
        Variant("command", "a command step", &[&COMMON, &PROCESS, &ACCESS, &COMMAND, &FOR_EACH]),
        Variant("gate", "a gate", &[&COMMON, &GATE, &REWIND]),
        Variant("write", "a write step", &[&COMMON, &WRITE]),
        Variant("parallel", "a parallel step", &[&COMMON, &PARALLEL]),
        Variant("call", "a call step", &[&COMMON, &CALL, &FOR_EACH]),
        Variant("decision", "a decision", &[&COMMON, &DECISION, &REWIND]),
    ],
});

static COMMON: [Field<'_>; 5] = [
    required("id", &IDENTIFIER, "The name that other steps know this one by."),
    optional("stage", &TEXT, "A label for display."),
    optional(
        "after",
        &Either(&[&List(&TEXT), &TEXT]),
        "The steps to wait for. Default: the step above. [] starts at once.",
    ),
    optional("if", &EXPRESSION, "An expression. A falsy one skips the step."),
    optional("on_failure", &ON_FAILURE, "What to do about each class of failure, over the workflow's."),
];

static FOR_EACH: [Field<'_>; 3] = [
    optional("for_each", &TEXT, "An expression that gives a list. The step runs once for each item."),
    optional("max_items", &Integer(1, limits::ITEMS as u64), "The longest list that for_each accepts. Default: 100."),
    optional("max_parallel", &Integer(1, limits::ITEMS as u64), "How many items run at once. Default: 4."),
];

static PROCESS: [Field<'_>; 2] = [
    optional("environment", &TEXT, "The name of an environment, or a template that can only give such names."),
    optional("max_runtime", &DURATION, "The working time of one attempt. Default: 2h."),
];

/// What a trigger file's `run` shares with a step.
pub(super) static ACCESS: [Field<'_>; 3] = [
    optional("env", &Map(Lexical::Variable, &ANY_TEXT), "Environment variables."),
    optional("github", &GITHUB, "A GitHub token for this step only."),
    optional("output", &OUTPUT, "The schema of the result."),
];

static AGENT_STEP: [Field<'_>; 10] = [
    optional("agent", &AGENT_CHOICE, "A named agent, a template that can only give such names, or an inline agent."),
    required(
        "prompt",
        &Either(&[&TEXT, &NonEmpty(&List(&BLOCK))]),
        "A template, or blocks that are joined with line feeds.",
    ),
    optional("idle_timeout", &DURATION, "How long the agent may sit idle. Default: 10m."),
    optional("allow_outputs", &List(&OUTPUT_GRANT), "The outputs that the agent may send."),
    optional("auto_archive", &BOOL, "Archive the agent on its daemon when the step ends. Default: false."),
    optional("title", &TEXT, "The agent's title on a daemon."),
    optional("budget_usd", &BUDGET, "Dollars over all of the step's attempts, passes and items."),
    optional("tools", &TOOLS, "The only tools that the agent may use."),
    optional("session", &Either(&[&TEXT, &SESSION]), "The session to continue: new, conversation or a step's id."),
    optional("fallback", &TEXT, "A named agent to try once if the first cannot work."),
];

pub(super) static TOOLS: Shape = List(&TEXT);
pub(super) static AGENT_CHOICE: Shape = Either(&[&TEXT, &AGENT]);

pub(super) static AGENT: Shape = Record(
    "an agent",
    &[&[
        required("provider", &TEXT, "What runs the agent, such as codex or claude."),
        optional("model", &TEXT, "The provider's model."),
        optional("mode", &TEXT, "The provider's permission mode."),
        optional("thinkingOptionId", &TEXT, "The provider's reasoning effort."),
        optional("options", &JSON_MAP, "Settings that are handed to the provider untouched."),
        optional("price", &PRICE, "What tokens cost, for an agent that reports no cost itself."),
    ]],
);

static PRICE: Shape = Record(
    "`price`",
    &[&[
        required("input", &Dollars { zero: true }, "Dollars per million tokens read."),
        required("output", &Dollars { zero: true }, "Dollars per million tokens written."),
    ]],
);

static BLOCK: Shape = Record(
    "a prompt block",
    &[&[
        optional("text", &ANY_TEXT, "A template."),
        optional("include", &TEXT, "A partial: a file that is read at load and is a template."),
        optional("file", &TEXT, "A file of the project that is read at each launch, as plain text."),
    ]],
);

static SESSION: Shape = Record(
    "`session`",
    &[&[
        optional("agent", &TEXT, "The id of an agent that exists on the daemon."),
        optional("key", &TEXT, "A template. Runs for which it gives the same text share a session."),
    ]],
);

static OUTPUT: Shape = Record(
    "`output`",
    &[&[
        optional("schema", &JSON_MAP, "A JSON Schema."),
        optional("schema_file", &TEXT, "A JSON or YAML file that holds the schema, relative to .paseo/."),
    ]],
);

static OUTPUT_GRANT: Shape = Record(
    "an output grant",
    &[&[required("type", &DOTTED, "The type of output, such as slack.reply.")], &OUTPUT_LIMITS],
);

pub(super) static OUTPUT_LIMITS: [Field<'_>; 2] = [
    optional("max", &COUNT, "How many may be sent. Default: 1."),
    optional("required", &BOOL, "Whether one must be sent before the agent may finish. Default: false."),
];

static GITHUB: Shape = Record(
    "`github`",
    &[&[
        required("connection", &SLUG, "The GitHub connection that mints the token."),
        optional(
            "repositories",
            &NonEmpty(&List(&Text(Lexical::Repository))),
            "Each as owner/name. Default: the event's.",
        ),
        optional("permissions", &Map(Lexical::Any, &Word(&["read", "write", "admin"])), "Default: contents: read."),
        optional("duration", &DURATION, "When the token is revoked at the latest. Default and maximum: 1h."),
    ]],
);

static COMMAND: [Field<'_>; 4] = [
    required(
        "run",
        &Either(&[&NonEmpty(&List(&SCALAR)), &ID]),
        "A program and its arguments, or shell text with no markers.",
    ),
    optional("stdin", &ANY_TEXT, "A template for its standard input."),
    optional("allow_failure", &BOOL, "Succeed whatever the exit code. Default: false."),
    optional("repeatable", &BOOL, "It may run again, unasked, after a crash. Default: false."),
];

static REWIND: [Field<'_>; 2] = [
    optional("loop_to", &TEXT, "The earlier step to go back to."),
    optional("loop_max", &COUNT_OR_ZERO, "How many times it may go back. Default: limits.max_loop."),
];

static DECISION: [Field<'_>; 8] = [
    required("title", &TEXT, "The question, as a template."),
    optional("body", &ANY_TEXT, "What is shown with it, as a template."),
    optional("role", &TEXT, "Who votes. Default: the users in filters.from_users."),
    optional("approvals", &COUNT, "How many distinct people must approve. Default: 1."),
    optional("allow_requester", &BOOL, "Whether the person who started the run may vote. Default: true."),
    optional("due", &LONG_DURATION, "How long the role has."),
    optional("escalate_to", &TEXT, "A role that may also vote once due has passed."),
    optional(
        "on_reject",
        &Word(&["halt", "rework"]),
        "Whether a rejection ends the run or goes back to loop_to. Default: halt.",
    ),
];

static GATE: [Field<'_>; 3] = [
    required("gate", &EXPRESSION, "An expression. A truthy one passes."),
    optional("feedback", &ANY_TEXT, "A template that becomes paseo.loop.feedback in the next pass."),
    optional("sleep", &DURATION, "A pause before the next pass."),
];

static WRITE: [Field<'_>; 4] = [
    required("action", &DOTTED, "What to do, such as git.push."),
    optional("with", &JSON_MAP, "The action's arguments. Strings are templates."),
    required("requires_decision", &TEXT, "The earlier decision that must have been approved."),
    optional("effect_key", &TEXT, "A template. The write happens once per key. Default: the run, step and pass."),
];

static PARALLEL: [Field<'_>; 2] = [
    required("steps", &STEPS, "The steps that run together."),
    optional("join", &Word(&["all", "any"]), "Wait for all of them, or for one and cancel the rest. Default: all."),
];

static CALL: [Field<'_>; 2] = [
    required("workflow", &TEXT, "The workflow to run."),
    optional("with", &JSON_MAP, "Its inputs. Strings are templates."),
];

pub(super) static ON_FAILURE: Shape = Record(
    "`on_failure`",
    &[&[
        optional("agent_error", &ACTION, "The agent reported an error, or its process died."),
        optional("no_result", &ACTION, "The agent stopped without a valid result."),
        optional("timeout", &ACTION, "A step or idle deadline passed."),
        optional("quota", &ACTION, "The provider's quota was reached. Default: wait."),
        optional("auth", &ACTION, "Credentials are missing or were refused."),
        optional("budget_exceeded", &ACTION, "The step or the run spent its budget."),
        optional("connector_unavailable", &ACTION, "A daemon or service cannot be reached."),
        optional("command_failed", &ACTION, "A command exited with a code other than zero."),
        optional("could_not_run", &ACTION, "The program could not be started."),
        optional("gate_exhausted", &ACTION, "A gate did not pass and has no rewind left."),
    ]],
);

static ACTION: Shape = Either(&[
    &Word(&["fail", "retry", "retry_backoff", "escalate", "suspend"]),
    &Record("a failure action", &[&[required("escalate", &TEXT, "The role that is asked whether to go on.")]]),
]);
