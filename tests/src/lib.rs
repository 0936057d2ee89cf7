//! Integration tests of paseo-flow.
