//! The taskkeep store interface, on SQLite and PostgreSQL.
