//! Runs YAML workflows of coding agents: the reference host.
