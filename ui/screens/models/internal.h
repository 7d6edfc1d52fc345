/* The Models screen's state, shared by its keys, its folder and its drawing. */
#pragma once

#include "model/model.h"
#include "ui/core/task.h"
#include "ui/screens/models/screen.h"
#include "ui/widgets/list.h"

#include <limits.h>

/* What the screen shows of a file, from its header alone. */
typedef struct {
    char *problem; /* why it cannot be used, without its path; NULL if it can */
    ModelKind kind;
    char label[48]; /* "SDXL", "SD1 LoCon" */
    bool is_text;   /* a recipe or a job file, which has no dtype */
    Label type;
    uint64_t size;   /* with its shards or components */
    char notes[160]; /* "inpainting, no VAE", or a LoRA's rank and first triggers */
    size_t warning_count;
    Lines details; /* the warnings first */
} FileSummary;

typedef struct {
    char *name;
    bool is_folder; /* it can be entered */
    bool is_model;  /* it can be picked: any file, a diffusers folder, or one of that folder's variants */
    bool summarised;
    size_t *in_batch; /* where the batch that is being read holds its index, or NULL */
    uint64_t size;
    struct timespec modified;
    FileSummary summary;
} FolderItem;

typedef struct {
    char *path;
    FolderItem *items; /* "..", the folders, then the files, each in natural order */
    size_t count;
    size_t longest_name; /* in bytes */
    size_t first_unread; /* no item before it needs a summary */
    int problem;         /* errno, if it could not be listed */
} Listing;

/* A folder's contents. The listing and the headers are read off the screen thread. */
typedef struct {
    Listing listing;
    bool show_all; /* also hidden files, and those without a model's extension */
    char *wanted;  /* to be listed next */
    struct ListTask *lister;
    struct SummaryBatch *reader;
} Folder;

void folder_init(Folder *folder, Panel *owner);

/* Whether a listing, or some summaries, are on their way. */
bool folder_is_listing(const Folder *folder);
bool folder_is_reading(const Folder *folder);

/* Asks for a listing. Listing the same folder again keeps the summaries of unchanged files. */
void folder_open(Folder *folder, const char *path);

/* True if the listing has just been replaced, which makes earlier indices and pointers invalid. */
bool folder_update_listing(Folder *folder);

/* Reads the headers that are missing, those of the `urgent` items first. True if some have just arrived. */
bool folder_update_summaries(Folder *folder, const size_t *urgent, size_t count);

void folder_free(Folder *folder);

typedef struct {
    Panel panel;
    Folder folder;
    char filter[256];
    size_t *shown; /* the items that pass the filter */
    bool refilter; /* summaries have come since then */
    double filtered_at;
    List list;
    char select_next[NAME_MAX + 1]; /* the item to put the cursor on when the next listing comes */
    Place asked;                    /* Merge is waiting for this pick, or NO_PLACE */
    Lines marked;                   /* paths, in the order of marking */
} ModelsScreen;

/* NULL if the list is empty. */
const FolderItem *models_selected(const ModelsScreen *screen);

/* The path of the model or file under the cursor, to be freed; NULL on any other folder. */
char *models_selected_file(const ModelsScreen *screen);

void models_draw(Panel *panel, Rect area);

/* picking.c. These fit a Binding. Picking takes the marked files where the place has room for several. */
void models_pick(Panel *panel, int place);
void models_pick_step(Panel *panel, int unused);
void models_mark(Panel *panel, int unused);

/* recipe_steps.c. `defaults` are the user's. Call step_list_free() whatever the result. */
bool steps_from_recipe(StepList *list, const Recipe *recipe, const KnownModels *known,
                       const Settings *defaults, Lines *warnings, Error *error);
