#include "ui/terminal.h"

#include "base/signals.h"
#include "ui/draw.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    ESCAPE_MILLISECONDS = 40
};

static struct {
    bool mouse, modes, button_down;
} terminal;

/* Curses knows neither bracketed paste nor dragging. Terminals that report a mouse take both. */
static void set_modes(bool on)
{
    if (!terminal.modes)
        return;
    fputs(on ? "\033[?2004h" : "\033[?2004l", stdout);
    if (terminal.mouse)
        fputs(on ? "\033[?1002h" : "\033[?1002l", stdout);
    fflush(stdout);
}

static void give_back(void)
{
    set_modes(false);
    endwin();
}

static void on_crash(int number)
{
    give_back(); /* NOLINT(bugprone-signal-handler): unsafe, but the process is lost and the shell is not */
    raise(number);
}

static void define_keys(void)
{
    /* Terminals disagree with their own descriptions about Home and End. */
    static const struct {
        const char *sequence;
        int key;
    } keys[] = {
        {"\033[200~", KEY_PASTE_BEGIN}, {"\033[201~", KEY_PASTE_END},
        {"\033[H", KEY_HOME},           {"\033[F", KEY_END},
        {"\033OH", KEY_HOME},           {"\033OF", KEY_END},
        {"\033[1~", KEY_HOME},          {"\033[4~", KEY_END},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        define_key(keys[i].sequence, keys[i].key);
}

bool terminal_open(bool mouse, Error *error)
{
    const char *type = getenv("TERM");
    const SCREEN *screen = newterm(NULL, stdout, stdin);
    if (!screen || !tigetstr("cup")) {
        if (screen)
            endwin();
        return fail(error, "cannot draw on a terminal of type \"%s\"; try TERM=xterm-256color",
                    type ? type : "");
    }
    cbreak();
    noecho();
    nonl();
    keypad(stdscr, TRUE);
    nodelay(stdscr, TRUE);
    typeahead(-1);
    curs_set(0);
    if (!getenv("ESCDELAY"))
        set_escdelay(ESCAPE_MILLISECONDS);
    define_keys();
    draw_setup();
    terminal_resize(); /* an exported COLUMNS or LINES is often stale */

    terminal.modes = tigetstr("kmous") != NULL;
    terminal.mouse = mouse && mousemask(BUTTON1_PRESSED | BUTTON1_RELEASED | BUTTON4_PRESSED |
                                            BUTTON5_PRESSED | REPORT_MOUSE_POSITION,
                                        NULL);
    mouseinterval(0);
    set_modes(true);

    for (const int *number = fatal_signals; *number; number++)
        sigaction(*number, &(struct sigaction){.sa_handler = on_crash, .sa_flags = (int)SA_RESETHAND}, NULL);
    return true;
}

void terminal_close(void)
{
    give_back();
    clearerr(stdout); /* a lost terminal is not a failure of the program */
}

void terminal_suspend(void)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    give_back();
    signal(SIGTSTP, SIG_DFL);
    raise(SIGTSTP);
    pthread_sigmask(SIG_UNBLOCK, &stop, NULL); /* stops here, until `fg` */
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    refresh();
    set_modes(true);
    terminal_resize();
}

void terminal_resize(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
        resizeterm(size.ws_row, size.ws_col);
    clearok(curscr, TRUE);
}

int terminal_read_key(void)
{
    int key = getch();
    if (key == '\r' || key == KEY_ENTER)
        return '\n';
    return key == 0x7F || key == '\b' ? KEY_BACKSPACE : key;
}

static bool translate(const MEVENT *event, Mouse *mouse)
{
    *mouse = (Mouse){.x = event->x, .y = event->y};
    if (event->bstate & (BUTTON4_PRESSED | BUTTON5_PRESSED)) {
        mouse->action = event->bstate & BUTTON4_PRESSED ? MOUSE_WHEEL_UP : MOUSE_WHEEL_DOWN;
        return true;
    }
    /* Some protocols report a drag as one press after another. */
    bool was_down = terminal.button_down;
    if (event->bstate & (BUTTON1_PRESSED | BUTTON1_RELEASED))
        terminal.button_down = event->bstate & BUTTON1_PRESSED;
    mouse->action = !terminal.button_down ? MOUSE_RELEASE : was_down ? MOUSE_DRAG : MOUSE_PRESS;
    return was_down || terminal.button_down;
}

/* Events that arrive together, as a tap's do over SSH, come as one key, and the newest first. */
int terminal_read_mouse(Mouse actions[MAX_MOUSE_ACTIONS])
{
    MEVENT events[MAX_MOUSE_ACTIONS];
    int waiting = 0, count = 0;
    while (waiting < MAX_MOUSE_ACTIONS && getmouse(&events[waiting]) == OK)
        waiting++;
    while (waiting > 0)
        count += translate(&events[--waiting], &actions[count]);
    return count;
}
