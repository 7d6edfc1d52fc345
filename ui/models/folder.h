/* A folder's contents. The listing and the headers are read off the screen thread. */
#pragma once

#include "ui/errand.h"
#include "ui/models/summary.h"

enum {
    FOLDER_BATCH = 256
};

typedef struct {
    char *name;
    bool is_folder, summarised;
    size_t *in_batch; /* where the batch that is being read holds its index, or NULL */
    uint64_t size;
    struct timespec modified;
    Summary summary;
} FolderItem;

typedef struct {
    char *path;
    FolderItem *items; /* "..", the folders, then the files, each in natural order */
    size_t count;
    size_t longest_name; /* in bytes */
    size_t first_unread; /* no item before it needs a summary */
    int problem;         /* errno, if it could not be listed */
} Listing;

typedef struct {
    char *paths[FOLDER_BATCH];
    size_t items[FOLDER_BATCH]; /* indices in the listing, which only the screen thread uses */
    size_t count, done;
    Summary summaries[FOLDER_BATCH];
} Batch;

/* Start from `(Folder){.wake_fd = ...}`. */
typedef struct {
    Listing listing;
    bool show_all; /* also hidden files, and those without a model's extension */
    int wake_fd;

    char *wanted; /* to be listed next */
    Errand lister, reader;
    struct {
        Listing listing;
        bool show_all;
    } fresh;
    Batch batch;
} Folder;

/* Asks for a listing. Listing the same folder again keeps the summaries of unchanged files. */
void folder_open(Folder *folder, const char *path);

/* True if the listing has just been replaced, which makes earlier indices and pointers invalid. */
bool folder_update_listing(Folder *folder);

/* Reads the headers that are missing, those of the `urgent` items first. True if some have just arrived. */
bool folder_update_summaries(Folder *folder, const size_t *urgent, size_t count);

void folder_free(Folder *folder);
