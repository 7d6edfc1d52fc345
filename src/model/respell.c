/* From a file's tensors to canonical ones. Nothing is ever dropped here: a tensor that cannot take its
 * canonical place gets a key beside it, which still tells its block. */
#include "base/array.h"
#include "base/memory.h"
#include "base/text.h"
#include "family/detect.h"
#include "format/diffusers/diffusers.h"
#include "model/rows.h"
#include "model/spelling.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define COPY_MARK " (copy "
#define LOOSE_MARK " (in "

enum {
    REMEMBERED_NAMES = 1024,
    FEWEST_OF_A_VAE = 32 /* tensors; fewer do not tell its architecture */
};

typedef struct {
    ModelSpelling *spelling;
    TensorFile *file;
    Family family;
    Piece *pieces; /* one for each of the file's tensors, empty until it is read; and then any further ones */
    size_t count, capacity;
} Respeller;

size_t spelling_original_length(const char *key)
{
    const char *mark = strstr(key, COPY_MARK);
    return mark ? (size_t)(mark - key) : strlen(key);
}

bool spelling_is_loose(const char *key)
{
    return strstr(key, LOOSE_MARK) && ends_with(key, ")");
}

static bool is_taken(const Respeller *respeller, size_t tensor)
{
    return respeller->pieces[tensor].stored != NULL;
}

static void add_piece(Respeller *respeller, Piece piece)
{
    size_t index = (size_t)(piece.stored - respeller->file->tensors);
    if (is_taken(respeller, index)) {
        index = respeller->count++;
        if (index == respeller->capacity)
            respeller->pieces =
                must_have(reallocarray(respeller->pieces, respeller->capacity *= 2, sizeof piece));
    }
    respeller->pieces[index] = piece;
}

static const char *keep_key(Respeller *respeller, const char *key, const Tensor *tensor)
{
    return strcmp(key, tensor->name) == 0 ? tensor->name
                                          : arena_copy(&respeller->file->arena, key, strlen(key) + 1);
}

static void add_unlisted(Respeller *respeller, const Tensor *tensor, const char *prefix, const char *rest)
{
    const char *after = after_prefix(tensor->name, prefix);
    const char *key =
        after == rest ? tensor->name : arena_printf(&respeller->file->arena, "%s%s", prefix, rest);
    add_piece(respeller, (Piece){key, tensor->name, tensor, SAME_ARRANGEMENT, .native = true});
}

/* The tensor whose name has the other ending, or NULL. */
static const Tensor *sibling(const TensorFile *file, const Tensor *tensor, const char *ending,
                             const char *other)
{
    char name[2 * MAPPED_NAME_BYTES] = "";
    append(name, sizeof name, "%.*s%s", (int)(strlen(tensor->name) - strlen(ending)), tensor->name, other);
    return tensor_file_find(file, name);
}

static const Tensor *weight_of(const TensorFile *file, const Tensor *tensor)
{
    return ends_with(tensor->name, ".bias") ? sibling(file, tensor, ".bias", ".weight") : tensor;
}

/* The piece stays as it is stored. Its key is the same in every file that has it so. */
static void loosen(Respeller *respeller, Piece *piece)
{
    const char *name = piece->name;
    for (size_t i = 0; name == piece->name && i < respeller->spelling->count; i++)
        if (starts_with(name, respeller->spelling->networks[i].prefix))
            name += strlen(respeller->spelling->networks[i].prefix);
    piece->key = arena_printf(&respeller->file->arena, "%s" LOOSE_MARK "%s)", piece->key, name);
    piece->arrangement = SAME_ARRANGEMENT;
}

/* `name` is the tensor's within the network. False if the family does not list it. */
static bool add_listed(Respeller *respeller, NetworkSpelling *network, const Tensor *tensor, const char *name)
{
    MappedName mapped;
    if (!name_to_key(network->component, name, 0, &mapped))
        return false;
    /* A layer's scales and the like do not have its rows. */
    if (!arrangement_is_same(&mapped.arrangement) && mapped.arrangement.transform != TRANSFORM_FLAT &&
        !ends_with(name, ".weight") && !ends_with(name, ".bias"))
        return false;
    network->in_diffusers |= !mapped.native && row_share_is_whole(mapped.arrangement.of_other) &&
                             mapped.arrangement.transform != TRANSFORM_TRANSPOSED;
    for (int nth = 1;; nth++) {
        Piece piece = {keep_key(respeller, mapped.name, tensor),
                       tensor->name,
                       tensor,
                       mapped.arrangement,
                       mapped.native,
                       .listed = true};
        const Tensor *weight = piece.arrangement.transform == TRANSFORM_SWAPPED_IF_TWO
                                   ? weight_of(respeller->file, tensor)
                                   : NULL;
        RowShare share = piece.arrangement.of_other;
        if (!rows_settle_transform(&piece.arrangement, tensor, weight, false) ||
            (!row_share_is_whole(share) && !rows_can_be_shared(tensor, share)))
            loosen(respeller, &piece);
        add_piece(respeller, piece);
        if (row_share_is_whole(piece.arrangement.of_other) ||
            !name_to_key(network->component, name, nth, &mapped))
            return true;
    }
}

static bool has_untaken(const Respeller *respeller, const char *prefix)
{
    const TensorFile *file = respeller->file;
    size_t first = tensor_file_first_from(file, prefix);
    while (first < file->count && is_taken(respeller, first))
        first++;
    return first < file->count && starts_with(file->tensors[first].name, prefix);
}

static NetworkSpelling *add_network(Respeller *respeller, const Component *component, const char *prefix)
{
    ModelSpelling *spelling = respeller->spelling;
    spelling->networks[spelling->count] = (NetworkSpelling){component, .prefix = prefix};
    return &spelling->networks[spelling->count++];
}

/* Equal for names that differ only in the numbers of their layers. */
static uint64_t hash_without_numbers(const char *name)
{
    uint64_t hash = 1;
    for (; *name; name++) {
        hash = (hash ^ (unsigned char)*name) * 0x100000001B3U;
        if (*name == '.')
            while (name[1] >= '0' && name[1] <= '9')
                name++;
    }
    return hash;
}

/* Without a prefix, only its known names tell that a tensor is the network's. Most files are canonical
 * already, so a name that is its own key is looked up for its first layer only. */
static void read_network(Respeller *respeller, NetworkSpelling *network)
{
    const TensorFile *file = respeller->file;
    const Component *component = network->component;
    bool may_be_canonical = strcmp(network->prefix, component->prefix) == 0 && *network->prefix &&
                            strcmp(network->prefix, component->folder) != 0;
    uint64_t canonical[REMEMBERED_NAMES] = {0};
    const char *name;
    for (size_t i = tensor_file_first_from(file, network->prefix);
         i < file->count && (name = after_prefix(file->tensors[i].name, network->prefix)); i++) {
        const Tensor *tensor = &file->tensors[i];
        if (is_taken(respeller, i))
            continue;
        uint64_t hash = may_be_canonical ? hash_without_numbers(name) : 0,
                 *known = &canonical[(hash ^ hash >> 32) % REMEMBERED_NAMES];
        if (hash && *known == hash) {
            add_piece(respeller, (Piece){tensor->name, tensor->name, tensor, SAME_ARRANGEMENT, .native = true,
                                         .listed = true});
        } else if (add_listed(respeller, network, tensor, name)) {
            if (respeller->pieces[i].key == tensor->name && piece_is_as_stored(&respeller->pieces[i]))
                *known = hash;
        } else if (*network->prefix || (*component->prefix && name_is_denoiser_marker(name)) ||
                   family_has_denoiser_name(FAMILY_BIT(respeller->family), name)) {
            add_unlisted(respeller, tensor, component->prefix, name);
        }
    }
}

/* What diffusers keeps in folders of their own, such as Anima's adapter. */
static void read_own_folders(Respeller *respeller, NetworkSpelling *denoiser)
{
    const TensorFile *file = respeller->file;
    MappedName mapped;
    for (const Tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
        if (!is_taken(respeller, (size_t)(tensor - file->tensors)) &&
            name_to_key(denoiser->component, tensor->name, 0, &mapped) && !mapped.native)
            add_listed(respeller, denoiser, tensor, tensor->name);
}

static size_t count_listed(const Respeller *respeller, const Component *component, const char *prefix)
{
    const TensorFile *file = respeller->file;
    const char *name;
    size_t count = 0;
    MappedName mapped;
    for (size_t i = tensor_file_first_from(file, prefix);
         i < file->count && (name = after_prefix(file->tensors[i].name, prefix)); i++)
        count += name_to_key(component, name, 0, &mapped);
    return count;
}

/* Versions of a network may share a prefix, and some of their names in diffusers. */
static bool is_best_for(const Respeller *respeller, const Component *component, const char *prefix)
{
    const FamilyTraits *traits = family_traits(respeller->family);
    const TensorFile *file = respeller->file;
    assert(component->folder && component->prefix);
    bool applies = strcmp(prefix, component->folder) != 0 ||
                   family_component_applies(respeller->family, component, file->tensors, file->count);
    for (const Component *rival = traits->components; rival < traits->components + traits->component_count;
         rival++) {
        if (rival == component || strcmp(rival->prefix, prefix) != 0 ||
            strcmp(component->prefix, prefix) != 0)
            continue;
        size_t own = count_listed(respeller, component, prefix),
               other = count_listed(respeller, rival, prefix);
        if (own != other)
            return own > other;
    }
    return applies;
}

static const char *find_prefix(const Respeller *respeller, const Component *component)
{
    const char *const *usual = component->part == PART_VAE
                                   ? LIST(component->prefix, component->folder, "vae.", "first_stage_model.")
                                   : LIST(component->prefix, component->folder, component->comfy);
    const char *const *const lists[] = {usual, component->other_prefixes};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const char *const *prefix = lists[i]; *prefix; prefix++)
            if (**prefix && has_untaken(respeller, *prefix) && is_best_for(respeller, component, *prefix))
                return *prefix;
    return NULL;
}

/* NovelAI's names are repaired, not written back, since few loaders know them. */
static void repair_text_model(Respeller *respeller)
{
    const TensorFile *file = respeller->file;
    for (size_t i = tensor_file_first_from(file, CLIP_PREFIX);
         i < file->count && starts_with(file->tensors[i].name, CLIP_PREFIX); i++) {
        const Tensor *tensor = &file->tensors[i];
        const char *rest = name_after_missing_text_model(tensor->name);
        if (!rest)
            continue;
        const char *key = arena_printf(&respeller->file->arena, TEXT_MODEL_PREFIX "%s", rest);
        key = tensor_file_find(file, key) ? tensor->name : key;
        add_piece(respeller, (Piece){key, key, tensor, SAME_ARRANGEMENT, .native = true, .listed = true});
    }
}

/* A second denoiser has the first one's layers. Of the other networks nothing is known. */
static void read_rest_of_pipeline(Respeller *respeller, const Component *denoiser)
{
    const ModelFolder *folder = respeller->file->folder;
    Arena *arena = &respeller->file->arena;
    for (size_t i = 0; i < folder->count && respeller->spelling->count < MAX_NETWORKS - 1; i++) {
        Component second = *denoiser;
        second.folder = arena_printf(arena, "%s.", folder->components[i].name);
        second.prefix = arena_printf(arena, PIPELINE_PREFIX "%s", second.folder);
        if (name_part(second.prefix) == PART_DENOISER && has_untaken(respeller, second.folder))
            read_network(respeller,
                         add_network(respeller, arena_copy(arena, &second, sizeof second), second.folder));
    }
    static const Component unknown = {PART_OTHER, PIPELINE_PREFIX, .folder = ""};
    add_network(respeller, &unknown, "");
    const TensorFile *file = respeller->file;
    for (size_t i = 0; i < file->count; i++)
        if (!is_taken(respeller, i) && name_part(file->tensors[i].name) != PART_MARKER)
            add_unlisted(respeller, &file->tensors[i], PIPELINE_PREFIX, file->tensors[i].name);
}

static void read_networks(Respeller *respeller)
{
    const TensorFile *file = respeller->file;
    const FamilyTraits *traits = family_traits(respeller->family);
    const char *prefix = family_denoiser_prefix(respeller->family, file->tensors, file->count);
    NetworkSpelling *denoiser = prefix ? add_network(respeller, traits->components, prefix) : NULL;
    if (prefix && *prefix)
        read_network(respeller, denoiser);
    if (prefix && strcmp(prefix, traits->components->folder) == 0)
        read_own_folders(respeller, denoiser);
    for (size_t i = 1; i < MIN(traits->component_count, MAX_NETWORKS - 1); i++) {
        const char *own = find_prefix(respeller, &traits->components[i]);
        if (own)
            read_network(respeller, add_network(respeller, &traits->components[i], own));
    }
    if (prefix && !*prefix)
        read_network(respeller, denoiser);
    if (file->folder && file->folder->index)
        read_rest_of_pipeline(respeller, traits->components);
}

/* How many of the file's tensors the VAE lists; 0 unless those include all of its encoder and decoder. */
static size_t fit_of_vae(const Respeller *respeller, const Component *vae)
{
    const TensorFile *file = respeller->file;
    MappedName mapped;
    size_t listed = 0;
    for (const Tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        if (name_to_key(vae, tensor->name, 0, &mapped))
            listed++;
        else if (starts_with_any(tensor->name, LIST("encoder.", "decoder.")))
            return 0;
    }
    /* The decoder's levels are numbered from the last, so it must have just as many as the table. */
    bool has_levels = name_from_component(vae, VAE_LAST_LAYER, 0, &mapped);
    return !has_levels || tensor_file_find(file, VAE_LAST_LAYER) ||
                   tensor_file_find(file, mapped.name + strlen(vae->folder))
               ? listed
               : 0;
}

/* A VAE on its own has no family, since many share one architecture, and its keys have no prefix. */
static void read_lone_vae(Respeller *respeller)
{
    Component best;
    size_t most = FEWEST_OF_A_VAE - 1;
    for (Family family = 0; has_untaken(respeller, "decoder.conv") && family < family_count(); family++) {
        const FamilyTraits *traits = family_traits(family);
        for (size_t i = 0; i < traits->component_count && most < respeller->file->count; i++) {
            Component bare = traits->components[i];
            bare.prefix = "";
            size_t fit = bare.part == PART_VAE ? fit_of_vae(respeller, &bare) : 0;
            if (fit > most) {
                most = fit;
                best = bare;
            }
        }
    }
    if (most >= FEWEST_OF_A_VAE)
        read_network(respeller,
                     add_network(respeller, arena_copy(&respeller->file->arena, &best, sizeof best), ""));
}

/* Nothing in the tensors tells the order of these rows. The maker's shards have them by head, and single
 * files, which are all that ComfyUI loads, do not. Returns whether there are any. */
static bool find_interleaved(Respeller *respeller)
{
    const TensorFile *file = respeller->file;
    const InterleavedLayer *interleaved = &family_traits(respeller->family)->interleaved;
    if (!interleaved->layer || !(file->shard_count || file->whole_model))
        return false;
    bool found = false;
    for (Piece *piece = respeller->pieces; piece < respeller->pieces + respeller->count; piece++) {
        if (!ends_with(piece->name, interleaved->layer) || !piece->listed)
            continue;
        const Tensor *tensor = piece->stored,
                     *norm = sibling(file, tensor, interleaved->layer, interleaved->head_norm);
        uint64_t rows = norm && norm->elements ? norm->elements : interleaved->head_rows;
        if (rows <= UINT16_MAX && rows_can_be_shared(tensor, (RowShare){0, 1, 3}) &&
            tensor->shape[0] / 3 % rows == 0 && tensor->shape[0] / 3 / rows <= MAX_HEADS) {
            piece->head_rows = (unsigned)rows;
            found = true;
        }
    }
    return found;
}

/* Of the spellings of one tensor, the native one gets the key. */
static int compare_pieces(const void *a, const void *b)
{
    const Piece *first = a, *second = b;
    int order = strcmp(first->key, second->key);
    if (!order)
        order = first->arrangement.of_native.first - second->arrangement.of_native.first;
    if (!order)
        order = second->native - first->native;
    if (!order)
        order = (first->key != first->stored->name) - (second->key != second->stored->name);
    return order ? order : (first->stored > second->stored) - (first->stored < second->stored);
}

static bool continues(const Piece *first, const Piece *next, unsigned row)
{
    RowShare share = next->arrangement.of_native, own = first->arrangement.of_native;
    const Tensor *a = first->stored, *b = next->stored;
    return share.first == row && share.total == own.total && rows_can_be_shared(b, (RowShare){0, 1, 1}) &&
           a->rank == b->rank && a->shape[0] * share.count == b->shape[0] * own.count &&
           b->shape[0] % share.count == 0 &&
           memcmp(a->shape + 1, b->shape + 1, (a->rank - 1) * sizeof *a->shape) == 0;
}

/* Moves the pieces that complete the first one up behind it. Returns how many there are then, or 0. */
static size_t gather_parts(Piece *pieces, size_t count)
{
    RowShare share = pieces->arrangement.of_native;
    size_t found = 0;
    unsigned row = 0;
    if (row_share_is_whole(share))
        return 1;
    for (size_t i = 0; i < count && row < share.total; i++) {
        if (!continues(pieces, &pieces[i], row)) {
            if (i == 0)
                return 0;
            continue;
        }
        Piece part = pieces[i];
        memmove(pieces + found + 1, pieces + found, (i - found) * sizeof *pieces);
        pieces[found++] = part;
        row += part.arrangement.of_native.count;
    }
    return row == share.total ? found : 0;
}

/* Leaves the key to one whole set of its pieces. Returns whether any got another. */
static bool settle_key(Respeller *respeller, Piece *pieces, size_t count)
{
    const char *key = pieces->key;
    size_t copies = 0, loose = 0;
    for (size_t first = 0, size; first < count; first += MAX(size, 1)) {
        if (!(size = gather_parts(pieces + first, count - first))) {
            loosen(respeller, &pieces[first]);
            loose++;
        } else if (copies++) {
            const char *own = arena_printf(&respeller->file->arena, "%s" COPY_MARK "%zu)", key, copies);
            for (size_t i = first; i < first + size; i++)
                pieces[i].key = own;
        }
    }
    return loose || copies > 1;
}

static size_t count_same_key(const Piece *pieces, const Piece *end)
{
    const Piece *next = pieces + 1;
    while (next < end && strcmp(next->key, pieces->key) == 0)
        next++;
    return (size_t)(next - pieces);
}

/* A key that was made up could be one of the file's names too, so this goes on until all are distinct. */
static void settle_keys(Respeller *respeller)
{
    for (bool changed = true; changed;) {
        sort_unless_sorted(respeller->pieces, respeller->count, sizeof(Piece), compare_pieces);
        Piece *end = respeller->pieces + respeller->count;
        changed = false;
        for (Piece *first = respeller->pieces, *next; first < end; first = next) {
            next = first + count_same_key(first, end);
            changed |= settle_key(respeller, first, (size_t)(next - first));
        }
    }
}

Piece *spelling_read(ModelSpelling *spelling, TensorFile *file, Family family, size_t *count)
{
    Respeller respeller = {spelling,    file,           family, xcalloc(file->count + 1, sizeof(Piece)),
                           file->count, file->count + 1};
    *spelling = (ModelSpelling){family, .from_folder = file->folder != NULL};
    repair_text_model(&respeller);
    if (family != FAMILY_UNKNOWN)
        read_networks(&respeller);
    else
        read_lone_vae(&respeller);
    for (size_t i = 0; i < file->count; i++)
        if (!is_taken(&respeller, i))
            add_unlisted(&respeller, &file->tensors[i], "", file->tensors[i].name);
    settle_keys(&respeller);
    bool interleaved = find_interleaved(&respeller);

    Piece *pieces = arena_alloc(&file->arena, *count = respeller.count, sizeof *pieces);
    bool respelt = interleaved;
    for (size_t i = 0; i < respeller.count; i++) {
        pieces[i] = respeller.pieces[i];
        respelt |= pieces[i].key != pieces[i].name;
    }
    for (size_t i = 0; respelt && i < spelling->count; i++) {
        spelling->networks[i].pieces = pieces;
        spelling->networks[i].piece_count = respeller.count;
    }
    spelling->names = (file->folder && spelling->count) || interleaved ? NAMES_NATIVE : NAMES_AS_READ;
    free(respeller.pieces);
    return pieces;
}

static Tensor native_rows(const Piece *piece, Graph *graph)
{
    Tensor tensor = *piece->stored;
    if (!row_share_is_whole(piece->arrangement.of_other))
        tensor = rows_shared(&tensor, piece->arrangement.of_other, graph);
    if (piece->head_rows)
        tensor = rows_regrouped(&tensor, piece->head_rows, true, graph);
    return rows_transformed(&tensor, &piece->arrangement, true, graph);
}

static const Tensor *join(const Piece *pieces, size_t count, Graph *graph)
{
    if (piece_is_as_stored(pieces))
        return pieces->stored;
    Arena scratch = {0};
    const Tensor **parts = arena_alloc(&scratch, count, sizeof(Tensor *));
    for (size_t i = 0; i < count; i++) {
        Tensor part = native_rows(&pieces[i], graph);
        parts[i] = arena_copy(&scratch, &part, sizeof part);
    }
    Tensor whole = count > 1 ? rows_joined(parts, count, graph) : **parts;
    arena_free(&scratch);
    return arena_copy(&graph->arena, &whole, sizeof whole);
}

size_t spelling_join(const Piece *pieces, size_t count, Graph *graph, ModelTensor *entries)
{
    size_t made = 0;
    for (const Piece *first = pieces, *next; first < pieces + count; first = next) {
        next = first + count_same_key(first, pieces + count);
        entries[made++] =
            (ModelTensor){first->key, join(first, (size_t)(next - first), graph), name_part(first->key),
                          first->key == first->stored->name ? NULL : first->stored->name};
    }
    return made;
}
