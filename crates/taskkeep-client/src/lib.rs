//! An A2A client that never loses a task.
