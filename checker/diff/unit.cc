#include "checker/diff/unit.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "trace/trace.pb.h"

namespace racecheck::checker::diff {
namespace {

// The request of rows that are left out. They have a position unless they are redone.
constexpr uint64_t kUnpaired = UINT64_MAX;

// A flag or an arrival counter, which has no one value that the op could be said to leave.
bool OnlySynchronizes(const trace::Access& access) {
  const trace::Atomic& atomic = access.atomic;
  return access.mode == trace::Mode::kAtomic && !access.labels->digest && !atomic.returns &&
         atomic.type >= v1::I8 && atomic.type <= v1::U64;
}

bool OnlyMoves(const trace::Op& op, std::span<const Operand> operands) {
  if (op.action == trace::Action::kCollective) {
    return std::ranges::all_of(op.calls, [](const trace::Call& call) {
      return call.kind == v1::Collective::SEND || call.kind == v1::Collective::RECV;
    });
  }
  if (operands.size() % 2 != 0 || operands.empty() || op.opaque) return false;
  absl::InlinedVector<const Operand*, 8> parts[2];
  for (const Operand& operand : operands) parts[operand.writes].push_back(&operand);
  return std::ranges::equal(parts[0], parts[1], [](const Operand* from, const Operand* to) {
    if (from->bytes != to->bytes) return false;
    if (from->digest && to->digest) return from->digest == to->digest;
    return from->device != to->device;
  });
}

bool CrossesDevices(std::span<const Operand> operands) {
  const std::optional<uint32_t> first = operands.front().device;
  return first && std::ranges::any_of(operands, [&](const Operand& operand) {
           return operand.device.value_or(*first) != *first;
         });
}

bool Reads(const trace::Access& access) {
  return access.mode == trace::Mode::kRead || access.mode == trace::Mode::kReadWrite;
}

// An op's rows are those that it writes, or for a request that it only reads, those that it reads.
void MarkOwn(std::vector<Operand>& operands) {
  absl::InlinedVector<Row, 4> written;
  for (const Operand& operand : operands) {
    if (operand.writes && operand.row.first != 0) written.push_back(operand.row);
  }
  std::ranges::sort(written);
  for (Operand& operand : operands) {
    operand.shared = operand.row.first == 0 ||
                     (!std::ranges::binary_search(written, operand.row) &&
                      std::ranges::binary_search(written, operand.row.first, {}, &Row::first));
  }
}

// By meaning, and then as they were listed.
void Sort(std::vector<Operand>& operands) {
  std::ranges::sort(operands, [](const Operand& a, const Operand& b) {
    const auto order = a.meaning() <=> b.meaning();
    return order != 0 ? order < 0 : a.index < b.index;
  });
}

// Operands of one meaning pair in order, provided that both sides have as many, of the same sizes.
template <class Visit>
void Merge(std::span<const Operand> a, std::span<const Operand> b, const Visit& visit) {
  const auto is_alike = [](const Operand& x, const Operand& y) {
    return x.bytes == y.bytes && x.meaning() == y.meaning();
  };
  if (std::ranges::equal(a, b, is_alike)) {
    for (size_t i = 0; i < a.size(); ++i) visit(&a[i], &b[i]);
    return;
  }
  while (!a.empty() || !b.empty()) {
    const auto meaning =
        (b.empty() || (!a.empty() && a[0].meaning() < b[0].meaning()) ? a : b)[0].meaning();
    const auto take = [&](std::span<const Operand>& from) {
      size_t count = 0;
      while (count < from.size() && from[count].meaning() == meaning) ++count;
      return std::exchange(from, from.subspan(count)).first(count);
    };
    const std::span<const Operand> left = take(a);
    const std::span<const Operand> right = take(b);
    if (left.size() != right.size()) {
      for (const Operand& operand : left) visit(&operand, nullptr);
      for (const Operand& operand : right) visit(nullptr, &operand);
      continue;
    }
    for (size_t i = 0; i < left.size(); ++i) {
      const bool fits = left[i].bytes == right[i].bytes;
      visit(&left[i], fits ? &right[i] : nullptr);
      if (!fits) visit(nullptr, &right[i]);
    }
  }
}

}  // namespace

std::string ConfigOf(const trace::Op& op) {
  std::string config(op.config);
  for (const trace::Call& call : op.calls) {
    std::string words = v1::Collective::Kind_Name(call.kind);
    if (call.type != 0) absl::StrAppend(&words, " ", v1::DataType_Name(call.type));
    if (call.reduce != 0) absl::StrAppend(&words, " ", v1::Operator_Name(call.reduce));
    absl::StrAppend(&config, config.empty() ? "" : ", ", absl::AsciiStrToLower(words), " of ",
                    call.ranks, " ranks");
  }
  return config;
}

std::shared_ptr<Work> UnitMaker::BlankWork() {
  std::shared_ptr<Work>& work = recent_[made_++ % recent_.size()];
  if (work.use_count() != 1) work = std::make_shared<Work>();
  work->graph = 0;
  work->elements = 0;
  work->sets_up = false;
  work->accesses = 0;
  work->operands.clear();
  return work;
}

void UnitMaker::AddOperands(const ListedOp& listed, Work& work) {
  const OpInfo& op = listed.info;
  work.operands.reserve(listed.accesses.size());
  for (const trace::Access& access : listed.accesses) {
    const trace::Labels& labels = *access.labels;
    Operand operand{.digest = labels.digest,
                    .bytes = access.size,
                    .offset = access.offset,
                    .writes = access.mode != trace::Mode::kRead,
                    .approximate = access.approximate};
    for (const auto& [count, stride] : access.dimensions) {
      operand.bytes *= count;
      if (stride < 0) operand.offset += (count - 1) * stride;
    }
    if (operand.bytes == 0) continue;
    operand.index = work.accesses++;
    if (OnlySynchronizes(access)) continue;
    if (const Buffer* buffer = listed.names->BufferOf(access)) operand.device = buffer->info.device;
    if (alignment_.by_role) operand.role = site_words_.RoleOf(op.site, operand.index, labels.role);
    if (alignment_.by_request && labels.request != 0) {
      const auto& paired = alignment_.requests[side_];
      const auto found = paired.find(labels.request);
      operand.row.first = found == paired.end() ? kUnpaired : found->second;
      if (alignment_.by_position && labels.position) {
        operand.row.second = labels.position;
        if (alignment_.batched_otherwise && op.step && found != paired.end() &&
            own_.requests.at(labels.request).IsRedone(*op.step, *labels.position)) {
          operand.row = {kUnpaired, std::nullopt};
        }
      }
      if (found == paired.end()) operand.row.second = 0;
    }
    work.operands.push_back(operand);
  }
}

void UnitMaker::Split(const ListedOp& listed, const Skipped& skipped, std::vector<Unit>& units) {
  const OpInfo& op = listed.info;
  const std::shared_ptr<Work> work = BlankWork();
  work->op = op;
  work->number = own_.first_numbers[op.id.process] + listed.ordinal;
  work->site = site_words_.Of(op.site);
  if (!listed.op->calls.empty()) {
    work->config = ConfigOf(*listed.op);
  } else if (work->config != listed.op->config) {
    work->config = listed.op->config;
  }
  work->collective = listed.op->action == trace::Action::kCollective;
  work->opaque = listed.op->opaque;
  if (op.graph) work->graph = words_.Intern(op.graph->name.empty() ? "#" : op.graph->name);
  for (const trace::Call& call : listed.op->calls) work->elements += call.count;
  std::vector<Operand>& operands = work->operands;
  AddOperands(listed, *work);
  work->only_moves = OnlyMoves(*listed.op, operands);
  work->crosses = work->only_moves && (work->collective || CrossesDevices(operands));
  work->computes = !work->only_moves && std::ranges::any_of(listed.accesses, Reads);
  if (alignment_.by_request) MarkOwn(operands);
  Sort(operands);
  const auto shared = std::ranges::find(operands, true, &Operand::shared);
  work->shared = {shared, operands.end()};

  if (shared == operands.begin()) {
    work->sets_up = alignment_.by_step && !op.step && !op.layer;
    const bool rearranged = alignment_.placed_otherwise || alignment_.batched_otherwise;
    if (alignment_.batched_otherwise && op.step) return skipped(*work, SkipReason::kNoRequest);
    // With more uploads in one run, nothing says which is which. Their readers are compared.
    if (work->sets_up && rearranged &&
        own_.CountOf(work->site).set_up != other_.CountOf(work->site).set_up) {
      return skipped(*work, SkipReason::kSetUp);
    }
    units.push_back({work});
  }
  for (auto first = operands.begin(); first != shared;) {
    const Row row = first->row;
    const auto end = std::find_if(first, shared, [&](const Operand& o) { return o.row != row; });
    if (row.first != kUnpaired) {
      units.push_back({work, row, {first, end}});
    } else {
      skipped(*work, row.second ? SkipReason::kOtherRequest : SkipReason::kRedone);
    }
    first = end;
  }
}

Judgement Judge(const Unit& a, const Unit& b, const Alignment& alignment,
                const OperandVisitor& visit) {
  Judgement result{.config_differs = a.work->config != b.work->config,
                   .unhashed = a.work->opaque || b.work->opaque};
  bool writes = false;
  bool lone_output = false;
  bool unhashed_input = false;
  bool context_differs = false;
  const auto compare = [&](const Operand* left, const Operand* right) {
    const Operand& either = left != nullptr ? *left : *right;
    const bool paired = left != nullptr && right != nullptr;
    const bool hashed = paired && left->digest && right->digest;
    const bool differs = hashed && left->digest != right->digest;
    // What a whole batch shares may explain a difference in one row, but is not one.
    const bool is_context = alignment.batched_otherwise && either.shared && a.row.first != 0;
    if (visit && (!is_context || (paired && !either.writes))) visit(left, right);
    if (is_context) {
      context_differs |= differs && !either.writes;
      return;
    }
    result.shape_differs |= !paired;
    if (either.writes) {
      writes = true;
      lone_output |= !paired;
      result.unhashed |= paired && !hashed;
      result.outputs_compared |= hashed;
      result.outputs_differ |= differs;
    } else {
      unhashed_input |= !hashed;
      result.inputs_compared |= hashed;
      // It need not have read the bytes that differ.
      (either.approximate ? context_differs : result.inputs_differ) |= differs;
    }
  };
  Merge(a.own, b.own, compare);
  Merge(a.work->shared, b.work->shared, compare);
  if (!alignment.batched_otherwise) result.shape_differs |= a.work->elements != b.work->elements;
  result.inputs_differ |= context_differs && result.outputs_differ;
  // Another config may bring its own workspace.
  const bool covered = writes ? result.outputs_compared && (!lone_output || result.config_differs)
                              : result.inputs_compared && !unhashed_input && !context_differs;
  result.verified = covered && !result.unhashed && !result.values_differ();
  return result;
}

}  // namespace racecheck::checker::diff
