//! Reads the settings, the kernel's memory and the traced process's. It also has the small barriers
//! that keep the compiler from optimising away a check that the verifier needs.

use core::arch::asm;
use core::ffi::c_void;
use core::mem::{MaybeUninit, transmute};

use aya_ebpf::helpers::generated as helpers;
use detonate_common::config::{CAST_HELPER, Config, SETTING_MARK};

/// Replaced by the loader. Reads are volatile, or the compiler would fold these zeros in.
#[unsafe(no_mangle)]
// SAFETY: `Config` is plain integers.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// A 32-bit field of [`CONFIG`], or an element of one, as a constant of the program.
macro_rules! setting {
    ($($field:ident).+ $(; $index:literal)?) => {
        $crate::kernel::constant::<
            { core::mem::offset_of!(detonate_common::config::Config, $($field).+) $(+ 4 * $index)? },
        >()
    };
}

/// The offset of a kernel field.
macro_rules! offset {
    ($field:ident) => {
        $crate::kernel::setting!(offsets.$field)
    };
}

pub(crate) use {offset, setting};

/// The field at `OFFSET` in [`CONFIG`], once the loader has replaced the mark.
#[inline(always)]
pub fn constant<const OFFSET: usize>() -> u64 {
    let value;
    // SAFETY: the instruction only sets a register. Repeating it is cheaper than keeping the value.
    unsafe {
        asm!("{0} = {mark}", out(reg) value, mark = const SETTING_MARK as usize + OFFSET, options(nomem, nostack));
    }
    value
}

/// Reads `value` from memory, whatever the compiler believes that it holds.
#[inline(always)]
pub fn volatile<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}

/// Hides where `value` came from, so that the compiler keeps a bounds check that the verifier
/// needs, and makes it on the register that is then used.
#[inline(always)]
pub fn opaque(value: usize) -> usize {
    let mut value = value;
    // SAFETY: the instruction changes nothing. Without one, two lines of source would share an
    // address, and the kernel refuses such line information.
    unsafe { asm!("{0} = {0}", inout(reg) value, options(nostack)) };
    value
}

/// Counts to `end` in the way that it is written. The compiler would merge this limit with the
/// loop's others, into one that older verifiers cannot follow.
#[inline(always)]
pub fn up_to(end: u64) -> impl Iterator<Item = u64> {
    (0..opaque(end as usize)).map(|index| opaque(index) as u64)
}

/// `value`, unless it is over `most`, in a register whose bound every verifier can see. The
/// compiler would check one copy and use another, or use it before the check.
#[inline(always)]
pub fn bounded(value: usize, most: usize) -> Option<usize> {
    (value <= most).then(|| {
        let mut value = value;
        // SAFETY: the instructions only limit a register.
        unsafe {
            asm!("if {0} <= {1} goto +1", "{0} = {1}", inout(reg) value, in(reg) most, options(nostack));
        }
        value
    })
}

/// The null check that the verifier demands of a global function's pointer. The compiler would
/// drop a plain one, since a reference is never null.
#[inline(always)]
pub fn checked<T>(reference: &mut T) -> Option<&mut T> {
    let address = opaque(core::ptr::from_mut(reference).expose_provenance());
    // SAFETY: it is the same reference.
    unsafe { core::ptr::with_exposed_provenance_mut::<T>(address).as_mut() }
}

/// A kernel pointer whose type the verifier knows. Its fields are read with plain loads, which
/// cost a fraction of [`read`] and give zero on a fault.
#[derive(Clone, Copy)]
pub struct BtfPtr(*const u8);

impl BtfPtr {
    /// The running task.
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no precondition.
        Self(unsafe { helpers::bpf_get_current_task_btf() }.cast())
    }

    /// The registers with which this task entered the kernel.
    #[inline(always)]
    pub fn registers(self) -> Self {
        // SAFETY: the verifier checks that this is a task.
        Self(unsafe { helpers::bpf_task_pt_regs(self.0.cast_mut().cast()) } as *const u8)
    }

    /// The field at `offset`.
    #[inline(always)]
    pub fn get<T: Copy>(self, offset: u64) -> T {
        // SAFETY: the verifier checks the access against the kernel's BTF.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }

    /// What the field at `offset` points to.
    #[inline(always)]
    pub fn follow(self, offset: u64) -> Self {
        Self(self.get(offset))
    }

    /// The address, for [`read`].
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }
}

/// The integers at a kernel address, or zeros if it is bad.
#[inline(always)]
pub fn read<T: Copy>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: both ways fill the whole destination, also on a fault. `T` is always integers, and
    // either fits a word or is made of whole ones.
    unsafe {
        if !CAN_CAST {
            let (to, size) = (value.as_mut_ptr().cast(), size_of::<T>() as u32);
            helpers::bpf_probe_read_kernel(to, size, address as *const c_void);
        } else if size_of::<T>() <= 8 {
            value.write(cast(address).cast::<T>().read_volatile());
        } else {
            for index in 0..size_of::<T>() / 8 {
                let word = cast(address + index as u64 * 8).read_volatile();
                value.as_mut_ptr().cast::<u64>().add(index).write(word);
            }
        }
        value.assume_init()
    }
}

/// Whether [`cast`] works.
pub const CAN_CAST: bool = cfg!(feature = "casts");

/// A pointer through which one word of the kernel's can be read with a plain load, at a tenth of a
/// helper's cost. The verifier removes the call. It needs Linux 6.2.
#[inline(always)]
pub fn cast(address: u64) -> *const u64 {
    // SAFETY: this is how BPF names a helper, and the loader puts one with this signature there.
    let helper: extern "C" fn(u64, u64) -> *const u64 = unsafe { transmute(CAST_HELPER as usize) };
    helper(address, setting!(word_type))
}

/// The integers at an address of the running process, if its page is present.
#[inline(always)]
pub fn read_user<T: Copy>(address: u64) -> Option<T> {
    // SAFETY: the helper checks the address; `T` is always integers.
    unsafe { aya_ebpf::helpers::bpf_probe_read_user(address as *const T) }.ok()
}

/// `CLOCK_MONOTONIC`, in nanoseconds.
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no precondition.
    unsafe { helpers::bpf_ktime_get_ns() }
}
