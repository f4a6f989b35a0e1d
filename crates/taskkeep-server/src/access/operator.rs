//! What an operator may do in an owner's name, and anyone in their own.

use taskkeep_engine::{Caller, Viewer};

use super::auth::Identity;
use crate::wire::fault::{Fault, Kind};

impl Identity {
    /// Refuses an owner whose tasks this caller does not see.
    pub(crate) fn check_owner(&self, owner: Option<&str>) -> Result<(), Fault> {
        match self.operator || owner.is_none_or(|owner| self.owner == owner) {
            true => Ok(()),
            false => {
                Err(Fault::new(Kind::Forbidden, "Only an operator has access to others' tasks."))
            }
        }
    }

    pub(crate) fn viewer(&self) -> Viewer<'_> {
        if self.operator { Viewer::Operator } else { Viewer::Owner(&self.owner) }
    }

    /// For an owner that has passed [`Self::check_owner`].
    pub(crate) fn acting_for(&self, owner: String) -> Caller {
        let operator = (owner != self.owner).then(|| self.owner.clone());
        Caller { owner, operator, ..Caller::default() }
    }
}
