/* The LoRA screen's state, shared by its keys, its drawing and its module table. */
#pragma once

#include "model/rules.h"
#include "ui/composer.h"
#include "ui/lora/subject.h"

typedef struct {
    Composer composer;
    Rules rules;
    Subject *subject; /* NULL until there is one */
    bool look_again;  /* its file may have changed */
} LoraScreen;

/* What the rescale would multiply a module by. */
double lora_screen_factor(const LoraScreen *screen, const LoraModule *module);

/* view.c */
void lora_draw(Panel *panel, Rect area);

/* module_table.c: a dialog, with its cursor on the first module of the sliders' block. */
void module_table_open(LoraScreen *screen);

/* resize_dialog.c */
void resize_dialog_open(LoraScreen *screen);

/* module_view.c. A negative `index` draws the heading. */
void module_draw_row(Pen *pen, const LoraScreen *screen, int index);
void module_draw_spectrum(Rect area, const LoraScreen *screen, size_t index, bool awaited);
