//! Tests through the public API.

mod conformance;
