#include "base/thread.h"

#include "base/signals.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <time.h>

bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument, Error *error)
{
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int *number = fatal_signals; *number; number++)
        sigdelset(&blocked, *number); /* their handler restores the terminal */
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int status = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = status;
    return status == 0 || fail_errno(error, "cannot start a thread");
}

unsigned thread_processors(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (unsigned)CPU_COUNT(&allowed) : 1;
}

double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int wake_open(Error *error)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        error_set_errno(error, "cannot create an event descriptor");
    return fd;
}

void wake_signal(int fd)
{
    eventfd_write(fd, 1);
}

void wake_clear(int fd)
{
    eventfd_t count;
    eventfd_read(fd, &count);
}
