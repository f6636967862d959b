//! Gives a folder exactly the wanted entries, with their contents, modes, times and hard links.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT};

use super::long_path::{any_depth, reach};
use super::survey::{self, Inode, Survey, changed_ns, inode, open_file, set_mode};
use super::tree::{self, under};
use super::{At, Result};

/// What it takes to make an entry again.
#[derive(Clone)]
pub struct Saved {
    pub metadata: Metadata,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Folder,
    Pipe,
    /// A link's target.
    Link(PathBuf),
    /// A file that has the same bytes.
    File(PathBuf),
    /// A socket or a device, which means nothing without what made it.
    Special,
    /// A file that could not be read, or a folder that could not be listed.
    Unknown,
}

impl Saved {
    /// Describes an entry by pointing at it, so the result is good for as long as the entry stays as it is.
    pub fn describe(survey: &Survey, path: &Path, metadata: &Metadata) -> Self {
        let kind = metadata.file_type();
        let content = if kind.is_file() {
            Content::File(under(&survey.root, path))
        } else if kind.is_symlink() {
            any_depth::read_link(&under(&survey.root, path)).map_or(Content::Unknown, Content::Link)
        } else if survey.unlisted.contains(path) {
            Content::Unknown
        } else if kind.is_dir() {
            Content::Folder
        } else if kind.is_fifo() {
            Content::Pipe
        } else {
            Content::Special
        };
        Self { metadata: metadata.clone(), content }
    }
}

#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    /// The entry stays as it is now.
    AsItIs,
    As(&'a Saved),
}

/// The entries that a folder should have, by relative path. Every entry's parent must be among them.
pub type Layout<'a> = BTreeMap<&'a Path, Wanted<'a>>;

/// Whether nothing happened to an entry between two looks at it. A folder's contents are not considered.
pub fn is_unchanged(before: &Metadata, after: &Metadata) -> bool {
    if before.mode() != after.mode() {
        return false;
    }
    let stamp = |file: &Metadata| (inode(file), file.len(), file.mtime(), file.mtime_nsec(), changed_ns(file));
    before.is_dir() || stamp(before) == stamp(after)
}

/// Removes what `layout` lacks, and makes what differs from it. `now` must have been taken with `survey::WRITE`.
pub fn rebuild(now: &Survey, layout: &Layout) -> Result<()> {
    let is_in_place = |path: &Path, wanted: &Wanted| match (wanted, now.entries.get(path)) {
        (Wanted::AsItIs, _) => true,
        (Wanted::As(_), None) => false,
        (Wanted::As(saved), Some(found)) if found.is_dir() => saved.metadata.is_dir(),
        (Wanted::As(saved), Some(found)) => is_unchanged(&saved.metadata, found),
    };
    let mut removed: Option<&Path> = None;
    for path in now.entries.keys() {
        if removed.is_some_and(|folder| path.starts_with(folder)) {
            continue;
        }
        if !layout.get(path.as_path()).is_some_and(|wanted| is_in_place(path, wanted)) {
            tree::remove(&under(&now.root, path))?;
            removed = Some(path);
        }
    }

    let mut missing = Vec::new();
    let mut first_names = HashMap::new();
    for (path, wanted) in layout {
        let Wanted::As(saved) = wanted else { continue };
        if !is_in_place(path, wanted) {
            missing.push((under(&now.root, path), *saved));
        } else if has_other_names(&saved.metadata) {
            first_names.insert(inode(&saved.metadata), under(&now.root, path));
        }
    }
    make_all(missing, first_names)?;

    // A folder comes after its contents, as its mode may forbid reaching them.
    for (path, wanted) in layout.iter().rev() {
        let metadata = match wanted {
            Wanted::AsItIs => &now.entries[*path],
            Wanted::As(saved) => &saved.metadata,
        };
        if metadata.is_dir() {
            settle_folder(&under(&now.root, path), metadata);
        }
    }
    Ok(())
}

pub fn has_other_names(metadata: &Metadata) -> bool {
    !metadata.is_dir() && metadata.nlink() > 1
}

/// `first_names` says where the entries with several names already stand, by the inode that they once had.
fn make_all(entries: Vec<(PathBuf, &Saved)>, mut first_names: HashMap<Inode, PathBuf>) -> Result<()> {
    let mut independent = Vec::new();
    for (path, saved) in entries {
        if saved.metadata.is_dir() {
            make(&path, saved).at(&path)?;
        } else if has_other_names(&saved.metadata) {
            // Some file systems have no hard links, and a copy is the nearest thing there.
            let first_name = first_names.get(&inode(&saved.metadata));
            if first_name.is_none_or(|first_name| any_depth::hard_link(first_name, &path).is_err()) {
                make(&path, saved).at(&path)?;
                first_names.insert(inode(&saved.metadata), path);
            }
        } else {
            independent.push((path, saved));
        }
    }
    tree::map_parallel(&independent, |(path, saved)| make(path, saved).at(path))?;
    Ok(())
}

fn make(path: &Path, saved: &Saved) -> io::Result<()> {
    reach(path, |path| make_in_reach(path, saved))
}

fn make_in_reach(path: &Path, saved: &Saved) -> io::Result<()> {
    match &saved.content {
        Content::Folder => return fs::create_dir(path),
        Content::Special => return Ok(()),
        Content::Unknown => {
            return Err(io::Error::other("It lies too deep or is unreadable, so it cannot be restored"));
        }
        Content::Link(target) => symlink(target, path)?,
        Content::Pipe => tree::make_pipe(path)?,
        Content::File(source) => copy_file(source, path)?,
    }
    if !saved.metadata.is_symlink() {
        // The copy may have another owner, so it gets no set-user-ID bit. Some file systems have no modes at all.
        let _ = set_mode(path, saved.metadata.mode() & 0o1777);
    }
    set_modified(path, &saved.metadata)
}

/// Copies inside the kernel, which shares the blocks where the file system can. Holes stay holes.
pub fn copy_file(source: &Path, target: &Path) -> io::Result<()> {
    let original = open_file(source)?;
    let mut copy = File::options().write(true).create_new(true).mode(0o600).open(target)?;
    tree::copy_data(&original, &original.metadata()?, &mut copy, |mut data, copy| io::copy(&mut data, copy).map(drop))
}

/// Failures are ignored, since a folder of another user was never unlocked either.
fn settle_folder(path: &Path, wanted: &Metadata) {
    let Ok(found) = any_depth::symlink_metadata(path) else { return };
    if found.modified().ok() != wanted.modified().ok() {
        let _ = set_modified(path, wanted);
    }
    if found.is_dir() && found.mode() != wanted.mode() {
        let _ = set_mode(path, wanted.mode());
    }
}

pub fn set_modified(path: &Path, like: &Metadata) -> io::Result<()> {
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec: like.mtime(), tv_nsec: like.mtime_nsec() as _ },
    };
    reach(path, |path| Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?))
}

/// Copies each file, and lays each folder over its target. The folders around the targets are made.
pub fn copy_all(files: &[(PathBuf, PathBuf)], folders: &[(PathBuf, PathBuf)]) -> Result<()> {
    for (source, target) in folders {
        overlay(source, target, &[])?;
    }
    for (source, target) in files {
        if let Some(parent) = target.parent().filter(|parent| !parent.is_dir()) {
            fs::create_dir_all(parent).at(parent)?;
        }
        let mut original = File::open(source).at(source)?;
        File::create(target).and_then(|mut copy| io::copy(&mut original, &mut copy)).at(target)?;
    }
    Ok(())
}

/// Lays an exact copy of what `source` holds over `target`, apart from the relative paths in `without`.
pub fn overlay(source: &Path, target: &Path, without: &[PathBuf]) -> Result<()> {
    let from = Survey::take(&source.canonicalize().at(source)?, survey::READ)?;
    let without: HashSet<&Path> = without.iter().map(PathBuf::as_path).collect();
    let mut copied = BTreeMap::new();
    for (path, metadata) in &from.entries {
        let Some(parent) = path.parent() else { continue };
        let has_parent = parent.as_os_str().is_empty() || copied.contains_key(parent);
        if has_parent && !without.contains(path.as_path()) {
            copied.insert(path.as_path(), Saved::describe(&from, path, metadata));
        }
    }

    fs::create_dir_all(target).at(target)?;
    let mut now = Survey::take(&target.canonicalize().at(target)?, survey::WRITE)?;
    now.leave_unlocked();
    let mut layout = Layout::new();
    for path in now.entries.keys() {
        let stays_a_folder =
            |parent| layout.contains_key(parent) && copied.get(parent).is_none_or(|saved| saved.metadata.is_dir());
        if path.parent().is_none_or(stays_a_folder) {
            layout.insert(path, Wanted::AsItIs);
        }
    }
    layout.extend(copied.iter().map(|(path, saved)| (*path, Wanted::As(saved))));
    rebuild(&now, &layout)
}
