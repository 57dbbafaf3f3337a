/* A CUDA driver that runs kernels compiled for the host. Blocks run one after another, and the threads of a block are
 * coroutines. Each warp runs ahead as far as the barriers allow, so a missing barrier gives a wrong result. */
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { WARP_SIZE = 32, MAX_THREADS = 1024, STACK_BYTES = 1 << 16, GUARD_BYTES = 1 << 20 };
enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, ILLEGAL_ADDRESS = 700, LAUNCH_FAILED = 719 };

typedef struct { unsigned arrival_count, generation; } Barrier;
typedef struct {
    ucontext_t context;
    Barrier *barrier;
    unsigned generation, is_done;
    uint32_t shuffled[2];
} Thread;

static Thread threads[MAX_THREADS];
static char stacks[MAX_THREADS][STACK_BYTES];
static Barrier block_barrier, warp_barriers[MAX_THREADS / WARP_SIZE];
static ucontext_t scheduler;
static unsigned thread_index, block_size, block_index;
static void (*kernel)(void **);
static void **kernel_parameters;
static sigjmp_buf fault_handler;
static _Thread_local int context_depth;

/* The tests read these. */
unsigned launch_count;
void *last_stream;

static void wait_at_barrier(Barrier *barrier, unsigned thread_count) {
    Thread *thread = &threads[thread_index];
    if (++barrier->arrival_count == thread_count) {
        *barrier = (Barrier){0, barrier->generation + 1};
        return;
    }
    thread->barrier = barrier;
    thread->generation = barrier->generation;
    swapcontext(&thread->context, &scheduler);
}

unsigned emulate_tid_x(void) { return thread_index; }
unsigned emulate_ctaid_x(void) { return block_index; }
void emulate_barrier(void) { wait_at_barrier(&block_barrier, block_size); }
float emulate_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

uint32_t emulate_shuffle(uint32_t members, uint32_t value, uint32_t lane_mask, uint32_t clamp) {
    if (members != UINT32_MAX || clamp != WARP_SIZE - 1 || lane_mask >= WARP_SIZE) abort();
    Barrier *barrier = &warp_barriers[thread_index / WARP_SIZE];
    unsigned parity = barrier->generation % 2;
    threads[thread_index].shuffled[parity] = value;
    wait_at_barrier(barrier, WARP_SIZE);
    return threads[thread_index ^ lane_mask].shuffled[parity];
}

static void run_thread(void) {
    kernel(kernel_parameters);
    threads[thread_index].is_done = 1;
}

/* Resume each runnable thread of a warp once, and return their count. */
static unsigned resume_warp(unsigned first_thread) {
    unsigned resumed_count = 0;
    for (thread_index = first_thread; thread_index < first_thread + WARP_SIZE; thread_index++) {
        Thread *thread = &threads[thread_index];
        if (thread->is_done || (thread->barrier && thread->barrier->generation == thread->generation)) continue;
        thread->barrier = NULL;
        swapcontext(&scheduler, &thread->context);
        resumed_count++;
    }
    return resumed_count;
}

static int run_block(void) {
    block_barrier.arrival_count = 0;
    for (unsigned index = 0; index < block_size; index++) {
        Thread *thread = &threads[index];
        if (!thread->context.uc_link) getcontext(&thread->context);
        thread->context.uc_stack = (stack_t){.ss_sp = stacks[index], .ss_size = STACK_BYTES};
        thread->context.uc_link = &scheduler;
        thread->barrier = NULL;
        thread->is_done = warp_barriers[index / WARP_SIZE].arrival_count = 0;
        makecontext(&thread->context, run_thread, 0);
    }
    for (int has_progressed = 1; has_progressed;) {
        has_progressed = 0;
        for (unsigned first_thread = 0; first_thread < block_size; first_thread += WARP_SIZE)
            while (resume_warp(first_thread)) has_progressed = 1;
    }
    /* A thread that still waits is at a barrier or shuffle that another thread skipped. */
    for (unsigned index = 0; index < block_size; index++)
        if (!threads[index].is_done) return LAUNCH_FAILED;
    return 0;
}

static void handle_fault(int signal_number) { siglongjmp(fault_handler, 1); }

static int run_grid(unsigned block_count) {
    if (sigsetjmp(fault_handler, 1)) return ILLEGAL_ADDRESS;
    /* In descending order, since a kernel must not depend on the order of its blocks. */
    for (block_index = block_count; block_index--;)
        if (run_block()) return LAUNCH_FAILED;
    return 0;
}

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned size_x, unsigned size_y,
                   unsigned size_z, unsigned shared_bytes, void *stream, void **parameters, void **extra) {
    if (context_depth != 1) return INVALID_CONTEXT;
    if (!grid_x || grid_y != 1 || grid_z != 1 || shared_bytes || extra) return INVALID_VALUE;
    if (!size_x || size_x > MAX_THREADS || size_x % WARP_SIZE || size_y != 1 || size_z != 1) return INVALID_VALUE;
    kernel = (void (*)(void **))function;
    kernel_parameters = parameters;
    block_size = size_x;
    last_stream = stream;
    launch_count++;
    struct sigaction previous;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handle_fault}, &previous);
    int status = run_grid(grid_x);
    sigaction(SIGSEGV, &previous, NULL);
    return status;
}

/* An allocation lies between inaccessible pages and ends within 16 bytes of one, so an access out of bounds faults. */
int cuMemAlloc_v2(char **address, size_t size) {
    size_t accessible_bytes = (size / GUARD_BYTES + 1) * GUARD_BYTES;
    char *start = mmap(NULL, accessible_bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *address = start + GUARD_BYTES + (accessible_bytes - size) / 16 * 16;
    return mprotect(start + GUARD_BYTES, accessible_bytes, PROT_READ | PROT_WRITE);
}

int cuMemFree_v2(void *address) { return 0; }
int cuMemcpy(void *destination, const void *source, size_t size) { memcpy(destination, source, size); return 0; }
int cuCtxSynchronize(void) { return 0; }

/* The image of a module is the address of its host function, in decimal. */
int cuModuleLoadData(void **module, const char *image) {
    *module = (void *)strtoull(image, NULL, 10);
    return context_depth != 1 ? INVALID_CONTEXT : *module ? 0 : INVALID_VALUE;
}

int cuModuleGetFunction(void **function, void *module, const char *name) { *function = module; return 0; }
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &scheduler; return 0; }
int cuCtxPushCurrent_v2(void *context) { context_depth++; return context == &scheduler ? 0 : INVALID_CONTEXT; }
int cuCtxPopCurrent_v2(void **context) { context_depth--; return 0; }

/* Device 0 has compute capability 8.0, and device 1 has 6.0. */
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute != 75 ? 0 : device == 0 ? 8 : 6;
    return 0;
}

int cuGetErrorString(int status, const char **message) {
    *message = status == INVALID_VALUE ? "invalid argument" : status == ILLEGAL_ADDRESS ? "illegal address" : "failure";
    return 0;
}
