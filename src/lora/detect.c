/* The modules vote on a LoRA's family. Each kind of evidence only settles what the stronger kinds left open,
 * so metadata, which some tools fill with defaults, comes last. */
#include "family/detect.h"
#include "family/training_metadata.h"
#include "lora/internal.h"

enum {
    CLEAR_LEAD = 8,    /* votes, after which a family is no longer tried */
    LEAD_BY_SHAPE = 3, /* few layers have a listed size, and hardly any has it by chance */
    REAL_WIDTH = 1024  /* a narrower layer may be a toy model's, whose sizes no family lists */
};

typedef enum {
    BY_DENOISER_NAME,
    BY_OTHER_NAME,
    BY_STRUCTURE,
    BY_PREFIX,
    BY_SHAPE,
    BY_SIMILAR_SHAPE,
    BY_DEPTH,
    LORA_EVIDENCE_KINDS
} LoraEvidence;

typedef struct {
    size_t votes[LORA_EVIDENCE_KINDS][MAX_FAMILIES];
    size_t other_sizes[MAX_FAMILIES]; /* layers that have none of the sizes that the family lists for them */
    FamilySet running;
} Ballot;

/* Only plain factors tell whether a layer is a 1x1 convolution. */
static ShapeFit fit_of(const LoraModule *module, Family family, const MappedName *mapped)
{
    RowShare native = mapped->arrangement.of_native, own = mapped->arrangement.of_other;
    uint64_t shape[] = {module->rows * native.total / native.count * own.count / own.total, module->columns,
                        1, 1};
    const Tensor *down = module->type == LORA_PLAIN ? module->tensors[ROLE_RIGHT] : NULL;
    if (!module->rows)
        return SHAPE_UNLISTED;
    ShapeFit as_matrix =
        !down || down->rank == 2 ? family_shape_fit(family, mapped->name, shape, 2) : SHAPE_UNLISTED;
    ShapeFit as_kernel =
        !down || down->rank == 4 ? family_shape_fit(family, mapped->name, shape, 4) : SHAPE_UNLISTED;
    return MAX(as_matrix, as_kernel);
}

static void vote(Ballot *ballot, const LoraModule *module, const ModulePath *path, Family family)
{
    MappedName mapped;
    if (!module_path_to_key(path, family, &mapped))
        return;
    bool denoiser = mapped.component->part == PART_DENOISER, unet = family_traits(family)->is_unet;
    ShapeFit fit = fit_of(module, family, &mapped);
    ballot->votes[denoiser ? BY_DENOISER_NAME : BY_OTHER_NAME][family]++;
    ballot->votes[BY_STRUCTURE][family] += !family_excludes(family, mapped.name);
    ballot->votes[BY_PREFIX][family] += (path->prefix->families & FAMILY_BIT(family)) != 0;
    ballot->votes[BY_SHAPE][family] += fit == SHAPE_LISTED;
    ballot->votes[BY_SIMILAR_SHAPE][family] += fit == SHAPE_SIMILAR;
    ballot->votes[BY_DEPTH][family] += unet || !family_is_shallower(family, mapped.name);
    ballot->other_sizes[family] += denoiser && !unet && fit != SHAPE_LISTED &&
                                   module->columns >= REAL_WIDTH && family_lists_size(family, mapped.name);
}

static FamilySet leaders_of(const Ballot *ballot, FamilySet among)
{
    for (LoraEvidence kind = 0; kind < LORA_EVIDENCE_KINDS; kind++)
        among = family_most_voted(ballot->votes[kind], among);
    return among;
}

/* Until the denoiser has had its say, a text encoder that many families share would decide. A prefix or a
 * depth drops nobody, since the true family may be behind in those. */
static void drop_losers(Ballot *ballot)
{
    Family leader = family_first(leaders_of(ballot, ballot->running));
    if (ballot->votes[BY_DENOISER_NAME][leader] < CLEAR_LEAD)
        return;
    for (FamilySet rest = ballot->running; rest; rest &= rest - 1) {
        Family family = family_first(rest);
        for (LoraEvidence kind = 0; kind < BY_DEPTH; kind++)
            if (kind != BY_PREFIX &&
                ballot->votes[kind][leader] >=
                    ballot->votes[kind][family] + (kind == BY_SHAPE ? LEAD_BY_SHAPE : CLEAR_LEAD))
                ballot->running &= ~FAMILY_BIT(family);
    }
}

/* A step that reaches every module once, and all parts of the model soon: the golden section of their count.
 */
static size_t scattering_step(size_t count)
{
    for (size_t step = count * 618 / 1000 + 1;; step++) {
        size_t divisor = count;
        for (size_t rest = step, next; rest; divisor = rest, rest = next)
            next = divisor % rest;
        if (divisor == 1)
            return step;
    }
}

/* It ends once a single family is left, which is what makes a folder of LoRAs quick to list. */
static void hold_vote(Ballot *ballot, const Lora *lora)
{
    size_t step = scattering_step(lora->count);
    for (size_t done = 0, i = 0; done < lora->count && ballot->running & (ballot->running - 1);
         i = (i + step) % lora->count) {
        for (FamilySet rest = ballot->running; rest; rest &= rest - 1)
            vote(ballot, &lora->modules[i], &lora->paths[i], family_first(rest));
        if (++done % CLEAR_LEAD == 0)
            drop_losers(ballot);
    }
}

void lora_detect_families(Lora *lora)
{
    Ballot ballot = {.running = family_all()};
    hold_vote(&ballot, lora);
    FamilySet leaders = leaders_of(&ballot, ballot.running);
    for (FamilySet rest = leaders; rest; rest &= rest - 1) {
        Family family = family_first(rest);
        if (!(ballot.votes[BY_DENOISER_NAME][family] + ballot.votes[BY_OTHER_NAME][family]) ||
            (ballot.other_sizes[family] && !ballot.votes[BY_SHAPE][family]))
            leaders &= ~FAMILY_BIT(family);
    }
    lora->fitting = leaders ? leaders : ONLY_UNKNOWN;
    Family declared = metadata_declared_family(lora->file->metadata);
    lora->possible = leaders & FAMILY_BIT(declared) ? FAMILY_BIT(declared) : lora->fitting;
    /* UNets of different families have the same shapes in most layers, so a model is no evidence against it.
     */
    if (family_traits(declared)->is_unet)
        lora->fitting = lora->possible;
}
