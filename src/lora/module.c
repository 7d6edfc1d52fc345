/* Checks that a module's tensors fit together, and works out the shape of its Δ. */
#include "lora/module.h"

#include <inttypes.h>

typedef struct {
    const char *id, *label;
} TypeName;

static const TypeName *type_name(const LoraModule *module)
{
    static const TypeName locon = {"locon", "LoCon"}, dora = {"dora", "DoRA"};
    static const TypeName names[] = {
        [LORA_PLAIN] = {"lora", "LoRA"},
        [LORA_LOHA] = {"loha", "LoHa"},
        [LORA_LOKR] = {"lokr", "LoKr"},
        [LORA_FULL] = {"full", "full"},
        [LORA_NORM] = {"norm", "norm"},
        [LORA_IA3] = {"ia3", "IA3"},
        [LORA_OFT] = {"oft", "OFT"},
        [LORA_GLORA] = {"glora", "GLoRA"},
        [LORA_PEFT_IA3] = {"peft_ia3", "PEFT IA3"},
        [LORA_REPLACEMENT] = {"set_weight", "set_weight"},
        [LORA_UNKNOWN] = {"unknown", "unknown"},
    };
    if (module->tensors[ROLE_MAGNITUDE] && lora_is_understood(module))
        return &dora;
    return module->type == LORA_PLAIN && module->kernel ? &locon : &names[module->type];
}

const char *lora_type_id(const LoraModule *module)
{
    return type_name(module)->id;
}

const char *lora_type_label(const LoraModule *module)
{
    return type_name(module)->label;
}

bool lora_is_understood(const LoraModule *module)
{
    return module->type < LORA_OFT;
}

bool lora_needs_base(const LoraModule *module)
{
    return module->type == LORA_IA3 || (module->tensors[ROLE_MAGNITUDE] && lora_is_understood(module));
}

int lora_term_count(const LoraModule *module)
{
    if (module->type == LORA_FULL || module->type == LORA_NORM)
        return module->tensors[ROLE_WHOLE] != NULL; /* it may change only the bias */
    return module->type == LORA_LOHA || module->type == LORA_LOKR ? 2 : lora_is_understood(module);
}

static uint64_t row_length(const Tensor *tensor)
{
    return tensor->elements / tensor->shape[0];
}

static uint64_t kernel_size(const Tensor *tensor)
{
    return tensor && tensor->rank > 2 ? row_length(tensor) / tensor->shape[1] : 1;
}

static LoraTerm tensors_of_term(const LoraModule *module, int index)
{
    const Tensor *const *tensors = module->tensors + (index ? ROLE_SECOND_WHOLE : ROLE_WHOLE);
    return (LoraTerm){.whole = tensors[ROLE_WHOLE],
                      .left = tensors[ROLE_LEFT],
                      .right = tensors[ROLE_RIGHT],
                      .core = tensors[ROLE_CORE],
                      .left_transposed = tensors[ROLE_CORE] && module->type != LORA_PLAIN};
}

LoraTerm lora_term(const LoraModule *module, int index)
{
    LoraTerm term = tensors_of_term(module, index);
    if (term.whole) {
        term.rows = term.whole->rank ? term.whole->shape[0] : 1;
        term.columns = term.whole->elements / term.rows;
    } else {
        term.rows = term.left_transposed ? row_length(term.left) : term.left->shape[0];
        term.rank = term.left->elements / term.rows;
        term.columns = row_length(term.right) * kernel_size(term.core);
    }
    return term;
}

static const char *factor_name(const LoraModule *module, int index, bool left)
{
    static const char *const names[][2][2] = {
        [LORA_PLAIN] = {{"down", "up"}},
        [LORA_LOHA] = {{"hada_w1_b", "hada_w1_a"}, {"hada_w2_b", "hada_w2_a"}},
        [LORA_LOKR] = {{"lokr_w1_b", "lokr_w1_a"}, {"lokr_w2_b", "lokr_w2_a"}},
    };
    return module->type <= LORA_LOKR ? names[module->type][index][left] : "weight";
}

static bool check_presence(const LoraModule *module, int index, Error *error)
{
    LoraTerm term = tensors_of_term(module, index);
    if (term.whole && (term.left || term.right || term.core))
        return fail(error, "it has both lokr_w%d and factors of it", index + 1);
    if (!term.whole && !term.left != !term.right)
        return fail(error, "its %s is missing, though it has its %s", factor_name(module, index, !term.left),
                    factor_name(module, index, term.left));
    if (!term.whole && !term.left)
        return fail(error, "its %s is missing", factor_name(module, index, true));
    const Tensor *all[] = {term.whole, term.left, term.right, term.core};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i] && (all[i]->elements == 0 || (!term.whole && all[i]->rank < 2)))
            return fail(error, "a factor has the shape %s, which is no matrix",
                        tensor_shape_label(all[i]).text);
    return true;
}

static bool check_ranks(const LoraModule *module, int index, const LoraTerm *term, Error *error)
{
    if (term->whole)
        return true;
    uint64_t below = term->right->shape[0];
    if (term->core ? term->core->shape[0] == term->rank && term->core->shape[1] == below
                   : term->rank == below)
        return true;
    return fail(error, "its ranks disagree: %s is %s%s%s and %s is %s", factor_name(module, index, true),
                tensor_shape_label(term->left).text, term->core ? ", the core is " : "",
                term->core ? tensor_shape_label(term->core).text : "", factor_name(module, index, false),
                tensor_shape_label(term->right).text);
}

bool lora_module_measure(LoraModule *module, Error *error)
{
    LoraTerm terms[2] = {{0}, {.rows = 1, .columns = 1}};
    for (int i = 0; i < lora_term_count(module); i++) {
        if (!check_presence(module, i, error))
            return false;
        terms[i] = lora_term(module, i);
        if (!check_ranks(module, i, &terms[i], error))
            return false;
        module->kernel |= terms[i].core || kernel_size(terms[i].whole ? terms[i].whole : terms[i].right) > 1;
    }
    bool loha = module->type == LORA_LOHA;
    if (loha && (terms[0].rows != terms[1].rows || terms[0].columns != terms[1].columns))
        return fail(error, "its halves disagree: %" PRIu64 "x%" PRIu64 " and %" PRIu64 "x%" PRIu64,
                    terms[0].rows, terms[0].columns, terms[1].rows, terms[1].columns);
    const Tensor *right = terms[1].right && !loha ? terms[1].right : terms[0].right;
    module->rank = right ? right->shape[0] : 0;
    if (module->type != LORA_IA3) {
        module->rows = terms[0].rows * (loha ? 1 : terms[1].rows);
        module->columns = terms[0].columns * (loha ? 1 : terms[1].columns);
    }
    return true;
}

bool lora_first_row(const LoraModule *module, uint64_t *row)
{
    RowShare share = module->layer.arrangement.of_native;
    *row = module->rows * share.first / share.count;
    return module->rows && !row_share_is_whole(share);
}

bool arrangement_swaps(Arrangement arrangement, uint64_t rows, uint64_t columns)
{
    return arrangement.transform == TRANSFORM_SWAPPED ||
           (arrangement.transform == TRANSFORM_SWAPPED_IF_TWO && rows == 2 * columns);
}

bool role_is_trained(Role role)
{
    return role <= ROLE_UP_BIAS || role == ROLE_MAGNITUDE;
}

bool role_is_factor(Role role)
{
    return role == ROLE_LEFT || role == ROLE_RIGHT || role == ROLE_SECOND_LEFT || role == ROLE_SECOND_RIGHT;
}
