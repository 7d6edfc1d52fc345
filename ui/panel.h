/* A panel is a screen, or a dialog on top of one. Its key table drives the keys, the key bar and the help. */
#pragma once

#include "job/recipe.h"
#include "ui/draw.h"
#include "ui/terminal.h"

typedef struct App App;
typedef struct Panel Panel;

typedef struct {
    int keys[3];
    void (*run)(Panel *panel, int argument); /* NULL ends a table */
    int argument;
    const char *help; /* NULL: shares the line of the binding before it */
    const char *bar;  /* its word in the key bar, if it has one */
} Binding;

typedef struct {
    const char *title;
    const Binding *keys;
    const Binding *shared_keys; /* of a widget that several screens have; optional */
    void (*draw)(Panel *panel, Rect area);
    void (*destroy)(Panel *panel); /* frees what the panel owns, but not the panel; optional, like the rest */
    void (*type)(Panel *panel, int key); /* takes keys without a binding, and pasted text */
    void (*mouse)(Panel *panel, Mouse mouse);
    void (*update)(Panel *panel);  /* before every frame, to collect and start background work */
    void (*refresh)(Panel *panel); /* files may have changed */
    /* For a panel that stands for a job: fills in the recipe, or says what is missing. */
    bool (*compose)(Panel *panel, Recipe *recipe, Error *error);
} PanelType;

/* The first member of each panel's own struct. */
struct Panel {
    const PanelType *type;
    App *app;
    Panel *below;
};
