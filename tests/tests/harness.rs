//! Runs the real program in a sandbox: a project, a fresh home, and a `PATH` with no agent programs on it.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_paseo-flow-under-test");

/// All that a sandbox can run of this machine's programs. `paseo-flow` itself is left out on purpose.
const TOOLS: &[&str] = &[
    "basename", "bash", "cat", "chmod", "cp", "cut", "date", "dirname", "echo", "env", "false", "git", "grep", "head",
    "ls", "mkdir", "mv", "printf", "ps", "rm", "sed", "seq", "setsid", "sh", "sleep", "tail", "tee", "test", "touch",
    "tr", "true", "uname", "wc", "yes",
];

/// Long enough for a machine under heavy load. Only a failing test waits it out.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Sandbox {
    root: PathBuf,
    _dir: TempDir,
}

impl Sandbox {
    /// A sandbox whose project folder is empty.
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        for folder in ["project", "home", "bin", "tmp"] {
            fs::create_dir(root.join(folder)).unwrap();
        }
        for (name, path) in TOOLS.iter().filter_map(|name| Some((name, which::which(name).ok()?))) {
            symlink(path, root.join("bin").join(name)).unwrap();
        }
        symlink(env!("CARGO_BIN_EXE_hub"), root.join("bin/hub")).unwrap();
        let git_config = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n";
        fs::write(root.join("home/.gitconfig"), git_config).unwrap();
        let sandbox = Self { root, _dir: dir };
        // An agent that does exactly as it is told: its prompt is a shell script.
        sandbox.program("obey", "exec sh -eu");
        sandbox
    }

    /// A path from the project's folder. `../` is the sandbox, which scripts know as `$SANDBOX`.
    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join("project").join(path)
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    pub(crate) fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    #[track_caller]
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// Writes the host file at its default place.
    pub(crate) fn host_file(&self, yaml: &str) -> &Self {
        self.write(self.home().join(".config/paseo-flow/host.yml"), yaml)
    }

    /// Puts a shell script on the `PATH`. It can call `hub reply TEXT` and `hub finish [JSON]`.
    pub(crate) fn program(&self, name: &str, script: &str) -> &Self {
        let path = self.root.join("bin").join(name);
        assert!(!path.is_symlink(), "`{name}` is one of this machine's tools");
        // Were it written here, a child that another test is starting could hold it open, and it would not run.
        let text = format!("#!/bin/sh\nset -eu\n{script}\n");
        let mut write = self.tool("/bin/sh", &["-c", r#"printf %s "$0" > "$1" && chmod +x "$1""#, &text]);
        assert!(write.arg(path).status().unwrap().success());
        self
    }

    /// Any program, in the project's folder, with nothing of this process's environment.
    pub(crate) fn tool(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.env("HOME", self.home()).env("PATH", self.root.join("bin")).env("TMPDIR", self.root.join("tmp"));
        command.env("SANDBOX", &self.root).env("GIT_CONFIG_NOSYSTEM", "1").env("TZ", "UTC");
        // Without this, a step for a daemon would dial the default address, where a real one may listen.
        command.env("PASEO_HOST", self.root.join("no-daemon.sock"));
        command
    }

    /// `paseo-flow`, to adjust and then give to [`Process::spawn`].
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        self.tool(PROGRAM, args)
    }

    /// Starts `paseo-flow`.
    pub(crate) fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.command(args))
    }

    /// Runs `paseo-flow` to its end.
    #[track_caller]
    pub(crate) fn run(&self, args: &[&str]) -> Finished {
        self.spawn(args).wait()
    }

    /// Runs git, which must succeed, and returns what it printed.
    #[track_caller]
    pub(crate) fn git(&self, args: &[&str]) -> String {
        Process::spawn(&mut self.tool("git", args)).wait().exits(0).stdout.trim().to_owned()
    }
}

/// A running process, which is killed if it is dropped. Its output goes to files, so it never blocks on a pipe.
pub(crate) struct Process {
    pub(crate) child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let child = command.stdout(append(&stdout)).stderr(append(&stderr)).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    /// Starts it with `terminal` for all three streams.
    pub(crate) fn spawn_on(command: &mut Command, terminal: &OwnedFd) -> Self {
        let end = || terminal.try_clone().unwrap();
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        Self { child, stdout: NamedTempFile::new().unwrap(), stderr: NamedTempFile::new().unwrap() }
    }

    /// What it has printed so far.
    pub(crate) fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub(crate) fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// Waits for `serve --json` to listen, and returns its URL.
    #[track_caller]
    pub(crate) fn listening(&mut self) -> String {
        eventually("the server to listen", || {
            assert!(self.child.try_wait().unwrap().is_none(), "{}", self.stderr());
            Some(self.stdout().parse::<Value>().ok()?["url"].as_str()?.to_owned())
        })
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn wait(mut self) -> Finished {
        let Some(status) = poll(|| self.child.try_wait().unwrap()) else {
            panic!("the process did not end\n{}{}", self.stdout(), self.stderr());
        };
        Finished { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A process that has ended.
pub(crate) struct Finished {
    /// `None` if a signal ended it.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that `text` is on standard error.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no `{text}` on standard error:\n{}", self.stderr);
        self
    }

    /// Asserts that `text` is on standard output.
    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no `{text}` on standard output:\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Standard output, which must be one JSON document.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let Ok(document) = self.stdout.parse() else {
            panic!("not one JSON document:\n{}{}", self.stdout, self.stderr)
        };
        document
    }
}

/// The path of one of this machine's programs that a sandbox lacks.
pub(crate) fn installed(program: &str) -> String {
    which::which(program).unwrap_or_else(|_| panic!("{program} is not installed")).display().to_string()
}

/// An address for a server that restarts. It is below the ports that the system hands out, so that no other test is
/// given it while the server is down.
pub(crate) fn spare_address() -> SocketAddr {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let ports = (0..100).map(|_| 20_000 + (std::process::id() * 16 + NEXT.fetch_add(1, Ordering::SeqCst)) % 10_000);
    let mut free = ports.filter_map(|port| TcpListener::bind(("127.0.0.1", port as u16)).ok()?.local_addr().ok());
    free.next().unwrap()
}

/// Waits until `look` finds something.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(look) else { panic!("gave up waiting for {what}") };
    found
}

fn poll<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match look() {
            None if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(10)),
            found => return found,
        }
    }
}
