/* The work that the tracer's benchmarks measure. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char PATH[] = "/etc/passwd";

/* Attaches a program that only returns, until this process ends. */
static void attach_empty(const char *tracepoint) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT,
                           .insn_cnt = 2,
                           .insns = (long)code,
                           .license = (long)"GPL"};
    union bpf_attr attach = {.raw_tracepoint = {.name = (long)tracepoint}};
    attach.raw_tracepoint.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    if (syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attach, sizeof attach) < 0) {
        perror(tracepoint);
        exit(1);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

/* `load open COUNT PROCESSES`: each process opens and closes so many times.
 * `load time getppid|access`: prints the nanoseconds of one syscall, in the best of many batches.
 * `load idle [empty]`: says that it is ready, and waits for the end of its input. */
int main(int argc, char **argv) {
    if (strcmp(argv[1], "open") == 0) {
        for (int others = atoi(argv[3]) - 1; others > 0 && fork() != 0; others--) {
        }
        for (long left = atol(argv[2]); left > 0; left--) {
            close(open(PATH, O_RDONLY));
        }
        while (wait(NULL) > 0) {
        }
    } else if (strcmp(argv[1], "time") == 0) {
        long number = strcmp(argv[2], "access") == 0 ? SYS_faccessat : SYS_getppid;
        double best = 1e18;
        for (int batch = 0; batch < 200; batch++) {
            double start = now();
            for (int call = 0; call < 1000; call++) {
                syscall(number, AT_FDCWD, "/", F_OK);
            }
            double each = (now() - start) / 1000;
            best = each < best ? each : best;
        }
        printf("%f", best);
    } else {
        if (argc > 2) {
            attach_empty("sys_enter");
            attach_empty("sys_exit");
        }
        puts("ready");
        fflush(stdout);
        while (getchar() != EOF) {
        }
    }
    return 0;
}
