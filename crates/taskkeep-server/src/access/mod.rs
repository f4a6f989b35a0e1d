//! Who is calling, and how much they may use.

mod auth;
mod operator;
mod quota;
mod upload;

pub(crate) use self::{
    auth::{Gate, Identity, no_credential},
    quota::{Hold, Quotas},
    upload::Upload,
};
