/* Reading an unfinished line of bash, and quoting text to continue it. Nothing is expanded. */
#pragma once

#include "base/lines.h"

/* Adds the words without their quoting. The last is the one being typed, and may be empty. Returns the quote
 * that is open at the end, or 0. */
char shell_words_split(const char *line, size_t length, Lines *words);

/* Prints a line that readline can insert where that quote is open, and that bash then reads as the text. */
void shell_words_print(const char *text, char quote);
