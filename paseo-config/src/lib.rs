//! Loads and checks paseo-flow workflow files.
