//! Runs A2A agents in durable turns.
