#include "format/sniff.h"

#include "base/text.h"

#include <string.h>

static const struct {
    const char *magic, *verdict;
} magics[] = {
    {"version https://git-lfs", "a Git LFS pointer, not the model itself; run `git lfs pull`"},
    {"GGUF", "a GGUF file, which sdbench does not read; use the model's safetensors version"},
    {"\x89PNG", "a PNG image, not a model"},
};

static const char *sniff_text(const char *text)
{
    if (starts_with(text, "\xEF\xBB\xBF"))
        text += 3;
    text += strspn(text, " \t\r\n");
    if (*text == '<')
        return "an HTML web page, not a model; the download may need a login";
    if (*text == '{')
        return "JSON text, not a model; it may be a server's error message";
    return NULL;
}

const char *sniff_impostor(const char *start, size_t length)
{
    static const char zeros[SNIFF_BYTES];
    if (length == 0)
        return "empty (0 bytes); the download was cut off";
    for (size_t i = 0; i < COUNT_OF(magics); i++)
        if (starts_with(start, magics[i].magic))
            return magics[i].verdict;
    if (memcmp(start, zeros, length) == 0)
        return "starts with nothing but zeros; the download is incomplete";

    /* safetensors starts with a 64-bit header length, whose top bytes are zero, and then JSON. */
    bool small_length = memcmp(start + 4, zeros, 4) == 0;
    bool json_follows = strchr("{ \t\r\n", start[8]) && (start[8] || length <= 8);
    if (start[8] == '{' && strlen(start) < 8)
        return NULL;
    if (small_length && json_follows)
        return NULL;
    if (*start == '\x80' && start[1] >= 2 && start[1] <= 5)
        return "a Python pickle, but not one that torch.save wrote";
    const char *text = strlen(start) == length ? sniff_text(start) : NULL;
    return text ? text : "not a safetensors or PyTorch file";
}
