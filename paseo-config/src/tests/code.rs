//! Untrusted text is data, never code.

use super::{assert_codes, codes_of, project, with};

/// A command step in which `X` stands for the sender's message.
fn command(fields: &str) -> String {
    let inputs = "inputs: {tool: {type: string, choices: [sh, echo], default: echo}, flag: {type: string, choices: [-e, -c], required: true}}";
    format!("{inputs}\nsteps:\n  - {{id: a, kind: command, {}}}", fields.replace('X', "$<< paseo.prompt >>"))
}

#[test]
fn text_that_would_run_is_refused() {
    for fields in [
        "run: echo X",
        "run: [X]",
        "run: [./bin/X, a]",
        "run: [sh, -c, X]",
        "run: [sh, X]",
        "run: [/bin/bash, -lc, echo X]",
        "run: [bash, -euo, pipefail, -c, X]",
        "run: [bash, -c, -e, X]",
        "run: [bash, -c, --, X]",
        "run: [bash, --rcfile, rc, X]",
        "run: [python3.12, -c, X]",
        "run: [python, -W, ignore, X]",
        "run: [python, -m, X]",
        "run: [Node.EXE, -e, X]",
        "run: [node, -e, 'f()', X]",
        "run: [node, -r, setup, X]",
        "run: [perl, -ne, print, X]",
        "run: [deno, run, X]",
        "run: [awk, X, file]",
        "run: [sed, s/a/b/, X]",
        "run: [pwsh, -Command, echo, X]",
        "run: [ssh, host, echo, X]",
        "run: [make, test, X]",
        "run: [env, X]",
        "run: [env, A=1, X]",
        "run: [env, -u, A, X]",
        "run: [env, PATH=X, ls]",
        "run: [env, -S, sh -c, X]",
        "run: [env, -i, timeout, 5s, nice, -n, 5, sh, -c, X]",
        "run: [sudo, -u, deploy, X]",
        "run: [flock, lock, X]",
        "run: [uv, run, python, -c, X]",
        "run: [npx, X]",
        "run: [npm, run, X]",
        "run: [docker, run, --rm, image, X]",
        "run: [docker, run, -v, 'a:b', image, sh, -c, X]",
        "run: [git, -c, X, status]",
        "run: [git, -c, 'core.pager=X', log]",
        "run: [find, ., -exec, X, ';']",
        "run: [unheard-of, sh, -c, X]",
        "run: [$<< paseo.inputs.tool >>, -c, X]",
        "run: [sh, $<< paseo.inputs.flag >>, X]",
        "run: [sh], stdin: X",
        "run: sh, stdin: X",
        "run: [bash, -s, first], stdin: X",
        "run: [python, '-'], stdin: X",
        "run: [env, bash, /dev/stdin], stdin: X",
        "run: [xargs, sh, -c], stdin: X",
        "run: [xargs, -I, '{}', sh, -c, 'echo {}'], stdin: X",
        "run: ls, env: {BASH_ENV: X}",
        "run: ls, env: {PATH: '/bin:X'}",
        "run: ls, env: {LD_PRELOAD: X}",
        "run: ls, env: {NODE_OPTIONS: X}",
        "run: ls, env: {GIT_SSH_COMMAND: X}",
        "run: ls, env: {pythonpath: X}",
    ] {
        assert_codes(&command(fields), &["untrusted-code"]);
    }
}

#[test]
fn text_that_stays_data_is_accepted() {
    for fields in [
        "run: [echo, X]",
        "run: [sh, -c, 'echo \"$1\"', sh, X]",
        "run: [bash, -euo, pipefail, script.sh, X]",
        "run: [python3, -c, 'import sys', X]",
        "run: [python3, -u, tool.py, X]",
        "run: [python3, -m, pytest, -k, X]",
        "run: [node, tool.js, X]",
        "run: [node, -e, 'f()', --, X]",
        "run: [sed, s/a/b/, --, X]",
        "run: [env, NAME=X, ./tool, X]",
        "run: [timeout, 5m, cargo, test, X]",
        "run: [git, -C, sub, commit, -m, X]",
        "run: [npm, test, --, X]",
        "run: [docker, run, --rm, image, tool, X]",
        "run: [grep, python, X]",
        "run: [sh, -c, cat], stdin: X",
        "run: [python, tool.py], stdin: X",
        "run: cat > out.txt, stdin: X",
        "run: [xargs, wc, -l], stdin: X",
        "run: [sh], stdin: echo hello",
        "run: [$<< paseo.inputs.tool >>, a]",
        "run: [sh, -c, echo $<< paseo.inputs.tool >> $<< paseo.run.id >>]",
        "run: 'echo \"$TITLE\"', env: {TITLE: X, FILE_PATH: X, GIT_AUTHOR_NAME: X}",
        "run: ls, env: {PATH: /opt/$<< paseo.inputs.tool >>, HOME: /tmp/$<< paseo.run.id >>}",
    ] {
        assert_codes(&command(fields), &[]);
    }
}

#[test]
fn every_source_of_open_text_is_untrusted() {
    let steps = |read: &str| {
        format!(
            "inputs: {{free: {{type: string, default: a}}}}\nvalues: {{alias: paseo.prompt}}\nsteps:
  - {{id: a, prompt: p, output: {{schema: {{properties: {{open: {{type: string}}, closed: {{enum: [x]}}, list: {{}}}}}}}}}}
  - {{id: b, kind: command, for_each: steps.a.outputs.list, run: [sh, -c, '${{{{ {read} }}}}']}}
  - {{id: c, kind: gate, gate: true, loop_to: a}}"
        )
    };
    for read in [
        "paseo.inputs.free",
        "values.alias",
        "steps.a.outputs.open",
        "steps.a.text",
        "paseo.item",
        "paseo.loop.feedback",
    ] {
        assert_codes(&steps(read), &["untrusted-code"]);
    }
    assert_codes(&steps("steps.a.outputs.closed"), &[]);
}

#[test]
fn a_shell_is_no_agent_for_untrusted_prompts() {
    let hub = "{environments: {here: {kind: local}}, agents: {quick: {provider: command, options: {run: [sh]}}}}";
    let sources = |prompt: &str| with(project(&format!("steps: [{{id: a, prompt: {prompt}}}]")), ".paseo/hub.yml", hub);
    assert_eq!(codes_of(&sources("echo $<< paseo.prompt >>")), ["untrusted-code"]);
    assert_eq!(codes_of(&sources("echo hello")), [""; 0]);
}
