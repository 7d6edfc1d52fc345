/* Looking keys up, and describing them. */
#pragma once

#include "base/lines.h"
#include "ui/panel.h"

const Binding *keymap_find(const Binding *keys, int key);

/* A line for each binding: its keys, then its help. */
void keymap_describe(const Binding *keys, Lines *lines);

/* The keys as the bar shows them, such as "a/b/c". */
void keymap_bar_label(const Binding *binding, char *text, size_t size);
