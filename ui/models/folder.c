#include "ui/models/folder.h"

#include "base/array.h"
#include "base/path.h"
#include "base/text.h"
#include "base/thread.h"
#include "format/model_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* A listing that comes this fast is waited for, so that keys typed ahead act on it. */
enum {
    QUICK_MILLISECONDS = 30
};
#define BATCH_SECONDS 0.05
#define ITEM_GONE SIZE_MAX

static int rank(const FolderItem *item)
{
    return strcmp(item->name, "..") == 0 ? 0 : item->is_folder ? 1 : 2;
}

/* Without the extension, "mix" comes before "mix-2". */
static void sort_key(const char *name, char key[NAME_MAX + 1])
{
    size_t length = LESSER((size_t)(path_extension(name) - name), (size_t)NAME_MAX);
    for (size_t i = 0; i < length; i++)
        key[i] = (char)(name[i] >= 'A' && name[i] <= 'Z' ? name[i] - 'A' + 'a' : name[i]);
    key[length] = '\0';
}

static int compare_items(const void *a, const void *b)
{
    const FolderItem *first = a, *second = b;
    char keys[2][NAME_MAX + 1];
    sort_key(first->name, keys[0]);
    sort_key(second->name, keys[1]);
    int order = rank(first) != rank(second) ? rank(first) - rank(second) : strverscmp(keys[0], keys[1]);
    return order ? order : strcmp(first->name, second->name);
}

static bool add_item(Listing *listing, int folder_fd, const char *name, bool show_all)
{
    bool parent = strcmp(name, "..") == 0;
    if (parent ? strcmp(listing->path, "/") == 0 : name[0] == '.' && (!show_all || !name[1]))
        return true;
    struct stat status = {0}; /* a dangling link is listed, and its summary says what is wrong */
    fstatat(folder_fd, name, &status, 0);
    if (!S_ISDIR(status.st_mode) && !show_all && !is_model_file_name(name))
        return true;
    FolderItem item = {
        .is_folder = S_ISDIR(status.st_mode), .size = (uint64_t)status.st_size, .modified = status.st_mtim};
    if (!ARRAY_GROW(listing->items, listing->count) || !(item.name = strdup(name)))
        return false;
    listing->items[listing->count++] = item;
    listing->longest_name = GREATER(listing->longest_name, strlen(name));
    return true;
}

static void list(void *data)
{
    Folder *folder = data;
    Listing *listing = &folder->fresh.listing;
    DIR *directory = opendir(listing->path);
    if (!directory) {
        listing->problem = errno;
        return;
    }
    for (struct dirent *entry; !listing->problem && (entry = readdir(directory));)
        if (!add_item(listing, dirfd(directory), entry->d_name, folder->fresh.show_all))
            listing->problem = ENOMEM;
    closedir(directory);
    if (listing->count)
        qsort(listing->items, listing->count, sizeof *listing->items, compare_items);
}

static void free_listing(Listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->items[i].name);
        summary_free(&listing->items[i].summary);
    }
    free(listing->items);
    free(listing->path);
    *listing = (Listing){0};
}

/* Those being read are kept too, or a slow header would start over with each listing. Both listings are in
 * the same order. */
static void keep_summaries(Listing *fresh, Listing *old, Batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        batch->items[i] = ITEM_GONE;
    if (!old->count || strcmp(fresh->path, old->path) != 0)
        return;
    for (size_t i = 0, j = 0; i < fresh->count && j < old->count;) {
        FolderItem *item = &fresh->items[i], *twin = &old->items[j];
        int order = strcmp(item->name, twin->name) == 0 ? 0 : compare_items(item, twin);
        i += order <= 0;
        j += order >= 0;
        if (order || twin->summary.problem || twin->size != item->size ||
            twin->modified.tv_sec != item->modified.tv_sec ||
            twin->modified.tv_nsec != item->modified.tv_nsec)
            continue;
        item->summarised = twin->summarised;
        item->summary = twin->summary;
        twin->summary = (Summary){0};
        if ((item->in_batch = twin->in_batch))
            *item->in_batch = (size_t)(item - fresh->items);
    }
}

void folder_open(Folder *folder, const char *path)
{
    char *copy = strdup(path);
    free(folder->wanted);
    folder->wanted = copy;
}

bool folder_update_listing(Folder *folder)
{
    if (folder->wanted && errand_collect(&folder->lister, 0))
        free_listing(&folder->fresh.listing); /* the user has moved on */
    bool starting = folder->wanted && !folder->lister.busy;
    if (starting) {
        folder->fresh.listing = (Listing){.path = folder->wanted};
        folder->fresh.show_all = folder->show_all;
        folder->wanted = NULL;
        errand_start(&folder->lister, list, folder, folder->wake_fd);
    }
    if (!errand_collect(&folder->lister, starting ? QUICK_MILLISECONDS : 0))
        return false;
    keep_summaries(&folder->fresh.listing, &folder->listing, &folder->batch);
    free_listing(&folder->listing);
    folder->listing = folder->fresh.listing;
    folder->fresh.listing = (Listing){0};
    return true;
}

/* On a slow disk a batch is cut short, so that results appear and the cursor's file is soon next. */
static void read_batch(void *data)
{
    Batch *batch = data;
    double deadline = clock_seconds() + BATCH_SECONDS;
    for (; batch->done < batch->count && (batch->done == 0 || clock_seconds() < deadline); batch->done++)
        summary_read(&batch->summaries[batch->done], batch->paths[batch->done]);
}

static void finish_batch(Folder *folder)
{
    Batch *batch = &folder->batch;
    for (size_t i = 0; i < batch->count; i++) {
        free(batch->paths[i]);
        if (batch->items[i] == ITEM_GONE) {
            summary_free(&batch->summaries[i]);
            continue;
        }
        FolderItem *item = &folder->listing.items[batch->items[i]];
        item->summary = batch->summaries[i];
        item->summarised = i < batch->done;
        item->in_batch = NULL;
    }
    *batch = (Batch){0};
}

static bool needs_summary(const FolderItem *item)
{
    return !item->is_folder && !item->summarised;
}

static void add_to_batch(Folder *folder, size_t index)
{
    Batch *batch = &folder->batch;
    FolderItem *item = &folder->listing.items[index];
    if (!needs_summary(item) || batch->count == FOLDER_BATCH ||
        !(batch->paths[batch->count] = path_join(folder->listing.path, item->name)))
        return;
    item->in_batch = &batch->items[batch->count++];
    *item->in_batch = index;
}

bool folder_update_summaries(Folder *folder, const size_t *urgent, size_t count)
{
    bool arrived = errand_collect(&folder->reader, 0);
    if (arrived)
        finish_batch(folder);
    if (folder->reader.busy)
        return false;
    for (size_t i = 0; i < count; i++)
        add_to_batch(folder, urgent[i]);
    Listing *listing = &folder->listing;
    while (listing->first_unread < listing->count && !needs_summary(&listing->items[listing->first_unread]))
        listing->first_unread++;
    size_t end = folder->batch.count ? 0 : LESSER(listing->count, listing->first_unread + FOLDER_BATCH);
    for (size_t i = listing->first_unread; i < end; i++)
        add_to_batch(folder, i);
    if (folder->batch.count)
        errand_start(&folder->reader, read_batch, &folder->batch, folder->wake_fd);
    return arrived;
}

void folder_free(Folder *folder)
{
    errand_collect(&folder->lister, -1);
    if (errand_collect(&folder->reader, -1))
        finish_batch(folder);
    free_listing(&folder->fresh.listing);
    free_listing(&folder->listing);
    free(folder->wanted);
}
