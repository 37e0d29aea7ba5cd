#include "python/adapter/native/paged_attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <limits>
#include <span>

namespace racecheck::pytorch {
namespace {

// `narrow` and `select` would take a negative index from the end.
at::Tensor Rows(const at::Tensor& tensor, std::int64_t first, std::int64_t count) {
  TORCH_CHECK(first >= 0 && count >= 0 && first + count <= tensor.size(0), "index ",
              first < 0 ? first : first + count - 1, " is out of bounds for size ", tensor.size(0));
  return tensor.narrow(0, first, count);
}

at::Tensor Row(const at::Tensor& tensor, std::int64_t index) { return Rows(tensor, index, 1)[0]; }

struct AttentionOptions {
  explicit AttentionOptions(const Arguments& arguments)
      : scale(arguments["softmax_scale"].toDouble()),
        softcap(arguments["softcap"].toDouble()),
        left(arguments["window_size_left"].toInt()),
        right(arguments["is_causal"].toBool() ? 0 : arguments["window_size_right"].toInt()) {}

  double scale;
  double softcap;
  // How far a query sees from its own position. Negative: without end.
  std::int64_t left;
  std::int64_t right;
  at::Tensor sinks;  // A logit for each head that has no value, if it is defined.
};

// One request. All are [tokens, heads, width], but `log_sums` is [heads, tokens].
struct Request {
  at::Tensor queries;
  std::vector<at::Tensor> keys;  // In pieces, which end at the position of the last query.
  std::vector<at::Tensor> values;
  at::Tensor results;
  at::Tensor log_sums;
};

void Attend(const Request& request, const AttentionOptions& options) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (request.keys.empty()) {
    request.results.zero_();
    request.log_sums.fill_(kInfinity);
    return;
  }
  const std::int64_t heads = request.queries.size(1);
  const auto by_head = [&](at::TensorList pieces) {
    const at::Tensor whole = at::cat(pieces).to(at::kFloat).transpose(0, 1);
    return whole.repeat_interleave(heads / whole.size(0), 0);
  };
  at::Tensor scores = by_head(request.queries).matmul(by_head(request.keys).mT());
  scores.mul_(options.scale);
  if (options.softcap > 0) scores.div_(options.softcap).tanh_().mul_(options.softcap);
  const std::int64_t keys = scores.size(2);
  const at::Tensor ahead =
      at::arange(keys).sub(at::arange(keys - scores.size(1), keys).unsqueeze(1));
  if (options.left >= 0) scores.masked_fill_(ahead.lt(-options.left), -kInfinity);
  if (options.right >= 0) scores.masked_fill_(ahead.gt(options.right), -kInfinity);
  at::Tensor log_sums = scores.logsumexp(2);
  if (options.sinks.defined()) {
    log_sums = log_sums.logaddexp(options.sinks.to(at::kFloat).unsqueeze(1));
  }
  log_sums.masked_fill_(log_sums.isneginf(), kInfinity);  // A query that sees no key gets zeros.
  const at::Tensor weights = scores.sub_(log_sums.unsqueeze(2)).exp_();
  request.results.copy_(weights.matmul(by_head(request.values)).transpose(0, 1));
  request.log_sums.copy_(log_sums);
}

// The tokens from `first` up to `end` of the request that has this row of the page table.
void ReadPages(const Arguments& arguments, const at::Tensor& row, std::int64_t first,
               std::int64_t end, Plan& plan, Request& request) {
  const at::Tensor keys = arguments.TensorNamed("k");
  const at::Tensor values = arguments.TensorNamed("v");
  const std::int64_t page_tokens = keys.size(1);
  const std::int64_t first_page = first / page_tokens;
  const std::int64_t pages = (end + page_tokens - 1) / page_tokens - first_page;
  for (const std::int64_t page : plan.ReadIntegers(Rows(row, first_page, pages))) {
    const std::int64_t offset = first % page_tokens;
    const std::int64_t count = std::min(page_tokens - offset, end - first);
    request.keys.push_back(plan.Read(Rows(Row(keys, page), offset, count)));
    request.values.push_back(plan.Read(Rows(Row(values, page), offset, count)));
    first += count;
  }
}

void RefuseOtherAttention(const Arguments& arguments) {
  // Only 8-bit attention reads the scales.
  arguments.RefuseTensorsBut({"q", "k", "v", "out", "cu_seqlens_q", "cu_seqlens_k", "seqused_k",
                              "page_table", "scheduler_metadata", "s_aux", "q_descale", "k_descale",
                              "v_descale"});
  TORCH_CHECK(arguments.Has("cu_seqlens_q"), "attention without `cu_seqlens_q` is not computed");
  const bool is_paged = arguments.Has("page_table") && arguments.Has("seqused_k");
  const bool is_packed = arguments.Has("cu_seqlens_k") && !arguments.Has("seqused_k");
  TORCH_CHECK(is_paged || is_packed, "attention with this layout of keys is not computed");
  TORCH_CHECK(arguments.TensorNamed("k").element_size() == 2, "8-bit attention is not computed");
}

}  // namespace

void PlanAttention(const Arguments& arguments, Plan& plan) {
  RefuseOtherAttention(arguments);
  AttentionOptions options(arguments);
  if (arguments.Has("s_aux")) options.sinks = plan.Read(arguments.TensorNamed("s_aux"));
  // The kernels count their tiles in it.
  if (arguments.Has("scheduler_metadata")) plan.Update(arguments.TensorNamed("scheduler_metadata"));
  // The results, their log-sums, and the partial sums of both.
  const std::vector<at::Tensor> outputs = arguments.outputs.at(0).toTensorVector();
  for (const at::Tensor& output : std::span(outputs).subspan(1)) {
    if (output.defined()) plan.Write(output);
  }
  const bool is_paged = arguments.Has("page_table");
  const std::vector<std::int64_t> starts = plan.ReadIntegers(arguments.TensorNamed("cu_seqlens_q"));
  const std::vector<std::int64_t> ends =
      plan.ReadIntegers(arguments.TensorNamed(is_paged ? "seqused_k" : "cu_seqlens_k"));
  for (std::int64_t i = 0; i + 1 < std::ssize(starts); ++i) {
    const std::int64_t count = starts[i + 1] - starts[i];
    if (count <= 0) continue;  // A graph's padding.
    Request request = {.queries = plan.Read(Rows(arguments.TensorNamed("q"), starts[i], count)),
                       .results = plan.Write(Rows(outputs.at(0), starts[i], count)),
                       .log_sums = Rows(outputs.at(1).t(), starts[i], count).t()};
    const std::int64_t end = is_paged ? ends.at(i) : ends.at(i + 1);
    std::int64_t first = is_paged ? 0 : ends[i];
    // An engine reuses the pages that have left the window.
    if (options.left >= 0) first = std::max(first, end - count - options.left);
    if (first < end && is_paged) {
      ReadPages(arguments, Row(arguments.TensorNamed("page_table"), i), first, end, plan, request);
    } else if (first < end) {
      request.keys = {plan.Read(Rows(arguments.TensorNamed("k"), first, end - first))};
      request.values = {plan.Read(Rows(arguments.TensorNamed("v"), first, end - first))};
    }
    plan.Then([request, options] { Attend(request, options); });
  }
}

// Only the attention's own kernels understand the schedule, and its substitute needs none.
void PlanAttentionSchedule(const Arguments& arguments, Plan& plan) {
  for (const c10::IValue& input : arguments.inputs) {
    if (input.isTensor()) plan.Read(input.toTensor());
  }
  plan.Then([schedule = plan.Write(arguments.outputs.at(0).toTensor())] { schedule.zero_(); });
}

void PlanCacheAppend(const Arguments& arguments, Plan& plan) {
  // Only a quantized cache needs the scales.
  arguments.RefuseTensorsBut(
      {"key", "value", "key_cache", "value_cache", "slot_mapping", "k_scale", "v_scale"});
  const std::vector<std::int64_t> slots = plan.ReadIntegers(arguments.TensorNamed("slot_mapping"));
  for (const auto& [from, to] : {std::pair("key", "key_cache"), {"value", "value_cache"}}) {
    const at::Tensor tokens = arguments.TensorNamed(from);
    const at::Tensor cache = arguments.TensorNamed(to);
    TORCH_CHECK(cache.dtype() == tokens.dtype(), "a quantized cache is not computed");
    const std::int64_t page_tokens = cache.size(1);
    for (std::int64_t i = 0; i < std::ssize(slots);) {
      const std::int64_t first = i++;
      if (slots[first] < 0) continue;  // A graph's padding.
      while (i < std::ssize(slots) && slots[i] == slots[i - 1] + 1 && slots[i] % page_tokens != 0) {
        ++i;
      }
      const at::Tensor page = Row(cache, slots[first] / page_tokens);
      const at::Tensor source = plan.Read(Rows(tokens, first, i - first));
      const at::Tensor target = plan.Write(Rows(page, slots[first] % page_tokens, i - first));
      plan.Then([source, target] { target.copy_(source); });
    }
  }
}

}  // namespace racecheck::pytorch
