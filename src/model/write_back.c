/* From canonical tensors to a file's. A tensor gets back the names that it was read under; one that was not
 * read gets those that the rest of its network has. */
#include "base/array.h"
#include "base/text.h"
#include "graph/leaves.h"
#include "model/rows.h"
#include "model/spelling.h"

#include <stdlib.h>
#include <string.h>

/* A stored tensor, or a share of its rows. */
typedef struct {
    Tensor tensor;
    RowShare share;
} StoredRows;

typedef struct {
    WriteBack how;
    const Tensor *tensors;
    size_t count;
    const char *denoiser_prefix; /* for NAMES_DIFFUSERS */
    StoredRows *rows;
    size_t row_count;
    size_t unnamed; /* tensors that have no name of the kind that is asked for */
    const char *first_unnamed;
    Lines left_out;              /* folders */
    const char *second_denoiser; /* the name of one of its tensors, if it is left out */
} Speller;

static const NetworkSpelling *network_of(const ModelSpelling *spelling, const char *key)
{
    for (size_t i = 0; i < spelling->count; i++)
        if (starts_with(key, spelling->networks[i].component->prefix))
            return &spelling->networks[i];
    return NULL;
}

/* The first of the key's, or NULL. */
static const Piece *find_piece(const NetworkSpelling *network, const char *key)
{
    size_t low = 0, high = network ? network->piece_count : 0, count = high;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(network->pieces[middle].key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && strcmp(network->pieces[low].key, key) == 0 ? &network->pieces[low] : NULL;
}

const Piece *spelling_pieces(const ModelSpelling *spelling, const char *key, size_t *count)
{
    const NetworkSpelling *network = network_of(spelling, key);
    const Piece *first = find_piece(network, key);
    for (*count = 0; first && first + *count < network->pieces + network->piece_count &&
                     strcmp(first[*count].key, key) == 0;)
        ++*count;
    return first;
}

static const NetworkSpelling *denoiser_of(const ModelSpelling *spelling)
{
    return spelling->count && spelling->networks->component->part == PART_DENOISER ? spelling->networks
                                                                                   : NULL;
}

bool spelling_is_diffusers(const ModelSpelling *spelling)
{
    return denoiser_of(spelling) && (spelling->from_folder || denoiser_of(spelling)->in_diffusers);
}

static bool has_usual_prefix(const NetworkSpelling *denoiser)
{
    return !denoiser || strcmp(denoiser->prefix, denoiser->component->prefix) == 0;
}

void spelling_add_network(ModelSpelling *spelling, const ModelSpelling *other, const char *key)
{
    const NetworkSpelling *own = denoiser_of(spelling), *theirs = other ? denoiser_of(other) : NULL;
    if (spelling->from_folder || network_of(spelling, key))
        return;
    /* Loaders find the other networks only beside a denoiser that has its usual prefix. */
    bool as_they_are = other && other->names == NAMES_AS_READ && !spelling_is_diffusers(other);
    if (!has_usual_prefix(own) && (!as_they_are || has_usual_prefix(theirs)))
        spelling->count = 0;
    const NetworkSpelling *network = as_they_are ? network_of(other, key) : NULL;
    if (network && spelling->count < MAX_NETWORKS)
        spelling->networks[spelling->count++] = *network;
}

static const char *with_prefix(const NetworkSpelling *network, const char *key, Arena *arena)
{
    const char *usual = network ? network->component->prefix : NULL;
    return !usual || strcmp(network->prefix, usual) == 0
               ? key
               : arena_printf(arena, "%s%s", network->prefix, key + strlen(usual));
}

const char *spelling_name(const ModelSpelling *spelling, const char *key, Arena *arena)
{
    const NetworkSpelling *network = network_of(spelling, key);
    const Piece *piece = find_piece(network, key);
    return piece ? piece->name : with_prefix(network, key, arena);
}

bool spelling_diffusers_name(const ModelSpelling *spelling, const ModelTensor *entry, int nth,
                             MappedName *mapped)
{
    const NetworkSpelling *network = network_of(spelling, entry->key);
    const Piece *piece = find_piece(network, entry->key);
    while (piece && piece->stored != entry->tensor)
        piece++;
    RowShare held = piece ? piece->arrangement.of_native : SAME_ARRANGEMENT.of_native;
    for (int part = 0; network && network->component->names &&
                       name_from_component(network->component, entry->key, part, mapped);
         part++)
        if ((row_share_is_whole(held) || mapped->arrangement.of_native.first == held.first) && nth-- == 0)
            return true;
    return false;
}

static Tensor *add_rows(Speller *speller, const Tensor *tensor, const char *name,
                        const Arrangement *arrangement)
{
    Graph *graph = speller->how.graph;
    Tensor stored = row_share_is_whole(arrangement->of_native)
                        ? *tensor
                        : rows_shared(tensor, arrangement->of_native, graph);
    stored = rows_transformed(&stored, arrangement, false, graph);
    stored.name = name;
    stored.order = (size_t)(tensor - speller->tensors);
    ARRAY_GROW(speller->rows, speller->row_count);
    speller->rows[speller->row_count] = (StoredRows){stored, arrangement->of_other};
    return &speller->rows[speller->row_count++].tensor;
}

static void add_whole(Speller *speller, const Tensor *tensor, const char *name)
{
    add_rows(speller, tensor, name, &SAME_ARRANGEMENT);
}

static const Tensor *find_tensor(const Speller *speller, const char *key)
{
    for (size_t i = 0; i < speller->count; i++)
        if (strcmp(speller->tensors[i].name, key) == 0)
            return &speller->tensors[i];
    return NULL;
}

static bool can_arrange(Speller *speller, const Tensor *tensor, Arrangement *arrangement)
{
    const Tensor *weight = tensor;
    if (arrangement->transform == TRANSFORM_SWAPPED_IF_TWO && ends_with(tensor->name, ".bias"))
        weight =
            find_tensor(speller, arena_printf(&speller->how.graph->arena, "%.*sweight",
                                              (int)(strlen(tensor->name) - strlen("bias")), tensor->name));
    return (row_share_is_whole(arrangement->of_native) ||
            rows_can_be_shared(tensor, arrangement->of_native)) &&
           rows_settle_transform(arrangement, tensor, weight, true);
}

/* `prefix` takes the place of the component's folder. False if the tensor has no such name. */
static bool add_in_diffusers(Speller *speller, const Tensor *tensor, const Component *component,
                             const char *prefix)
{
    MappedName mapped;
    int nth = 0;
    for (; component->names && name_from_component(component, tensor->name, nth, &mapped) &&
           can_arrange(speller, tensor, &mapped.arrangement);
         nth++) {
        const char *rest = after_prefix(mapped.name, component->folder);
        add_rows(
            speller, tensor,
            arena_printf(&speller->how.graph->arena, "%s%s", rest ? prefix : "", rest ? rest : mapped.name),
            &mapped.arrangement);
    }
    return nth > 0;
}

static void add_as_read(Speller *speller, const Tensor *tensor)
{
    const NetworkSpelling *network = network_of(speller->how.spelling, tensor->name);
    size_t count;
    const Piece *pieces = spelling_pieces(speller->how.spelling, tensor->name, &count);
    Arrangement arrangement = pieces ? pieces->arrangement : SAME_ARRANGEMENT;
    if (pieces && can_arrange(speller, tensor, &arrangement)) {
        for (const Piece *piece = pieces; piece < pieces + count; piece++) {
            arrangement.of_native = piece->arrangement.of_native;
            Tensor *stored = add_rows(speller, tensor, piece->name, &arrangement);
            if (piece->head_rows)
                *stored = rows_regrouped(stored, piece->head_rows, false, speller->how.graph);
        }
    } else if (!network || !network->in_diffusers ||
               !add_in_diffusers(speller, tensor, network->component, network->prefix)) {
        add_whole(speller, tensor, with_prefix(network, tensor->name, &speller->how.graph->arena));
    }
}

static void note_unnamed(Speller *speller, const char *name)
{
    if (!name_is_optional(name) && speller->unnamed++ == 0)
        speller->first_unnamed = name;
}

static void leave_out_folder(Speller *speller, const char *name)
{
    Lines folder = {0};
    lines_add(&folder, "%.*s", (int)strcspn(name, "."), name);
    lines_extend_unique(&speller->left_out, &folder);
    lines_free(&folder);
}

/* Unless the result has it already. It is stored beside the tensor `near`. */
static void add_buffer(Speller *speller, Tensor buffer, const void *values, const Tensor *near)
{
    if (find_tensor(speller, buffer.name) || !tensor_measure(&buffer))
        return;
    buffer.value = node_of_memory(speller->how.graph, values, buffer.dtype, buffer.elements);
    buffer.order = (size_t)(near - speller->tensors);
    ARRAY_GROW(speller->rows, speller->row_count);
    speller->rows[speller->row_count++] = (StoredRows){buffer, {0, 1, 1}};
}

/* Once, with the first layer. */
static void add_constants(Speller *speller, const Tensor *tensor)
{
    Family family = speller->how.spelling->family;
    if (!family_is_first_layer(family, tensor->name))
        return;
    for (const ConstantTensor *constant = family_traits(family)->constants; constant->key; constant++)
        add_buffer(speller,
                   (Tensor){.name = constant->key, .dtype = DTYPE_F32, .rank = 1, .shape = {constant->count}},
                   constant->values, tensor);
}

/* Older loaders insist on CLIP's position_ids, which diffusers no longer stores. */
static void add_position_ids(Speller *speller, const Tensor *embedding)
{
    Graph *graph = speller->how.graph;
    if (!family_traits(speller->how.spelling->family)->is_unet || embedding->shape[0] != CLIP_POSITIONS ||
        !ends_with(embedding->name, "text_model.embeddings.position_embedding.weight"))
        return;
    const char *name =
        arena_printf(&graph->arena, "%.*sids", (int)(strlen(embedding->name) - strlen("embedding.weight")),
                     embedding->name);
    add_buffer(speller, (Tensor){.name = name, .dtype = DTYPE_I64, .rank = 2, .shape = {1, CLIP_POSITIONS}},
               clip_position_ids, embedding);
}

static void add_native(Speller *speller, const Tensor *tensor)
{
    const NetworkSpelling *network = network_of(speller->how.spelling, tensor->name);
    const Piece *piece = find_piece(network, tensor->name);
    bool unnamed = piece && !piece->listed && network->in_diffusers;
    if (starts_with(tensor->name, PIPELINE_PREFIX)) {
        const char *name = tensor->name + strlen(PIPELINE_PREFIX);
        if (name_part(tensor->name) == PART_DENOISER)
            speller->second_denoiser = name;
        else
            leave_out_folder(speller, name);
        return;
    }
    if (unnamed && name_is_position_ids(tensor->name))
        return; /* OpenCLIP has none */
    if (unnamed)
        note_unnamed(speller, piece->name);
    add_whole(speller, tensor, tensor->name);
    if (piece && strcmp(network->prefix, network->component->folder) == 0)
        add_position_ids(speller, tensor);
    if (piece && network->in_diffusers)
        add_constants(speller, tensor);
}

static const Component *component_of(const Speller *speller, const char *key)
{
    const NetworkSpelling *network = network_of(speller->how.spelling, key);
    const FamilyTraits *traits = family_traits(speller->how.spelling->family);
    for (size_t i = 0; !network && i < traits->component_count; i++)
        if (starts_with(key, traits->components[i].prefix))
            return &traits->components[i];
    return network ? network->component : NULL;
}

static void add_for_diffusers(Speller *speller, const Tensor *tensor)
{
    const Component *component = component_of(speller, tensor->name);
    if (!component) {
        add_whole(speller, tensor, tensor->name);
        return;
    }
    const char *prefix = strcmp(component->prefix, DENOISER_PREFIX) == 0 ? speller->denoiser_prefix
                         : *component->prefix                            ? component->folder
                                                                         : "";
    if (add_in_diffusers(speller, tensor, component, prefix))
        return;
    const NetworkSpelling *network = network_of(speller->how.spelling, tensor->name);
    if (component->names && !(network && network->in_diffusers))
        note_unnamed(speller, tensor->name);
    add_whole(
        speller, tensor,
        arena_printf(&speller->how.graph->arena, "%s%s", prefix, tensor->name + strlen(component->prefix)));
}

/* A denoiser on its own is named as in its folder. Beside others, each name starts with its folder's. */
static const char *choose_denoiser_prefix(const Speller *speller)
{
    const Component *denoiser = family_traits(speller->how.spelling->family)->components;
    MappedName mapped;
    for (size_t i = 0; denoiser && i < speller->count; i++) {
        const char *key = speller->tensors[i].name;
        const Component *component = component_of(speller, key);
        if ((component && component != denoiser) || name_part(key) == PART_VAE ||
            (name_from_component(denoiser, key, 0, &mapped) && !starts_with(mapped.name, denoiser->folder)))
            return denoiser->folder;
    }
    return "";
}

static bool add_renamed(Speller *speller, const Tensor *tensor, FileNames names, Error *error)
{
    const Piece *piece = find_piece(network_of(speller->how.spelling, tensor->name), tensor->name);
    if (piece && piece->key != piece->name && spelling_is_loose(tensor->name))
        return fail(
            error,
            "%.200s cannot be renamed: the other parts of its layer are missing, or do not fit it; use "
            "a whole model",
            piece->name);
    if (!(piece && piece->key == piece->name) && tensor->name[spelling_original_length(tensor->name)])
        return true;
    (names == NAMES_NATIVE ? add_native : add_for_diffusers)(speller, tensor);
    return true;
}

static int compare_rows(const void *a, const void *b)
{
    const StoredRows *first = a, *second = b;
    int order = strcmp(first->tensor.name, second->tensor.name);
    return order ? order : first->share.first - second->share.first;
}

/* The tensor that starts with these rows, of which it takes `used`. */
static bool join_rows(const Speller *speller, const StoredRows *rows, size_t *used, Tensor *tensor,
                      Error *error)
{
    const StoredRows *end = speller->rows + speller->row_count;
    const Tensor *parts[UINT8_MAX];
    unsigned next = 0;
    for (*used = 0; rows + *used < end && strcmp(rows[*used].tensor.name, rows->tensor.name) == 0; ++*used) {
        if (rows[*used].share.first < next || *used == COUNT_OF(parts))
            return fail(error, "the result would have two tensors called %.200s", rows->tensor.name);
        parts[*used] = &rows[*used].tensor;
        next += rows[*used].share.count;
    }
    if (next != rows->share.total)
        return fail(error, "the result would have only a part of %.200s", rows->tensor.name);
    *tensor = *used > 1 ? rows_joined(parts, *used, speller->how.graph) : rows->tensor;
    return true;
}

static Tensor *join_all(Speller *speller, size_t *count, Error *error)
{
    sort_unless_sorted(speller->rows, speller->row_count, sizeof *speller->rows, compare_rows);
    Tensor *tensors = arena_alloc(&speller->how.graph->arena, speller->row_count, sizeof *tensors);
    *count = 0;
    for (size_t first = 0, used; first < speller->row_count; first += used)
        if (!join_rows(speller, &speller->rows[first], &used, &tensors[(*count)++], error))
            return NULL;
    return tensors;
}

static void warn(const Speller *speller, FileNames names)
{
    Lines *warnings = speller->how.allowed.warnings;
    char folders[256] = "";
    for (size_t i = 0; i < speller->left_out.count; i++)
        append(folders, sizeof folders, "%s%s", i ? ", " : "", speller->left_out.items[i]);
    if (*folders)
        lines_add(warnings, "left out, since a single %s file has no place for them: %s; -o DIR/ keeps them",
                  family_label(speller->how.spelling->family), folders);
    if (speller->how.spelling->from_folder && !speller->how.spelling->count && !speller->how.as_folder)
        lines_add(warnings,
                  "the folder is of no known family, so its tensors keep the names that they have there");
    if (speller->unnamed)
        lines_add(warnings, "tensors that have no %s name keep their own, such as %.200s; there are %zu",
                  names == NAMES_NATIVE ? "native" : "diffusers", speller->first_unnamed, speller->unnamed);
}

static bool check_second_denoiser(const Speller *speller, Error *error)
{
    const char *name = speller->second_denoiser;
    int length = name ? (int)strcspn(name, ".") : 0;
    return !name || refuse_unless_allowed(
                        speller->how.allowed, ALLOW_PARTIAL, error,
                        "a single file holds one denoiser, so %.*s would be lost; write a folder with "
                        "-o DIR/, or a file for each, from FOLDER/transformer and FOLDER/%.*s",
                        length, name, length, name);
}

bool spelling_drops_prefix(const ModelSpelling *spelling, const Tensor *tensors, size_t count)
{
    const FamilyTraits *traits = family_traits(spelling->family);
    bool alone = spelling->from_folder && !spelling->names_chosen && denoiser_of(spelling) &&
                 !traits->is_unet && !*traits->metadata;
    for (size_t i = 0; alone && i < count; i++)
        alone = starts_with_any(tensors[i].name, LIST(DENOISER_PREFIX, PIPELINE_PREFIX));
    return alone;
}

Tensor *spelling_write_back(const WriteBack *how, const Tensor *tensors, size_t *count, Error *error)
{
    Speller speller = {*how, tensors, .count = *count};
    if (how->as_folder && how->spelling->of_folder)
        speller.how.spelling = how->spelling->of_folder;
    FileNames names = how->as_folder ? NAMES_AS_READ : how->spelling->names;
    if (names == NAMES_DIFFUSERS)
        speller.denoiser_prefix = choose_denoiser_prefix(&speller);
    bool ok = true;
    for (const Tensor *tensor = tensors; ok && tensor < tensors + speller.count; tensor++) {
        if (names == NAMES_AS_READ)
            add_as_read(&speller, tensor);
        else
            ok = add_renamed(&speller, tensor, names, error);
    }
    if (!how->as_folder && spelling_drops_prefix(how->spelling, tensors, speller.count))
        for (size_t i = 0; i < speller.row_count; i++)
            speller.rows[i].tensor.name += strlen(DENOISER_PREFIX);
    Tensor *stored = ok && check_second_denoiser(&speller, error) ? join_all(&speller, count, error) : NULL;
    if (stored)
        warn(&speller, names);
    lines_free(&speller.left_out);
    free(speller.rows);
    return stored;
}
