#include "runtime/model/layout.h"

#include <algorithm>
#include <string>
#include <utility>

#include "kernels/gemm/gemm.h"
#include "runtime/status.h"

namespace racecheck::runtime {
namespace {

using kernels::DType;
using kernels::Matrix;

// Keeps the first failure and from then on returns empty views, so that a layout reads as a list.
class Builder {
 public:
  Builder(const Model& model, Placer& placer, int64_t context)
      : model_(model), config_(model.config), placer_(placer), context_(context) {}

  absl::StatusOr<Layout> Build(std::span<const Stage> stages) {
    Layout layout;
    for (const Stage& stage : stages) {
      layout.layers.resize(stage.end);
      ranks_ = std::ssize(stage.devices);
      for (rank_ = 0; rank_ < ranks_; ++rank_) {
        for (int layer = stage.begin; layer < stage.end; ++layer) {
          MoveTo(stage.devices[rank_], layer);
          layout.layers[layer].push_back(BuildLayer(config_.mixers[layer]));
        }
        MoveTo(stage.devices[rank_], std::nullopt);
        DeviceMemory& memory = layout.devices.emplace_back(BuildActivations());
        if (&stage == &stages.front()) AddInput(memory);
        if (&stage == &stages.back() && rank_ == 0) AddHead(memory);
      }
    }
    MoveTo(std::nullopt, std::nullopt);
    layout.host_tokens = Place("host_tokens", context_, 1, {}, DType::kI32);
    layout.host_logits = Place("host_logits", 1, config_.vocabulary);
    RUNTIME_RETURN_IF_ERROR(status_);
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

  Matrix Place(const std::string& name, int64_t rows, int64_t cols,
               const Placer::Contents& contents = {}, DType type = DType::kF32,
               Where where = Where::current()) {
    if (!status_.ok() || rows * cols == 0) return {};
    return OrEmpty(
        placer_.Place({prefix_ + name, device_, rows, cols, type, layer_}, contents, where));
  }

  Matrix Activation(const std::string& name, int64_t cols, Where where = Where::current()) {
    return Place(name, kMaxStepRows, cols, {}, DType::kF32, where);
  }

  Matrix Tensor(const std::string& name, const std::vector<int64_t>& shape) {
    return status_.ok() ? OrEmpty(model_.tensor(prefix_ + name, shape)) : Matrix{};
  }

  Matrix Upload(const std::string& name, const Matrix& source, Where where = Where::current()) {
    return Place(name, source.rows, source.cols, source, source.type, where);
  }

  Matrix Weight(const std::string& name, const std::vector<int64_t>& shape,
                Where where = Where::current()) {
    return Upload(name, Tensor(name, shape), where);
  }

  int64_t MlpBegin(int64_t rank) const { return config_.mlp_size * rank / ranks_; }
  int64_t MlpWidth() const { return MlpBegin(rank_ + 1) - MlpBegin(rank_); }

  AttentionLayer BuildAttention() {
    const AttentionConfig& shape = config_.attention;
    const int64_t hidden = config_.hidden_size;
    AttentionLayer layer{
        .q_proj = Weight("self_attn.q_proj.weight",
                         {shape.query_heads * shape.projected_head_size(), hidden}),
        .k_proj = Weight("self_attn.k_proj.weight", {shape.key_value_width(), hidden}),
        .v_proj = Weight("self_attn.v_proj.weight", {shape.key_value_width(), hidden}),
        .o_proj = Weight("self_attn.o_proj.weight", {hidden, shape.query_width()}),
        .keys = Place("key_cache", context_, shape.key_value_width()),
        .values = Place("value_cache", context_, shape.key_value_width())};
    if (shape.gated) {
      layer.q_norm = Weight("self_attn.q_norm.weight", {shape.head_size});
      layer.k_norm = Weight("self_attn.k_norm.weight", {shape.head_size});
    }
    return layer;
  }

  GdnLayer BuildGdn() {
    const kernels::GdnShape& shape = config_.gdn;
    const int64_t hidden = config_.hidden_size;
    return {
        .qkv_proj = Weight("linear_attn.in_proj_qkv.weight", {shape.channels(), hidden}),
        .z_proj = Weight("linear_attn.in_proj_z.weight", {shape.value_width(), hidden}),
        .a_proj = Weight("linear_attn.in_proj_a.weight", {shape.value_heads, hidden}),
        .b_proj = Weight("linear_attn.in_proj_b.weight", {shape.value_heads, hidden}),
        .out_proj = Weight("linear_attn.out_proj.weight", {hidden, shape.value_width()}),
        .conv = Weight("linear_attn.conv1d.weight", {shape.channels(), 1, config_.conv_taps}),
        .a_log = Weight("linear_attn.A_log", {shape.value_heads}),
        .dt_bias = Weight("linear_attn.dt_bias", {shape.value_heads}),
        .norm = Weight("linear_attn.norm.weight", {shape.value_size}),
        .window = Place("conv_window", config_.conv_taps - 1, shape.channels(), Placer::Zeros{}),
        .state = Place("gdn_state", shape.value_heads * shape.key_size, shape.value_size,
                       Placer::Zeros{})};
  }

  Layer BuildLayer(Mixer mixer) {
    const int64_t hidden = config_.hidden_size;
    const auto own_rows = [&](const char* name) {
      return Upload(name,
                    Tensor(name, {config_.mlp_size, hidden}).Rows(MlpBegin(rank_), MlpWidth()));
    };
    const char* down = "mlp.down_proj.weight";
    Layer layer{
        .mixer_norm = Weight("input_layernorm.weight", {hidden}),
        .mlp_norm = Weight("post_attention_layernorm.weight", {hidden}),
        .gate_proj = own_rows("mlp.gate_proj.weight"),
        .up_proj = own_rows("mlp.up_proj.weight"),
        .down_proj = Upload(
            down, Tensor(down, {hidden, config_.mlp_size}).Cols(MlpBegin(rank_), MlpWidth()))};
    if (mixer == Mixer::kGdn) {
      layer.mixer = BuildGdn();
    } else {
      layer.mixer = BuildAttention();
    }
    return layer;
  }

  DeviceMemory BuildActivations() {
    const AttentionConfig& attention = config_.attention;
    const kernels::GdnShape& gdn = config_.gdn;
    const Matrix frequencies = Matrix::Dense(
        kernels::BufferId::kUnshared, const_cast<float*>(attention.rope_frequencies.data()),
        DType::kF32, 1, std::ssize(attention.rope_frequencies));
    // Room for any planned split, and for the widest split of the MLP's two input projections.
    const int64_t workspace =
        kernels::GemmWorkspaceSize({.splits = kernels::GemmConfig::kMaxSplits}, kMaxStepRows,
                                   std::max(kernels::kMaxPlannedSplitOutputs, MlpWidth()));
    const int64_t reduced = ranks_ > 1 ? config_.hidden_size : 0;
    return {
        .hidden = {Activation("hidden[0]", config_.hidden_size),
                   Activation("hidden[1]", config_.hidden_size)},
        .normed = Activation("normed", config_.hidden_size),
        .rope_frequencies = Upload("rope_frequencies", frequencies),
        .queries = Activation("queries", attention.query_heads * attention.projected_head_size()),
        .attended = Activation("attended", attention.query_width()),
        .qkv = Activation("gdn_qkv", gdn.channels()),
        .convolved = Activation("gdn_convolved", gdn.channels()),
        .z = Activation("gdn_z", gdn.value_width()),
        .a = Activation("gdn_a", gdn.value_heads),
        .b = Activation("gdn_b", gdn.value_heads),
        .recalled = Activation("gdn_recalled", gdn.value_width()),
        .gate = Activation("mlp_gate", MlpWidth()),
        .up = Activation("mlp_up", MlpWidth()),
        .compute_workspace = Place("compute_workspace", 1, workspace),
        .side_workspace = Place("side_workspace", 1, workspace),
        .partial = Activation("mlp_partial", reduced),
        .all_reduce_scratch = Activation("all_reduce_scratch", reduced)};
  }

  void AddInput(DeviceMemory& memory) {
    memory.tokens = {Place("tokens[0]", kMaxStepRows, 1, {}, DType::kI32),
                     Place("tokens[1]", kMaxStepRows, 1, {}, DType::kI32)};
    memory.embeddings = Weight(kEmbeddings, {config_.vocabulary, config_.hidden_size});
  }

  void AddHead(DeviceMemory& memory) {
    memory.final_norm = Weight("norm.weight", {config_.hidden_size});
    memory.head = config_.tied_head && !memory.embeddings.empty()
                      ? memory.embeddings
                      : Weight(config_.tied_head ? kEmbeddings : kHeadTensor,
                               {config_.vocabulary, config_.hidden_size});
    memory.logits = Place("logits", 1, config_.vocabulary);
  }

  static constexpr const char* kEmbeddings = "embed_tokens.weight";

  const Model& model_;
  const ModelConfig& config_;
  Placer& placer_;
  int64_t context_;
  absl::Status status_;
  // Whose buffers are being placed.
  int64_t rank_ = 0;
  int64_t ranks_ = 1;
  std::optional<int> device_;
  std::optional<int> layer_;
  std::string prefix_;
};

}  // namespace

absl::StatusOr<Layout> LayOut(const Model& model, std::span<const Stage> stages, int64_t context,
                              Placer& placer) {
  return Builder(model, placer, context).Build(stages);
}

}  // namespace racecheck::runtime
