#include "runtime/model/forward.h"

#include <algorithm>

#include "kernels/attention/attention.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/gdn/gdn.h"
#include "kernels/moe/moe.h"

namespace racecheck::runtime {
namespace {

using kernels::Copy;
using kernels::Gate;
using kernels::Matrix;
using kernels::gemm::Mistake;
using kernels::gemm::Reduction;

// A segment's part of a matrix that has `per_token` rows for each token.
Matrix RowsOf(const Segment& segment, const Matrix& matrix, int64_t per_token = 1) {
  return matrix.Rows(segment.first_row * per_token, segment.rows * per_token);
}

}  // namespace

void Forward::Embed() {
  stream_.Launch(kernels::Embed{memory_.embeddings,
                                memory_.tokens[step_.slot()].Rows(0, step_.rows), Hidden()});
}

void Forward::RunLayer(const Layer& layer) {
  Block normed = Temporary("normed", step_.rows, config_.hidden_size);
  Normalize(Hidden(), layer.mixer_norm, normed, "mixer_norm");
  std::visit([&](const auto& mixer) { Mix(mixer, normed); }, layer.mixer);
  Normalize(Hidden(), layer.mlp_norm, normed, "mlp_norm");
  if (layer.experts) return RunExperts(layer, *layer.experts, normed);

  const Block expanded = Expand(layer.mlp, normed);
  if (!sharded()) return ProjectDown({expanded, layer.mlp.down_proj, Hidden(), true});
  const Block partial = Temporary("partial", step_.rows, config_.hidden_size);
  ProjectDown({expanded, layer.mlp.down_proj, partial});
  AddToHidden(partial);
}

void Forward::RunHead(const Matrix& host_logits) {
  const int64_t rows = step_.logit_rows;
  tokens_ = step_.logit_tokens;
  const Block normed = Temporary("normed", rows, config_.hidden_size);
  int64_t done = 0;
  for (const Segment& segment : step_.segments) {
    const int64_t count = segment.logit_rows;
    if (count == 0) continue;
    Normalize(RowsOf(segment, Hidden()).Rows(segment.rows - count, count), memory_.final_norm,
              normed.Rows(done, count), "final_norm");
    done += count;
  }
  const Matrix host = host_logits.Rows(step_.first_logit, rows);
  const int64_t width = shard_.logit_width;
  const int64_t own = shard_.vocabulary.count;
  const Block logits = Temporary("logits", rows, width);
  if (own > 0) rank_.Multiply({normed, memory_.head, logits.Cols(0, own)}, "lm_head");
  if (!sharded()) return stream_.Launch(Copy{logits, host}, "copy_logits");

  if (own < width) stream_.Launch(kernels::Zero{logits.Cols(own, width - own)}, "pad_logits");
  const Block gathered = Temporary("gathered_logits", rank_.gather_group->ranks * rows, width);
  stream_.NameRows(logits, {});
  stream_.NameRows(gathered, {});
  rank_.AllGather(logits, gathered);
  if (rank_.index > 0) return;
  for (int64_t first = 0; first < host.cols; first += width) {
    const int64_t count = std::min(width, host.cols - first);
    stream_.Launch(
        Copy{gathered.Rows(first / width * rows, rows).Cols(0, count), host.Cols(first, count)},
        "copy_logits");
  }
}

void Forward::Mix(const AttentionLayer& layer, const Matrix& normed) {
  const AttentionConfig& shape = config_.attention;
  const int64_t heads = shard_.attention.heads.count;
  const int64_t key_heads = shard_.attention.key_heads.count;
  if (heads == 0) return ProjectOntoHidden({}, {}, "o_proj");
  const Block projected = Project(normed, layer.q_proj, "q_proj");
  const Block new_keys = Project(normed, layer.k_proj, "k_proj");
  const Block new_values = Project(normed, layer.v_proj, "v_proj");
  const Matrix by_head = projected.Reshaped(shape.projected_head_size());
  const Matrix queries = by_head.Cols(0, shape.head_size);
  const Matrix keys = new_keys.Reshaped(shape.head_size);
  if (shape.gated) {
    Normalize(queries, layer.q_norm, queries, "q_norm");
    Normalize(keys, layer.k_norm, keys, "k_norm");
  }

  const Block attended = Temporary("attended", step_.rows * heads, shape.head_size);
  ForEachSegment([=, &layer, &stream = stream_, frequencies = memory_.rope_frequencies,
                  all_keys = Matrix(new_keys), all_values = Matrix(new_values),
                  out = Matrix(attended)](const Segment& segment) {
    const Matrix own_queries = RowsOf(segment, queries, heads);
    const int64_t position = segment.position;
    stream.Launch(kernels::Rope{own_queries, frequencies, heads, position});
    stream.Launch(
        kernels::Rope{RowsOf(segment, keys, key_heads), frequencies, key_heads, position});
    const Matrix cached_keys = layer.keys[segment.request].Rows(0, position + segment.rows);
    const Matrix cached_values = layer.values[segment.request].Rows(0, position + segment.rows);
    stream.Launch(Copy{RowsOf(segment, all_keys), cached_keys.Rows(position, segment.rows)},
                  "cache_keys");
    stream.Launch(Copy{RowsOf(segment, all_values), cached_values.Rows(position, segment.rows)},
                  "cache_values");
    stream.Launch(kernels::Attention{own_queries, cached_keys, cached_values,
                                     RowsOf(segment, out, heads), heads});
  });
  if (shape.gated) {
    const Matrix gates = by_head.Cols(shape.head_size, shape.head_size);
    stream_.Launch(Gate{attended, gates, Gate::Activation::kSigmoid});
  }
  ProjectOntoHidden(attended.Reshaped(heads * shape.head_size), layer.o_proj, "o_proj");
}

void Forward::Mix(const GdnLayer& layer, const Matrix& normed) {
  const kernels::GdnShape& shape = shard_.gdn_shape;
  if (shape.value_heads == 0) return ProjectOntoHidden({}, {}, "out_proj");
  const Block qkv = Project(normed, layer.qkv_proj, "in_proj_qkv");
  const Block z = Project(normed, layer.z_proj, "in_proj_z");
  const Block a = Project(normed, layer.a_proj, "in_proj_a");
  const Block b = Project(normed, layer.b_proj, "in_proj_b");
  const Block gates = Temporary("gdn_gates", step_.rows, shape.gate_width());
  stream_.Launch(kernels::GdnGates{a, b, layer.a_log, layer.dt_bias, gates});

  const Block convolved = Temporary("gdn_convolved", step_.rows, shape.channels());
  const Block recalled = Temporary("gdn_recalled", step_.rows, shape.value_width());
  ForEachSegment([&shape, &layer, &stream = stream_, in = Matrix(qkv), decays = Matrix(gates),
                  between = Matrix(convolved), out = Matrix(recalled)](const Segment& segment) {
    const kernels::GdnRun run{segment.first_row, segment.rows, segment.position, segment.state,
                              segment.destinations};
    for (const kernels::GdnConv& conv :
         PlanGdnConv(shape, run, in, layer.conv, layer.windows[segment.request], between)) {
      stream.Launch(conv);
    }
    for (const kernels::GdnDelta& delta :
         PlanGdnDelta(shape, run, between, decays, layer.states[segment.request], out)) {
      stream.Launch(delta);
    }
  });

  // Unlike every other norm of the model, this one's weight is not centred on zero.
  const Matrix heads = recalled.Reshaped(shape.value_size);
  stream_.Launch(kernels::RmsNorm{heads, layer.norm, heads, config_.norm_epsilon}, "gdn_norm");
  stream_.Launch(Gate{recalled, z});
  ProjectOntoHidden(recalled, layer.out_proj, "out_proj");
}

void Forward::RunExperts(const Layer& layer, const Experts& experts, Block& normed) {
  const int64_t rows = step_.rows;
  const int64_t choices = rows * config_.moe.chosen;
  const Block scores = Project(normed, experts.router, "router");
  const Block shared_gate = Project(normed, experts.shared_gate, "shared_expert_gate");
  const Block chosen = Temporary("chosen_experts", choices, 1, kernels::DType::kI32);
  const Block weights = Temporary("expert_weights", rows, config_.moe.chosen);
  stream_.Launch(kernels::Route{scores, chosen.Reshaped(config_.moe.chosen), weights});

  const Block gate = Temporary("experts_gate", choices, shard_.expert.count);
  const Block up = Temporary("experts_up", choices, shard_.expert.count);
  const Block routed = Temporary("experts_out", choices, config_.hidden_size);
  stream_.Launch(kernels::ExpertGemm{normed, experts.all.gate_proj, chosen, gate}, "experts_gate");
  stream_.Launch(kernels::ExpertGemm{normed, experts.all.up_proj, chosen, up}, "experts_up");
  stream_.Launch(Gate{up, gate});
  stream_.Launch(kernels::ExpertGemm{up, experts.all.down_proj, chosen, routed}, "experts_down");

  const Block expanded = Expand(layer.mlp, normed);
  const Block shared = Temporary("shared_expert", rows, config_.hidden_size);
  ProjectDown({expanded, layer.mlp.down_proj, shared});
  const Block partial = Temporary("partial", rows, config_.hidden_size);
  stream_.Launch(kernels::CombineExperts{routed, weights, shared, shared_gate, partial});
  AddToHidden(partial);
}

Block Forward::Expand(const Mlp& mlp, Block& normed) {
  if (fault_ == Fault::kLateBlockAllocation) rank_.Fork();
  Block expanded = Temporary("mlp_up", step_.rows, shard_.mlp.count);
  const Block activations = Temporary("mlp_gate", step_.rows, shard_.mlp.count);
  if (fault_ != Fault::kLateBlockAllocation) rank_.Fork();

  Product up{.in = normed, .weight = mlp.up_proj, .out = expanded, .on_side = true};
  Product gate{normed, mlp.gate_proj, activations};
  if (fault_ == Fault::kSharedWorkspace) {
    // It matters only if K is split.
    up.scratch = &memory_.scratch;
    gate.split = up.split = Reduction::kParallel;
  }
  rank_.Multiply(up, "up_proj");
  rank_.Multiply(gate, "gate_proj");
  if (fault_ == Fault::kEarlyBlockReuse) {
    // The compute stream is done with it, and the next block of its size gets its address.
    normed.Free();
    stream_.Launch(kernels::Zero{Temporary("next", step_.rows, config_.hidden_size)});
  }
  rank_.Join();
  stream_.Launch(Gate{expanded, activations});
  return expanded;
}

void Forward::ProjectDown(Product down) {
  if (fault_ == Fault::kSplitKAtomics) down.split = Reduction::kAtomic;
  if (fault_ == Fault::kStaleFlag || fault_ == Fault::kFlagNeverSet) {
    down.split = Reduction::kFixup;
    down.mistake = fault_ == Fault::kStaleFlag ? Mistake::kStaleFlags : Mistake::kFlagsNeverSet;
  }
  if (fault_ != Fault::kTwoStreamAtomics) return rank_.Multiply(down, "down_proj");

  if (!down.accumulate) stream_.Launch(kernels::Zero{down.out});
  rank_.Fork();
  const int64_t half = down.in.cols / 2;
  for (const Range k : {Range{0, half}, Range{half, down.in.cols - half}}) {
    rank_.Multiply({.in = down.in.Cols(k.first, k.count),
                    .weight = down.weight.Cols(k.first, k.count),
                    .out = down.out,
                    .accumulate = true,
                    .on_side = k.first > 0,
                    .split = Reduction::kAtomic},
                   "down_proj");
  }
  rank_.Join();
}

void Forward::ProjectOntoHidden(const Matrix& in, const Matrix& weight, const char* name,
                                Where where) {
  if (!sharded()) return rank_.Multiply({in, weight, Hidden(), true}, name, where);
  const Block partial = Temporary("partial", step_.rows, config_.hidden_size);
  if (weight.empty()) {
    stream_.Launch(kernels::Zero{partial}, name, where);
  } else {
    rank_.Multiply({in, weight, partial}, name, where);
  }
  AddToHidden(partial, where);
}

void Forward::AddToHidden(const Matrix& partial, Where where) {
  if (sharded()) {
    // A collective cuts its data by rank, not by token.
    stream_.NameRows(partial, {});
    rank_.AllReduce(partial, where);
    stream_.NameRows(partial, tokens_);
  }
  stream_.Launch(kernels::Add{Hidden(), partial}, "add_residual", where);
}

void Forward::ForEachSegment(std::function<void(const Segment&)> launches) {
  stream_.Varying([&step = step_, launches = std::move(launches)] {
    for (const Segment& segment : step.segments) launches(segment);
  });
}

Block Forward::Temporary(const char* name, int64_t rows, int64_t cols, kernels::DType type,
                         Where where) {
  // The layout reserves room for all of a layer's temporaries at once.
  Block block = rank_.allocator->Allocate(name, rows, cols, type, where).value();
  stream_.NameRows(block, tokens_);
  return block;
}

Block Forward::Project(const Matrix& in, const Matrix& weight, const char* name, Where where) {
  Block out = Temporary(name, in.rows, weight.rows, kernels::DType::kF32, where);
  rank_.Multiply({in, weight, out}, name, where);
  return out;
}

void Forward::Normalize(const Matrix& in, const Matrix& weight, const Matrix& out, const char* name,
                        Where where) {
  stream_.Launch(
      kernels::RmsNorm{in, weight, out, config_.norm_epsilon, config_.norm_weight_offset}, name,
      where);
}

}  // namespace racecheck::runtime
