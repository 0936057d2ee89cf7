//! Runs the console's tests in `tests/browser/`, each file in a sandbox whose network is loopback alone.

use std::env;

use crate::harness::{PROGRAM, Sandbox, installed};

fn browse(file: &str) {
    let sandbox = Sandbox::new();
    let [unshare, ip, node] = ["unshare", "ip", "node"].map(installed);
    let isolated = ["--net", "--map-root-user", "sh", "-c", r#""$0" link set lo up && exec "$@""#];
    let mut command = sandbox.tool(&unshare, &isolated);
    command.args([ip, node]).arg(format!("{}/browser/{file}.test.js", env!("CARGO_MANIFEST_DIR")));
    command.env("PASEO_TEST_PROGRAM", PROGRAM);
    for name in ["PASEO_TEST_CHROMIUM", "PASEO_TEST_CONSOLE_TOOLS"] {
        command.env(name, env::var_os(name).expect("run .ci/setup/chromium.sh and .ci/setup/console-tools.sh"));
    }
    command.envs(env::vars().filter(|(name, _)| name == "PASEO_TEST_SCREENSHOTS"));
    let output = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stdout.contains("\nok 1 "), "{stdout}{stderr}");
}

#[test]
#[ignore = "needs Chromium"]
fn signing_in_presets_and_drafts() {
    browse("access");
}

#[test]
#[ignore = "needs Chromium"]
fn building_workflows_in_the_editor() {
    browse("editor");
}

#[test]
#[ignore = "needs Chromium"]
fn watching_and_deciding_runs() {
    browse("runs");
}
