//! Tells quickly which paths of a large folder were touched, without reading any file.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::survey::changed_ns;
use super::tree::{map_parallel, under};

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    mode: u32,
    changed_ns: i64,
}

impl From<&Metadata> for Stamp {
    fn from(entry: &Metadata) -> Self {
        Self { inode: entry.ino(), mode: entry.mode(), changed_ns: changed_ns(entry) }
    }
}

type Listing = HashMap<OsString, Stamp>;

/// A folder as it was at one moment. The clock must have ticked since then before anything is written in it.
pub struct Stamps {
    root: PathBuf,
    /// By relative path. A folder that could not be listed is absent.
    folders: HashMap<PathBuf, Listing>,
}

#[derive(Default)]
pub struct Touched {
    /// The topmost paths that were added, removed, replaced or written to.
    pub paths: Vec<PathBuf>,
    /// The folders that are still the same ones, though their entries or attributes changed.
    pub folders: Vec<PathBuf>,
}

fn is_folder(stamp: &Stamp) -> bool {
    const KIND: u32 = 0o170000;
    const FOLDER: u32 = 0o040000;
    stamp.mode & KIND == FOLDER
}

fn list(folder: &Path) -> io::Result<Listing> {
    let mut listing = Listing::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        listing.insert(entry.file_name(), Stamp::from(&entry.metadata()?));
    }
    Ok(listing)
}

/// Lists the folders, on several threads if there are many.
fn list_all(root: &Path, folders: Vec<PathBuf>) -> impl Iterator<Item = (PathBuf, io::Result<Listing>)> + use<> {
    let listings = map_parallel(&folders, |folder| Ok(list(&under(root, folder)))).expect("errors are kept as values");
    folders.into_iter().zip(listings)
}

impl Stamps {
    pub fn take(root: PathBuf) -> Self {
        let mut folders = HashMap::new();
        let mut waiting = vec![PathBuf::new()];
        while !waiting.is_empty() {
            for (folder, listing) in list_all(&root, std::mem::take(&mut waiting)) {
                let Ok(listing) = listing else { continue };
                waiting.extend(listing.iter().filter(|(_, stamp)| is_folder(stamp)).map(|(name, _)| folder.join(name)));
                folders.insert(folder, listing);
            }
        }
        Self { root, folders }
    }

    /// A folder that cannot be listed counts as touched. For the root that is an error.
    pub fn touched(&self) -> io::Result<Touched> {
        let mut touched = Touched::default();
        let mut waiting = vec![PathBuf::new()];
        while !waiting.is_empty() {
            for (folder, listing) in list_all(&self.root, std::mem::take(&mut waiting)) {
                match (self.folders.get(&folder), listing) {
                    (Some(before), Ok(now)) => waiting.extend(touched.note(&folder, before, &now)),
                    (_, Err(error)) if folder.as_os_str().is_empty() => return Err(error),
                    _ => touched.paths.push(folder),
                }
            }
        }
        Ok(touched)
    }
}

impl Touched {
    /// Notes how a folder's entries differ. Returns those that are still the same folders, which need a look inside.
    fn note(&mut self, folder: &Path, before: &Listing, now: &Listing) -> Vec<PathBuf> {
        let removed = before.keys().filter(|name| !now.contains_key(*name));
        self.paths.extend(removed.map(|name| folder.join(name)));
        let mut inner_folders = Vec::new();
        for (name, stamp) in now {
            match before.get(name) {
                Some(old) if is_folder(old) && (old.inode, old.mode) == (stamp.inode, stamp.mode) => {
                    if old != stamp {
                        self.folders.push(folder.join(name));
                    }
                    inner_folders.push(folder.join(name));
                }
                Some(old) if old == stamp => {}
                _ => self.paths.push(folder.join(name)),
            }
        }
        inner_folders
    }
}
