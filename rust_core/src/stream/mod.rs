//! An agent's output: framed, decoded and accounted for.

pub mod dialects;
pub mod event;
mod framing;
mod ids;
pub mod json;
pub mod ledger;
pub mod meter;
mod reader;
mod recording;
mod redact;
pub mod usage;

pub use reader::Reader;
pub use redact::Redactor;

#[cfg(test)]
mod tests;
