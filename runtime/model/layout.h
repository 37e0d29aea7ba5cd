// Where everything that a run needs stands in memory. LayOut asks a Placer for each buffer. Memory
// admission passes one that only counts and upload passes one that allocates, so the two cannot
// disagree on sizes, and every tensor has been checked before the first byte is allocated.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/matrix.h"
#include "runtime/device/machine.h"
#include "runtime/model/model.h"
#include "runtime/model/shard.h"
#include "runtime/options.h"

namespace racecheck::runtime {

// A stage receives one step's input while it computes another's.
inline constexpr int kSlots = 2;

struct AttentionLayer {
  kernels::Matrix q_proj, k_proj, v_proj, o_proj;
  kernels::Matrix q_norm, k_norm;             // If gated.
  std::vector<kernels::Matrix> keys, values;  // Each request's cache: a row per position.
};

struct GdnLayer {
  kernels::Matrix qkv_proj, z_proj, a_proj, b_proj, out_proj;
  kernels::Matrix conv, a_log, dt_bias, norm;
  std::vector<kernels::Matrix> windows, states;  // Each request's: gdn_states() rows.
};

struct Mlp {
  kernels::Matrix gate_proj, up_proj, down_proj;
};

struct Experts {
  kernels::Matrix router, shared_gate;
  Mlp all;  // One expert's rows after another's.
};

// One rank's part of a layer.
struct Layer {
  kernels::Matrix mixer_norm;
  std::variant<AttentionLayer, GdnLayer> mixer;
  kernels::Matrix mlp_norm;
  Mlp mlp;  // The shared expert, if there are experts.
  std::optional<Experts> experts;
};

// One stream's.
struct GemmScratch {
  kernels::Matrix workspace, flags;
};

// One rank's part of a communicator.
struct CollectiveMemory {
  kernels::Matrix scratch, mailbox;
};

// What the layers of one device share.
struct DeviceMemory {
  Shard shard;
  std::array<kernels::Matrix, kSlots> hidden;
  kernels::Matrix reserve;  // The allocator's.
  kernels::Matrix rope_frequencies;
  GemmScratch scratch, side_scratch;
  CollectiveMemory reduce;  // Under tensor parallelism.
  // On the first stage.
  std::array<kernels::Matrix, kSlots> tokens;
  kernels::Matrix embeddings;
  // On the last stage.
  kernels::Matrix final_norm, head;
  CollectiveMemory gather;
};

struct Layout {
  std::vector<std::vector<Layer>> layers;  // By layer, then rank.
  std::vector<DeviceMemory> devices;
  kernels::Matrix
      host_tokens;  // A row for each token fed, so none is reused while a copy reads it.
  kernels::Matrix host_logits;
};

// What the selector may use on each stream.
int64_t GemmWorkspaceFloats(const RunOptions& options);

class Placer {
 public:
  struct Undefined {};
  struct Zeros {};
  using Stack = std::vector<kernels::Matrix>;  // Of one width and type, one under another.
  using Contents = std::variant<Undefined, Zeros, Stack>;

  virtual ~Placer() = default;
  virtual absl::StatusOr<kernels::Matrix> Place(const BufferSpec& spec, const Contents& contents,
                                                Where where) = 0;
};

// The stages' devices count up from 0.
absl::StatusOr<Layout> LayOut(const Model& model, std::span<const Stage> stages,
                              const RunOptions& options, Placer& placer);

}  // namespace racecheck::runtime
