//! The hot paths of coder-eval, as plain Rust. Only `python` knows about Python.

pub mod stream;
pub mod system;
pub mod yaml;

#[cfg(feature = "python")]
mod python;
