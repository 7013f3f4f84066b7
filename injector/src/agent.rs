//! Joins the agent's chunks, checks the program against the checksum in the pod's spec, and replaces this process with it.

use ociseed_injector::signals;
use ociseed_registry::digest::Digest;
use ociseed_registry::fatal::Fatal;
use ociseed_registry::log;
use ociseed_registry::payload::read_program;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const NAME: &str = "ociseed-agent";

#[derive(Debug, PartialEq, Eq)]
pub struct Launch {
    pub chunks: PathBuf,
    /// Of the program itself. The chunks hold it as gzip.
    pub sha256: Digest,
    /// Where the program is written.
    pub folder: PathBuf,
    pub arguments: Vec<OsString>,
}

/// Returns only if the agent cannot be started.
pub fn start(launch: &Launch) -> Fatal {
    let program = match read_program(Arc::new(launch.chunks.clone()), &launch.sha256) {
        Ok(program) => program,
        Err(error) => return format!("cannot start the agent: {}", error.cause()).into(),
    };
    // With its checksum in the name, it cannot be swapped by a pod of another release that shares the folder.
    let path = launch.folder.join([NAME, "-", &launch.sha256.hex()[..12]].concat());
    let obstacle = match write(&launch.folder, &path, &program) {
        Ok(()) => execute(&path, &launch.arguments),
        Err(cause) => cause,
    };
    let _ = fs::remove_file(&path);

    // Intrusion detectors report a program that runs from memory, so that comes second.
    log::line(&format!("the agent cannot run from {} ({obstacle}), so it runs from memory", launch.folder.display()));
    let cause = match write_to_memory(&program) {
        Ok(path) => execute(&path, &launch.arguments),
        Err(cause) => cause,
    };
    format!("cannot start the agent from {} ({obstacle}) or from memory ({cause})", launch.folder.display()).into()
}

/// What an earlier start has left is replaced, and never trusted.
fn write(folder: &Path, path: &Path, program: &[u8]) -> io::Result<()> {
    for entry in fs::read_dir(folder)?.flatten() {
        if entry.file_name().as_bytes().starts_with(NAME.as_bytes()) {
            let _ = fs::remove_file(entry.path());
        }
    }
    File::options().write(true).create_new(true).mode(0o500).open(path)?.write_all(program)
}

#[cfg(target_os = "linux")]
fn write_to_memory(program: &[u8]) -> io::Result<PathBuf> {
    use std::os::fd::FromRawFd;
    // Linux knows MFD_EXEC from 6.3 on, and may then demand it.
    for flags in [libc::MFD_CLOEXEC | libc::MFD_EXEC, libc::MFD_CLOEXEC] {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"ociseed-agent".as_ptr(), flags) };
        if descriptor >= 0 {
            // SAFETY: the descriptor is new, and nothing else owns it. It stays open until the program has started.
            let mut file = std::mem::ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
            file.write_all(program)?;
            return Ok(format!("/proc/self/fd/{descriptor}").into());
        }
    }
    Err(io::Error::last_os_error())
}

#[cfg(not(target_os = "linux"))]
fn write_to_memory(_: &[u8]) -> io::Result<PathBuf> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Returns only if it fails. `std::process::Command` would cost too much of the size budget.
fn execute(path: &Path, arguments: &[OsString]) -> io::Error {
    // No argument of a process can hold a zero byte.
    let c_string = |bytes: &[u8]| CString::new(bytes).unwrap_or_default();
    let mut words = vec![c_string(NAME.as_bytes())];
    for argument in arguments {
        words.push(c_string(argument.as_bytes()));
    }
    let mut pointers = Vec::new();
    for word in &words {
        pointers.push(word.as_ptr());
    }
    pointers.push(std::ptr::null());
    let path = c_string(path.as_os_str().as_bytes());
    signals::hold_back();
    // SAFETY: all pointers are to C strings that outlive the call, and the list ends with a null.
    unsafe { libc::execv(path.as_ptr(), pointers.as_ptr()) };
    io::Error::last_os_error()
}
