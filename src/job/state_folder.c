/* Creates the state folder, and keeps other users out of it. */
#include "job/state_folder.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

#include <dirent.h>
#include <stdlib.h>

static void make_all_private(const char *path, DIR *folder)
{
    file_make_private(path);
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (*entry->d_name == '.' || entry->d_type == DT_LNK)
            continue;
        char *file = path_join(path, entry->d_name);
        file_make_private(file);
        free(file);
    }
}

void state_folder_make_private(void)
{
    for (const char *const *name = LIST("", "jobs"); *name; name++) {
        Error ignored;
        char *path = path_in_xdg(XDG_STATE, *name, &ignored);
        DIR *folder = path ? opendir(path) : NULL;
        if (folder) {
            make_all_private(path, folder);
            closedir(folder);
        }
        free(path);
    }
}

bool state_folder_make(const char *name, Error *error)
{
    char *path = path_in_xdg(XDG_STATE, name, error);
    int made = 0;
    bool ok = path && path_make_folders(path, &made, error);
    free(path);
    if (made)
        state_folder_make_private();
    return ok;
}
