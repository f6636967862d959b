//! Which entries of a folder count.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

/// Names to leave out, globs that rescue some of them, and the paths to keep to.
#[derive(Default)]
pub struct Filter {
    ignore: Vec<String>,
    include: GlobSet,
    only: Vec<PathBuf>,
    pub(super) without_links: bool,
    /// Named pipes count too, and a copy keeps modes and hard links.
    pub(super) exact: bool,
}

impl Filter {
    pub fn new(
        ignore: Vec<String>,
        include: &[String],
        only: &[String],
        links: bool,
        exact: bool,
    ) -> Result<Self, globset::Error> {
        let globs = include.iter().map(|glob| {
            let glob = glob.trim_start_matches("./").trim_end_matches('/');
            GlobBuilder::new(glob).allow_unclosed_class(true).build()
        });
        Ok(Self {
            ignore,
            include: GlobSet::new(globs.collect::<Result<Vec<_>, _>>()?)?,
            only: only.iter().map(|path| Path::new(path).iter().filter(|part| *part != ".").collect()).collect(),
            without_links: !links,
            exact,
        })
    }

    pub fn keeps(&self, path: &Path) -> bool {
        (self.only.is_empty() || self.only.iter().any(|kept| path.starts_with(kept)))
            && (!self.ignores(path) || path.ancestors().any(|path| self.include.is_match(path)))
    }

    /// Whether a folder that is not kept may still hold something that is.
    pub(super) fn searches(&self, folder: &Path) -> bool {
        (self.only.is_empty() || self.only.iter().any(|kept| kept.starts_with(folder) || folder.starts_with(kept)))
            && (!self.include.is_empty() || !self.ignores(folder))
    }

    fn ignores(&self, path: &Path) -> bool {
        path.iter().any(|name| self.ignore.iter().any(|pattern| matches(pattern.as_bytes(), name.as_bytes())))
    }
}

fn matches(pattern: &[u8], name: &[u8]) -> bool {
    match pattern {
        [b'*', suffix @ ..] => name.ends_with(suffix),
        [prefix @ .., b'*'] => name.starts_with(prefix),
        _ => name == pattern,
    }
}
