// What each GPU kernel takes: one struct, by value, of addresses and counts. Whatever the host can
// work out is worked out here, so that a kernel's addresses follow from its arguments and thread
// ids by plain arithmetic, and `racecheck run` can recover its footprint from the PTX. All three
// compilers read this header, so it uses no library.
#pragma once

#include <cstdint>

#include "kernels/matrix.h"

namespace racecheck::kernels::gpu {

// Shuffles span 32 lanes everywhere: a warp, or half of an AMD wave.
inline constexpr int kLanes = 32;
inline constexpr int kWarps = 8;
inline constexpr int kThreads = kLanes * kWarps;  // The most in a block.
inline constexpr int kVectorSize = 16;            // In bytes.
inline constexpr int kOctet = 8;                  // The elements that a GEMM's lane loads at once.

inline constexpr int kMostRanks = 8;
inline constexpr int kMostGdnRows = 16;
inline constexpr int kMostTaps = 8;
inline constexpr int kLargestHead = 256;
inline constexpr int kWatchdogSeconds = 10;

struct View {
  char* data;
  int64_t stride_bytes;
};

struct Weights : View {
  DType type;
};

// These take a block for each row, and for each stretch of kThreads columns.

struct Copy {
  View from, to;
  int cols;
  bool words;  // Whether a column is four bytes or one.
};

struct Zero {
  View out;
  int cols;
  bool words;
};

struct Embed {
  Weights table;
  View ids, out;
  int table_rows, cols;
};

struct Gate {
  View values, gate;
  int cols;
  bool silu;
};

struct Add {
  View sum, addend;
  int cols;
};

struct GdnGates {
  View a, b, gates;
  Weights a_log, dt_bias;
  int cols;
};

struct CombineExperts {
  View routed, weights, shared, shared_gate, out;
  int chosen, cols;
};

struct GemmReduce {
  View slices, out;
  int64_t slice_bytes;
  int split, cols;
  bool accumulate;
};

// A block for each row.
struct RmsNorm {
  View in, out;
  Weights weight;
  int cols;
  float epsilon, weight_offset;
};

// A block for each token and head.
struct Rope {
  View heads, frequencies;
  int pairs, first_position;
};

// A block for each token, query head of a group, and key/value head.
struct Attention {
  View queries, keys, values, out;
  int head_size, earlier_tokens;
};

// What both phases take of a request. `in` and `out` start at its first row.
struct GdnRows {
  View in, out;
  const float* state;
  // With `separate`, one for each row. Otherwise the first takes the last row's state.
  float* destinations[kMostGdnRows];
  int rows;
  bool separate;
};

// A thread for each channel.
struct GdnConv : GdnRows {
  Weights taps;
  int channels, tap_count;
};

// A block for each kLanes columns of the state, value head of a group, and key head.
struct GdnDelta : GdnRows {
  View gates;
  int key_size, value_size;
};

// A warp for each token.
struct Route {
  View scores, chosen, weights;
  int experts, kept;
};

// A block for each token, each of its choices, and each kExpertColumns outputs.
inline constexpr int kExpertColumns = 32;
struct ExpertGemm {
  View in, chosen, out;
  Weights experts;
  int expert_count, outputs, depth;
  bool vectors;
};

// How a block multiplies. Narrow and wide use matrix instructions, and give the same bits.
enum class Product : uint8_t { kLanes, kNarrow, kWide };
enum class Delivery : uint8_t { kStore, kAdd, kAddAtomically };

struct GemmShape {
  View in, out;
  Weights weight;
  int m, n, k;
  int tile_m, tile_n, tile_k;
  // The iterations are dealt out in runs of `run`, of which the first `long_runs` have one more.
  int run, long_runs;
  int stagger_count, stagger_shift;
  bool stagger_by_row;
  bool vectors;  // Every octet of the operands is whole and starts on a vector.
  Delivery delivery;
};

// Whole tiles and split-K: a block for each row and column of tiles, and each slice of K.
struct TiledShape : GemmShape {
  int64_t slice_bytes;  // From one slice's `out` to the next one's.
};

// Stream-K. With fewer blocks than workgroups, each block runs several.
struct StreamedShape : GemmShape {
  float* workspace;
  int32_t* flags;
  int32_t* alarm;
  int workgroups, iterations, tile_rows, tile_columns, slab;
  bool sets_flags, clears_flags;
};

template <Product kProduct>
struct TiledGemm : TiledShape {};
template <Product kProduct>
struct StreamedGemm : StreamedShape {};

// With fewer blocks than `workgroups`, each block runs several.
struct Collective {
  enum class Plan : uint8_t { kFlat, kTree, kRing };

  char* scratch[kMostRanks];
  int32_t* mailboxes[kMostRanks];
  const char* in;
  char* out;
  int32_t* alarm;
  // Rank r's slice is bytes [slices[r], slices[r + 1]) of the longer of `in` and `out`.
  int64_t slices[kMostRanks + 1];
  int64_t piece_bytes;  // How much of each slice the ring's scratch holds.
  int pieces, hops;
  int rank, ranks;
  int workgroups, width;  // A workgroup takes `width` vectors of each sweep.
  DType type;
  Plan plan;
  bool gathers, scatters, maximum, rank_order;
  bool vectors;  // Every slice and piece starts and ends on a vector.
  bool entry_barrier, full_barrier, exit_barrier;
};

// Whether a kernel's blocks wait for others, and so must be resident together with them.
template <typename Kernel>
concept Waits = requires(Kernel kernel) { kernel.alarm; };

template <typename... Kernels>
struct KernelList {
  static constexpr int kSize = sizeof...(Kernels);
};

// A kernel's number is its place here.
using AllKernels = KernelList<Copy, Zero, Embed, Gate, Add, GdnGates, CombineExperts, GemmReduce,
                              RmsNorm, Rope, Attention, GdnConv, GdnDelta, Route, ExpertGemm,
                              Collective, TiledGemm<Product::kLanes>, TiledGemm<Product::kNarrow>,
                              TiledGemm<Product::kWide>, StreamedGemm<Product::kLanes>,
                              StreamedGemm<Product::kNarrow>, StreamedGemm<Product::kWide>>;

struct Extent {
  uint32_t x = 1, y = 1, z = 1;
};

// One launch of one kernel.
struct Call {
  static constexpr int kArgumentBytes = 288;

  int kernel = 0;
  Extent grid;
  int threads = 0;
  alignas(8) char arguments[kArgumentBytes] = {};
};

}  // namespace racecheck::kernels::gpu
