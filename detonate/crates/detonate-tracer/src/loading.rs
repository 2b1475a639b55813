//! Loads kernel programs quickly, since every start of a server waits for this. It avoids work of
//! aya's that our programs do not need, and has the kernel verify several programs at once.

use std::sync::{Mutex, PoisonError};
use std::thread;

use aya::programs::{Program, ProgramError};
use aya::{Ebpf, EbpfLoader};
use nix::sched::{CloneFlags, unshare};

use crate::scoped_thread;

/// The kernel program that hands a sandbox's traffic to the gateway. The broker loads it.
pub static REDIRECT: &[u8] = aya::include_bytes_aligned!("../bpf/redirect.o");

/// The programs that take the verifier longest, in rising order.
const LARGEST: [&str; 3] = ["sched_process_exec", "sys_enter", "sys_exit"];
/// One for each of those, and one for the rest.
const MAX_THREADS: usize = LARGEST.len() + 1;

/// A loader for programs that need no relocation against the kernel's BTF.
///
/// aya's constructor parses that BTF whenever it can open it, which takes longer than all the
/// verifier's work. So it runs on a thread whose own root is a folder without that file.
pub fn loader<'a>() -> EbpfLoader<'a> {
    let mut loader = scoped_thread::run(|| {
        _ = unshare(CloneFlags::CLONE_FS).and_then(|()| nix::unistd::chroot("/sys/kernel/btf"));
        EbpfLoader::new()
    });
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
        let others: Vec<_> = (1..cores.min(MAX_THREADS)).map(|_| threads.spawn(work)).collect();
        work().and(others.into_iter().try_for_each(scoped_thread::join))
    })
}
