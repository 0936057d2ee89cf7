//! `paseo-flow`, for the tests to run.

fn main() -> std::process::ExitCode {
    paseo_flow::main()
}
