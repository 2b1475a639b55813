//! Prints a syscall's result, which follows the `=`: a number, a descriptor with its file, or an
//! error with its name and description.

use detonate_common::record::RESULT;
use linux_raw_sys::general::{F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_GETFL};

use super::Text;
use super::arg::Arguments;
use crate::strace::names::file::DESCRIPTOR;
use crate::strace::table::Returns;

pub(super) fn print(line: &mut Arguments) {
    let Some(result) = line.call.result else {
        line.out.put("?");
        return;
    };
    if let Some(errno) = line.call.errno() {
        return error(line.out, errno);
    }
    let command = line.value(1) as u32;
    let out = &mut *line.out;
    match (line.call.syscall.row.returns, command) {
        (Returns::Fd, _) | (Returns::Fcntl, F_DUPFD | F_DUPFD_CLOEXEC) => {
            line.descriptor(result as i32, line.call.file(RESULT.into()));
        }
        (Returns::Fcntl, F_GETFD) if result != 0 => {
            out.hex(result as u64).put(" (flags ").flags(&DESCRIPTOR, result as u64).put(")");
        }
        (Returns::Fcntl, F_GETFL) => {
            out.hex(result as u64).put(" (flags ").open_flags(result as u64).put(")");
        }
        (Returns::Address, _) => _ = out.hex(result as u64),
        (Returns::Mode, _) => _ = out.octal(result as u64),
        (Returns::Pid, _) => _ = out.number((line.renumber)(result as u32)),
        _ => _ = out.number(result),
    }
}

fn error(out: &mut Text, errno: i32) {
    let restart = match errno {
        512 => "ERESTARTSYS (To be restarted if SA_RESTART is set)",
        513 => "ERESTARTNOINTR (To be restarted)",
        514 => "ERESTARTNOHAND (To be restarted if no handler)",
        516 => "ERESTART_RESTARTBLOCK (Interrupted by signal)",
        _ => "",
    };
    match syscalls::Errno::new(errno).name_and_description() {
        _ if !restart.is_empty() => out.put("? ").put(restart),
        Some((name, text)) => out.put("-1 ").put(name).put(" (").put(wording(errno, text)).put(")"),
        None => out.put("-1 (errno ").number(errno).put(")"),
    };
}

/// strace gives glibc's words, whichever C library we are linked with. They differ from the
/// kernel's only for these.
fn wording(errno: i32, kernel: &'static str) -> &'static str {
    match errno {
        libc::EIO => "Input/output error",
        libc::EBADF => "Bad file descriptor",
        libc::EAGAIN => "Resource temporarily unavailable",
        libc::ENOMEM => "Cannot allocate memory",
        libc::EXDEV => "Invalid cross-device link",
        libc::ENFILE => "Too many open files in system",
        libc::ENOTTY => "Inappropriate ioctl for device",
        libc::EDOM => "Numerical argument out of domain",
        libc::ERANGE => "Numerical result out of range",
        libc::EDEADLK => "Resource deadlock avoided",
        libc::ENOLCK => "No locks available",
        libc::ENOSYS => "Function not implemented",
        libc::ELOOP => "Too many levels of symbolic links",
        libc::EBADMSG => "Bad message",
        libc::EILSEQ => "Invalid or incomplete multibyte or wide character",
        libc::EOPNOTSUPP => "Operation not supported",
        libc::ENETRESET => "Network dropped connection on reset",
        libc::EDQUOT => "Disk quota exceeded",
        libc::ECANCELED => "Operation canceled",
        _ => kernel,
    }
}

#[cfg(all(test, target_env = "gnu"))]
mod tests {
    use super::*;

    #[test]
    fn every_error_is_worded_as_glibc_words_it() {
        for errno in (1..=libc::EHWPOISON).filter(|errno| ![41, 58].contains(errno)) {
            let mut text = Text::default();
            error(&mut text, errno);
            let glibc = std::io::Error::from_raw_os_error(errno).to_string();
            let words = format!("({})", glibc.split(" (os error").next().unwrap());
            let text = String::from_utf8(text.0).unwrap();
            assert!(text.ends_with(&words), "{text} should end with {words}");
        }
    }
}
