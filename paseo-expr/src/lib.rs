//! Expressions and templates of paseo-flow workflows.
