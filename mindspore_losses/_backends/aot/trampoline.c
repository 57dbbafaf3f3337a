/* MindSpore's runtime can only call symbols of a shared library. These forward the calls to generated code.
 *
 * Shapes are the only data of an op that stay on the host on every device. So the op's last output is empty, and its
 * second dimension is the address of a `struct launch`. See launch.py.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

typedef const char *(*run_function)(void *record, void **buffers, void *stream);

struct launch {
    /* Starts with its run_function. NULL if there is nothing to compute. */
    void *record;
    int64_t buffer_count;
    /* For each buffer of the program, the op's buffer that holds it. */
    struct {
        int64_t index, offset;
    } buffers[];
};

/* The layout of std::vector, which is also returned the same way. */
struct vector {
    void *begin, *end, *capacity_end;
};

/* Set by dynamic_op.py. Gives the number of outputs and then each rank and shape; or 0 and the address of an error text. */
const int64_t *(*resolve_shapes)(const int *ranks, int64_t **shapes);

static void *find_cpp_symbol(const char *name) { return dlsym(dlopen("libstdc++.so.6", RTLD_LAZY), name); }

/* MindSpore catches std::exception around both entry points, and reports its text. */
static void throw_runtime_error(const char *text) {
    ((void (*)(const char *))find_cpp_symbol("_ZSt21__throw_runtime_errorPKc"))(text);
}

static struct vector allocate_vector(size_t size) {
    static void *(*operator_new)(size_t);
    if (!operator_new) operator_new = (void *(*)(size_t))find_cpp_symbol("_Znwm");
    char *memory = operator_new(size);
    return (struct vector){memory, memory + size, memory + size};
}

int run_loss(int count, void **op_buffers, int *ranks, int64_t **shapes, const char **dtypes, void *stream) {
    const struct launch *launch = (const struct launch *)shapes[count - 1][1];
    if (!launch->record) return 0;
    void *buffers[launch->buffer_count];
    for (int64_t i = 0; i < launch->buffer_count; i++)
        buffers[i] = (char *)op_buffers[launch->buffers[i].index] + launch->buffers[i].offset;
    const char *error = (*(run_function *)launch->record)(launch->record, buffers, stream);
    if (error) throw_runtime_error(error);
    return 0;
}

/* For dynamic shapes. */
struct vector run_lossInferShape(int *ranks, int64_t **shapes) {
    const int64_t *words = resolve_shapes(ranks, shapes);
    int64_t count = *words++;
    if (!count) throw_runtime_error((const char *)*words);
    struct vector result = allocate_vector(count * sizeof(struct vector));
    for (struct vector *shape = result.begin; shape != result.end; shape++) {
        int64_t rank = *words++;
        *shape = allocate_vector(rank * sizeof *words);
        memcpy(shape->begin, words, rank * sizeof *words);
        words += rank;
    }
    return result;
}
