"""Performance parameters. Those of tiles and unrolling change the order of a sum, and no other affects a result."""

# Elements in a tile of a pass with one stage. Also the least work that a thread claims at once.
TILE_SIZE = 1 << 14
# Elements in a tile of a pass with several stages, whose inputs and temporaries should stay in the L1 cache.
GROUP_TILE_SIZE = 1 << 12
# A tile grows up to this size for its per-row stages to fill a vector, or for its rows to reach MIN_ROW_LENGTH.
MAX_GROUP_TILE_SIZE = 1 << 15
# The shortest contiguous run of elements that is worth reading from memory.
MIN_ROW_LENGTH = 256
# Stages share a pass only while a row or image plane has at most this many elements.
MAX_PRIVATE_SIZE = 1 << 19
# The columns of a tile that is reduced over its rows, and its least number of rows.
COLUMN_BLOCK_SIZE = 1024
MIN_REDUCED_ROWS = 64
# A last axis shorter than this is transposed, so that vectors run along a longer axis.
SHORT_ROW_LENGTH = 16
SHORT_REDUCED_ROW_LENGTH = 32
# A stride between lanes up to this is part of a kernel's code, which saves registers.
MAX_COMPILED_LANE_STRIDE = 16

# Vectors in an iteration of the main loop, for a body up to each cost. Float32 sums add them before widening.
UNROLL_FACTORS = ((400, 4), (800, 2))
# A sum of at most this many exponentials in [0, 1] accumulates in float32.
MAX_FLOAT32_SUM_LENGTH = 32

# An output this large leaves the caches before anything reads it.
MIN_NONTEMPORAL_BYTES = 8 << 20
# The fewest consecutive elements that a tile writes with non-temporal stores.
MIN_NONTEMPORAL_RUN_LENGTH = 768
# Hardware prefetching stops at page boundaries.
PREFETCH_DISTANCE_BYTES = 1024
MIN_PREFETCHED_BYTES = 1 << 19

# A pass uses sqrt(work / this) threads, since they are woken one after another. Work is counted in additions.
THREAD_WAKE_COST = 250_000
MEMORY_ACCESS_COST = 2
# Iterations of about 20 ns before sleeping: of a caller that awaits the last tiles, and of a helper that awaits a pass.
CALLER_SPIN_COUNT = 4000
HELPER_SPIN_COUNT = 1500
# Up to this many cores, helpers are kept off the caller's core. MindSpore's spinning threads leave no core idle there,
# and Linux may then queue a woken helper behind its waker. 0 disables this.
MAX_CORE_COUNT_FOR_EXCLUSION = 8

# A workspace up to this size lies in the calling thread's reusable memory.
MAX_THREAD_WORKSPACE_BYTES = 1 << 20
# Outputs from this size up are pooled, since the first write to fresh pages is slow.
MIN_POOLED_BYTES = 1 << 17
# The most memory that the pool retains in blocks that nothing uses.
MAX_IDLE_POOL_BYTES = 1 << 30
MAX_IDLE_BLOCK_COUNT = 8
