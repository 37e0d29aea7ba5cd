#include "capture/footprint/rules/rule.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace racecheck::footprint {
namespace {

constexpr size_t kMaxRepeats = 4;
// Far above any memory, and low enough that a trace's arithmetic cannot overflow.
constexpr int64_t kMaxExtent = int64_t{1} << 48;

absl::StatusOr<KernelPattern> TakeKernel(std::string_view& line) {
  if (line.starts_with("\u201c") || line.starts_with("\u2018") || line.starts_with('\'')) {
    return absl::InvalidArgumentError("put the kernel in straight double quotes");
  }
  const bool quoted = line.starts_with('"');
  if (quoted) line.remove_prefix(1);
  const size_t end = line.find_first_of(quoted ? "\"" : " \t");
  if (quoted && end == std::string_view::npos) {
    return absl::InvalidArgumentError("a quote is not closed");
  }
  const std::string_view regex = line.substr(0, end);
  line.remove_prefix(regex.size() + (quoted ? 1 : 0));
  return KernelPattern::Parse(regex);
}

std::optional<trace::Mode> TakeMode(RuleText& text) {
  if (text.Take("write")) return trace::Mode::kWrite;
  if (text.Take("atomic")) return trace::Mode::kAtomic;
  if (!text.Take("read")) return std::nullopt;
  RuleText ahead = text;
  if (!ahead.Take("-") || !ahead.Take("write")) return trace::Mode::kRead;
  text = ahead;
  return trace::Mode::kReadWrite;
}

absl::Status ParseInto(RuleText& text, Expression& expression) {
  absl::StatusOr<Expression> parsed = Expression::Parse(text);
  if (!parsed.ok()) return parsed.status();
  expression = *std::move(parsed);
  return absl::OkStatus();
}

absl::Status ParseExtent(RuleText& text, Rule& rule) {
  if (text.Take("anywhere")) {
    rule.form = Rule::Form::kAnywhere;
    return absl::OkStatus();
  }
  if (text.Take("up")) {
    if (!text.Take("to")) return text.Expected("`to`");
    rule.form = Rule::Form::kBound;
  }
  absl::Status status = ParseInto(text, rule.size_bytes);
  if (status.ok() && text.Take("at")) status = ParseInto(text, rule.offset_bytes.emplace());
  while (status.ok() && text.Take("repeat")) {
    if (rule.repeats.size() == kMaxRepeats) {
      return absl::InvalidArgumentError(
          absl::StrCat("a rule has at most ", kMaxRepeats, " repeats"));
    }
    Rule::Repeat& repeat = rule.repeats.emplace_back();
    status = ParseInto(text, repeat.count);
    if (!status.ok()) break;
    status = text.Take("stride") ? ParseInto(text, repeat.stride_bytes) : text.Expected("`stride`");
  }
  return status;
}

absl::Status ParseAfterKernel(RuleText& text, Rule& rule) {
  if (text.Take("complete")) {
    rule.form = Rule::Form::kComplete;
    return absl::OkStatus();
  }
  if (!text.Peek().starts_with("arg")) {
    return text.Expected("an argument such as arg0 after the kernel (quote one that has spaces)");
  }
  const absl::StatusOr<Field> pointer = Field::Parse(text);
  if (!pointer.ok()) return pointer.status();
  if (pointer->size.value_or(sizeof(uint64_t)) != sizeof(uint64_t)) {
    return absl::InvalidArgumentError(pointer->Name() + " is not the 8 bytes of a pointer");
  }
  rule.pointer = *pointer;
  if (text.Take("unused")) {
    rule.form = Rule::Form::kUnused;
    return absl::OkStatus();
  }
  const std::optional<trace::Mode> mode = TakeMode(text);
  if (!mode) return text.Expected("read, write, read-write, atomic or unused");
  rule.mode = *mode;
  return ParseExtent(text, rule);
}

// Keeps the first fault, so that a caller need test only once.
class Evaluator {
 public:
  explicit Evaluator(const Launch& launch) : launch_(launch) {}

  const absl::Status& status() const { return status_; }

  int64_t operator()(const Expression& expression, const char* what, int64_t least) {
    const absl::StatusOr<int64_t> value = expression.Evaluate(launch_);
    status_.Update(value.status());
    if (value.ok() && (*value < least || *value > kMaxExtent)) {
      status_.Update(absl::OutOfRangeError(absl::StrCat("its ", what, " is ", *value)));
    }
    return status_.ok() ? *value : 0;
  }

 private:
  const Launch& launch_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Rule> Rule::Parse(std::string_view line) {
  const absl::StatusOr<KernelPattern> kernel = TakeKernel(line);
  if (!kernel.ok()) return kernel.status();
  Rule rule{.kernel = *kernel};
  RuleText text(line);
  if (absl::Status status = ParseAfterKernel(text, rule); !status.ok()) return status;
  if (!text.Peek().empty()) return text.Expected("the end of the rule");
  return rule;
}

absl::StatusOr<uint64_t> Rule::Address(const Launch& launch) const {
  const absl::StatusOr<std::string_view> bytes = pointer.BytesIn(launch);
  if (!bytes.ok()) return bytes.status();
  uint64_t address = 0;
  if (bytes->size() != sizeof address) {
    return absl::InvalidArgumentError(
        absl::StrCat(pointer.Name(), " has ", bytes->size(), " bytes, so it is no pointer"));
  }
  std::memcpy(&address, bytes->data(), sizeof address);
  return address;
}

absl::StatusOr<std::optional<Access>> Rule::Evaluate(const Launch& launch,
                                                     const Memory& memory) const {
  const absl::StatusOr<uint64_t> address = Address(launch);
  if (!address.ok()) return address.status();
  if (*address == 0 || form == Form::kUnused) return std::nullopt;
  Access access{.mode = mode,
                .address = *address,
                .doubt = form == Form::kExact ? Doubt::kNone : Doubt::kRule,
                .argument = pointer.argument,
                .argument_offset = pointer.offset};
  if (form == Form::kAnywhere) {
    const std::optional<Allocation> allocation = memory.AllocationAt(*address);
    if (!allocation) return absl::NotFoundError(pointer.Name() + " points into no allocation");
    access.address = allocation->address;
    access.size = allocation->size;
    return access;
  }

  Evaluator value_of(launch);
  access.size = value_of(size_bytes, "size", 0);
  if (offset_bytes) access.address += value_of(*offset_bytes, "offset", -kMaxExtent);
  bool empty = access.size == 0;
  __int128 lowest = static_cast<int64_t>(access.address);
  __int128 reach = 0;
  for (const Repeat& repeat : repeats) {
    const int64_t count = value_of(repeat.count, "count", 0);
    const int64_t stride = value_of(repeat.stride_bytes, "stride", -kMaxExtent);
    empty = empty || count == 0;
    if (count <= 1 || stride == 0) continue;
    access.dimensions.push_back({static_cast<uint64_t>(count), stride});
    reach += __int128{count - 1} * std::abs(stride);
    lowest += __int128{count - 1} * std::min<int64_t>(stride, 0);
  }
  if (!value_of.status().ok()) return value_of.status();
  if (empty) return std::nullopt;
  if (lowest < 0 || reach > kMaxExtent) return absl::OutOfRangeError("it reaches outside memory");
  return access;
}

}  // namespace racecheck::footprint
