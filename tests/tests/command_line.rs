//! What holds for every command.

use crate::harness::Sandbox;

#[test]
fn a_mistake_in_the_arguments_exits_2() {
    Sandbox::new().run(&["completion", "bash"]).exits(2).says("completions");
}

#[test]
fn completions_know_the_options() {
    Sandbox::new().run(&["completions", "bash"]).exits(0).prints("--store");
}

#[test]
fn a_closed_standard_output_is_not_an_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Sandbox::new().command(&["completions", "bash"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[cfg(target_os = "linux")]
#[test]
fn a_result_that_cannot_be_written_is_an_error() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = Sandbox::new().command(&["completions", "bash"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write to standard output"));
}
