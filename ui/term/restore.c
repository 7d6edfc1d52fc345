/* Restores the terminal at exit and on signals. The handlers call only what POSIX lists as async-signal-safe.
 */
#include "ui/term/restore.h"

#include "base/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <termios.h>
#include <unistd.h>

enum {
    WRITE_TRIES = 20,
    RETRY_MILLISECONDS = 10
};

static struct {
    struct termios settings;
    int nowhere_fd;
    int stderr_fd, held_fd; /* -1 unless standard error is the terminal */
    const char *_Atomic exit_sequence;
    atomic_bool signalled;
} saved;

static void print_what_was_held(void)
{
    if (saved.held_fd < 0)
        return;
    dup2(saved.stderr_fd, STDERR_FILENO);
    lseek(saved.held_fd, 0, SEEK_SET);
    char bytes[512];
    for (ssize_t count; (count = read(saved.held_fd, bytes, sizeof bytes)) > 0;)
        if (write(STDERR_FILENO, bytes, (size_t)count) < 0)
            break;
    if (ftruncate(saved.held_fd, 0) == 0)
        lseek(saved.held_fd, 0, SEEK_SET);
}

/* A terminal refuses a write that may not block while another thread is in the middle of one, as the screen
 * thread may be when a task ends the process. That passes at once, unlike a stalled link. */
static bool write_soon(int fd, const char *text)
{
    for (int tries = 0; tries < WRITE_TRIES; tries++) {
        if (write(fd, text, strlen(text)) >= 0)
            return true;
        if (errno != EAGAIN)
            break;
        poll(NULL, 0, RETRY_MILLISECONDS);
    }
    return false;
}

/* It waits only for a moment, and whatever is written afterwards goes nowhere. */
static void restore_now(void)
{
    const char *exit_sequence = atomic_exchange(&saved.exit_sequence, NULL);
    int fd = exit_sequence ? dup(STDOUT_FILENO) : -1;
    if (fd < 0)
        return;
    dup2(saved.nowhere_fd, STDOUT_FILENO);
    int flags = fcntl(fd, F_GETFL);
    fcntl(fd, F_SETFL, flags | O_NONBLOCK);
    tcsetattr(fd, TCSANOW, &saved.settings);
    if (write_soon(fd, exit_sequence))
        print_what_was_held();
    fcntl(fd, F_SETFL, flags); /* the shell shares them */
    close(fd);
}

static void on_fatal_signal(int number)
{
    restore_now();
    raise(number);
}

static void on_alarm(int number)
{
    (void)number;
    int before = errno;
    sigset_t pending;
    sigpending(&pending);
    if (saved.signalled || sigismember(&pending, SIGTERM) || sigismember(&pending, SIGHUP))
        restore_now();
    else
        alarm(1);
    errno = before;
}

static void catch_fatal(const int *numbers)
{
    struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = (int)SA_RESETHAND | SA_ONSTACK};
    for (; *numbers; numbers++)
        if (!signal_is_ignored(*numbers))
            sigaction(*numbers, &action, NULL);
}

void restore_prepare(void)
{
    static char spare_stack[1 << 16]; /* for when the stack has overflowed */
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    tcgetattr(STDOUT_FILENO, &saved.settings);
    saved.nowhere_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    saved.stderr_fd = isatty(STDERR_FILENO) ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0) : -1;
    saved.held_fd = saved.stderr_fd >= 0 ? memfd_create("stderr", MFD_CLOEXEC) : -1;
    atexit(restore_now);        /* for curses and OpenBLAS, which exit when they fail */
    at_quick_exit(restore_now); /* for out_of_memory(), on any thread */
    catch_fatal(fatal_signals);
    catch_fatal((const int[]){SIGUSR1, SIGUSR2, SIGPIPE, SIGXCPU, SIGVTALRM, 0});
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
}

void restore_stand_by(const char *exit_sequence)
{
    bool was_standing_by = atomic_exchange(&saved.exit_sequence, exit_sequence) != NULL;
    if (exit_sequence && saved.held_fd >= 0)
        dup2(saved.held_fd, STDERR_FILENO);
    else if (was_standing_by)
        print_what_was_held();
}

void restore_watch(bool on, bool signalled)
{
    saved.signalled = signalled;
    alarm(on);
}
