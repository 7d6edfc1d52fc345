/* A recipe as the command that runs it. Each earlier step is a command before that, which writes a recipe
 * file. */
#pragma once

#include "recipe/recipe.h"

/* Quoted for a shell, and broken with backslashes into lines of at most `width` bytes, which must be 24 or
 * more. */
void command_line_of(const Recipe *recipe, size_t width, Lines *lines);
