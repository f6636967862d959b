//! Listing, hashing, copying and removing folders. No link below the root is ever followed.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::fs::{self, File, FileType, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, SeekFrom, seek};
use rustix::io::Errno;

use super::filter::Selection;
use super::long_path::{any_depth, is_too_deep, reach};
use super::{At, Filter, Result};

/// With fewer entries, waking other threads costs more than it saves.
const PARALLEL_FROM: usize = 256;
const SMALL_FILE_BYTES: u64 = 4096;
/// Removal holds a descriptor for each level, so it moves deeper folders up to the root.
const MAX_OPEN_FOLDERS: usize = 32;

pub struct Entry {
    /// Relative to the root, and empty when the root is a file.
    pub path: PathBuf,
    pub kind: FileType,
}

/// The files, links and folders that `filter` keeps, in order of name, each folder before its contents.
/// `unreadable` decides whether a folder that cannot be listed ends the walk.
pub fn list(root: &Path, filter: &Filter, unreadable: fn(super::Error) -> Result<()>) -> Result<Vec<Entry>> {
    let kind = fs::metadata(root).at(root)?.file_type();
    let mut found = Vec::new();
    if kind.is_dir() {
        descend(root, Path::new(""), &mut filter.at(root), unreadable, &mut found)?;
    } else {
        found.push(Entry { path: PathBuf::new(), kind });
    }
    Ok(found)
}

fn descend(
    root: &Path,
    folder: &Path,
    selection: &mut Selection,
    unreadable: fn(super::Error) -> Result<()>,
    found: &mut Vec<Entry>,
) -> Result<()> {
    let children = match children(root, folder) {
        Ok(children) => children,
        Err(error) => return unreadable(error),
    };
    for (path, kind) in children {
        let kept = selection.keeps(&path, kind.is_dir());
        if kind.is_dir() && (kept || selection.searches(&path)) {
            found.push(Entry { path: path.clone(), kind });
            let before = found.len();
            if !is_too_deep(&path) {
                descend(root, &path, selection, unreadable, found)?;
            }
            if !kept && found.len() == before {
                found.pop();
            }
        } else if kept && selection.filter.keeps_kind(kind) {
            found.push(Entry { path, kind });
        }
    }
    Ok(())
}

/// The relative paths of what a folder holds, in order of name.
pub(super) fn children(root: &Path, folder: &Path) -> Result<Vec<(PathBuf, FileType)>> {
    let full_path = under(root, folder);
    let listing = any_depth::read_dir(&full_path).and_then(|entries| {
        entries.map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)))).collect()
    });
    let mut children: Vec<_> = listing.at(&full_path)?;
    children.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(children.into_iter().map(|(name, kind)| (folder.join(name), kind)).collect())
}

/// The symbolic links that `filter` keeps.
pub fn links(root: &Path, filter: &Filter) -> Result<Vec<PathBuf>> {
    let entries = list(root, filter, Err)?;
    Ok(entries.into_iter().filter(|entry| entry.kind.is_symlink()).map(|entry| entry.path).collect())
}

/// `Path::join`, without the trailing slash that it adds for an empty path.
pub(super) fn under(root: &Path, path: &Path) -> PathBuf {
    if path.as_os_str().is_empty() { root.to_owned() } else { root.join(path) }
}

/// Maps the items in order, on several threads if there are many.
pub(super) fn map_parallel<I: Sync, T: Send>(
    items: &[I],
    work: impl Fn(&I) -> Result<T> + Sync + Send,
) -> Result<Vec<T>> {
    if items.len() >= PARALLEL_FROM
        && let Some(pool) = super::pool::get()
    {
        return pool.install(|| items.par_iter().map(work).collect());
    }
    items.iter().map(work).collect()
}

/// A hash of names, contents, link targets and the executable bit.
pub fn digest(root: &Path, filter: &Filter) -> Result<String> {
    let hashes = map_parallel(&list(root, filter, Err)?, |entry| {
        let path = under(root, &entry.path);
        reach(&path, |path| hash_entry(entry, path)).at(&path)
    })?;
    let mut hasher = blake3::Hasher::new();
    for hash in hashes {
        hasher.update(hash.as_bytes());
    }
    Ok(hasher.finalize().to_hex().to_string())
}

fn hash_entry(entry: &Entry, path: &Path) -> io::Result<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(entry.path.as_os_str().as_bytes()).update(b"\0");
    if entry.kind.is_symlink() {
        hasher.update(b"l").update(fs::read_link(path)?.as_os_str().as_bytes());
    } else if entry.kind.is_file() {
        let file = File::open(path)?;
        hasher.update(if is_executable(&file.metadata()?) { b"x" } else { b"f" }).update_reader(file)?;
    }
    Ok(hasher.finalize())
}

/// The links whose target, and the files under `largest` bytes whose content, holds `text`.
pub fn mentioning(root: &Path, text: &[u8], largest: u64) -> Result<Vec<PathBuf>> {
    let finder = memchr::memmem::Finder::new(text);
    let holds = |path: &Path, kind: FileType| -> io::Result<bool> {
        let bytes = if kind.is_symlink() {
            fs::read_link(path)?.into_os_string().into_encoded_bytes()
        } else if kind.is_file() && fs::metadata(path)?.len() < largest {
            fs::read(path)?
        } else {
            return Ok(false);
        };
        Ok(finder.find(&bytes).is_some())
    };
    let entries = list(root, &Filter::default(), |_| Ok(()))?;
    let paths = entries.into_iter().map(|entry| (under(root, &entry.path), entry.kind));
    Ok(paths.filter(|(path, kind)| holds(path, *kind).unwrap_or(false)).map(|(path, _)| path).collect())
}

pub(super) fn is_executable(metadata: &fs::Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

/// Lays `source` over `target/at`. Whatever is in the way from `target` down is replaced, never written through.
/// With `spare_folders`, a folder where a file should go is an error.
pub fn copy(source: &Path, target: &Path, at: &Path, filter: &Filter, spare_folders: bool) -> Result<()> {
    let entries = list(source, filter, Err)?;
    let destination = make_parents(target, at)?;
    let spare_folders = spare_folders && fs::read_dir(&destination).is_ok_and(|mut held| held.next().is_some());
    if source.is_dir() {
        make_folder(&destination)?;
    }
    let (folders, files): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.kind.is_dir());
    for folder in &folders {
        make_folder(&destination.join(&folder.path))?;
    }
    map_parallel(&files, |entry| {
        let from = under(source, &entry.path);
        let to = under(&destination, &entry.path);
        if spare_folders && any_depth::symlink_metadata(&to).is_ok_and(|found| found.is_dir()) {
            return Err(Errno::ISDIR).at(&to);
        }
        if entry.kind.is_symlink() {
            let link = any_depth::read_link(&from).at(&from)?;
            return replacing(&to, |to| symlink(&link, to));
        }
        if entry.kind.is_fifo() {
            return replacing(&to, make_pipe);
        }
        let original = any_depth::open(&from).at(&from)?;
        let metadata = original.metadata().at(&from)?;
        let mut copy = create(&to, is_executable(&metadata))?;
        copy_data(&original, &metadata, &mut copy, copy_stretch).at(&to)?;
        metadata.modified().and_then(|time| copy.set_modified(time)).at(&to)
    })?;
    if filter.exact {
        // A folder comes after its contents, as its mode may forbid changing them.
        copy_links_and_modes(source, &destination, files.iter().chain(folders.iter().rev()))?;
    }
    Ok(())
}

/// `io::copy` first examines both files, which takes as long as copying a small one.
fn copy_stretch(mut data: io::Take<&File>, copy: &mut File) -> io::Result<()> {
    if data.limit() > SMALL_FILE_BYTES {
        return io::copy(&mut data, copy).map(drop);
    }
    let mut bytes = Vec::with_capacity(data.limit() as usize);
    data.read_to_end(&mut bytes)?;
    copy.write_all(&bytes)
}

/// Gives the copies their originals' hard links and modes, as far as their file system has such things.
fn copy_links_and_modes<'a>(source: &Path, destination: &Path, entries: impl Iterator<Item = &'a Entry>) -> Result<()> {
    let mut names = HashMap::new();
    for entry in entries.filter(|entry| !entry.kind.is_symlink()) {
        let from = under(source, &entry.path);
        let to = under(destination, &entry.path);
        let original = any_depth::symlink_metadata(&from).at(&from)?;
        if original.is_file()
            && original.nlink() > 1
            && let Some(other_name) = names.insert((original.dev(), original.ino()), to.clone())
            && let Ok(link) = tempfile::Builder::new().make_in(destination, |path| fs::hard_link(&other_name, path))
        {
            let _ = link.persist(&to);
        }
        let _ = super::survey::set_mode(&to, original.mode() & 0o1777);
    }
    Ok(())
}

pub(super) fn make_pipe(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: `path` is a C string that outlives the call.
    if unsafe { libc::mkfifo(path.as_ptr(), 0o666) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Hands each stretch of data to `write` and skips the holes between them, since a sparse file may span terabytes.
pub(super) fn copy_data<W: Write + Seek>(
    file: &File,
    metadata: &fs::Metadata,
    to: &mut W,
    mut write: impl FnMut(io::Take<&File>, &mut W) -> io::Result<()>,
) -> io::Result<()> {
    let length = metadata.len();
    if metadata.blocks() * 512 >= length {
        return write(file.take(length), to);
    }
    let mut done = 0;
    while done < length {
        let start = match seek(file, SeekFrom::Data(done)) {
            Err(Errno::NXIO) => length - 1, // the last byte gives the copy its length
            found => found?,
        };
        let end = seek(file, SeekFrom::Hole(start))?.max(start + 1);
        seek(file, SeekFrom::Start(start))?;
        to.seek_relative((start - done) as i64)?;
        write(file.take(end - start), to)?;
        done = end;
    }
    Ok(())
}

/// Writes `target/at` with the same care as `copy`.
pub fn write(target: &Path, at: &Path, content: &[u8], executable: bool) -> Result<()> {
    let path = make_parents(target, at)?;
    create(&path, executable)?.write_all(content).at(&path)
}

fn make_parents(target: &Path, at: &Path) -> Result<PathBuf> {
    if let Some(parent) = target.parent().filter(|parent| !parent.is_dir()) {
        fs::create_dir_all(parent).at(parent)?;
    }
    let mut path = target.to_owned();
    for name in at.iter().filter(|name| *name != ".") {
        if name == ".." || name == "/" {
            return Err(Errno::INVAL).at(at);
        }
        make_folder(&path)?;
        path.push(name);
    }
    Ok(path)
}

fn make_folder(path: &Path) -> Result<()> {
    replacing(path, |path| match fs::create_dir(path) {
        Err(_) if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) => Ok(()),
        made => made,
    })
}

fn create(path: &Path, executable: bool) -> Result<File> {
    let mode = if executable { 0o777 } else { 0o666 };
    replacing(path, |path| OpenOptions::new().write(true).create_new(true).mode(mode).open(path))
}

fn replacing<T>(path: &Path, make: impl Fn(&Path) -> io::Result<T>) -> Result<T> {
    match reach(path, &make) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            remove(path).and_then(|()| reach(path, &make).at(path))
        }
        made => made.at(path),
    }
}

/// Removes a file or a folder, however deep and whatever its permissions. A missing path is no error.
pub fn remove(path: &Path) -> Result<()> {
    let removed = reach(path, |path| {
        if fs::symlink_metadata(path)?.is_dir() {
            Ok(remove_folder(CWD, &CString::new(path.as_os_str().as_bytes())?, None, 0)?)
        } else {
            fs::remove_file(path)
        }
    });
    let is_gone = || any_depth::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound && is_gone() => Ok(()),
        removed => removed.at(path),
    }
}

fn remove_folder(parent: BorrowedFd, name: &CStr, root: Option<BorrowedFd>, depth: usize) -> rustix::io::Result<()> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || rustix::fs::openat(parent, name, flags, Mode::empty());
    let folder = match open() {
        Err(Errno::ACCESS) => {
            rustix::fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
            open()?
        }
        opened => opened?,
    };
    let status = rustix::fs::fstat(&folder)?;
    if status.st_mode & 0o700 != 0o700 {
        rustix::fs::fchmod(&folder, Mode::RWXU)?;
    }
    let root = root.unwrap_or(folder.as_fd());
    if depth == MAX_OPEN_FOLDERS {
        return rustix::fs::renameat(parent, name, root, format!(".removing-{}", status.st_ino));
    }
    loop {
        let children: Vec<_> = Dir::read_from(&folder)?.collect::<rustix::io::Result<_>>()?;
        let children = children.iter().filter(|child| ![c".", c".."].contains(&child.file_name()));
        let mut progressed = false;
        for child in children {
            progressed = true;
            let unlinked = if child.file_type().is_dir() {
                Err(Errno::ISDIR)
            } else {
                rustix::fs::unlinkat(&folder, child.file_name(), AtFlags::empty())
            };
            match unlinked {
                Err(Errno::ISDIR) => remove_folder(folder.as_fd(), child.file_name(), Some(root), depth + 1)?,
                Err(Errno::NOENT) => {}
                removed => removed?,
            }
        }
        match rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR) {
            // Deep folders were moved up into this one, so it is listed again.
            Err(Errno::NOTEMPTY) if progressed => {}
            removed => return removed,
        }
    }
}
