#include "runtime/model/layout.h"

#include <algorithm>
#include <string>

#include "common/status.h"
#include "kernels/collective/collective.h"
#include "runtime/device/allocator.h"

namespace racecheck::runtime {
namespace {

using kernels::DType;
using kernels::Matrix;
using Shape = std::vector<int64_t>;

constexpr int64_t kGemmFlags = 4096;

Matrix RowsOf(const Matrix& matrix, Range rows) { return matrix.Rows(rows.first, rows.count); }
Matrix ColsOf(const Matrix& matrix, Range cols) { return matrix.Cols(cols.first, cols.count); }

// Room for all the temporaries of a layer, or of the head, as if none were ever freed.
int64_t ReserveFloats(const ModelConfig& config, const Shard& shard, const RunOptions& options) {
  constexpr int64_t kMostBlocks = 32;
  const int64_t head_size = config.attention.head_size;
  const int64_t attention =
      (3 * shard.attention.heads.count + 2 * shard.attention.key_heads.count) * head_size;
  const kernels::GdnShape& gdn = shard.gdn_shape;
  const int64_t recurrent = 2 * (gdn.channels() + gdn.value_width() + gdn.gate_width());
  const int64_t experts = config.moe.experts + 1 +
                          config.moe.chosen * (2 + 2 * shard.expert.count + config.hidden_size);
  const int64_t layer =
      4 * config.hidden_size + attention + recurrent + 2 * shard.mlp.count + experts;
  const int64_t head = config.hidden_size + (options.tensor_parallel + 1) * shard.logit_width;
  return std::max(options.step_rows() * layer, options.step_logit_rows() * head) +
         kMostBlocks * Allocator::kAlignment / 4;
}

// Keeps the first failure and from then on returns empty views, so that a layout reads as a list.
class Builder {
 public:
  Builder(const Model& model, Placer& placer, const RunOptions& options)
      : model_(model), config_(model.config), placer_(placer), options_(options) {}

  absl::StatusOr<Layout> Build(std::span<const Stage> stages) {
    Layout layout;
    for (const Stage& stage : stages) {
      layout.layers.resize(stage.end);
      for (int rank = 0; rank < options_.tensor_parallel; ++rank) {
        shard_ = Shard::Of(config_, rank, options_.tensor_parallel);
        for (int layer = stage.begin; layer < stage.end; ++layer) {
          MoveTo(stage.devices[rank], layer);
          layout.layers[layer].push_back(BuildLayer(config_.mixers[layer]));
        }
        MoveTo(stage.devices[rank], std::nullopt);
        DeviceMemory& memory = layout.devices.emplace_back(BuildActivations());
        if (&stage == &stages.front()) AddInput(memory);
        if (&stage == &stages.back()) AddHead(memory);
      }
    }
    MoveTo(std::nullopt, std::nullopt);
    layout.host_tokens =
        Place("host_tokens", options_.context * options_.logit_rows(), 1, {}, DType::kI32);
    layout.host_logits = Place("host_logits", options_.logit_rows(), config_.vocabulary);
    RETURN_IF_ERROR(status_);
    return layout;
  }

 private:
  void MoveTo(std::optional<int> device, std::optional<int> layer) {
    device_ = device;
    layer_ = layer;
    prefix_ = layer ? absl::StrCat("layers.", *layer, ".") : "";
  }

  Matrix OrEmpty(const absl::StatusOr<Matrix>& matrix) {
    status_.Update(matrix.status());
    return matrix.value_or(Matrix{});
  }

  Matrix Place(const BufferSpec& spec, const Placer::Contents& contents, Where where) {
    if (!status_.ok() || spec.size_bytes() == 0) return {};
    return OrEmpty(placer_.Place(spec, contents, where));
  }

  Matrix Place(const std::string& name, int64_t rows, int64_t cols,
               const Placer::Contents& contents = {}, DType type = DType::kF32,
               Where where = Where::current()) {
    return Place({prefix_ + name, device_, rows, cols, type, layer_}, contents, where);
  }

  std::vector<Matrix> PerRequest(const std::string& name, int64_t rows, int64_t cols,
                                 const Placer::Contents& contents = {},
                                 Where where = Where::current()) {
    const std::optional<int> device = options_.fault == Fault::kCacheOnFirstDevice ? 0 : device_;
    std::vector<Matrix> placed;
    for (int request = 0; request < options_.requests; ++request) {
      const std::string own = absl::StrCat(prefix_, name, "[", request, "]");
      placed.push_back(Place({own, device, rows, cols, DType::kF32, layer_}, contents, where));
    }
    return placed;
  }

  Matrix Tensor(const std::string& name, const Shape& shape) {
    return status_.ok() ? OrEmpty(model_.tensor(prefix_ + name, shape)) : Matrix{};
  }

  Matrix Upload(const std::string& name, const Placer::Stack& pieces,
                Where where = Where::current()) {
    int64_t rows = 0;
    for (const Matrix& piece : pieces) {
      rows += piece.rows;
      if (piece.type != pieces[0].type) status_.Update(InvalidInput(prefix_, name, " mixes types"));
    }
    return Place(name, rows, pieces[0].cols, pieces, pieces[0].type, where);
  }

  Matrix Weight(const std::string& name, const Shape& shape, Where where = Where::current()) {
    return Upload(name, {Tensor(name, shape)}, where);
  }

  Matrix OwnRows(const std::string& name, const Shape& shape, Range rows,
                 Where where = Where::current()) {
    return Upload(name, {RowsOf(Tensor(name, shape), rows)}, where);
  }

  Matrix OwnCols(const std::string& name, const Shape& shape, Range cols,
                 Where where = Where::current()) {
    return Upload(name, {ColsOf(Tensor(name, shape), cols)}, where);
  }

  // Of a tensor that has a row for each channel of q, then of k, then of v.
  Matrix OwnChannels(const std::string& name, const Shape& shape, Where where = Where::current()) {
    const kernels::GdnShape& gdn = config_.gdn;
    const Matrix whole = Tensor(name, shape);
    const Range keys = shard_.gdn.key_heads.Times(gdn.key_size);
    const Range values = shard_.gdn.heads.Times(gdn.value_size);
    return Upload(name,
                  {RowsOf(whole, keys), whole.Rows(gdn.key_width() + keys.first, keys.count),
                   whole.Rows(2 * gdn.key_width() + values.first, values.count)},
                  where);
  }

  AttentionLayer BuildAttention() {
    const AttentionConfig& shape = config_.attention;
    const int64_t hidden = config_.hidden_size;
    const Range heads = shard_.attention.heads;
    const Range keys = shard_.attention.key_heads.Times(shape.head_size);
    AttentionLayer layer{
        .q_proj = OwnRows("self_attn.q_proj.weight",
                          {shape.query_heads * shape.projected_head_size(), hidden},
                          heads.Times(shape.projected_head_size())),
        .k_proj = OwnRows("self_attn.k_proj.weight", {shape.key_value_width(), hidden}, keys),
        .v_proj = OwnRows("self_attn.v_proj.weight", {shape.key_value_width(), hidden}, keys),
        .o_proj = OwnCols("self_attn.o_proj.weight", {hidden, shape.query_width()},
                          heads.Times(shape.head_size)),
        .keys = PerRequest("key_cache", options_.context, keys.count),
        .values = PerRequest("value_cache", options_.context, keys.count)};
    if (shape.gated) {
      layer.q_norm = Weight("self_attn.q_norm.weight", {shape.head_size});
      layer.k_norm = Weight("self_attn.k_norm.weight", {shape.head_size});
    }
    return layer;
  }

  GdnLayer BuildGdn() {
    const kernels::GdnShape& shape = config_.gdn;
    const int64_t hidden = config_.hidden_size;
    const Range heads = shard_.gdn.heads;
    const Range values = heads.Times(shape.value_size);
    Placer::Contents start = Placer::Zeros{};
    if (options_.fault == Fault::kStateNotCleared) start = Placer::Undefined{};
    const int states = options_.gdn_states();
    return {
        .qkv_proj = OwnChannels("linear_attn.in_proj_qkv.weight", {shape.channels(), hidden}),
        .z_proj = OwnRows("linear_attn.in_proj_z.weight", {shape.value_width(), hidden}, values),
        .a_proj = OwnRows("linear_attn.in_proj_a.weight", {shape.value_heads, hidden}, heads),
        .b_proj = OwnRows("linear_attn.in_proj_b.weight", {shape.value_heads, hidden}, heads),
        .out_proj = OwnCols("linear_attn.out_proj.weight", {hidden, shape.value_width()}, values),
        .conv = OwnChannels("linear_attn.conv1d.weight", {shape.channels(), 1, shape.taps}),
        .a_log = OwnCols("linear_attn.A_log", {shape.value_heads}, heads),
        .dt_bias = OwnCols("linear_attn.dt_bias", {shape.value_heads}, heads),
        .norm = Weight("linear_attn.norm.weight", {shape.value_size}),
        .windows = PerRequest("conv_window", states, shard_.gdn_shape.window_size(), start),
        .states = PerRequest("gdn_state", states, shard_.gdn_shape.state_size(), start)};
  }

  Mlp BuildMlp(const std::string& name) {
    const Shape in = {config_.mlp_size, config_.hidden_size};
    return {OwnRows(name + "gate_proj.weight", in, shard_.mlp),
            OwnRows(name + "up_proj.weight", in, shard_.mlp),
            OwnCols(name + "down_proj.weight", {in[1], in[0]}, shard_.mlp)};
  }

  // An export stores the experts either in two fused tensors or one by one.
  Experts BuildExperts() {
    const int64_t count = config_.moe.experts;
    const int64_t size = config_.moe.expert_size;
    const int64_t hidden = config_.hidden_size;
    const bool fused =
        !model_.has_tensor || !model_.has_tensor(prefix_ + "mlp.experts.0.gate_proj.weight");
    const Matrix gate_up =
        fused ? Tensor("mlp.experts.gate_up_proj", {count, 2 * size, hidden}) : Matrix{};
    const Matrix down = fused ? Tensor("mlp.experts.down_proj", {count, hidden, size}) : Matrix{};
    std::array<Placer::Stack, 3> pieces;
    for (int64_t e = 0; e < count; ++e) {
      const std::string name = absl::StrCat("mlp.experts.", e, ".");
      const Mlp expert =
          fused ? Mlp{gate_up.Rows(2 * e * size, size), gate_up.Rows((2 * e + 1) * size, size),
                      down.Rows(e * hidden, hidden)}
                : Mlp{Tensor(name + "gate_proj.weight", {size, hidden}),
                      Tensor(name + "up_proj.weight", {size, hidden}),
                      Tensor(name + "down_proj.weight", {hidden, size})};
      pieces[0].push_back(RowsOf(expert.gate_proj, shard_.expert));
      pieces[1].push_back(RowsOf(expert.up_proj, shard_.expert));
      pieces[2].push_back(ColsOf(expert.down_proj, shard_.expert));
    }
    return {.router = Weight("mlp.gate.weight", {count, hidden}),
            .shared_gate = Weight("mlp.shared_expert_gate.weight", {1, hidden}),
            .all = {Upload("mlp.experts.gate_proj", pieces[0]),
                    Upload("mlp.experts.up_proj", pieces[1]),
                    Upload("mlp.experts.down_proj", pieces[2])}};
  }

  Layer BuildLayer(Mixer mixer) {
    const bool mixture = config_.moe.experts > 0;
    Layer layer{.mixer_norm = Weight("input_layernorm.weight", {config_.hidden_size}),
                .mlp_norm = Weight("post_attention_layernorm.weight", {config_.hidden_size}),
                .mlp = BuildMlp(mixture ? "mlp.shared_expert." : "mlp.")};
    if (mixture) layer.experts = BuildExperts();
    if (mixer == Mixer::kGdn) {
      layer.mixer = BuildGdn();
    } else {
      layer.mixer = BuildAttention();
    }
    return layer;
  }

  GemmScratch BuildGemmScratch(const std::string& stream) {
    int64_t floats = GemmWorkspaceFloats(options_);
    // Some faults split K whatever the selector says, into tiles that overhang the output.
    if (options_.fault != Fault::kNone) {
      floats += 16 * options_.step_rows() * std::max(config_.hidden_size, shard_.mlp.count);
    }
    return {Place(stream + "_workspace", 1, floats),
            Place(stream + "_flags", 1, kGemmFlags, Placer::Zeros{}, DType::kI32)};
  }

  // The communicator is told of `floats` of scratch, of which the last `missing` are not its own.
  CollectiveMemory BuildCollective(const std::string& name, int64_t floats, int64_t missing = 0) {
    const int ranks = options_.tensor_parallel;
    if (ranks == 1) return {};
    floats = std::max<int64_t>(floats, ranks);
    Matrix scratch = Place({.name = name + "_scratch",
                            .device = device_,
                            .rows = 1,
                            .cols = floats - missing,
                            .slack_bytes = 4 * missing},
                           {}, Where::current());
    scratch.cols = floats;
    return {scratch,
            Place(name + "_mailbox", kernels::kMaxBlocks, ranks, Placer::Zeros{}, DType::kI32)};
  }

  DeviceMemory BuildActivations() {
    const std::vector<float>& frequencies = config_.attention.rope_frequencies;
    const int64_t rows = options_.step_rows();
    return {.shard = shard_,
            .hidden = {Place("hidden[0]", rows, config_.hidden_size),
                       Place("hidden[1]", rows, config_.hidden_size)},
            .reserve = Place("reserve", 1, ReserveFloats(config_, shard_, options_)),
            .rope_frequencies = Upload("rope_frequencies",
                                       {Matrix::Dense({}, const_cast<float*>(frequencies.data()),
                                                      DType::kF32, 1, std::ssize(frequencies))}),
            .scratch = BuildGemmScratch("compute"),
            .side_scratch = BuildGemmScratch("side"),
            .reduce = BuildCollective("all_reduce", rows * config_.hidden_size)};
  }

  void AddInput(DeviceMemory& memory) {
    memory.tokens = {Place("tokens[0]", options_.step_rows(), 1, {}, DType::kI32),
                     Place("tokens[1]", options_.step_rows(), 1, {}, DType::kI32)};
    memory.embeddings = Weight(kEmbeddings, {config_.vocabulary, config_.hidden_size});
  }

  void AddHead(DeviceMemory& memory) {
    memory.final_norm = Weight("norm.weight", {config_.hidden_size});
    memory.head = config_.tied_head && !memory.embeddings.empty()
                      ? RowsOf(memory.embeddings, shard_.vocabulary)
                      : OwnRows(config_.tied_head ? kEmbeddings : kHeadTensor,
                                {config_.vocabulary, config_.hidden_size}, shard_.vocabulary);
    const int64_t floats =
        options_.tensor_parallel * options_.step_logit_rows() * shard_.logit_width;
    const bool for_one_rank = options_.fault == Fault::kSmallAllGatherScratch;
    memory.gather =
        BuildCollective("all_gather", floats, for_one_rank ? floats - shard_.logit_width : 0);
  }

  static constexpr const char* kEmbeddings = "embed_tokens.weight";

  const Model& model_;
  const ModelConfig& config_;
  Placer& placer_;
  const RunOptions& options_;
  absl::Status status_;
  // Whose buffers are being placed.
  Shard shard_;
  std::optional<int> device_;
  std::optional<int> layer_;
  std::string prefix_;
};

}  // namespace

int64_t GemmWorkspaceFloats(const RunOptions& options) {
  // A partial tile for each thread, or for each compute unit that a plan for a GPU may use.
  return int64_t{std::max(options.threads, options.unit_budget)} * (68 << 10);
}

absl::StatusOr<Layout> LayOut(const Model& model, std::span<const Stage> stages,
                              const RunOptions& options, Placer& placer) {
  return Builder(model, placer, options).Build(stages);
}

}  // namespace racecheck::runtime
