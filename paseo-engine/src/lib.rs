//! A durable, embeddable engine for workflows of coding agents.
