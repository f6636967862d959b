//! File trees and confined processes.

use std::io;
use std::path::{Path, PathBuf};

pub mod changes;
pub mod checkpoint;
mod filter;
pub mod ignoring;
#[cfg(target_os = "linux")]
mod landlock;
mod long_path;
#[cfg(target_os = "linux")]
pub mod namespace;
pub mod pool;
mod process_spec;
pub mod rebuild;
#[cfg(target_os = "linux")]
mod sandbox_root;
pub mod scrub;
pub mod stamps;
pub mod supervisor;
mod survey;
pub mod tree;

pub use filter::{Filter, FilterSpec};

/// An I/O error, and the path that it concerns.
#[derive(Debug)]
pub struct Error {
    pub path: PathBuf,
    pub cause: io::Error,
}

pub type Result<T> = std::result::Result<T, Error>;

trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for std::result::Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error { path: path.to_owned(), cause: cause.into() })
    }
}
