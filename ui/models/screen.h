/* The Models screen's state, shared by its keys and its drawing. */
#pragma once

#include "ui/list.h"
#include "ui/models/folder.h"

#include <limits.h>

enum {
    NO_SLOT = -1
};

typedef struct {
    Panel panel;
    Folder folder;
    char filter[256];
    size_t *shown; /* the items that pass the filter */
    bool refilter; /* summaries have come since then */
    double filtered_at;
    List list;
    char select_next[NAME_MAX + 1]; /* the item to put the cursor on when the next listing comes */
    int asked_slot;                 /* Merge is waiting for this pick */
} ModelsScreen;

/* NULL if the list is empty. */
const FolderItem *models_selected(const ModelsScreen *screen);

void models_draw(Panel *panel, Rect area);

/* `name_to_select` may be empty. */
void models_enter_folder(ModelsScreen *screen, const char *path, const char *name_to_select);

/* places.c; these fit a Binding. */
void places_toggle(Panel *panel, int unused);
void places_ask(Panel *panel, int unused);
