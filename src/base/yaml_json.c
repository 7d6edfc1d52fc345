#include "base/yaml_json.h"

#include "base/memory.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#define QUOTING_ADVICE "; put a path with backslashes in single quotes"

enum {
    MAX_DEPTH = 64,
    MAX_NAMES = 1000,
    MAX_TEXT_BYTES = 32 << 20
};

typedef struct {
    yaml_document_t document;
    size_t values_left, bytes;
    int newest;     /* nodes are numbered as they are written, so an older one is reached by an alias */
    bool *repeated; /* for each node */
    Error *error;
} Converter;

static bool is_json_number(const char *text)
{
    const char *digits = text + (*text == '-'), *point = strchr(text, '.');
    return *digits >= '0' && *digits <= '9' && !(digits[0] == '0' && digits[1] >= '0' && digits[1] <= '9') &&
           (!point || (point[1] >= '0' && point[1] <= '9')) && !strchr(text, ',') &&
           parse_number(text, &(double){0});
}

static cJSON *convert_scalar(const yaml_node_t *node)
{
    const char *text = (const char *)node->data.scalar.value;
    if (node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return cJSON_CreateString(text);
    if (equals_any(text, LIST("", "~", "null", "Null", "NULL")))
        return cJSON_CreateNull();
    if (equals_any(text, LIST("true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON")))
        return cJSON_CreateTrue();
    if (equals_any(text, LIST("false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF")))
        return cJSON_CreateFalse();
    return is_json_number(text) ? cJSON_CreateRaw(text) : cJSON_CreateString(text);
}

static bool spend(Converter *converter, const yaml_node_t *node)
{
    return (converter->values_left-- > 0 && converter->bytes <= MAX_TEXT_BYTES) ||
           fail(converter->error, "line %zu: over the limit of values, with its aliases spelt out",
                node->start_mark.line + 1);
}

/* "<<" brings in the keys of a map, or of a list of maps, that this one lacks. */
static bool merge_into(Converter *converter, const yaml_node_t *node, cJSON *object, const cJSON *source)
{
    for (const cJSON *map = cJSON_IsArray(source) ? source->child : source; map;
         map = cJSON_IsArray(source) ? map->next : NULL) {
        if (!cJSON_IsObject(map))
            return fail(converter->error, "line %zu: << takes a map, such as *name, or a list of maps",
                        node->start_mark.line + 1);
        for (const cJSON *item = map->child; item; item = item->next) {
            if (!spend(converter, node))
                return false;
            if (!json_get(object, item->string))
                cJSON_AddItemToObject(object, item->string, cJSON_Duplicate(item, true));
        }
    }
    return true;
}

/* C's strings would end there. */
static bool check_no_nul(const Converter *converter, const yaml_node_t *scalar)
{
    return strlen((const char *)scalar->data.scalar.value) == scalar->data.scalar.length ||
           fail(converter->error, "line %zu holds the escape \\0" QUOTING_ADVICE,
                scalar->start_mark.line + 1);
}

static cJSON *convert(Converter *converter, int index, int depth);

/* NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it */
static bool fill_object(Converter *converter, const yaml_node_t *node, cJSON *object, int depth)
{
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start; pair < node->data.mapping.pairs.top;
         pair++) {
        const yaml_node_t *key = yaml_document_get_node(&converter->document, pair->key);
        if (key->type != YAML_SCALAR_NODE)
            return fail(converter->error, "line %zu: a key must be text", key->start_mark.line + 1);
        converter->bytes += key->data.scalar.length;
        cJSON *value = check_no_nul(converter, key) ? convert(converter, pair->value, depth + 1) : NULL;
        if (!value)
            return false;
        cJSON_AddItemToObject(object, (const char *)key->data.scalar.value, value);
    }
    /* A later "<<" overrules an earlier one. */
    bool ok = true;
    for (cJSON *source; ok && (source = (cJSON *)json_get(object, "<<")); cJSON_Delete(source))
        ok = merge_into(converter, node, object, cJSON_DetachItemViaPointer(object, source));
    return ok;
}

static bool fill_array(Converter *converter, const yaml_node_t *node, cJSON *array, int depth)
{
    for (const yaml_node_item_t *item = node->data.sequence.items.start; item < node->data.sequence.items.top;
         item++) {
        cJSON *value = convert(converter, *item, depth + 1);
        if (!value)
            return false;
        cJSON_AddItemToArray(array, value);
    }
    return true;
}

static cJSON *convert(Converter *converter, int index, int depth)
{
    const yaml_node_t *node = yaml_document_get_node(&converter->document, index);
    bool scalar = node->type == YAML_SCALAR_NODE, map = node->type == YAML_MAPPING_NODE;
    converter->repeated[index] = index <= converter->newest;
    converter->newest = MAX(converter->newest, index);
    converter->bytes += scalar ? node->data.scalar.length : 0;
    if (depth > MAX_DEPTH)
        error_set(converter->error, ERROR_FAILED, "line %zu: over the limit of %d levels",
                  node->start_mark.line + 1, MAX_DEPTH);
    if (depth > MAX_DEPTH || !spend(converter, node) || (scalar && !check_no_nul(converter, node)))
        return NULL;
    cJSON *json = scalar ? convert_scalar(node) : map ? cJSON_CreateObject() : cJSON_CreateArray();
    if (scalar || (map ? fill_object : fill_array)(converter, node, json, depth))
        return json;
    cJSON_Delete(json);
    return NULL;
}
/* NOLINTEND(misc-no-recursion) */

static bool refuse(const yaml_parser_t *parser, const char *text, Error *error)
{
    /* For a forbidden character libyaml gives an offset, and for all else a line. */
    size_t line = parser->problem_mark.line + 1;
    for (size_t i = 0; parser->error == YAML_READER_ERROR && i < parser->problem_offset; i++)
        line += text[i] == '\n';
    const char *problem = parser->problem ? parser->problem : "out of memory";
    return fail(error, "line %zu is not valid YAML: %s%s", line, problem,
                strstr(problem, "escape") || strstr(problem, "hexdecimal") ? QUOTING_ADVICE
                : strstr(problem, "cannot start any token")
                    ? "; indent with spaces, not tabs, and quote text that starts with @, ` or %"
                    : "");
}

static void start_parser(yaml_parser_t *parser, const char *text)
{
    if (!yaml_parser_initialize(parser))
        out_of_memory();
    yaml_parser_set_input_string(parser, (const unsigned char *)text, strlen(text));
}

static bool has_anchor(const yaml_event_t *event)
{
    return (event->type == YAML_SCALAR_EVENT && event->data.scalar.anchor) ||
           (event->type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.anchor) ||
           (event->type == YAML_MAPPING_START_EVENT && event->data.mapping_start.anchor);
}

static bool count_name(size_t *names, Error *error)
{
    return ++*names <= MAX_NAMES || fail(error, "over the limit of %d anchors and %%TAG lines", MAX_NAMES);
}

/* libyaml takes quadratic time over levels, anchors and %TAG lines, so too many are refused before a document
 * is built. */
static bool check_size(const char *text, size_t max_values, Error *error)
{
    size_t names = 0;
    for (const char *next = text; (next = strchr(next, '%')); next++)
        if (starts_with(next, "%TAG") && !count_name(&names, error))
            return false;
    yaml_parser_t parser;
    start_parser(&parser, text);
    bool ok = true;
    size_t values = 0, depth = 0;
    for (yaml_event_type_t type = YAML_NO_EVENT; ok && type != YAML_STREAM_END_EVENT;) {
        yaml_event_t event;
        ok = yaml_parser_parse(&parser, &event) || refuse(&parser, text, error);
        type = event.type;
        depth += type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        depth -= type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT;
        if (ok && (depth > MAX_DEPTH || ++values > 3 * max_values))
            ok = fail(error, "line %zu: over the limit of %d levels or %zu values", event.start_mark.line + 1,
                      MAX_DEPTH, max_values);
        ok = ok && (!has_anchor(&event) || count_name(&names, error));
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    return ok;
}

static bool is_blank(yaml_document_t *document)
{
    const yaml_node_t *root = yaml_document_get_root_node(document);
    return !root || (root->type == YAML_SCALAR_NODE && root->data.scalar.length == 0);
}

static void list_anchored(Converter *converter, int node_count, Lines *keys)
{
    const yaml_node_t *root = yaml_document_get_root_node(&converter->document);
    if (root->type != YAML_MAPPING_NODE)
        return;
    const yaml_node_pair_t *end = root->data.mapping.pairs.top;
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start; pair < end; pair++) {
        int index = pair->key + 1, next = pair + 1 < end ? pair[1].key : node_count + 1;
        while (index < next && !converter->repeated[index])
            index++;
        if (index < next)
            lines_add(keys, "%s", yaml_document_get_node(&converter->document, pair->key)->data.scalar.value);
    }
}

static cJSON *convert_document(Converter *converter, Lines *anchored)
{
    int count = (int)(converter->document.nodes.top - converter->document.nodes.start);
    converter->repeated = xcalloc((size_t)count + 1, sizeof *converter->repeated);
    cJSON *json = convert(converter, 1, 0);
    if (json)
        list_anchored(converter, count, anchored);
    free(converter->repeated);
    return json;
}

cJSON *yaml_to_json(const char *text, size_t max_values, Lines *anchored, Error *error)
{
    if (!check_size(text, max_values, error))
        return NULL;
    yaml_parser_t parser;
    start_parser(&parser, text);
    Converter converter = {.values_left = max_values, .error = error};
    cJSON *json = NULL;
    bool ok = true;
    for (bool more = true; ok && more;) {
        if (!(ok = yaml_parser_load(&parser, &converter.document) || refuse(&parser, text, error)))
            break;
        more = yaml_document_get_root_node(&converter.document) != NULL;
        if (!is_blank(&converter.document))
            ok = json ? fail(error, "it holds several YAML documents; give each a file of its own")
                      : (json = convert_document(&converter, anchored)) != NULL;
        yaml_document_delete(&converter.document);
    }
    yaml_parser_delete(&parser);
    if (ok && (json || fail(error, "it is empty")))
        return json;
    cJSON_Delete(json);
    return NULL;
}
