//! The shape of `hub.yml`, of a workflow file and of a trigger file.

use super::Shape::{Either, Filters, Integer, List, Map, NonEmpty, Record, Unless, Word};
use super::lexical::Lexical;
use super::steps::{ACCESS, AGENT, AGENT_CHOICE, ON_FAILURE, OUTPUT_LIMITS, STEPS, TOOLS};
use super::{
    BOOL, BUDGET, COUNT, COUNT_OR_ZERO, DOTTED, DURATION, EXPRESSION, Field, IDENTIFIER, IDS, LONG_DURATION, SCALAR,
    SLUG, SOME_IDS, Shape, TEXT, Tagged, Variant, optional, required,
};

pub(crate) static HUB: Shape = Record(
    "`hub.yml`",
    &[&[
        optional("name", &SLUG, "The project's name."),
        optional("project", &TEXT, "The project's name in the single-file layout."),
        optional("environments", &ENVIRONMENTS, "Where steps run, by name."),
        optional("agents", &Map(Lexical::Identifier, &AGENT), "The named agents: the project's roster."),
        optional("triggers", &List(&WORKFLOW), "The workflows, in the single-file layout."),
    ]],
);

static ENVIRONMENTS: Shape = Either(&[&Map(Lexical::Identifier, &ENVIRONMENT), &List(&LISTED_ENVIRONMENT)]);

const ENVIRONMENT_KIND: &str = "Where it is: on a daemon, or on this machine.";

static ENVIRONMENT: Shape = Shape::Tagged(&Tagged {
    name: "environment",
    key: "kind",
    about: ENVIRONMENT_KIND,
    default: None,
    variants: &[
        Variant("daemon", "a daemon environment", &[&DAEMON]),
        Variant("docker", "a docker environment", &[&IMAGE]),
        Variant("fly", "a fly environment", &[&IMAGE]),
        Variant("local", "a local environment", &[&LOCAL]),
    ],
});

static LISTED_ENVIRONMENT: Shape = Shape::Tagged(&Tagged {
    name: "listed environment",
    key: "kind",
    about: ENVIRONMENT_KIND,
    default: None,
    variants: &[
        Variant("daemon", "a daemon environment", &[&ENVIRONMENT_NAME, &DAEMON]),
        Variant("docker", "a docker environment", &[&ENVIRONMENT_NAME, &IMAGE]),
        Variant("fly", "a fly environment", &[&ENVIRONMENT_NAME, &IMAGE]),
        Variant("local", "a local environment", &[&ENVIRONMENT_NAME, &LOCAL]),
    ],
});

static ENVIRONMENT_NAME: [Field<'_>; 1] = [required("name", &IDENTIFIER, "The name that steps know it by.")];

static DAEMON: [Field<'_>; 3] = [
    required("daemon", &TEXT, "The daemon's slug."),
    required("cwd", &TEXT, "A directory on the daemon's machine."),
    optional("worktree", &WORKTREE, "Work in a git worktree instead of cwd itself."),
];

static LOCAL: [Field<'_>; 2] = [
    optional("cwd", &TEXT, "A directory, relative to the project. Default: the project."),
    optional("worktree", &WORKTREE, "Work in a git worktree instead of cwd itself."),
];

static IMAGE: [Field<'_>; 2] = [
    required("image", &TEXT, "The image. No step can run in this kind of environment."),
    optional("cwd", &TEXT, "A directory in the image."),
];

static WORKTREE: Shape = Shape::Tagged(&Tagged {
    name: "worktree",
    key: "mode",
    about: "What is checked out.",
    default: None,
    variants: &[
        Variant(
            "branch-off",
            "a `branch-off` worktree",
            &[
                &[
                    required(
                        "newBranch",
                        &TEXT,
                        "The branch to create. It may read paseo.execution.id and paseo.run.id.",
                    ),
                    optional("base", &TEXT, "Where the branch starts."),
                ],
                &SCOPE,
            ],
        ),
        Variant(
            "checkout-branch",
            "a `checkout-branch` worktree",
            &[&[required("branch", &TEXT, "A branch that exists.")], &SCOPE],
        ),
        Variant(
            "checkout-pr",
            "a `checkout-pr` worktree",
            &[&[required("prNumber", &Integer(1, u32::MAX as u64), "The pull request's number.")], &SCOPE],
        ),
    ],
});

static SCOPE: [Field<'_>; 1] =
    [optional("scope", &Word(&["step", "run", "conversation"]), "Who shares the worktree. Default: step.")];

pub(crate) static WORKFLOW: Shape = Record(
    "a workflow",
    &[
        &IDENTITY,
        &[
            optional(
                "on",
                &Either(&[&DOTTED, &NonEmpty(&List(&DOTTED))]),
                "The events that start it. Without any it is only called or run by hand.",
            ),
            optional("filters", &Filters(&[&FILTERS, &CONNECTION]), "What an event must satisfy."),
            optional("max_runtime", &DURATION, "The working time of a run. Default: 24h."),
            optional("values", &Map(Lexical::Identifier, &EXPRESSION), "Named expressions."),
            optional("defaults", &Record("`defaults`", &[&DEFAULTS]), "What steps use unless they say otherwise."),
            optional("limits", &LIMITS, "What one run may spend."),
            optional("on_failure", &ON_FAILURE, "What to do about each class of failure."),
            optional("roles", &Map(Lexical::Identifier, &SOME_IDS), "Role name to people."),
            optional("run_as", &TEXT, "The service account that writes act as."),
            optional("concurrency", &CONCURRENCY, "Which runs may not overlap."),
            required("steps", &STEPS, "What it does."),
        ],
        &SCHEDULE,
    ],
);

static IDENTITY: [Field<'_>; 4] = [
    required("name", &IDENTIFIER, "A name that is unique in the project."),
    optional("description", &TEXT, "What it is for. Only people read this."),
    optional("enabled", &BOOL, "No event starts a disabled workflow. Default: true."),
    optional("inputs", &Map(Lexical::Identifier, &INPUT), "Typed values that a caller supplies as key=value."),
];

pub(super) static DEFAULTS: [Field<'_>; 5] = [
    optional("environment", &TEXT, "The environment of agent and command steps."),
    optional("agent", &AGENT_CHOICE, "The agent of agent steps."),
    optional("max_runtime", &DURATION, "The working time of one attempt of a step."),
    optional("idle_timeout", &DURATION, "How long an agent may sit idle."),
    optional("budget_usd", &BUDGET, "Dollars for each agent step."),
];

static INPUT: Shape = Record(
    "an input",
    &[&[
        required("type", &Word(&["string", "number", "boolean"]), "One of string, number and boolean."),
        optional("description", &TEXT, "What it is for. Only people read this."),
        optional("required", &BOOL, "Reject a run without it. Default: false."),
        optional("default", &SCALAR, "Its value when it is left out."),
        optional("choices", &NonEmpty(&List(&SCALAR)), "The allowed values."),
    ]],
);

static FILTERS: [Field<'_>; 4] = [
    optional("from_users", &IDS, "Who may start it. An outside event needs at least one."),
    optional("pattern", &SCALAR, "A marker that opens the text. Not a regular expression."),
    optional("contains", &SCALAR, "A marker in the text. Not a regular expression."),
    optional("inputs", &Map(Lexical::Any, &SCALAR), "Inputs that must have these values."),
];

static CONNECTION: [Field<'_>; 1] = [optional("connection", &SLUG, "The connection that the event must come through.")];

static SCHEDULE: [Field<'_>; 3] = [
    optional("cron", &TEXT, "When schedule.tick fires, as a cron pattern."),
    optional("timezone", &TEXT, "The IANA zone of cron. Default: UTC."),
    optional("recurrence", &RECURRENCE, "When schedule.tick fires, as an RFC 5545 rule."),
];

static RECURRENCE: Shape = Record(
    "`recurrence`",
    &[&[
        required("start", &TEXT, "A local time, as YYYY-MM-DDTHH:MM:SS."),
        required("rule", &TEXT, "One RRULE, such as FREQ=WEEKLY;BYDAY=MO."),
        required("timezone", &TEXT, "An IANA zone, such as Europe/Berlin."),
    ]],
);

static LIMITS: Shape = Record(
    "`limits`",
    &[&[
        optional("max_attempts", &COUNT, "Attempts of one step, the first included. Default: 1."),
        optional("max_loop", &COUNT_OR_ZERO, "The default loop_max. Default: 2."),
        optional("budget_usd", &BUDGET, "Dollars for the whole run."),
        optional("wall_clock", &LONG_DURATION, "Elapsed time, waiting included."),
    ]],
);

static CONCURRENCY: Shape = Record(
    "`concurrency`",
    &[&[
        required("key", &TEXT, "A template. Runs for which it gives the same text do not overlap."),
        optional(
            "policy",
            &Word(&["queue", "skip", "replace"]),
            "What a run does when its key is taken. Default: queue.",
        ),
    ]],
);

pub(crate) static TRIGGER: Shape = Record(
    "a trigger file",
    &[
        &IDENTITY,
        &[
            required(
                "on",
                &NonEmpty(&Map(Lexical::Dotted, &TRIGGER_EVENT)),
                "The events that start it, each with its filters.",
            ),
            optional("max_runtime", &DURATION, "The working time of a run. Default: run.max_runtime."),
            required("run", &RUN, "The agent to run."),
        ],
    ],
);

static TRIGGER_EVENT: Shape = Record(
    "an event",
    &[&CONNECTION, &[optional("filters", &Filters(&[&FILTERS]), "What the event must satisfy.")], &SCHEDULE],
);

static RUN: Shape = Record(
    "`run`",
    &[
        &[
            required("target", &TARGET, "Where the agent runs."),
            required("agent", &Unless(&AGENT, "select", &AGENT_SELECT), "An agent, or select and choices."),
            required("prompt", &TEXT, "A template."),
            optional("max_runtime", &DURATION, "The agent's working time. Default: 2h."),
            optional("idle_timeout", &DURATION, "How long the agent may sit idle. Default: 10m."),
            optional(
                "outputs",
                &Map(Lexical::Dotted, &Record("an output grant", &[&OUTPUT_LIMITS])),
                "The outputs that the agent may send. The event's reply is granted unasked.",
            ),
            optional("auto_archive", &BOOL, "Archive the agent when it ends. Default: true."),
            optional(
                "continuation",
                &CONTINUATION,
                "Which earlier agent gets a later event. Default: the conversation's.",
            ),
            optional("startup_timeout", &DURATION, "How long the daemon may take to start the agent. Default: 2m."),
            optional("title", &TEXT, "The agent's title on its daemon."),
            optional("background", &BOOL, "Start the agent in the background. Default: false."),
            optional("tools", &TOOLS, "The only tools that the agent may use. Not on a daemon."),
        ],
        &ACCESS,
    ],
);

static TARGET: Shape = Shape::Tagged(&Tagged {
    name: "target",
    key: "kind",
    about: "Where it is. Default: daemon.",
    default: Some("daemon"),
    variants: &[Variant("daemon", "`target`", &[&DAEMON]), Variant("local", "a local target", &[&LOCAL])],
});

static AGENT_SELECT: Shape = Record(
    "a choice of agents",
    &[&[
        required("select", &TEXT, "A template that can only give keys of choices."),
        required("choices", &NonEmpty(&Map(Lexical::Identifier, &AGENT)), "The agents, by name."),
    ]],
);

static CONTINUATION: Shape = Shape::Tagged(&Tagged {
    name: "continuation",
    key: "mode",
    about: "Which earlier agent gets a later event.",
    default: None,
    variants: &[
        Variant(
            "key",
            "`continuation`",
            &[&[required("key", &TEXT, "A template. Events for which it gives the same text share an agent.")]],
        ),
        Variant("conversation", "`continuation`", &[]),
        Variant("new", "`continuation`", &[]),
    ],
});
