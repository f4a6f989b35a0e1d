//! The A2A data model and the task state machine, with no I/O.
