//! A durable server for A2A agents.
