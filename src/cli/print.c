/* File names and metadata are untrusted, so whatever a terminal would act on is printed as an escape. */
#include "cli/print.h"

#include "base/memory.h"
#include "base/unicode.h"

#include <stdarg.h>
#include <stdlib.h>

void print_line(FILE *stream, const char *format, ...)
{
    char *line;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (length < 0)
        out_of_memory();
    for (const char *next = line, *start = line; *start; start = next) {
        if (unicode_is_safe(utf8_next(&next)))
            fwrite(start, 1, (size_t)(next - start), stream);
        else
            for (; start < next; start++)
                fprintf(stream, "\\x%02x", (unsigned char)*start);
    }
    fputc('\n', stream);
    free(line);
}

void print_lines(const Lines *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        print_line(stdout, "%s", lines->items[i]);
}

void print_warning(const char *warning)
{
    print_line(stderr, "sdbench: warning: %s", warning);
}

void print_warnings(const Lines *warnings)
{
    for (size_t i = 0; i < warnings->count; i++)
        print_warning(warnings->items[i]);
}

void print_json(cJSON *json)
{
    char *text = json_print(json, false);
    cJSON_Delete(json);
    puts(text);
    free(text);
}

int print_failure(const Error *error, bool as_json)
{
    if (error->kind == ERROR_REPORTED)
        return EXIT_FAILED;
    print_line(stderr, "sdbench: %s", error->message);
    if (as_json) {
        cJSON *json = cJSON_CreateObject();
        cJSON_AddStringToObject(json, "error", error->message);
        print_json(json);
    }
    return error->kind == ERROR_USAGE       ? EXIT_USAGE
           : error->kind == ERROR_CANCELLED ? EXIT_INTERRUPTED
                                            : EXIT_FAILED;
}
