//! The `paseo-flow` command.

fn main() -> std::process::ExitCode {
    paseo_flow::main()
}
