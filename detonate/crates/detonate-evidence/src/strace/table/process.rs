//! The table's rows for syscalls on processes, namespaces, credentials and the kernel itself.

use super::class::*;
use super::rows;
use crate::strace::names::process as names;
use crate::strace::print::arg::*;
use crate::strace::print::credentials::*;
use crate::strace::print::process::*;
use crate::strace::print::signal::*;

rows! {
    [FILE | PROCESS | RARE | SCHEDULER] { execve(PROGRAM, ARGUMENTS, ENVIRONMENT); }
    [FILE | DESC | PROCESS | RARE | SCHEDULER] {
        execveat(PROGRAM_DIR, PROGRAM, ARGUMENTS, ENVIRONMENT,
            flags(&crate::strace::names::file::AT));
    }
    [PROCESS | RARE | SCHEDULER] {
        fork();
        vfork();
        clone(CLONE);
        clone3(CLONE_ARGUMENTS, SIZE);
    }
    [PROCESS | RARE | FINAL] {
        exit(INT);
        exit_group(INT);
    }
    [PROCESS] {
        wait4(PID, WAIT_STATUS, flags(&names::WAIT), USAGE) -> Pid;
        waitpid(PID, WAIT_STATUS, flags(&names::WAIT)) -> Pid;
        waitid(choice(&names::WAIT_KINDS), INT, INFO_OUT, flags(&names::WAIT), USAGE);
    }
    [PROCESS | SIGNAL | EVIDENCE] {
        kill(PID, SIGNAL_NUMBER);
        tkill(PID, SIGNAL_NUMBER);
        tgkill(PID, PID, SIGNAL_NUMBER);
        rt_sigqueueinfo(PID, SIGNAL_NUMBER, INFO_IN);
        rt_tgsigqueueinfo(PID, PID, SIGNAL_NUMBER, INFO_IN);
    }
    [DESC | PROCESS | SIGNAL | EVIDENCE] { pidfd_send_signal(FD, SIGNAL_NUMBER, INFO_IN, HEX); }
    [DESC] { pidfd_open(PID, HEX) -> Fd; }
    [EVIDENCE] { setsid() -> Pid; }
    [0] {
        setpgid(PID, PID);
        getpgid(PID) -> Pid;
        getsid(PID) -> Pid;
        prlimit64(PID, choice(&names::RESOURCES), LIMIT_IN, LIMIT_OUT);
        getrlimit(choice(&names::RESOURCES), LIMIT_OUT);
        setrlimit(choice(&names::RESOURCES), LIMIT_IN);
        set_tid_address(POINTER) -> Pid;
        seccomp(choice(&names::SECCOMP), flags(&names::SECCOMP_FLAGS), FILTER);
    }
    [PURE] {
        getpid() -> Pid;
        getppid() -> Pid;
        gettid() -> Pid;
        getpgrp() -> Pid;
    }

    [CREDS | RARE] {
        setuid(ID);
        setgid(ID);
        setreuid(ID, ID);
        setregid(ID, ID);
        setresuid(ID, ID, ID);
        setresgid(ID, ID, ID);
        setfsuid(ID);
        setfsgid(ID);
        setgroups(INT, GROUPS_IN);
        capset(CAPABILITY_HEADER, CAPABILITIES_IN);
    }
    [CREDS] {
        getresuid(ID_OUT, ID_OUT, ID_OUT);
        getresgid(ID_OUT, ID_OUT, ID_OUT);
        getgroups(INT, GROUPS_OUT);
        capget(CAPABILITY_HEADER, CAPABILITIES_OUT);
        prctl(choice(&names::PRCTL), PRCTL_ARGUMENTS);
    }
    [CREDS | PURE] { getuid(); geteuid(); getgid(); getegid(); }

    [RARE] {
        unshare(flags(&names::CLONE));
        sethostname(DATA_IN, UINT);
        setdomainname(DATA_IN, UINT);
        ptrace(choice(&names::PTRACE), PID, POINTER, POINTER);
        process_vm_readv(PID, POINTER, SIZE, POINTER, SIZE, SIZE);
        process_vm_writev(PID, POINTER, SIZE, POINTER, SIZE, SIZE);
        init_module(POINTER, SIZE, TEXT);
        delete_module(TEXT, HEX);
        add_key(TEXT, TEXT, POINTER, SIZE, INT);
        request_key(TEXT, TEXT, TEXT, INT);
        keyctl(5);
        kexec_load(4);
        reboot(4);
        iopl(1);
        ioperm(3);
    }
    [DESC | RARE] {
        setns(FD, flags(&names::CLONE));
        pidfd_getfd(FD, INT, HEX) -> Fd;
        bpf(choice(&names::BPF), POINTER, UINT);
        perf_event_open(POINTER, PID, INT, INT, HEX) -> Fd;
        userfaultfd(1) -> Fd;
        finit_module(FD, TEXT, HEX);
        kexec_file_load(5);
        io_uring_setup(UINT, POINTER) -> Fd;
    }
}
