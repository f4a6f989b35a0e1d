//! The `taskkeep` command.

fn main() {}
