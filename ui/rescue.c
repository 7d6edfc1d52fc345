/* The handlers call only what POSIX lists as async-signal-safe. */
#include "ui/rescue.h"

#include "base/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <termios.h>
#include <unistd.h>

static struct {
    struct termios settings;
    int nowhere_fd;
    int stderr_fd, held_fd; /* -1 unless standard error is the terminal */
    const char *_Atomic farewell;
    atomic_bool signalled;
} rescue;

static void print_what_was_held(void)
{
    if (rescue.held_fd < 0)
        return;
    dup2(rescue.stderr_fd, STDERR_FILENO);
    lseek(rescue.held_fd, 0, SEEK_SET);
    char bytes[512];
    for (ssize_t count; (count = read(rescue.held_fd, bytes, sizeof bytes)) > 0;)
        if (write(STDERR_FILENO, bytes, (size_t)count) < 0)
            break;
    if (ftruncate(rescue.held_fd, 0) == 0)
        lseek(rescue.held_fd, 0, SEEK_SET);
}

/* It never waits, and whatever is written afterwards goes nowhere. */
static void abandon(void)
{
    const char *farewell = atomic_exchange(&rescue.farewell, NULL);
    int fd = farewell ? dup(STDOUT_FILENO) : -1;
    if (fd < 0)
        return;
    dup2(rescue.nowhere_fd, STDOUT_FILENO);
    int flags = fcntl(fd, F_GETFL);
    fcntl(fd, F_SETFL, flags | O_NONBLOCK);
    tcsetattr(fd, TCSANOW, &rescue.settings);
    bool flowing = write(fd, farewell, strlen(farewell)) >= 0;
    if (flowing)
        print_what_was_held();
    fcntl(fd, F_SETFL, flags); /* the shell shares them */
    close(fd);
}

static void on_fatal_signal(int number)
{
    abandon();
    raise(number);
}

static void on_alarm(int number)
{
    (void)number;
    int before = errno;
    sigset_t pending;
    sigpending(&pending);
    if (rescue.signalled || sigismember(&pending, SIGTERM) || sigismember(&pending, SIGHUP))
        abandon();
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

void rescue_prepare(void)
{
    static char spare_stack[1 << 16]; /* for when the stack has overflowed */
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    tcgetattr(STDOUT_FILENO, &rescue.settings);
    rescue.nowhere_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    rescue.stderr_fd = isatty(STDERR_FILENO) ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0) : -1;
    rescue.held_fd = rescue.stderr_fd >= 0 ? memfd_create("stderr", MFD_CLOEXEC) : -1;
    atexit(abandon); /* curses and OpenBLAS exit when they are out of memory */
    catch_fatal(fatal_signals);
    catch_fatal((const int[]){SIGUSR1, SIGUSR2, SIGPIPE, SIGXCPU, SIGVTALRM, 0});
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
}

void rescue_stand_by(const char *farewell)
{
    bool was_standing_by = atomic_exchange(&rescue.farewell, farewell) != NULL;
    if (farewell && rescue.held_fd >= 0)
        dup2(rescue.held_fd, STDERR_FILENO);
    else if (was_standing_by)
        print_what_was_held();
}

void rescue_watch(bool on, bool signalled)
{
    rescue.signalled = signalled;
    alarm(on);
}
