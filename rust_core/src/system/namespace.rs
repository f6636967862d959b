//! Private mounts, which take no privilege where the kernel lets users have namespaces.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind_recursive, mount_change, unmount,
};
use rustix::process::{chdir, getegid, geteuid, pivot_root};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::process_spec::Alias;

/// Where the machine's own root waits while a new one is filled.
const OLD_ROOT: &str = "/.old-root";

/// Gives this process mounts of its own, and the right to add to them. The process must have one thread.
/// It keeps its user and group, and the programs that it starts get no new right.
pub fn enter() -> io::Result<()> {
    let user = geteuid();
    let group = getegid();
    let mut flags = UnshareFlags::NEWNS;
    if !user.is_root() {
        flags |= UnshareFlags::NEWUSER;
    }
    // SAFETY: only unsharing the table of descriptors is unsafe.
    unsafe { unshare_unsafe(flags)? };
    if !user.is_root() {
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("{0} {0} 1", group.as_raw()))?;
    }
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// Shows this process all that it saw before, and the aliases. Their paths need new folders in the root, so the root
/// becomes a tmpfs. An alias that starts with a folder which the machine has is an error.
pub(super) fn add_aliases(aliases: &[Alias]) -> io::Result<()> {
    enter()?;
    mount("tmpfs", "/tmp", "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?;
    let old_root = format!("/tmp{OLD_ROOT}");
    fs::create_dir(&old_root)?;
    pivot_root("/tmp", old_root)?;
    chdir("/")?;
    for alias in aliases {
        fs::create_dir_all(&alias.path)?;
        let folder = alias.folder.strip_prefix("/").map_err(io::Error::other)?;
        mount_bind_recursive(Path::new(OLD_ROOT).join(folder), &alias.path)?;
    }
    for entry in fs::read_dir(OLD_ROOT)? {
        show_in_root(&entry?)?;
    }
    unmount(OLD_ROOT, UnmountFlags::DETACH)?;
    fs::remove_dir(OLD_ROOT)
}

fn show_in_root(entry: &fs::DirEntry) -> io::Result<()> {
    let path = Path::new("/").join(entry.file_name());
    let kind = entry.file_type()?;
    if kind.is_symlink() {
        return symlink(fs::read_link(entry.path())?, path);
    }
    if kind.is_dir() {
        fs::create_dir(&path)?;
    } else {
        fs::File::create_new(&path)?;
    }
    Ok(mount_bind_recursive(entry.path(), path)?)
}
