//! A command as `sandboxes/process/launcher.py` sends it, and how it is started.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Resource, Rlimit, setrlimit};

use super::{Filter, tree};

/// What Landlock allows beneath a path.
#[derive(Clone, Copy)]
pub enum Right {
    List,
    Read,
    Write,
}

/// A folder that a command also sees at a second path.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub struct Alias {
    pub folder: PathBuf,
    pub path: PathBuf,
}

#[derive(Default)]
pub struct ProcessSpec {
    argv: Vec<Box<OsStr>>,
    env: Vec<(Box<OsStr>, Box<OsStr>)>,
    cwd: PathBuf,
    /// Each descriptor, and the number that the program gets it under.
    descriptors: Vec<(i32, OwnedFd)>,
    rules: Vec<(PathBuf, Right)>,
    aliases: Vec<Alias>,
    /// Where a root for bubblewrap is built, if there are `mounts`.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    root: PathBuf,
    /// The words of bubblewrap's options for what that root holds.
    mounts: Vec<Box<OsStr>>,
    /// Processes that Landlock's older versions would let the program signal.
    shielded: Vec<i32>,
    /// With any, Landlock refuses connections to these TCP ports and to the privileged ones.
    blocked_ports: Vec<u16>,
    cgroups: Vec<PathBuf>,
    /// The most bytes that `quota_folders` may hold.
    pub quota: Option<u64>,
    quota_folders: Vec<PathBuf>,
    /// Descendants may outlive the program.
    pub linger: bool,
    /// Where bubblewrap says how the program ended, if it got as far as running it.
    status: Option<io::PipeReader>,
}

impl ProcessSpec {
    /// Fields are separated by NUL, and the first byte of each says what it is.
    pub fn parse(fields: &[u8], descriptors: Vec<OwnedFd>) -> Option<Self> {
        let mut spec = Self::default();
        let mut descriptors = descriptors.into_iter();
        for (tag, bytes) in fields.split(|&byte| byte == 0).filter_map(<[u8]>::split_first) {
            let value = OsStr::from_bytes(bytes);
            match tag {
                b'a' => spec.argv.push(value.into()),
                b'e' => {
                    let (name, value) = bytes.split_at(memchr::memchr(b'=', bytes)?);
                    spec.env.push((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()));
                }
                b'd' => spec.cwd = value.into(),
                b'f' => spec.descriptors.push((value.to_str()?.parse().ok()?, descriptors.next()?)),
                b'l' => spec.rules.push((value.into(), Right::List)),
                b'r' => spec.rules.push((value.into(), Right::Read)),
                b'w' => spec.rules.push((value.into(), Right::Write)),
                b'A' => spec.aliases.push(Alias { folder: value.into(), path: PathBuf::new() }),
                b'P' => spec.aliases.last_mut()?.path = value.into(),
                b'R' => spec.root = value.into(),
                b'M' => spec.mounts.push(value.into()),
                b'p' => spec.shielded.push(value.to_str()?.parse().ok()?),
                b'x' => spec.blocked_ports.push(value.to_str()?.parse().ok()?),
                b'c' => spec.cgroups.push(value.into()),
                b'q' => spec.quota = Some(value.to_str()?.parse().ok()?),
                b'm' => spec.quota_folders.push(value.into()),
                b'b' => {
                    let (status, theirs) = io::pipe().ok()?;
                    spec.descriptors.push((value.to_str()?.parse().ok()?, theirs.into()));
                    spec.status = Some(status);
                }
                b's' => spec.linger = true,
                _ => return None,
            }
        }
        (!spec.argv.is_empty()).then_some(spec)
    }

    /// The outer error is the sandbox's own. The inner one means that the program cannot be run.
    pub fn start(&mut self) -> io::Result<io::Result<Child>> {
        let mut command = Command::new(&self.argv[0]);
        command.args(&self.argv[1..]).env_clear().envs(self.env.drain(..)).current_dir(&self.cwd).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut inherited = Vec::new();
        for (number, descriptor) in self.descriptors.drain(..) {
            match number {
                0 => drop(command.stdin(descriptor)),
                1 => drop(command.stdout(descriptor)),
                // SAFETY: these numbers lie above all that a supervisor holds open, so the copy has no other owner.
                _ => match unsafe { libc::dup2(descriptor.as_raw_fd(), number) } {
                    -1 => return Err(io::Error::last_os_error()),
                    copy => inherited.push(unsafe { OwnedFd::from_raw_fd(copy) }),
                },
            }
        }
        // Each step before exec costs a fork in place of a vfork, so it is added only when it has work to do.
        for cgroup in &self.cgroups {
            let mut members = fs::OpenOptions::new().write(true).open(cgroup.join("cgroup.procs"))?;
            before_exec(&mut command, move || io::Write::write_all(&mut members, b"0"));
        }
        if let Some(bytes) = self.quota {
            let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
            before_exec(&mut command, move || Ok(setrlimit(Resource::Fsize, limit)?));
        }
        #[cfg(target_os = "linux")]
        if !self.aliases.is_empty() {
            // The working directory may be an alias, which is not there yet.
            command.current_dir("/");
            let aliases = std::mem::take(&mut self.aliases);
            let cwd = self.cwd.clone();
            before_exec(&mut command, move || {
                super::namespace::add_aliases(&aliases)?;
                std::env::set_current_dir(&cwd)
            });
        }
        #[cfg(target_os = "linux")]
        if !self.mounts.is_empty() {
            let root = std::mem::take(&mut self.root);
            let mounts = std::mem::take(&mut self.mounts);
            before_exec(&mut command, move || {
                if let Err(error) = super::sandbox_root::build(&root, &mounts) {
                    // Only a number could be returned from here, so this fails as bubblewrap does, with a message.
                    eprintln!("could not make the mounts: {error}");
                    // SAFETY: the forked child has nothing to clean up.
                    unsafe { libc::_exit(1) };
                }
                Ok(())
            });
        }
        #[cfg(target_os = "linux")]
        if !self.rules.is_empty() {
            let confine = super::landlock::prepare(&self.rules, &self.shielded, &self.blocked_ports);
            before_exec(&mut command, confine.map_err(io::Error::other)?);
        }
        match command.spawn() {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EACCES | libc::ENOEXEC)) => {
                Err(error)
            }
            started => Ok(started.map_err(|error| io::Error::other(format!("{}: {error}", self.argv[0].display())))),
        }
    }

    /// Whether bubblewrap failed to build the sandbox, which must not pass for the program's own exit code of 1.
    /// A missing program and a locked workspace are not the sandbox's fault.
    pub fn never_ran(&mut self, stderr: &[u8]) -> bool {
        let status = self.status.take().and_then(|status| io::read_to_string(status).ok());
        status.is_some_and(|status| !status.contains("exit-code"))
            && !(stderr.starts_with(b"bwrap: execvp") || stderr.starts_with(b"bwrap: Can't chdir"))
    }

    pub fn is_over_quota(&self) -> bool {
        let Some(quota) = self.quota else { return false };
        let mut used = 0;
        for root in &self.quota_folders {
            for entry in tree::list(root, &Filter::default(), |_| Ok(())).unwrap_or_default() {
                if entry.kind.is_file() {
                    used += fs::symlink_metadata(root.join(entry.path)).map_or(0, |file| file.len());
                }
            }
        }
        used > quota
    }
}

fn before_exec(command: &mut Command, step: impl FnMut() -> io::Result<()> + Send + Sync + 'static) {
    // SAFETY: a supervisor has one thread, so its forked child may do anything.
    unsafe { command.pre_exec(step) };
}
