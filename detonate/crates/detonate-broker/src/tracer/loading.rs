//! Loads kernel programs quickly. Every start of a server waits for this.

use std::panic::resume_unwind;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ScopedJoinHandle};

use aya::programs::{Program, ProgramError};
use aya::{Ebpf, EbpfLoader};
use nix::sched::{CloneFlags, unshare};

/// The programs that take the verifier longest, in rising order.
const LARGEST: [&str; 3] = ["sched_process_exec", "sys_enter", "sys_exit"];

/// A loader for programs that need no relocation against the kernel's BTF.
///
/// aya's constructor parses that BTF whenever it can open it, which takes longer than all the
/// verifier's work. So it runs on a thread whose own root is a folder without that file.
pub(crate) fn loader<'a>() -> EbpfLoader<'a> {
    let construct = || {
        _ = unshare(CloneFlags::CLONE_FS).and_then(|()| nix::unistd::chroot("/sys/kernel/btf"));
        EbpfLoader::new()
    };
    let mut loader = thread::scope(|threads| join(threads.spawn(construct)));
    loader.btf(None);
    loader
}

/// Has the kernel verify the programs called `names`, several at once.
pub(super) fn verify(ebpf: &mut Ebpf, names: &[&str]) -> Result<(), ProgramError> {
    let mut programs: Vec<_> =
        ebpf.programs_mut().filter(|(name, _)| names.contains(name)).collect();
    // The last are taken first, so that the threads end together.
    programs.sort_by_key(|(name, _)| LARGEST.iter().position(|large| large == name));
    let waiting = Mutex::new(programs);
    let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).pop();
    let work = || {
        std::iter::from_fn(next).try_for_each(|(_, program)| match program {
            Program::RawTracePoint(program) => program.load(),
            Program::CgroupSockAddr(program) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        })
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|threads| {
        let helpers: Vec<_> = (1..cores.min(4)).map(|_| threads.spawn(work)).collect();
        work().and(helpers.into_iter().try_for_each(join))
    })
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
