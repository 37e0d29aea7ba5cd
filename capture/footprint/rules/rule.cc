#include "capture/footprint/rules/rule.h"

#include <cstring>

#include "common/status.h"

namespace racecheck::footprint {
namespace {

constexpr size_t kMaxRepeats = 4;
// Far above any memory, and low enough that a trace's arithmetic cannot overflow.
constexpr int64_t kMaxExtent = int64_t{1} << 48;

absl::StatusOr<KernelPattern> TakeKernel(std::string_view& line) {
  if (line.starts_with("\u201c") || line.starts_with("\u2018") || line.starts_with('\'')) {
    return InvalidInput("put the kernel in straight double quotes");
  }
  const bool quoted = line.starts_with('"');
  if (quoted) line.remove_prefix(1);
  const size_t end = line.find_first_of(quoted ? "\"" : " \t");
  if (quoted && end == std::string_view::npos) {
    return InvalidInput("a quote is not closed");
  }
  const std::string_view regex = line.substr(0, end);
  line.remove_prefix(regex.size() + (quoted ? 1 : 0));
  return KernelPattern::Parse(regex);
}

std::optional<Mode> TakeMode(RuleText& text) {
  if (text.Take("write")) return Mode::kWrite;
  if (text.Take("atomic")) return Mode::kAtomic;
  if (!text.Take("read")) return std::nullopt;
  RuleText ahead = text;
  if (!ahead.Take("-") || !ahead.Take("write")) return Mode::kRead;
  text = ahead;
  return Mode::kReadWrite;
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
  ASSIGN_OR_RETURN(rule.size_bytes, Expression::Parse(text));
  if (text.Take("at")) {
    ASSIGN_OR_RETURN(rule.offset_bytes, Expression::Parse(text));
  }
  while (text.Take("repeat")) {
    if (rule.repeats.size() == kMaxRepeats) {
      return InvalidInput("a rule has at most ", kMaxRepeats, " repeats");
    }
    Rule::Repeat& repeat = rule.repeats.emplace_back();
    ASSIGN_OR_RETURN(repeat.count, Expression::Parse(text));
    if (!text.Take("stride")) return text.Expected("`stride`");
    ASSIGN_OR_RETURN(repeat.stride_bytes, Expression::Parse(text));
  }
  return absl::OkStatus();
}

absl::Status ParseAfterKernel(RuleText& text, Rule& rule) {
  if (text.Take("complete")) {
    rule.form = Rule::Form::kComplete;
    return absl::OkStatus();
  }
  if (!text.Peek().starts_with("arg")) {
    return text.Expected("an argument such as arg0 after the kernel (quote one that has spaces)");
  }
  ASSIGN_OR_RETURN(rule.pointer, Field::Parse(text));
  if (rule.pointer.size.value_or(sizeof(uint64_t)) != sizeof(uint64_t)) {
    return InvalidInput(rule.pointer.Name() + " is not the 8 bytes of a pointer");
  }
  if (text.Take("unused")) {
    rule.form = Rule::Form::kUnused;
    return absl::OkStatus();
  }
  const std::optional<Mode> mode = TakeMode(text);
  if (!mode) return text.Expected("read, write, read-write, atomic or unused");
  rule.mode = *mode;
  return ParseExtent(text, rule);
}

absl::StatusOr<int64_t> ValueOf(const Expression& expression, const Launch& launch,
                                const char* what, int64_t least) {
  ASSIGN_OR_RETURN(const int64_t value, expression.Evaluate(launch));
  if (value < least || value > kMaxExtent) return InvalidInput("its ", what, " is ", value);
  return value;
}

}  // namespace

absl::StatusOr<Rule> Rule::Parse(std::string_view line) {
  Rule rule;
  ASSIGN_OR_RETURN(rule.kernel, TakeKernel(line));
  RuleText text(line);
  RETURN_IF_ERROR(ParseAfterKernel(text, rule));
  if (!text.Peek().empty()) return text.Expected("the end of the rule");
  return rule;
}

absl::StatusOr<uint64_t> Rule::Address(const Launch& launch) const {
  ASSIGN_OR_RETURN(const std::string_view bytes, pointer.BytesIn(launch));
  uint64_t address = 0;
  if (bytes.size() != sizeof address) {
    return InvalidInput(pointer.Name(), " has ", bytes.size(), " bytes, so it is no pointer");
  }
  std::memcpy(&address, bytes.data(), sizeof address);
  return address;
}

absl::StatusOr<std::optional<Access>> Rule::Evaluate(const Launch& launch,
                                                     const Memory& memory) const {
  ASSIGN_OR_RETURN(uint64_t address, Address(launch));
  if (address == 0 || form == Form::kUnused) return std::nullopt;
  Access access{.mode = mode,
                .doubt = form == Form::kExact ? Doubt::kNone : Doubt::kRule,
                .argument = pointer.argument,
                .argument_offset = pointer.offset};
  if (form == Form::kAnywhere) {
    const std::optional<Allocation> allocation = memory.AllocationAt(address);
    if (!allocation) return absl::NotFoundError(pointer.Name() + " points into no allocation");
    access.region = allocation->region();
    return access;
  }

  ASSIGN_OR_RETURN(const int64_t size, ValueOf(size_bytes, launch, "size", 0));
  if (offset_bytes) {
    ASSIGN_OR_RETURN(const int64_t offset, ValueOf(*offset_bytes, launch, "offset", -kMaxExtent));
    address += offset;
  }
  std::vector<geometry::Dimension> dimensions;
  for (const Repeat& repeat : repeats) {
    auto& [count, stride] = dimensions.emplace_back();
    ASSIGN_OR_RETURN(count, ValueOf(repeat.count, launch, "count", 0));
    ASSIGN_OR_RETURN(stride, ValueOf(repeat.stride_bytes, launch, "stride", -kMaxExtent));
  }
  const auto region = geometry::Region::Of(static_cast<int64_t>(address), size, dimensions);
  if (!region) return std::nullopt;
  if (region->start < 0 || region->end() - region->start - size > kMaxExtent) {
    return InvalidInput("it reaches outside memory");
  }
  access.region = *region;
  return access;
}

}  // namespace racecheck::footprint
