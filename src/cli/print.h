/* Everything that the command line prints goes through here, where control characters are disarmed. */
#pragma once

#include "base/error.h"
#include "base/json.h"

#include <stdio.h>

enum {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_INTERRUPTED = 130
};

/* One line. A line break inside it is shown as an escape like any other control character. */
void print_line(FILE *stream, const char *format, ...) PRINTF_LIKE(2);
void print_lines(const Lines *lines);
void print_warning(const char *warning);
void print_warnings(const Lines *warnings);

/* Takes over `json`. */
void print_json(cJSON *json);

/* Prints the error, as JSON too if asked, and returns the exit status for it. */
int print_failure(const Error *error, bool as_json);
