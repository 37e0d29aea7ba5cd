// Where everything that a run needs stands in memory. LayOut asks a Placer for each buffer. Memory
// admission passes one that only counts and upload passes one that allocates, so the two cannot
// disagree on sizes, and every tensor has been checked before the first byte is allocated.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/matrix.h"
#include "runtime/device/machine.h"
#include "runtime/model/model.h"

namespace racecheck::runtime {

// A longer prompt goes in several steps, which overlap across the pipeline's stages.
inline constexpr int64_t kMaxStepRows = 32;
// A stage receives one step's input while it computes another's.
inline constexpr int kSlots = 2;

struct AttentionLayer {
  kernels::Matrix q_proj, k_proj, v_proj, o_proj;
  kernels::Matrix q_norm, k_norm;  // If gated.
  kernels::Matrix keys, values;    // The cache: a row per position.
};

struct GdnLayer {
  kernels::Matrix qkv_proj, z_proj, a_proj, b_proj, out_proj;
  kernels::Matrix conv, a_log, dt_bias, norm;
  kernels::Matrix window, state;
};

// One rank's part of a layer: all of the mixer, and a slice of the MLP's width.
struct Layer {
  kernels::Matrix mixer_norm;
  std::variant<AttentionLayer, GdnLayer> mixer;
  kernels::Matrix mlp_norm, gate_proj, up_proj, down_proj;
};

// What the layers of one device share. Activations have kMaxStepRows rows.
struct DeviceMemory {
  std::array<kernels::Matrix, kSlots> hidden;
  kernels::Matrix normed;
  kernels::Matrix rope_frequencies, queries, attended;
  kernels::Matrix qkv, convolved, z, a, b, recalled;
  kernels::Matrix gate, up;
  kernels::Matrix compute_workspace, side_workspace;
  kernels::Matrix partial, all_reduce_scratch;  // Under tensor parallelism.
  // On the first stage.
  std::array<kernels::Matrix, kSlots> tokens;
  kernels::Matrix embeddings;
  // On rank 0 of the last stage.
  kernels::Matrix final_norm, head, logits;
};

struct Layout {
  std::vector<std::vector<Layer>> layers;  // By layer, then rank.
  std::vector<DeviceMemory> devices;
  kernels::Matrix host_tokens;  // A row per position, so none is reused while a copy reads it.
  kernels::Matrix host_logits;
};

class Placer {
 public:
  struct Undefined {};
  struct Zeros {};
  using Contents = std::variant<Undefined, Zeros, kernels::Matrix>;

  virtual ~Placer() = default;
  virtual absl::StatusOr<kernels::Matrix> Place(const BufferSpec& spec, const Contents& contents,
                                                Where where) = 0;
};

// For a sequence of up to `context` tokens. The stages' devices count up from 0.
absl::StatusOr<Layout> LayOut(const Model& model, std::span<const Stage> stages, int64_t context,
                              Placer& placer);

}  // namespace racecheck::runtime
