//! Benchmarks of paseo-flow.
