// What is compared. A unit is one op's work for one token of one request, or the whole op where it
// names no request. Its operands are sorted by meaning, so two units compare in one merge.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "checker/diff/survey.h"

namespace racecheck::checker::diff {

using Row = std::pair<uint64_t, std::optional<uint64_t>>;  // A request, or 0, and a position.

struct Operand {
  auto meaning() const { return std::tie(shared, row, writes, role); }

  Row row;
  std::optional<uint64_t> digest;
  uint64_t bytes = 0;
  uint64_t offset = 0;             // Of its lowest byte.
  std::optional<uint32_t> device;  // Its buffer's.
  Word role = 0;
  uint32_t index = 0;  // Among the op's accesses that are not empty.
  bool shared = true;  // It is no unit's own: a weight, a workspace, a cache.
  bool writes = false;
  bool approximate = false;
};

struct Work {
  OpInfo op;
  uint64_t number = 0;
  Word site = 0;
  Word graph = 0;
  std::string config;     // With what it says of its collective calls.
  uint64_t elements = 0;  // Of those calls.
  bool collective = false;
  bool opaque = false;
  bool only_moves = false;  // It is a copy, a send or a receive.
  bool crosses = false;     // It is one of those, from one device to another.
  bool computes = false;    // It reads, and is none of those.
  bool sets_up = false;     // It belongs to no step, in runs that have steps.
  uint32_t accesses = 0;    // That are not empty.
  std::vector<Operand> operands;
  std::span<const Operand> shared;
};

struct Unit {
  // The queue that orders it among others of its site, if any does.
  std::optional<QueueId> queue() const { return work->graph == 0 ? work->op.queue : std::nullopt; }

  std::shared_ptr<const Work> work;
  Row row;
  std::span<const Operand> own;
};

// Why an op, or a row of one, is not compared.
enum class SkipReason : uint8_t { kOtherRequest, kNoRequest, kRedone, kSetUp, kHandOver, kCount };

// Splits the ops of one run (`side` is 0 or 1) into the units that can have counterparts.
class UnitMaker {
 public:
  using Skipped = std::function<void(const Work&, SkipReason)>;

  UnitMaker(int side, const Survey& own, const Survey& other, const Alignment& alignment,
            Words& words)
      : side_(side),
        own_(own),
        other_(other),
        alignment_(alignment),
        words_(words),
        site_words_(own.catalog, words) {}

  void Split(const ListedOp& listed, const Skipped& skipped, std::vector<Unit>& units);

 private:
  std::shared_ptr<Work> BlankWork();
  void AddOperands(const ListedOp& listed, Work& work);

  int side_;
  const Survey& own_;
  const Survey& other_;
  const Alignment& alignment_;
  Words& words_;
  SiteWords site_words_;
  // Most work is paired and dropped at once, so the last few are used again.
  std::array<std::shared_ptr<Work>, 4> recent_;
  size_t made_ = 0;
};

// The op's config, and what it says of its collective calls.
std::string ConfigOf(const trace::Op& op);

struct Judgement {
  bool values_differ() const { return inputs_differ || outputs_differ; }
  // Unless its results are known to be equal, another config or shape is a difference.
  bool work_differs() const { return (config_differs || shape_differs) && !verified; }
  bool identical() const { return !values_differ() && !config_differs && !shape_differs; }

  bool inputs_differ = false;
  bool outputs_differ = false;
  bool config_differs = false;
  bool shape_differs = false;
  bool inputs_compared = false;
  bool outputs_compared = false;
  bool unhashed = false;  // It may write bytes that have no digest.
  bool verified = false;  // All its results were compared, and are equal.
};

// `visit` hears of each operand, with its counterpart or null.
using OperandVisitor = std::function<void(const Operand* a, const Operand* b)>;
Judgement Judge(const Unit& a, const Unit& b, const Alignment& alignment,
                const OperandVisitor& visit = nullptr);

}  // namespace racecheck::checker::diff
