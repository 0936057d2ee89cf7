//! What tests of hosts, adapters and stores need.

pub mod store;
