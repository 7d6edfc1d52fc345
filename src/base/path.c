#include "base/path.h"

#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_extension(const char *path)
{
    const char *name = path_name(path);
    const char *dot = strrchr(name, '.');
    return dot && dot != name ? dot : name + strlen(name);
}

char *path_folder(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return strdup(".");
    return strndup(path, slash == path ? 1 : (size_t)(slash - path));
}

char *path_join(const char *folder, const char *name)
{
    char *path;
    const char *slash = *folder && !*path_name(folder) ? "" : "/";
    return asprintf(&path, "%s%s%s", folder, slash, name) < 0 ? NULL : path;
}

char *path_with_extension(const char *path, const char *extension)
{
    char *changed;
    int stem = (int)(path_extension(path) - path);
    return asprintf(&changed, "%.*s%s", stem, path, extension) < 0 ? NULL : changed;
}

char *path_absolute(const char *path)
{
    char *folder = path_folder(path);
    char *resolved = folder ? realpath(folder, NULL) : NULL;
    char *absolute = resolved ? path_join(resolved, path_name(path)) : NULL;
    free(folder);
    free(resolved);
    return absolute;
}

char *path_expand_home(const char *path)
{
    const char *home = getenv("HOME");
    if (!home || path[0] != '~' || (path[1] && path[1] != '/'))
        return strdup(path);
    return path_join(home, path + (path[1] ? 2 : 1));
}

bool path_exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_make_folders(const char *path, int *made, Error *error)
{
    char *partial = strdup(path);
    if (!partial)
        return fail_memory(error);
    bool ok = true;
    for (size_t end = 1; ok && end <= strlen(path); end++) {
        if (path[end] && path[end] != '/')
            continue;
        partial[end] = '\0';
        bool missing = !path_is_folder(partial);
        if (missing && mkdir(partial, 0777) != 0 && errno != EEXIST)
            ok = fail_errno(error, "cannot create the folder %s", partial);
        if (made)
            *made += missing;
        partial[end] = path[end];
    }
    free(partial);
    return ok;
}

void path_remove_folders(const char *path, int count)
{
    char *partial = strdup(path);
    for (; partial && count > 0; count--) {
        trim_end(partial, "/");
        if (rmdir(partial) != 0)
            break;
        partial[path_name(partial) - partial] = '\0';
    }
    free(partial);
}

char *path_in_xdg(XdgKind kind, const char *name, Error *error)
{
    static const struct {
        const char *variable, *under_home;
    } kinds[] = {
        [XDG_CONFIG] = {"XDG_CONFIG_HOME", "/.config"},
        [XDG_DATA] = {"XDG_DATA_HOME", "/.local/share"},
        [XDG_STATE] = {"XDG_STATE_HOME", "/.local/state"},
        [XDG_CACHE] = {"XDG_CACHE_HOME", "/.cache"},
    };
    const char *root = getenv(kinds[kind].variable);
    const char *under = "";
    if (!root || root[0] != '/') {
        root = getenv("HOME");
        under = kinds[kind].under_home;
    }
    char *path;
    if (!root || !*root)
        error_set(error, ERROR_FAILED, "neither %s nor HOME is set", kinds[kind].variable);
    else if (asprintf(&path, "%s%s/sdbench/%s", root, under, name) < 0)
        error_set_memory(error);
    else
        return path;
    return NULL;
}

const char *without_path(const char *message, const char *path)
{
    const char *rest = after_prefix(message, path);
    return rest && starts_with(rest, ": ") ? rest + 2 : message;
}

bool path_is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}
