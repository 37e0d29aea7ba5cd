#include "runtime/model/forward.h"

#include "kernels/attention/attention.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/gdn/gdn.h"

namespace racecheck::runtime {

using kernels::Gate;
using kernels::Gemm;
using kernels::GemmConfig;
using kernels::Matrix;

void Forward::Embed() {
  rank_.compute->Launch(
      kernels::Embed{memory_.embeddings, Rows(memory_.tokens[step_.slot]), Hidden()});
}

void Forward::RunLayer(const Layer& layer) {
  Normalize(Hidden(), layer.mixer_norm, Rows(memory_.normed), "mixer_norm");
  std::visit([this](const auto& mixer) { Mix(mixer); }, layer.mixer);
  Normalize(Hidden(), layer.mlp_norm, Rows(memory_.normed), "mlp_norm");
  RunMlp(layer);
}

void Forward::RunHead() {
  const Matrix normed = memory_.normed.Rows(0, 1);
  Normalize(Hidden().Rows(step_.rows - 1, 1), memory_.final_norm, normed, "final_norm");
  rank_.compute->Launch(Project(normed, memory_.head, memory_.logits), "lm_head");
}

void Forward::Mix(const AttentionLayer& layer) {
  const AttentionConfig& shape = config_.attention;
  Stream& stream = *rank_.compute;
  const Matrix normed = Rows(memory_.normed);
  const Matrix new_keys = layer.keys.Rows(step_.first_position, step_.rows);
  const Matrix new_values = layer.values.Rows(step_.first_position, step_.rows);
  stream.Launch(Project(normed, layer.q_proj, Rows(memory_.queries)), "q_proj");
  stream.Launch(Project(normed, layer.k_proj, new_keys), "k_proj");
  stream.Launch(Project(normed, layer.v_proj, new_values), "v_proj");

  const Matrix heads = Rows(memory_.queries).Reshaped(shape.projected_head_size());
  const Matrix queries = heads.Cols(0, shape.head_size);
  const Matrix keys = new_keys.Reshaped(shape.head_size);
  if (shape.gated) {
    Normalize(queries, layer.q_norm, queries, "q_norm");
    Normalize(keys, layer.k_norm, keys, "k_norm");
  }
  const Matrix& frequencies = memory_.rope_frequencies;
  stream.Launch(kernels::Rope{queries, frequencies, shape.query_heads, step_.first_position});
  stream.Launch(kernels::Rope{keys, frequencies, shape.key_value_heads, step_.first_position});

  const int64_t cached = step_.first_position + step_.rows;
  const Matrix attended = Rows(memory_.attended).Reshaped(shape.head_size);
  stream.Launch(kernels::Attention{queries, layer.keys.Rows(0, cached),
                                   layer.values.Rows(0, cached), attended, shape.query_heads});
  if (shape.gated) {
    const Matrix gates = heads.Cols(shape.head_size, shape.head_size);
    stream.Launch(Gate{attended, gates, Gate::Activation::kSigmoid});
  }
  stream.Launch(ProjectOntoHidden(Rows(memory_.attended), layer.o_proj), "o_proj");
}

void Forward::Mix(const GdnLayer& layer) {
  Stream& stream = *rank_.compute;
  const Matrix normed = Rows(memory_.normed);
  stream.Launch(Project(normed, layer.qkv_proj, Rows(memory_.qkv)), "in_proj_qkv");
  stream.Launch(Project(normed, layer.z_proj, Rows(memory_.z)), "in_proj_z");
  stream.Launch(Project(normed, layer.a_proj, Rows(memory_.a)), "in_proj_a");
  stream.Launch(Project(normed, layer.b_proj, Rows(memory_.b)), "in_proj_b");

  const Matrix convolved = Rows(memory_.convolved);
  const Matrix recalled = Rows(memory_.recalled);
  stream.Launch(kernels::GdnConv{Rows(memory_.qkv), layer.conv, layer.window, convolved});
  stream.Launch(kernels::GdnDelta{config_.gdn, convolved, Rows(memory_.a), Rows(memory_.b),
                                  layer.a_log, layer.dt_bias, layer.state, recalled});

  // Unlike every other norm of the model, this one's weight is not centred on zero.
  const Matrix heads = recalled.Reshaped(config_.gdn.value_size);
  stream.Launch(kernels::RmsNorm{heads, layer.norm, heads, config_.norm_epsilon}, "gdn_norm");
  stream.Launch(Gate{recalled, Rows(memory_.z)});
  stream.Launch(ProjectOntoHidden(recalled, layer.out_proj), "out_proj");
}

void Forward::RunMlp(const Layer& layer) {
  Gemm gate = Project(Rows(memory_.normed), layer.gate_proj, Rows(memory_.gate));
  Gemm up = Project(Rows(memory_.normed), layer.up_proj, Rows(memory_.up));
  if (fault_ == Fault::kSharedWorkspace) {
    // `up` keeps the compute stream's workspace, which matters only if K is split.
    gate.config.splits = up.config.splits = GemmConfig::kMaxSplits;
  } else {
    up.workspace = memory_.side_workspace;
  }
  rank_.compute->Record(*rank_.forked);
  rank_.side->Wait(*rank_.forked);
  rank_.side->Launch(up, "up_proj");
  rank_.side->Record(*rank_.joined);
  rank_.compute->Launch(gate, "gate_proj");
  rank_.compute->Wait(*rank_.joined);
  rank_.compute->Launch(Gate{up.out, gate.out});
  ProjectDown(layer);
}

void Forward::ProjectDown(const Layer& layer) {
  Stream& stream = *rank_.compute;
  const bool sharded = rank_.group->scratch.size() > 1;
  const Matrix partial = Rows(memory_.partial);
  Gemm down = sharded ? Project(Rows(memory_.up), layer.down_proj, partial)
                      : ProjectOntoHidden(Rows(memory_.up), layer.down_proj);
  if (fault_ == Fault::kSplitKAtomics) {
    down.config = {GemmConfig::kMaxSplits, GemmConfig::Reduction::kAtomic};
    if (sharded) stream.Launch(kernels::Zero{partial});
  }
  stream.Launch(down, "down_proj");
  if (!sharded) return;
  stream.Launch(kernels::FlatAllReduce{.group = rank_.group,
                                       .rank = rank_.index,
                                       .call = rank_.all_reduce_calls++,
                                       .in = partial,
                                       .out = partial,
                                       .exit_barrier = fault_ != Fault::kMissingExitBarrier});
  stream.Launch(kernels::Add{Hidden(), partial}, "add_residual");
}

Gemm Forward::Project(const Matrix& in, const Matrix& weight, const Matrix& out) const {
  return {.in = in,
          .weight = weight,
          .out = out,
          .config = kernels::PlanGemm(weight.rows, weight.cols),
          .workspace = memory_.compute_workspace};
}

Gemm Forward::ProjectOntoHidden(const Matrix& in, const Matrix& weight) const {
  Gemm gemm = Project(in, weight, Hidden());
  gemm.accumulate = true;
  return gemm;
}

void Forward::Normalize(const Matrix& in, const Matrix& weight, const Matrix& out, const char* name,
                        Where where) {
  rank_.compute->Launch(
      kernels::RmsNorm{in, weight, out, config_.norm_epsilon, config_.norm_weight_offset}, name,
      where);
}

}  // namespace racecheck::runtime
