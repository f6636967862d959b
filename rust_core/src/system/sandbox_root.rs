//! Makes a sandbox's mounts before bubblewrap starts, so that bubblewrap can take them all as one.
//!
//! Bubblewrap reads the machine's whole mount table again for each mount that it makes, which is about half of its
//! time. The options here are bubblewrap's own and give the same mounts. They need Linux 5.12.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, mknodat, openat2, readlinkat, symlinkat};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_string, fsmount, fsopen, mount_change, move_mount, open_tree,
};

const DEVICE: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
const WRITABLE: MountAttrFlags = DEVICE.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 6] = [
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("fd", "/proc/self/fd"),
    ("core", "/proc/kcore"),
    ("ptmx", "pts/ptmx"),
];

/// Gives this process mounts of its own, and makes a read-only root at `folder` with what the options put in it.
/// No other process sees these mounts, and they end with this one.
pub(super) fn build(folder: &Path, options: &[Box<OsStr>]) -> io::Result<()> {
    super::namespace::enter()?;
    let root = Root(tmpfs()?);
    move_mount(&root.0, "", CWD, folder, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    // A source that holds `folder` would otherwise bring a copy of the root along.
    mount_change(folder, MountPropagationFlags::UNBINDABLE)?;

    let mut words = options.iter().map(Path::new);
    while let Some(option) = words.next() {
        let mut last_word = option;
        let next_word = || {
            last_word = words.next().ok_or(Errno::INVAL)?;
            Ok(last_word)
        };
        if let Err(error) = root.apply(option, next_word) {
            return Err(io::Error::other(format!("at {}: {error}", last_word.display())));
        }
    }
    mount_change(folder, MountPropagationFlags::PRIVATE)?;
    Ok(restrict(&root.0, READ_ONLY, 0)?)
}

/// Paths are looked up inside it, so a link that an earlier command left cannot lead a mount point out of it.
struct Root(OwnedFd);

impl Root {
    fn apply<'a>(&self, option: &Path, mut word: impl FnMut() -> Result<&'a Path, Errno>) -> Result<(), Errno> {
        match option.to_str().unwrap_or_default() {
            "--bind" => self.bind(word()?, word()?, WRITABLE),
            "--ro-bind" => self.bind(word()?, word()?, READ_ONLY),
            "--bind-try" => self.bind_if_present(word()?, word()?, WRITABLE),
            "--ro-bind-try" => self.bind_if_present(word()?, word()?, READ_ONLY),
            "--tmpfs" => self.attach(&tmpfs()?, word()?),
            "--dev" => self.add_devices(word()?),
            "--dir" => self.open_or_make(word()?, FileType::Directory).map(drop),
            "--symlink" => self.link(word()?, word()?),
            _ => Err(Errno::INVAL),
        }
    }

    fn bind(&self, source: &Path, path: &Path, limits: MountAttrFlags) -> Result<(), Errno> {
        self.attach(&copy_of(source, limits)?, path)
    }

    fn bind_if_present(&self, source: &Path, path: &Path, limits: MountAttrFlags) -> Result<(), Errno> {
        match copy_of(source, limits) {
            Err(Errno::NOENT) => Ok(()),
            copy => self.attach(&copy?, path),
        }
    }

    fn add_devices(&self, folder: &Path) -> Result<(), Errno> {
        self.attach(&tmpfs()?, folder)?;
        for name in DEVICES {
            self.bind(&Path::new("/dev").join(name), &folder.join(name), DEVICE)?;
        }
        for (name, target) in DEVICE_LINKS {
            self.link(Path::new(target), &folder.join(name))?;
        }
        self.open_or_make(&folder.join("shm"), FileType::Directory)?;
        let settings = [("ptmxmode", "0666"), ("mode", "620")];
        let terminals = new_file_system("devpts", &settings, DEVICE | MountAttrFlags::MOUNT_ATTR_NOEXEC)?;
        self.attach(&terminals, &folder.join("pts"))
    }

    fn link(&self, target: &Path, path: &Path) -> Result<(), Errno> {
        let (folder, name) = self.parent_of(path)?;
        match symlinkat(target, &folder, name) {
            Err(Errno::EXIST) if readlinkat(&folder, name, [])?.as_bytes() == target.as_os_str().as_encoded_bytes() => {
                Ok(())
            }
            made => made,
        }
    }

    fn attach(&self, mount: &OwnedFd, path: &Path) -> Result<(), Errno> {
        let kind = FileType::from_raw_mode(fstat(mount)?.st_mode);
        let mount_point = self.open_or_make(path, kind)?;
        let by_descriptors = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(mount, "", mount_point, "", by_descriptors)
    }

    /// What is missing is made as a folder if `kind` is one, and otherwise as an empty file.
    fn open_or_make(&self, path: &Path, kind: FileType) -> Result<OwnedFd, Errno> {
        match self.open(path) {
            Err(Errno::NOENT) => {}
            opened => return opened,
        }
        let (folder, name) = self.parent_of(path)?;
        let made = if kind.is_dir() {
            mkdirat(folder, name, Mode::from(0o755))
        } else {
            mknodat(folder, name, FileType::RegularFile, Mode::from(0o444), 0)
        };
        match made {
            // Another command of the same trial may have made it meanwhile.
            Ok(()) | Err(Errno::EXIST) => self.open(path),
            Err(error) => Err(error),
        }
    }

    fn parent_of<'a>(&self, path: &'a Path) -> Result<(OwnedFd, &'a OsStr), Errno> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.open_or_make(parent, FileType::Directory)?, name))
    }

    fn open(&self, path: &Path) -> Result<OwnedFd, Errno> {
        loop {
            match openat2(&self.0, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT) {
                // The kernel asks for another try if anything was mounted or renamed while it followed a `..`.
                Err(Errno::AGAIN) => {}
                opened => return opened,
            }
        }
    }
}

/// A copy of the mounts at and below `source`, which is not yet attached anywhere.
fn copy_of(source: &Path, limits: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let copy = open_tree(CWD, source, flags)?;
    restrict(&copy, limits, libc::AT_RECURSIVE)?;
    Ok(copy)
}

fn restrict(mount: &OwnedFd, limits: MountAttrFlags, flags: libc::c_int) -> Result<(), Errno> {
    let change = libc::mount_attr { attr_set: limits.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = flags | libc::AT_EMPTY_PATH;
    // SAFETY: the path and `change` outlive the call, which is told the size of `change`.
    let status = unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, &change, size_of_val(&change))
    };
    if status == 0 {
        return Ok(());
    }
    Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::INVAL))
}

fn tmpfs() -> Result<OwnedFd, Errno> {
    new_file_system("tmpfs", &[("mode", "0755")], WRITABLE)
}

fn new_file_system(kind: &str, settings: &[(&str, &str)], limits: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "source", kind)?;
    for &(name, value) in settings {
        fsconfig_set_string(&context, name, value)?;
    }
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, limits)
}
