/* --exec: the user's own command, run on a finished output. */
#pragma once

#include "base/error.h"
#include "base/lines.h"

#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>

enum {
    TRANSCRIPT_LINES = 200
};

/* The last lines that commands have printed, for any thread to read. A zeroed one is empty. */
typedef struct {
    pthread_mutex_t lock;
    char *lines[TRANSCRIPT_LINES];
    size_t count; /* ever */
} Transcript;

void transcript_add(Transcript *transcript, const char *line);

/* Adds those from number `from` on that are still kept, and returns the number after them. */
size_t transcript_read(Transcript *transcript, size_t from, Lines *lines);
void transcript_free(Transcript *transcript);

/* posix_spawn() with these POSIX_SPAWN flags, and with no signal blocked. Destroys the actions, and sets
 * errno. */
bool process_spawn(pid_t *child, const char *program, char *const *words, posix_spawn_file_actions_t *actions,
                   short flags);

/* The shell runs the command with the path as its argument, in a session of its own, with no terminal
 * and no input. Cancelling ends it and its children, and so does the death of this process. */
bool command_run(const char *command, const char *path, Transcript *transcript, const atomic_bool *cancel,
                 Error *error);
