// The forward pass, as launches on one device's streams. Nothing here blocks. When a method
// returns, all that it submitted precedes whatever is next put on the compute stream, and it holds
// no block of the allocator. A graph that captures a layer serves any later step of as many rows,
// once that step has been assigned to the same Step object.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "runtime/device/allocator.h"
#include "runtime/model/config.h"
#include "runtime/model/layout.h"
#include "runtime/model/rank.h"

namespace racecheck::runtime {

// Consecutive tokens of one request, as rows of a step.
struct Segment {
  int request = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t position = 0;
  int64_t logit_rows = 0;  // How many of its last rows need logits.
  int state = 0;           // Which of the request's GDN states it starts from.
  // Where each row leaves its state. With none, the state is updated in place.
  std::vector<int> destinations;
};

// One pass through the model.
struct Step {
  uint64_t number = 0;
  std::vector<Segment> segments;
  std::vector<Token> tokens;        // One for each row.
  std::vector<Token> logit_tokens;  // One for each row that needs logits.
  int64_t rows = 0;
  int64_t logit_rows = 0;
  int64_t first_token = 0;  // Its row in the host's tokens.
  int64_t first_logit = 0;  // Its row in the host's logits.
  bool decodes = true;      // Each request was fed one token, and not its first.

  int slot() const { return static_cast<int>(number % kSlots); }
};

class Forward {
 public:
  Forward(const ModelConfig& config, Rank& rank, const Step& step)
      : config_(config),
        fault_(rank.options->fault),
        rank_(rank),
        stream_(*rank.compute),
        memory_(*rank.memory),
        shard_(memory_.shard),
        step_(step),
        tokens_(step.tokens) {}

  void Embed();
  void RunLayer(const Layer& layer);
  // Every rank computes a slice of the logits, and rank 0 copies them all to the host.
  void RunHead(const kernels::Matrix& host_logits);

 private:
  void Mix(const AttentionLayer& layer, const kernels::Matrix& normed);
  void Mix(const GdnLayer& layer, const kernels::Matrix& normed);
  void RunExperts(const Layer& layer, const Experts& experts, Block& normed);
  // silu(gate * normed) * (up * normed).
  Block Expand(const Mlp& mlp, Block& normed);
  void ProjectDown(Product down);
  // Adds every rank's in * weight' to the residual stream. A rank with no heads passes no weight.
  void ProjectOntoHidden(const kernels::Matrix& in, const kernels::Matrix& weight, const char* name,
                         Where where = Where::current());
  void AddToHidden(const kernels::Matrix& partial, Where where = Where::current());
  // Launches that depend on where each request stands. A graph keeps `launches` after this object
  // and its blocks have gone, so it must refer to neither.
  void ForEachSegment(std::function<void(const Segment&)> launches);

  bool sharded() const { return rank_.reduce_group->ranks > 1; }
  kernels::Matrix Hidden() const { return memory_.hidden[step_.slot()].Rows(0, step_.rows); }
  Block Temporary(const char* name, int64_t rows, int64_t cols,
                  kernels::DType type = kernels::DType::kF32, Where where = Where::current());
  Block Project(const kernels::Matrix& in, const kernels::Matrix& weight, const char* name,
                Where where = Where::current());
  void Normalize(const kernels::Matrix& in, const kernels::Matrix& weight,
                 const kernels::Matrix& out, const char* name, Where where = Where::current());

  const ModelConfig& config_;
  Fault fault_;
  Rank& rank_;
  Stream& stream_;
  const DeviceMemory& memory_;
  const Shard& shard_;
  const Step& step_;
  std::span<const Token> tokens_;  // Whose rows a temporary holds.
};

}  // namespace racecheck::runtime
