//! Runs detonate's own binary as init in an image that may have another C library, or none.
//!
//! The binary is mounted in the container with copies of the libraries that this process has
//! loaded, and started through this host's dynamic loader.
//!
//! The file that is executed is a copy that only root can read. The kernel then marks the process
//! as not dumpable, which keeps out its own user, who could otherwise open the image's device nodes
//! through `/proc/PID/root`.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use crate::sandbox::INIT_DIR;
use crate::sandbox::init::SOCKET;
use detonate_evidence::atomic_file;

const RUNNING: &str = "/proc/self/exe";
const INIT: &str = "init";
/// Modes of the copies. Anyone can execute both.
const READABLE: u32 = 0o755;
const UNREADABLE: u32 = 0o711;

/// How to start this program in a container.
#[derive(Debug)]
pub(super) struct InitBinary {
    /// Paths of the host, each with its path in the container.
    pub(super) files: Vec<(PathBuf, PathBuf)>,
    pub(super) command: Vec<String>,
}

impl InitBinary {
    /// `copies` is a private folder on a disk, for copies. `socket` leads to the broker.
    pub(super) fn prepare(copies: &Path, socket: PathBuf) -> io::Result<Self> {
        // The loader and the libraries share one mount. If an image's volume could hide a library
        // alone, the loader would take the image's own.
        let folder = copies.join("libraries");
        std::fs::create_dir_all(&folder)?;
        let inside = |name: &OsStr| Path::new(INIT_DIR).join(name).display().to_string();
        let mut command = Vec::new();
        // SAFETY: getauxval only reads the process's auxiliary vector.
        let loader_address = unsafe { libc::getauxval(libc::AT_BASE) };
        for (address, path) in libraries() {
            let (name, is_loader) =
                (path.file_name().unwrap_or_default(), address == loader_address);
            copy(&path, &folder.join(name), if is_loader { UNREADABLE } else { READABLE })?;
            if is_loader {
                command.extend([inside(name), "--library-path".into(), INIT_DIR.into()]);
            }
        }
        let binary = match (command.is_empty(), readable_binary()) {
            (true, _) => copy(Path::new(RUNNING), &copies.join(INIT), UNREADABLE)?,
            (false, None) => copy(Path::new(RUNNING), &copies.join(INIT), READABLE)?,
            (false, Some(path)) => path,
        };
        command.push(inside(INIT.as_ref()));
        let mut files = vec![(folder.clone(), INIT_DIR.into())];
        for (host, name) in [(binary, INIT), (socket, SOCKET)] {
            File::create(folder.join(name))?;
            files.push((host, inside(name.as_ref()).into()));
        }
        Ok(Self { files, command })
    }
}

/// The binary's path, unless it was replaced since it started or only its owner may run it.
fn readable_binary() -> Option<PathBuf> {
    let (running, path) = (std::fs::metadata(RUNNING).ok()?, std::env::current_exe().ok()?);
    let same = running.nlink() > 0 && path.metadata().ok()?.ino() == running.ino();
    (same && running.mode() & 0o005 == 0o005).then_some(path)
}

/// Makes `copy`, unless an earlier sandbox did.
fn copy(original: &Path, copy: &Path, mode: u32) -> io::Result<PathBuf> {
    if !copy.exists() {
        atomic_file::copy(File::open(original)?, copy, mode)?;
    }
    Ok(copy.to_owned())
}

/// The shared objects of this process, each with its address, under the names that found them.
fn libraries() -> Vec<(u64, PathBuf)> {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        list: *mut c_void,
    ) -> c_int {
        // SAFETY: the C library passes a valid record, and `list` is the vector below.
        let (info, list) = unsafe { (&*info, &mut *list.cast::<Vec<(u64, PathBuf)>>()) };
        if !info.dlpi_name.is_null() {
            // SAFETY: a name that is not null is a C string, which lives as long as the object.
            let name = unsafe { CStr::from_ptr(info.dlpi_name) };
            list.push((info.dlpi_addr, OsStr::from_bytes(name.to_bytes()).into()));
        }
        0
    }
    let mut list: Vec<(u64, PathBuf)> = Vec::new();
    // SAFETY: `visit` uses the pointer only during the call, as the vector that it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut list).cast()) };
    // The program comes first, and the vDSO is no file.
    list.into_iter().skip(1).filter(|(_, path)| path.is_absolute()).collect()
}
