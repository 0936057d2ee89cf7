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
        "run: cd sub && python3, stdin: X",
        "run: set -e; cat | sh, stdin: X",
        "run: [sh, -c, 'A=1 node'], stdin: X",
        "run: [sh, -c, '$1', sh, X]",
        "run: [bash, -ec, 'eval \"$@\"', sh, X]",
        "run: [env, bash, -c, 'sh -c \"$T\"'], env: {T: X}",
        "run: [docker, run, --entrypoint, sh, image, -c, X]",
        "run: [docker, run, --entrypoint=sh, image, -c, X]",
        "run: [git, rebase, --exec, X, main]",
        "run: [git, submodule, foreach, X]",
        "run: [R, -e, X]",
        "run: ls, env: {PIP_FIND_LINKS: X}",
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
        "run: cd sub && cat > notes.txt && make test, stdin: X",
        "run: [sh, -c, 'exec \"$@\"', sh, tool, X]",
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

/// Shell text in which `T` holds the sender's message.
fn script(text: &str) -> String {
    let text = serde_json::Value::from(text);
    format!("steps:\n  - {{id: a, kind: command, env: {{T: $<< paseo.prompt >>, SAFE: ls}}, run: {text}}}")
}

#[test]
fn shell_text_does_not_run_an_untrusted_variable() {
    for text in [
        "$T",
        "cd sub && \"${T}\" --all",
        "if true; then eval \"$T\"; fi",
        "A=1 bash -c \"echo $T\" 2>&1",
        "python3 -c \"print('${T:-none}')\"",
        "ssh host \\\n  \"echo $T\"",
        "echo \"$(sh -c \"$T\")\"",
        "echo `$T`",
        "copy=\"a $T\"\n$copy",
        ". \"$T\"",
        "echo \"$T\" |\n  sh",
        "bash <<< \"$T\"",
        "python3 <<END\nprint(\"$T\")\nEND",
        "cat <<END | sh\necho $T\nEND",
        "cat <<'END'\nit's\nEND\n# it's\n$T",
    ] {
        assert_codes(&script(text), &["untrusted-code"]);
    }
    for text in [
        "$SAFE \"$T\" \"$TT\"; $TT",
        "git commit -m \"fix; $T\" > \"$T.log\" 2>&1",
        "sh -c 'echo \"$T\"' # eval $T",
        "python3 tool.py \"$T\"",
        "echo \"$T\" | grep -q x && make test",
        "echo \"$T\" | python3 -c 'import sys'",
        "cat > notes.txt <<END\n$T\nEND\nmake",
        "python3 <<'END'\nprint(\"$T\")\nEND",
        "if [[ -n x && $T == y ]]; then echo $(( $T )); fi",
        "case y in\n  \"$T\") echo \"é $T\" ;;\nesac",
        "all=(\"$T\" b); cargo ${T:+--offline} test",
    ] {
        assert_codes(&script(text), &[]);
    }
    let found = super::check(&project(&script("é; eval ${T}"))).diagnostics;
    assert_eq!((found[0].line, found[0].column, found[0].end_column), (4, 83, 87));
}

#[test]
fn any_shell_text_is_scanned_to_its_end() {
    let pieces: Vec<_> =
        "$ T { } ( ) (( )) [[ ]] ` ' \" \\ < << <<< > & | ; # = . é sh 2 \n \t".split(' ').chain([" "]).collect();
    let mut seed = 1_usize;
    for _ in 0..20_000 {
        let text: String = (0..12)
            .map(|_| {
                seed = seed.wrapping_mul(1_103_515_245).wrapping_add(12_345);
                pieces[(seed >> 16) % pieces.len()]
            })
            .collect();
        let found = crate::check::script::misuse(&text, ["T".to_owned()].into(), true);
        assert!(found.and_then(|found| found.variable).is_none_or(|at| text[at].contains('T')), "{text}");
    }
    assert_codes(&script(&"$(".repeat(100_000)), &[]);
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
