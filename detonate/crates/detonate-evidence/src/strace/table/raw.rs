//! The table's rows for syscalls that are not decoded. Each has only its classes and the number of
//! its arguments, which are printed in hexadecimal.

use super::class::*;
use super::rows;

rows! {
    [DESC] {
        poll(3); ppoll(5); select(5); pselect6(6); epoll_create(1) -> Fd; epoll_ctl(4);
        epoll_wait(4); epoll_pwait(6); epoll_pwait2(6); readahead(3); fadvise64(4); tee(4);
        vmsplice(4); sync_file_range(4); inotify_init(0) -> Fd; eventfd(1) -> Fd;
        timerfd_create(2) -> Fd; timerfd_settime(4); timerfd_gettime(2); fanotify_init(2) -> Fd;
        mq_open(4) -> Fd; mq_timedsend(5); mq_timedreceive(5); mq_notify(2); mq_getsetattr(3);
        process_madvise(5); process_mrelease(2); quotactl_fd(4); memfd_secret(1) -> Fd;
        landlock_create_ruleset(3); landlock_add_rule(4); landlock_restrict_self(2); cachestat(4);
    }
    [DESC | SIGNAL] { signalfd(3) -> Fd; signalfd4(4) -> Fd; io_uring_enter(6); }
    [DESC | MEMORY] { io_uring_register(4); }
    [SIGNAL] {
        rt_sigaction(4); rt_sigprocmask(4); rt_sigreturn(0); rt_sigpending(2); rt_sigtimedwait(4);
        rt_sigsuspend(2); sigaltstack(2); pause(0);
    }
    [IPC] {
        shmget(3); shmctl(3); semget(3); semop(3); semtimedop(4); semctl(4); msgget(2); msgsnd(4);
        msgrcv(5); msgctl(3);
    }
    [IPC | MEMORY] { shmat(3) -> Address; shmdt(1); }
    [MEMORY] {
        mremap(5) -> Address; msync(3); mincore(3); madvise(3); mlock(2); mlock2(3); munlock(2);
        mlockall(1); munlockall(0); io_setup(2); io_destroy(1); remap_file_pages(5); mbind(6);
        set_mempolicy(3); get_mempolicy(5); set_mempolicy_home_node(4); migrate_pages(4);
        move_pages(6); pkey_mprotect(4); map_shadow_stack(3) -> Address; mseal(3);
    }
    [CLOCK] {
        time(1); gettimeofday(2); settimeofday(2); adjtimex(1); clock_settime(2); clock_gettime(2);
        clock_getres(2); clock_adjtime(2);
    }
    [USTAT] { ustat(2); }
    [0] {
        futex(6); futex_waitv(5); futex_wake(4); futex_wait(6); futex_requeue(4);
        set_robust_list(2); get_robust_list(3); rseq(4); membarrier(3); restart_syscall(0);
        nanosleep(2); clock_nanosleep(4); getitimer(2); setitimer(3); alarm(1); timer_create(3);
        timer_settime(4); timer_gettime(2); timer_getoverrun(1); timer_delete(1);
        sched_yield(0); sched_setparam(2); sched_getparam(2); sched_setscheduler(3);
        sched_getscheduler(1); sched_get_priority_max(1); sched_get_priority_min(1);
        sched_rr_get_interval(2); sched_setaffinity(3); sched_getaffinity(3); sched_setattr(3);
        sched_getattr(4); getpriority(2); setpriority(3); ioprio_set(3); ioprio_get(2); getcpu(3);
        uname(1); sysinfo(1); times(1); getrusage(2); getrandom(3); syslog(3); personality(1);
        sysfs(3); sync(0); vhangup(0); kcmp(5); mq_unlink(1); pkey_alloc(2); pkey_free(1);
        arch_prctl(2); modify_ldt(3); set_thread_area(1); get_thread_area(1); uretprobe(0);
        uprobe(0);
        io_getevents(5); io_pgetevents(6); io_submit(3); io_cancel(3); statmount(4); listmount(4);
        lsm_get_self_attr(4); lsm_set_self_attr(4); lsm_list_modules(3);
        _sysctl(1); create_module(2); get_kernel_syms(1); query_module(5); nfsservctl(3);
        afs_syscall(5); tuxcall(3); security(3); lookup_dcookie(3); epoll_ctl_old(4);
        epoll_wait_old(4); vserver(5);
    }
}
