/* MindSpore's runtime can only call symbols of a shared library. These forward the calls to generated code, and
 * MindSpore's type inference to custom_op.py.
 *
 * Shapes are the only data of an op that stay on the host on every device. So the op's last output is empty, and its
 * other dimensions are the address of a `struct handle` and the generation that the address was issued for.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* From Python's stable ABI, declared here so that the build needs no Python headers. */
int PyGILState_Ensure(void);
void PyGILState_Release(int state);
void *PyObject_CallFunction(void *callable, const char *format, ...);
void *PyLong_AsVoidPtr(void *number);
void Py_DecRef(void *object);
void PyErr_Fetch(void **type, void **value, void **traceback);
void PyErr_Restore(void *type, void *value, void *traceback);
int Py_AddPendingCall(int (*function)(void *), void *argument);

enum { MAX_CALLBACK_ATTEMPTS = 8 };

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

struct handle {
    const struct launch *launch;
    /* Changes when the handle is reused for other shapes. */
    int64_t generation;
};

/* The layout of std::vector, which is also returned the same way. */
struct vector {
    void *begin, *end, *capacity_end;
};

/* Set by custom_op.py. Gives the address of a count and that many items; or of -1 and the address of an error text. */
void *python_callback;

static void *find_cpp_symbol(const char *name) { return dlsym(dlopen("libstdc++.so.6", RTLD_LAZY), name); }

/* MindSpore catches std::exception around every entry point, and reports its text. */
static void throw_runtime_error(const char *text) {
    ((void (*)(const char *))find_cpp_symbol("_ZSt21__throw_runtime_errorPKc"))(text);
}

static struct vector allocate_vector(size_t size) {
    static void *(*operator_new)(size_t);
    if (!operator_new) operator_new = (void *(*)(size_t))find_cpp_symbol("_Znwm");
    char *memory = operator_new(size);
    return (struct vector){memory, memory + size, memory + size};
}

/* `AotExtra::GetAttrInt("serial_number")`, the fifth virtual method in MindSpore's custom_aot_extra.h. */
static int64_t get_serial_number(void *extra) {
    /* A std::string in both of libstdc++'s ABIs: the old one has its header before the text. */
    struct { size_t size, capacity, reference_count; char text[16]; } name = {13, 13, 1, "serial_number"};
    struct { char *text; size_t size, capacity, padding; } string = {name.text, 13, 13, 0};
    return (*(int64_t (***)(void *, void *))extra)[4](extra, &string);
}

static int raise_deferred_exception(void *argument) {
    void **exception = argument;
    PyErr_Restore(exception[0], exception[1], exception[2]);
    free(exception);
    return -1;
}

/* Only a signal handler's exception, such as KeyboardInterrupt, leaves the callback. It cannot pass through MindSpore's
 * runtime, so the request is repeated, and Python raises the exception when its main thread runs next. */
static const int64_t *call_python(const char *request, long long serial_number, void *first, void *second) {
    int state = PyGILState_Ensure();
    void *result = NULL, **exception = NULL;
    for (int attempt = 0; !result && attempt < MAX_CALLBACK_ATTEMPTS; attempt++) {
        result = PyObject_CallFunction(python_callback, "sLLL", request, serial_number, first, second);
        if (!result) {
            exception = exception ? exception : malloc(3 * sizeof *exception);
            PyErr_Fetch(&exception[0], &exception[1], &exception[2]);
        }
    }
    const int64_t *words = result ? PyLong_AsVoidPtr(result) : NULL;
    Py_DecRef(result);
    if (exception) Py_AddPendingCall(raise_deferred_exception, exception);
    PyGILState_Release(state);
    if (!words) throw_runtime_error("planning a kernel was interrupted repeatedly");
    if (words[0] < 0) throw_runtime_error((const char *)words[1]);
    return words;
}

struct vector run_lossInferShape(int *ranks, int64_t **shapes, void *extra) {
    const int64_t *words = call_python("infer_shapes", get_serial_number(extra), ranks, shapes);
    struct vector result = allocate_vector(*words++ * sizeof(struct vector));
    for (struct vector *shape = result.begin; shape != result.end; shape++) {
        int64_t rank = *words++;
        *shape = allocate_vector(rank * sizeof *words);
        memcpy(shape->begin, words, rank * sizeof *words);
        words += rank;
    }
    return result;
}

struct vector run_lossInferType(struct vector *type_ids, void *extra) {
    const int64_t *words = call_python("infer_types", get_serial_number(extra), type_ids->begin, type_ids->end);
    struct vector result = allocate_vector(*words++ * sizeof(int));
    for (int *type_id = result.begin; type_id != result.end; type_id++) *type_id = *words++;
    return result;
}

/* MindSpore initializes only the ops that remain in a graph, so an unused gradient is never compiled. */
int run_lossInit(int *ranks, int64_t **shapes, const char **dtypes, void *extra) {
    if (get_serial_number(extra) > 0) call_python("load_programs", get_serial_number(extra), NULL, NULL);
    return 0;
}

/* The run_function of a program that is written in Python. Its record holds the program's serial number next. */
const char *run_python(void *record, void **buffers, void *stream) {
    call_python("run_function", ((int64_t *)record)[1], buffers, stream);
    return NULL;
}

int run_loss(int count, void **op_buffers, int *ranks, int64_t **shapes, const char **dtypes, void *stream,
             void *extra) {
    const struct handle *handle = (const struct handle *)shapes[count - 1][1];
    if (handle->generation != shapes[count - 1][2] || !handle->launch)
        handle = (const struct handle *)call_python("find_handle", get_serial_number(extra), ranks, shapes)[1];
    const struct launch *launch = handle->launch;
    if (!launch->record) return 0;
    void *buffers[launch->buffer_count];
    for (int64_t i = 0; i < launch->buffer_count; i++)
        buffers[i] = (char *)op_buffers[launch->buffers[i].index] + launch->buffers[i].offset;
    const char *error = (*(run_function *)launch->record)(launch->record, buffers, stream);
    if (error) throw_runtime_error(error);
    return 0;
}
