//! Takes the values of credentials out of a folder that is to be kept.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::{At, Result, tree};
use crate::stream::Redactor;

const CHUNK_BYTES: usize = 1 << 16;
/// Below a longer path, names could not be opened, so nothing there could be checked.
const LONGEST_FOLDER: usize = libc::PATH_MAX as usize - 257;

/// Redacts contents, names and link targets. It spares what last changed before `since_ns`, as that is the user's.
pub fn scrub(root: &Path, secrets: &[String], since_ns: i64) -> Result<()> {
    let mut redactor = Redactor::new(secrets);
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let found = fs::symlink_metadata(&path).at(&path)?;
        let is_new = found.ctime() * 1_000_000_000 + found.ctime_nsec() >= since_ns;
        if is_new && found.is_dir() && path.as_os_str().len() > LONGEST_FOLDER {
            tree::remove(&path)?;
            continue;
        }
        let path = if is_new { scrub_entry(&path, &found, &mut redactor, &mut buffer).at(&path)? } else { path };
        match found.is_dir().then(|| fs::read_dir(&path)) {
            Some(Ok(children)) => pending.extend(children.flatten().map(|child| child.path())),
            Some(Err(error)) if is_new => return Err(error).at(&path),
            _ => {}
        }
    }
    Ok(())
}

/// Returns the entry's path, which changes if its name held a secret.
fn scrub_entry(path: &Path, found: &Metadata, redactor: &mut Redactor, buffer: &mut [u8]) -> io::Result<PathBuf> {
    let needed = if found.is_dir() { 0o700 } else { 0o400 };
    if found.mode() & needed != needed && !found.is_symlink() {
        fs::set_permissions(path, fs::Permissions::from_mode(found.mode() | needed))?;
    }
    if found.is_symlink() {
        if let Cow::Owned(target) = redactor.whole(fs::read_link(path)?.as_os_str().as_bytes()) {
            fs::remove_file(path)?;
            symlink(OsStr::from_bytes(&target), path)?;
        }
    } else if found.is_file() && redact(path, found, redactor, buffer, &mut io::empty())? {
        // A new file, since the old one may have other names.
        let mut clean = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        redact(path, found, redactor, buffer, &mut clean)?;
        clean.persist(path)?.set_permissions(found.permissions())?;
    }
    match redactor.whole(path.file_name().unwrap_or_default().as_bytes()) {
        Cow::Borrowed(_) => Ok(path.to_owned()),
        Cow::Owned(name) => {
            let renamed = path.with_file_name(OsStr::from_bytes(&name)).with_added_extension(found.ino().to_string());
            fs::rename(path, &renamed).map(|()| renamed)
        }
    }
}

/// Writes the file without its secrets, and returns whether it had any.
fn redact(
    path: &Path,
    found: &Metadata,
    redactor: &mut Redactor,
    buffer: &mut [u8],
    clean: &mut (impl Write + Seek),
) -> io::Result<bool> {
    let (mut before, mut after) = (blake3::Hasher::new(), blake3::Hasher::new());
    tree::pour(&File::open(path)?, found, clean, |mut data, clean| {
        loop {
            let count = data.read(buffer)?;
            before.update(&buffer[..count]);
            let chunk = if count == 0 { redactor.finish().into() } else { redactor.push(&buffer[..count]) };
            after.update(&chunk);
            clean.write_all(&chunk)?;
            if count == 0 {
                return Ok(());
            }
        }
    })?;
    Ok(before.finalize() != after.finalize())
}
