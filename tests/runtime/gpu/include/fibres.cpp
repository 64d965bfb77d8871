// Runs a grid on one CPU thread, with a fibre for each CUDA thread of the current block.
//
// The order is the least forgiving one that CUDA allows: blocks go last to first, and a warp runs
// on until a barrier stops it before the next warp gets a turn.
#include <ucontext.h>

struct Place { unsigned x, y, z; };
enum State { RUNS, SHUFFLES, WAITS, DONE };
enum Verdict { FINE, SHUFFLE_LACKS_A_LANE, BARRIER_LACKS_A_THREAD, MISALIGNED };

static struct Fibre {
  ucontext_t context;
  State state;
  unsigned long long gives, gets;
  unsigned mask;
  int lane_bits;
  char stack[1 << 16];
} fibres[1024];
static ucontext_t scheduler;
static void (*kernel)(void **);
static void **arguments;
static bool was_misaligned;

extern "C" {
Place threadIdx, blockIdx;
}

static void pause_as(State state) {
  fibres[threadIdx.x].state = state;
  swapcontext(&fibres[threadIdx.x].context, &scheduler);
}

static void live() {
  for (;;) {
    kernel(arguments);
    pause_as(DONE);
  }
}

static Verdict run_warp(unsigned first) {
  for (Fibre *warp = fibres + first;;) {
    int shuffling = 0;
    for (unsigned lane = 0; lane < 32; lane++) {
      threadIdx.x = first + lane;
      if (warp[lane].state == RUNS) swapcontext(&scheduler, &warp[lane].context);
      shuffling += warp[lane].state == SHUFFLES && warp[lane].mask == 0xFFFFFFFF;
    }
    if (shuffling < 32) return shuffling ? SHUFFLE_LACKS_A_LANE : FINE;
    for (unsigned lane = 0; lane < 32; lane++) {
      warp[lane].gets = warp[(lane ^ warp[lane].lane_bits) % 32].gives;
      warp[lane].state = RUNS;
    }
  }
}

static Verdict run_block(unsigned threads) {
  for (;;) {
    unsigned waiting = 0, done = 0;
    for (unsigned t = 0; t < threads; t++) fibres[t].state = RUNS;
    for (unsigned first = 0; first < threads; first += 32)
      if (Verdict verdict = run_warp(first)) return verdict;
    for (unsigned t = 0; t < threads; t++) {
      waiting += fibres[t].state == WAITS;
      done += fibres[t].state == DONE;
    }
    if (done == threads) return FINE;
    if (waiting < threads) return BARRIER_LACKS_A_THREAD;
  }
}

extern "C" void __syncthreads() { pause_as(WAITS); }

extern "C" unsigned long long shuffle_xor(unsigned mask, unsigned long long bits, int lane_bits) {
  Fibre &own = fibres[threadIdx.x];
  own.mask = mask, own.gives = bits, own.lane_bits = lane_bits;
  pause_as(SHUFFLES);
  return own.gets;
}

// What -fsanitize=alignment calls. A CPU would load from such an address, but a GPU faults.
extern "C" void __ubsan_handle_type_mismatch_v1(void *, void *) { was_misaligned = true; }

// Threads that never meet need no fibres.
extern "C" int launch(void (*function)(void **), void **given, unsigned blocks_x, unsigned blocks_y,
                      unsigned threads, bool threads_meet) {
  kernel = function, arguments = given, was_misaligned = false;
  for (unsigned t = 0; threads_meet && t < threads; t++) {
    ucontext_t &context = fibres[t].context;
    getcontext(&context);
    context.uc_stack = {fibres[t].stack, 0, sizeof fibres[t].stack};
    makecontext(&context, live, 0);
  }
  for (blockIdx.y = blocks_y; blockIdx.y--;)
    for (blockIdx.x = blocks_x; blockIdx.x--;)
      if (!threads_meet)
        for (threadIdx.x = threads; threadIdx.x--;) kernel(arguments);
      else if (Verdict verdict = run_block(threads))
        return verdict;
  return was_misaligned ? MISALIGNED : FINE;
}
