//! The A2A bindings, authentication and console of taskkeep.
