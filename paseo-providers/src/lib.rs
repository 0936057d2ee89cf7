//! Agent runners and service adapters for paseo-engine.
