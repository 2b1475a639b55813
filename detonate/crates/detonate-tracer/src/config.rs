//! Adapts the kernel programs to the running kernel. It finds the offsets of the fields that they
//! read in the kernel's BTF, and patches those and the other settings into their instructions,
//! where the compiler left a *mark* for each.

use std::fs::{self, File};
use std::io;
use std::mem::offset_of;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;

use detonate_common::config::{CAST_HELPER, Config, Registers, SETTING_MARK};
use detonate_common::offsets::Offsets;
use memmap2::MmapOptions;

use super::btf::Btf;
use super::plan::Selection;
use detonate_evidence::error::{Context, Error, Remedy, Result};
use detonate_evidence::strace::captured::split;

const BTF: &str = "/sys/kernel/btf/vmlinux";
const BTF_REMEDY: &str =
    "a kernel built with CONFIG_DEBUG_INFO_BTF, as those of Debian, Ubuntu and Fedora are";
/// `PROC_PID_INIT_INO`.
pub const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
/// The part of the ring that is kept for rare events, as a divisor of its size.
const RARE_SHARE: u32 = 8;

/// The programs for a kernel with `bpf_rdonly_cast`, and those for any.
static OBJECT: &[u8] = include_bytes!("../bpf/tracer.o");
static PLAIN_OBJECT: &[u8] = include_bytes!("../bpf/tracer-plain.o");

/// The programs and their settings.
pub(super) struct PatchedObject {
    /// The ELF object, in words because it must be aligned.
    object: Vec<u64>,
    pub(super) config: Config,
}

impl PatchedObject {
    pub(super) fn object(&self) -> &[u8] {
        bytemuck::cast_slice(&self.object)
    }
}

/// The object, with each mark replaced by its field of `config`, and each call of
/// [`CAST_HELPER`] by one of the kernel's function with the BTF ID `cast`.
fn patch(config: &Config, cast: Option<u32>) -> Vec<u64> {
    // An instruction's first word holds its opcode, its destination register and its source.
    const CALL: u32 = 0x85;
    /// `BPF_PSEUDO_KFUNC_CALL`, as the source.
    const KERNEL_FUNCTION: u32 = 2 << 12;
    const REGISTER: u32 = 0xf00;
    const MOVE: u32 = 0xb7;
    /// Unlike `MOVE`, it does not extend the sign.
    const MOVE_32: u32 = 0xb4;
    let object = if cast.is_some() { OBJECT } else { PLAIN_OBJECT };
    let mut words = vec![0u64; object.len().div_ceil(8)];
    bytemuck::cast_slice_mut::<_, u8>(&mut words)[..object.len()].copy_from_slice(object);
    let settings = &bytemuck::bytes_of(config)[..offset_of!(Config, plans)];
    let setting =
        |mark: u32| Some(split(settings.get(mark.checked_sub(SETTING_MARK)? as usize..)?)?.0);
    for [operation, constant] in bytemuck::cast_slice_mut::<_, [u32; 2]>(&mut words) {
        if let (CALL, CAST_HELPER, Some(cast)) = (*operation, *constant, cast) {
            (*operation, *constant) = (CALL | KERNEL_FUNCTION, cast);
        } else if let (MOVE, Some(value)) = (*operation & !REGISTER, setting(*constant)) {
            (*operation, *constant) = (*operation & REGISTER | MOVE_32, value);
        }
    }
    words
}

/// Since Linux 6.16 the file can be mapped, which spares a copy of several megabytes.
fn kernel_types() -> io::Result<Box<dyn Deref<Target = [u8]>>> {
    // SAFETY: the file is the kernel's read-only data, which never changes.
    match unsafe { MmapOptions::new().map_copy_read_only(&File::open(BTF)?) } {
        Ok(mapped) => Ok(Box::new(mapped)),
        Err(_) => Ok(Box::new(fs::read(BTF)?)),
    }
}

/// With `casts`, the programs use `bpf_rdonly_cast` if the kernel has it.
pub(super) fn configure(
    selection: &Selection,
    ring_bytes: u32,
    casts: bool,
) -> Result<PatchedObject> {
    let bytes = kernel_types()
        .context(format_args!("cannot load the tracer: this kernel has no BTF at {BTF}"))
        .remedy(BTF_REMEDY)?;
    let btf = Btf::parse(&bytes).ok_or_else(|| {
        Error::new(format!("cannot load the tracer: {BTF} is not valid BTF")).remedy(BTF_REMEDY)
    })?;
    let find = |path: &str| match path.strip_suffix('?') {
        Some(optional) => Ok(btf.offset(optional).unwrap_or(0)),
        None => btf.offset(path).ok_or_else(|| {
            Error::new(format!("cannot load the tracer: this kernel's BTF has no `{path}`")).remedy(
                "Linux 6.1 or later; if this is one, report it with the output of `uname -a`",
            )
        }),
    };
    let namespace = fs::metadata("/proc/self/ns/pid")
        .context("cannot load the tracer: cannot read /proc/self/ns/pid")?
        .ino();
    let word_type = btf.structure("timespec64").filter(|_| casts);
    let cast = word_type.and_then(|_| btf.function("bpf_rdonly_cast"));
    let config = Config {
        ring_bytes,
        word_type: cast.and(word_type).unwrap_or(0),
        offsets: Offsets::resolve(find)?,
        registers: registers(find)?,
        flood_limit: ring_bytes - ring_bytes / RARE_SHARE,
        data_limit: selection.data_limit,
        terse: selection.terse.into(),
        pid_namespace: if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace as u32 },
        plans: *selection.plans,
    };
    Ok(PatchedObject { object: patch(&config, cast), config })
}

#[cfg(target_arch = "x86_64")]
fn registers(find: impl Fn(&str) -> Result<u32>) -> Result<Registers> {
    const TS_COMPAT: u32 = 2;
    let all = |names: [&str; 6]| {
        let mut offsets = [0; 6];
        for (offset, name) in offsets.iter_mut().zip(names) {
            *offset = find(&format!("pt_regs.{name}"))?;
        }
        Ok::<_, Error>(offsets)
    };
    Ok(Registers {
        number: find("pt_regs.orig_ax")?,
        args: all(["di", "si", "dx", "r10", "r8", "r9"])?,
        compat_args: all(["bx", "cx", "dx", "si", "di", "bp"])?,
        compat_word: find("task_struct.thread_info.status")?,
        compat_mask: TS_COMPAT,
    })
}

#[cfg(target_arch = "aarch64")]
fn registers(find: impl Fn(&str) -> Result<u32>) -> Result<Registers> {
    const TIF_32BIT: u32 = 1 << 22;
    let first = find("pt_regs.regs")?;
    let mut args = std::array::from_fn(|index| first + 8 * index as u32);
    // The result overwrites x0.
    args[0] = find("pt_regs.orig_x0")?;
    Ok(Registers {
        number: find("pt_regs.syscallno")?,
        args,
        compat_args: args,
        compat_word: find("task_struct.thread_info.flags")?,
        compat_mask: TIF_32BIT,
    })
}
