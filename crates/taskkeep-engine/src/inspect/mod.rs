//! The reads of the console and the metrics. Unlike the A2A operations, they cross agents and owners.

mod contexts;
mod failures;
mod inspector;
mod tree;
mod views;

pub use self::{
    failures::{Failed, FailureFilter},
    inspector::Inspector,
    views::{ListedTask, TaskView, Timeline, Viewer},
};
