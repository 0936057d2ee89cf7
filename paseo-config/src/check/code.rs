//! Keeps untrusted text from being run: as a program's name, as its source, or through a variable that loads code.
//!
//! What a program does with its data is its own affair. This knows the common ones that run their arguments, and
//! where it cannot tell an option's value from a script, it assumes that the script is still to come.

use std::ops::Range;

/// One argument, as far as it is known at load.
pub(crate) enum Word {
    /// It is one of these.
    Known(Vec<String>),
    /// It holds untrusted text from this marker on.
    Untrusted { prefix: String, marker: Range<usize> },
}

impl Word {
    /// Where its untrusted text starts, if it has any.
    pub(crate) fn marker(&self) -> Option<Range<usize>> {
        if let Self::Untrusted { marker, .. } = self { Some(marker.clone()) } else { None }
    }
}

/// An argument in one possible command line.
#[derive(Clone, Copy)]
struct Argument<'w> {
    position: usize,
    /// All of it if it is trusted, else the part before the untrusted text.
    text: &'w str,
    trusted: bool,
}

/// Untrusted text that would be run.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Danger {
    /// The argument. One past the last is standard input.
    pub(crate) position: usize,
    /// The program that would run it. `None` if it is the program.
    pub(crate) program: Option<String>,
}

const SHELLS: [&str; 11] = ["sh", "ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "rbash", "tcsh", "zsh"];

/// They take a script or its source first, and pass on what follows.
const INTERPRETERS: [&str; 32] = [
    "awk",
    "bun",
    "deno",
    "elixir",
    "gawk",
    "groovy",
    "gsed",
    "guile",
    "ipython",
    "irb",
    "java",
    "julia",
    "lua",
    "luajit",
    "mawk",
    "nawk",
    "node",
    "nodejs",
    "nu",
    "osascript",
    "perl",
    "php",
    "py",
    "pypy",
    "python",
    "rscript",
    "ruby",
    "sed",
    "source",
    "tclsh",
    "ts-node",
    "zx",
];

/// Any of their arguments can be source.
const EVALUATORS: [&str; 26] = [
    "at",
    "cmd",
    "duckdb",
    "eval",
    "expect",
    "gdb",
    "gmake",
    "make",
    "mariadb",
    "mongosh",
    "mysql",
    "nix-shell",
    "parallel",
    "powershell",
    "psql",
    "pwsh",
    "r",
    "redis-cli",
    "runuser",
    "script",
    "sqlite",
    "ssh",
    "su",
    "tmux",
    "trap",
    "watch",
];

/// They run what their arguments name, after this many operands of their own.
const WRAPPERS: [(&str, usize); 43] = [
    ("bundle", 0),
    ("bunx", 0),
    ("busybox", 0),
    ("bwrap", 0),
    ("caffeinate", 0),
    ("cargo", 0),
    ("chroot", 1),
    ("chrt", 0),
    ("command", 0),
    ("conda", 0),
    ("doas", 0),
    ("docker", 0),
    ("env", 0),
    ("exec", 0),
    ("flock", 1),
    ("git", 0),
    ("go", 0),
    ("gosu", 1),
    ("ionice", 0),
    ("kubectl", 0),
    ("mise", 0),
    ("nice", 0),
    ("nohup", 0),
    ("npm", 0),
    ("npx", 0),
    ("nsenter", 0),
    ("pipx", 0),
    ("pnpm", 0),
    ("podman", 0),
    ("poetry", 0),
    ("setsid", 0),
    ("stdbuf", 0),
    ("strace", 0),
    ("sudo", 0),
    ("taskset", 0),
    ("time", 0),
    ("timeout", 0),
    ("tsx", 0),
    ("unshare", 0),
    ("uv", 0),
    ("uvx", 0),
    ("xargs", 0),
    ("yarn", 0),
];

/// A wrapper's options that are known to take no value.
const SWITCHES: [&str; 8] = ["--", "-0", "-i", "-it", "-y", "--no-pager", "--rm", "--yes"];
const SOURCE_OPTIONS: [&str; 8] = ["-c", "-e", "-E", "-p", "-r", "--eval", "--print", "--command"];
const STANDARD_INPUT: [&str; 4] = ["-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"];

/// How many possible command lines are looked at, and arguments in all. Past that, a choice counts as untrusted.
const MOST_COMMAND_LINES: usize = 256;
const MOST_ARGUMENTS: usize = 1 << 18;
/// Past these, any untrusted argument counts as run.
const DEEPEST_WRAPPING: usize = 8;
const MOST_EMBEDDED: usize = 32;

/// The first place where a command could run untrusted text.
pub(crate) fn danger(argv: &[Word], untrusted_stdin: bool) -> Option<Danger> {
    if !untrusted_stdin && argv.iter().all(|word| matches!(word, Word::Known(_))) {
        return None;
    }
    let most = (MOST_ARGUMENTS / argv.len().max(1)).clamp(1, MOST_COMMAND_LINES);
    let mut lines = vec![Vec::new()];
    for (position, word) in argv.iter().enumerate() {
        let choices = match word {
            Word::Known(texts) if texts.len() * lines.len() <= most => {
                texts.iter().map(|text| Argument { position, text, trusted: true }).collect()
            }
            Word::Known(_) => vec![Argument { position, text: "", trusted: false }],
            Word::Untrusted { prefix, .. } => vec![Argument { position, text: prefix, trusted: false }],
        };
        let count = lines.len();
        lines = choices.iter().skip(1).fold(lines, |mut lines: Vec<Vec<_>>, _| {
            lines.extend_from_within(..count);
            lines
        });
        lines.iter_mut().enumerate().for_each(|(line, arguments)| arguments.push(choices[line / count]));
    }
    let stdin = untrusted_stdin.then_some(argv.len());
    lines.iter().find_map(|line| command(line, stdin, 0).or_else(|| embedded(line)))
}

fn command(line: &[Argument<'_>], stdin: Option<usize>, depth: usize) -> Option<Danger> {
    let (first, arguments) = line.split_first()?;
    if !first.trusted {
        return Some(Danger { position: first.position, program: None });
    }
    let program = name(first.text);
    if let Some(position) = hidden_source(&program, arguments) {
        return Some(Danger { position, program: Some(program) });
    }
    let position = if SHELLS.contains(&&*program) || INTERPRETERS.contains(&&*program) {
        interpreter(&program, arguments, stdin)
    } else if EVALUATORS.contains(&&*program) || depth == DEEPEST_WRAPPING {
        first_untrusted(arguments).or(stdin)
    } else if let Some(&(_, operands)) = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == program) {
        return wrapper(&program, operands, arguments, stdin, depth);
    } else {
        None
    };
    position.map(|position| Danger { position, program: Some(program) })
}

/// Untrusted text after the words that make a subcommand, or a container, run what follows.
fn hidden_source(program: &str, arguments: &[Argument<'_>]) -> Option<usize> {
    let opens = |pair: &[Argument<'_>]| match (program, pair[0].text, pair[1].text) {
        ("git", "submodule", "foreach") | ("git", "bisect", "run") => true,
        ("git", _, option) => option.starts_with("--exec") || option == "-x" && arguments[0].text == "rebase",
        ("docker" | "podman", "--entrypoint", entry) => runs_code(entry),
        ("docker" | "podman", _, option) => option.strip_prefix("--entrypoint=").is_some_and(runs_code),
        _ => false,
    };
    first_untrusted(&arguments[arguments.windows(2).position(opens)?..])
}

/// The position of the text that a shell in this command line is given with `-c`.
pub(crate) fn shell_source(argv: &[Word]) -> Option<usize> {
    let is =
        |word: &Word, test: fn(&str) -> bool| matches!(word, Word::Known(texts) if texts.iter().any(|text| test(text)));
    let shell = argv.iter().position(|word| is(word, |text| SHELLS.contains(&&*name(text))))?;
    let option = |word: &Word| is(word, |text| text.starts_with('-') && !text.starts_with("--") && text.contains('c'));
    let after = shell + argv[shell..].iter().position(option)?;
    Some(after + argv[after..].iter().position(|word| !is(word, |text| text.starts_with('-')))?)
}

/// A command inside the arguments of a program that is not known, as in `find . -exec sh -c SOURCE`.
fn embedded(line: &[Argument<'_>]) -> Option<Danger> {
    let starts = line.windows(2).enumerate().filter_map(|(at, pair)| {
        if matches!(pair[0].text, "-exec" | "-execdir") {
            return Some(at + 1);
        }
        let program = name(pair[0].text);
        let runs = SHELLS.contains(&&*program) && pair[1].text.starts_with('-') && !pair[1].text.starts_with("--")
            || INTERPRETERS.contains(&&*program) && SOURCE_OPTIONS.contains(&pair[1].text);
        runs.then_some(at)
    });
    starts.take(MOST_EMBEDDED + 1).enumerate().find_map(|(count, at)| match count {
        MOST_EMBEDDED => {
            first_untrusted(&line[at..]).map(|position| Danger { position, program: Some(name(line[at].text)) })
        }
        _ => command(&line[at..], None, 1),
    })
}

/// The position of what an interpreter would take as source, or as an option that gives source.
fn interpreter(program: &str, arguments: &[Argument<'_>], stdin: Option<usize>) -> Option<usize> {
    let is_shell = SHELLS.contains(&program);
    let is_python = program.starts_with("py");
    let (mut option, mut has_source, mut reads_stdin) = (None::<&str>, false, false);
    for (at, argument) in arguments.iter().enumerate() {
        let text = argument.text;
        if !argument.trusted {
            return Some(argument.position);
        }
        let before = option.take();
        let short = before.filter(|option| !option.starts_with("--"));
        if text == "--" && has_source {
            return stdin.filter(|_| reads_stdin);
        } else if text.len() > 1 && (text.starts_with('-') || is_shell && text.starts_with('+')) {
            reads_stdin |=
                (is_shell || is_python) && !text.starts_with("--") && text.contains(if is_shell { 's' } else { 'i' });
            option = Some(text).filter(|text| *text != "--" && !text.contains('='));
            continue;
        }
        reads_stdin |= STANDARD_INPUT.contains(&text) && !has_source;
        let is_script = match before {
            None => !matches!((program, text), ("deno" | "bun", "run" | "eval" | "x" | "exec")),
            Some(_) if is_shell => short.is_some_and(|short| !short.ends_with(['o', 'O', 'C'])),
            Some(_) if is_python => short.is_some_and(|short| !short.ends_with(['W', 'X'])),
            Some(option) => {
                has_source |= SOURCE_OPTIONS.contains(&option) || short.is_some_and(|short| short.ends_with('e'));
                option == "-jar"
            }
        };
        if is_script {
            // These go on reading options after their script, and an option can be more source.
            let options = arguments[at..].split(|argument| argument.trusted && argument.text == "--").next();
            let late = options.filter(|_| program.ends_with("sed") || program == "fish").and_then(first_untrusted);
            return late.or(stdin.filter(|_| reads_stdin));
        }
    }
    stdin.filter(|_| reads_stdin || !has_source)
}

fn wrapper(
    program: &str,
    mut operands: usize,
    arguments: &[Argument<'_>],
    stdin: Option<usize>,
    depth: usize,
) -> Option<Danger> {
    let refuse = |position| Some(Danger { position, program: Some(program.to_owned()) });
    if let Some(position) = stdin.filter(|_| program == "xargs") {
        // Its input becomes arguments, or with `-I` any part of them.
        if arguments
            .iter()
            .any(|argument| ["-I", "-i", "-J", "--replace"].iter().any(|option| argument.text.starts_with(option)))
        {
            return refuse(position);
        }
        let extended = [arguments, &[Argument { position, text: "", trusted: false }]].concat();
        return wrapper(program, operands, &extended, None, depth);
    }
    let mut may_be_a_value = false;
    for (at, argument) in arguments.iter().enumerate() {
        let text = argument.text;
        let after_option = std::mem::take(&mut may_be_a_value);
        if !argument.trusted {
            let sets_plain_variable = text.split_once('=').is_some_and(|(name, _)| {
                name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') && !loads_code(name)
            });
            if !sets_plain_variable || after_option && program == "env" {
                return refuse(argument.position);
            }
        } else if text.starts_with('-') {
            may_be_a_value = !SWITCHES.contains(&text) && !text.contains('=');
        } else if matches!(text, "run" | "exec" | "x" | "dlx" | "compose") {
            operands += usize::from(matches!(program, "docker" | "podman" | "kubectl") && text != "compose");
        } else if after_option {
            // `env -S` splits its value into a command line; any other option may have taken no value.
            if text.contains(char::is_whitespace) && program == "env" {
                return first_untrusted(&arguments[at..]).or(stdin).and_then(refuse);
            }
            if runs_code(text) {
                return command(&arguments[at..], stdin, depth + 1);
            }
        } else if operands > 0 {
            operands -= 1;
        } else if !text.contains('=') && !text.starts_with(|c: char| c.is_ascii_digit()) {
            return command(&arguments[at..], stdin, depth + 1);
        }
    }
    // With no command, these start a shell.
    stdin.filter(|_| matches!(program, "chroot" | "doas" | "nsenter" | "sudo" | "unshare")).and_then(refuse)
}

fn runs_code(program: &str) -> bool {
    let program = name(program);
    SHELLS.iter().chain(&INTERPRETERS).chain(&EVALUATORS).any(|known| *known == program)
}

fn first_untrusted(arguments: &[Argument<'_>]) -> Option<usize> {
    arguments.iter().find(|argument| !argument.trusted).map(|argument| argument.position)
}

/// `/usr/bin/python3.12` and `Python.EXE` are both `python`.
fn name(program: &str) -> String {
    let file = program.rsplit(['/', '\\']).next().unwrap_or(program).to_ascii_lowercase();
    file.trim_end_matches(".exe").trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-').to_owned()
}

/// Whether common programs run, load or connect to what this variable holds.
pub(crate) fn loads_code(variable: &str) -> bool {
    const NAMES: [&str; 28] = [
        "AR",
        "BASHOPTS",
        "BROWSER",
        "CC",
        "COMSPEC",
        "CXX",
        "ENV",
        "FPATH",
        "GCONV_PATH",
        "GH_HOST",
        "GOPROXY",
        "HOME",
        "IFS",
        "KUBECONFIG",
        "LD",
        "LESSCLOSE",
        "LESSOPEN",
        "MAKEFILES",
        "PATHEXT",
        "PS0",
        "PS1",
        "PS2",
        "PS4",
        "RUSTC",
        "SHELL",
        "SHELLOPTS",
        "VISUAL",
        "ZDOTDIR",
    ];
    const PREFIXES: [&str; 21] = [
        "BASH_",
        "BUNDLE_",
        "CARGO_",
        "DOCKER_",
        "DOTNET_",
        "DYLD_",
        "GEM_",
        "GIT_",
        "LD_",
        "LUA_",
        "NODE_",
        "NPM_CONFIG_",
        "OPENSSL_",
        "PERL",
        "PIP_",
        "PYTHON",
        "RUBY",
        "RUSTUP_",
        "UV_",
        "XDG_",
        "YARN_",
    ];
    const SUFFIXES: [&str; 12] = [
        "ASKPASS",
        "EDITOR",
        "FLAGS",
        "PAGER",
        "_COMMAND",
        "_HOME",
        "_INDEX_URL",
        "_LIBRARY_PATH",
        "_OPTIONS",
        "_OPTS",
        "_PROXY",
        "_WRAPPER",
    ];
    let name = variable.to_ascii_uppercase();
    let names_a_person = name.starts_with("GIT_AUTHOR_") || name.starts_with("GIT_COMMITTER_");
    !names_a_person
        && (NAMES.contains(&&*name)
            || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
            // `PATH` and `CLASSPATH`, but not `FILE_PATH`.
            || name.ends_with("PATH") && !name.contains('_'))
}
