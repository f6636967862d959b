//! An agent's output: framed, decoded and accounted for.

mod asked;
pub mod dialects;
pub mod event;
mod framing;
mod ids;
pub mod json;
pub mod ledger;
pub mod marks;
pub mod meter;
mod reader;
pub mod redact;
pub mod search;
mod stream_file;
pub mod usage;

pub use reader::Reader;

#[cfg(test)]
mod tests;
