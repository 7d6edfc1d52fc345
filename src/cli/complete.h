/* What Tab offers in bash, from the commands' usage lines and option tables. data/bash/sdbench asks for it.
 */
#pragma once

/* `line` is as typed, up to the cursor, and `tail` the end of it that bash will replace. Prints "files" if
 * bash should complete a file's name, or else "words" and a line for each replacement, quoted for its place.
 */
void complete(const char *line, const char *tail);
