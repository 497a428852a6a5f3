/* Preloaded into a benchmark, it makes every flush wait longer, whoever asks for it. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int descriptor) {
    nanosleep(&(struct timespec){.tv_nsec = DELAY_NS}, NULL);
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return slowly(SYS_fsync, descriptor); }
int fdatasync(int descriptor) { return slowly(SYS_fdatasync, descriptor); }
