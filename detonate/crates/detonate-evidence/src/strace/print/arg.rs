//! The *kinds* of argument that the table's rows are made of. Each says what the kernel programs
//! must copy, and how that is printed. The plain kinds are here, and those for structures are in
//! the files beside this one.

use detonate_common::plan::when;
use detonate_common::record::MAX_STRING;
use linux_raw_sys::general::{
    ANON_INODE_FS_MAGIC, AT_FDCWD, NSFS_MAGIC, PID_FS_MAGIC, PIPEFS_MAGIC,
};

use super::{Renumber, Style, Text};
use crate::strace::captured::{Call, File, Item};
use crate::strace::names::Names;

/// A kind of argument.
#[derive(Clone, Copy)]
pub struct Arg {
    /// What the kernel programs copy.
    pub capture: Capture,
    show: Show,
}

/// What the kernel programs copy of an argument. A `u8` is one of [`when`], and a length is the
/// next argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capture {
    /// Only the register.
    Nothing,
    /// The file behind a descriptor.
    File(u8),
    /// The same, for the descriptor that is written if it is not the first.
    Target,
    /// The directory that the next argument is relative to.
    Directory,
    /// The same, for an exec.
    ProgramDirectory,
    /// The files behind an array of two descriptors.
    FilePair,
    /// A string.
    String(u8),
    /// A path, and the working directory if it needs one.
    Path,
    /// The same, for a syscall that changes that directory.
    NewBase,
    /// The same, for an exec.
    Program,
    /// Data of a given length.
    DataIn,
    /// Data whose length is the result.
    DataOut,
    /// A structure of a given length.
    Sized,
    /// A structure whose length the next argument points to.
    SizedOut,
    /// A structure of so many bytes.
    Struct(u8, usize),
    /// The same, both before and after the syscall.
    Changed(usize),
    /// An array of IDs. Its length is the argument before, or on success the result.
    Ids(u8),
    /// An array of strings.
    Strings,
    /// The length of an array of strings.
    Count,
    /// An array of `iovec`.
    Vectors(u8),
    /// A `msghdr`.
    Message(u8),
    /// An array of `mmsghdr`.
    Messages(u8),
}

#[derive(Clone, Copy)]
enum Show {
    With(fn(&mut Arguments, usize)),
    Struct(fn(&mut Arguments, Item)),
    Flags(&'static Names),
    Choice(&'static Names),
}

/// An argument that `show` prints, given its index. If it prints nothing, it is left out.
pub(in crate::strace) const fn custom(capture: Capture, show: fn(&mut Arguments, usize)) -> Arg {
    Arg { capture, show: Show::With(show) }
}

/// A pointer that is printed by `show` if it could be followed, and as an address if not.
pub(super) const fn pointer_to(capture: Capture, show: fn(&mut Arguments, Item)) -> Arg {
    Arg { capture, show: Show::Struct(show) }
}

pub(super) const fn plain(show: fn(&mut Arguments, usize)) -> Arg {
    custom(Capture::Nothing, show)
}

pub(in crate::strace) const fn flags(names: &'static Names) -> Arg {
    Arg { capture: Capture::Nothing, show: Show::Flags(names) }
}

pub(in crate::strace) const fn choice(names: &'static Names) -> Arg {
    Arg { capture: Capture::Nothing, show: Show::Choice(names) }
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident = $kind:expr;)*) => {
        $($(#[$doc])* pub(in crate::strace) const $name: $crate::strace::print::arg::Arg = $kind;)*
    };
}

pub(super) use kinds;

kinds! {
    UNUSED = plain(|_, _| {});
    INT = plain(|line, at| _ = line.out.number(line.call.args[at] as i32));
    UINT = plain(|line, at| _ = line.out.number(line.call.args[at] as u32));
    LONG = plain(|line, at| _ = line.out.number(line.call.args[at] as i64));
    SIZE = plain(|line, at| _ = line.out.number(line.call.args[at]));
    HEX = plain(|line, at| _ = line.out.hex(line.call.args[at]));
    POINTER = plain(|line, at| _ = line.out.pointer(line.call.args[at]));
    MODE = plain(|line, at| _ = line.out.octal(line.call.args[at] & 0xffff));
    /// A user or a group.
    ID = plain(|line, at| _ = line.out.id(line.call.args[at] as u32));
    PID = plain(|line, at| line.pid(line.value(at) as i32));

    FD = custom(Capture::File(when::EXIT), descriptor);
    TARGET_FD = custom(Capture::Target, descriptor);
    /// A descriptor that the syscall closes.
    CLOSED_FD = custom(Capture::File(when::ENTRY), descriptor);
    DIR = custom(Capture::Directory, directory);
    PROGRAM_DIR = custom(Capture::ProgramDirectory, directory);
    FD_PAIR = custom(Capture::FilePair, descriptor_pair);

    PATH = custom(Capture::Path, path);
    NEW_BASE = custom(Capture::NewBase, path);
    PROGRAM = custom(Capture::Program, path);
    /// A string that is shown whole, but is not looked up.
    NAME = pointer_to(Capture::String(when::EXIT), |line, name| line.name(name));
    PATH_OUT = pointer_to(Capture::String(when::SUCCESS), |line, name| line.name(name));
    TEXT = pointer_to(Capture::String(when::EXIT), |line, text| line.data(text));
    DATA_IN = pointer_to(Capture::DataIn, |line, data| line.data(data));
    DATA_OUT = pointer_to(Capture::DataOut, |line, data| line.data(data));
}

fn descriptor(line: &mut Arguments, at: usize) {
    line.descriptor(line.value(at) as i32, line.call.file(at));
}

fn directory(line: &mut Arguments, at: usize) {
    if line.value(at) as i32 == AT_FDCWD {
        line.out.put("AT_FDCWD");
        line.decorate(line.call.file(at));
    } else {
        descriptor(line, at);
    }
}

fn descriptor_pair(line: &mut Arguments, at: usize) {
    let mut items = line.call.after.of(at);
    let Some(numbers) = items.next() else {
        line.out.pointer(line.call.args[at]);
        return;
    };
    for (index, before) in ["[", ", "].into_iter().enumerate() {
        line.out.put(before);
        line.descriptor(numbers.at(index * 4), items.next().and_then(|item| item.file()));
    }
    line.out.put("]");
}

fn path(line: &mut Arguments, at: usize) {
    match (line.call.item(at), line.value(at)) {
        (Some(path), _) => line.name(path),
        (None, address) if address == 0 || line.call.errno() == Some(libc::EFAULT) => {
            line.out.pointer(address);
        }
        // The page was not in memory, and the kernel programs cannot fault it in.
        (None, address) => _ = line.out.hex(address).put(" /* unreadable */"),
    }
}

/// A syscall's arguments, on their way to text.
pub(in crate::strace) struct Arguments<'a> {
    pub(super) out: &'a mut Text,
    pub(super) style: &'a Style,
    pub(super) call: &'a Call<'a>,
    pub(super) renumber: Renumber<'a>,
}

impl Arguments<'_> {
    pub(super) fn print(&mut self) {
        for (at, arg) in self.call.syscall.row.args.iter().enumerate() {
            let start = self.out.0.len();
            let empty = self.out.comma(at).0.len();
            let value = self.call.args[at];
            match arg.show {
                Show::With(show) => show(self, at),
                Show::Struct(show) => self.follow(at, show),
                Show::Flags(names) => _ = self.out.flags(names, value & 0xffff_ffff),
                Show::Choice(names) => _ = self.out.choice(names, value & 0xffff_ffff),
            }
            if self.out.0.len() == empty {
                self.out.0.truncate(start);
            }
        }
    }

    pub(super) fn value(&self, at: usize) -> u64 {
        self.call.args[at]
    }

    /// Prints what argument `at` points to, or else the address.
    pub(super) fn follow(&mut self, at: usize, show: impl FnOnce(&mut Self, Item)) {
        match self.call.item(at) {
            Some(item) => show(self, item),
            None => _ = self.out.pointer(self.call.args[at]),
        }
    }

    /// A negative number is a process group.
    pub(super) fn pid(&mut self, pid: i32) {
        let renumbered = if pid == -1 { 1 } else { (self.renumber)(pid.unsigned_abs()) };
        self.out.number(i64::from(renumbered) * i64::from(pid.signum()));
    }

    pub(super) fn name(&mut self, name: Item) {
        self.out.quoted(name.bytes, MAX_STRING - 1, name.cut);
    }

    pub(super) fn data(&mut self, data: Item) {
        let on_network = self.style.socket_limit < data.bytes.len()
            && self.call.file(0).is_some_and(|file| file.ip_socket().is_some());
        let limit = if on_network { self.style.socket_limit } else { self.style.limit };
        self.out.quoted(data.bytes, limit, data.cut);
    }

    pub(super) fn descriptor(&mut self, number: i32, file: Option<File>) {
        self.out.number(number);
        self.decorate(file);
    }

    /// `</etc/hosts>`: what `/proc/PID/fd` would have said at that moment.
    fn decorate(&mut self, file: Option<File>) {
        let Some(file) = file.filter(|_| self.style.paths) else { return };
        let (out, inode) = (self.out.put("<"), file.info.inode);
        let name = || file.components().next().unwrap_or_default();
        match file.info.pseudo {
            _ if file.info.is_socket != 0 => out.put("socket:[").number(inode).put("]>"),
            PIPEFS_MAGIC => out.put("pipe:[").number(inode).put("]>"),
            NSFS_MAGIC => out.file_name(name()).put(":[").number(inode).put("]>"),
            PID_FS_MAGIC => out.put("anon_inode:[pidfd]>"),
            ANON_INODE_FS_MAGIC => out.put("anon_inode:").file_name(name()).put(">"),
            pseudo => {
                let start = out.put(if file.cut { "..." } else { "" }).0.len();
                for name in file.components() {
                    out.put("/").file_name(name);
                }
                out.put(if out.0.len() == start { "/>" } else { ">" });
                out.put(if file.info.deleted != 0 || pseudo != 0 { "(deleted)" } else { "" })
            }
        };
    }
}

impl Text {
    /// A user or group, where -1 means "unchanged".
    pub(super) fn id(&mut self, id: u32) -> &mut Self {
        if id == u32::MAX { self.put("-1") } else { self.number(id) }
    }
}
