//! Carries commands and acts to the state machine, commits what it decides, and announces that.

mod amend;
mod announce;
mod attempt;
mod begin;
pub(crate) mod cluster;
pub(crate) mod courier;
pub(crate) mod dispatch;
mod errands;
mod host;
mod restore;
mod retry;
mod runner;
#[cfg(feature = "schedules")]
pub(crate) mod schedule;
mod seats;

pub(crate) use self::{
    amend::{Order, amend},
    begin::{Admitted, Intake, Opening, new_task, undecided},
    host::{Host, Hosts},
    retry::retry,
    seats::Reservation,
};
