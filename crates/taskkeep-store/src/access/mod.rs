//! Reading and uploading, over any database: this is where checksums are checked, blobs are put
//! together again and logs are paged through.

mod content;
mod fold;
mod log;
mod meter;
mod upload;
mod values;

pub(crate) use self::content::read_body;
pub use self::{
    content::{check_blobs, fill_holes, read_content, resolve},
    fold::{Folded, fold},
    log::LogReader,
    meter::{COPIES, cost_of, metered},
    upload::Upload,
    values::{
        Transcript, read_entries, read_exchange, read_first_entries, read_letter, read_memory,
        read_posted, read_transcript, read_variables,
    },
};
