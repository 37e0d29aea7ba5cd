#include "capture/lower/annotations/labels.h"

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "capture/log/records.h"

namespace racecheck::lower {
namespace {

constexpr auto kNowhere = std::string_view::npos;

std::optional<uint32_t> NumberAfter(std::string_view text,
                                    std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    for (size_t at = text.find(word); at != kNowhere; at = text.find(word, at + 1)) {
      const size_t digits = text.find_first_not_of(" _.:#=[/-", at + word.size());
      uint32_t number = 0;
      if (digits != kNowhere &&
          std::from_chars(text.data() + digits, text.data() + text.size(), number).ec ==
              std::errc()) {
        return number;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Labels LabelsIn(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(std::string(text));
  return {NumberAfter(lower, {"step", "iteration"}),
          NumberAfter(lower, {"layers", "layer", "blk"})};
}

void NvtxRanges::Apply(const log::Record& record) {
  const auto range = record.As<log::Range>();
  const bool nests = range.what == log::Range::kPush || range.what == log::Range::kPop;
  std::vector<Open>& open = nests ? pushed_[record.header.thread] : started_;
  if (range.what == log::Range::kPop || range.what == log::Range::kEnd) {
    const auto last =
        std::find_if(open.rbegin(), open.rend(), [&](const Open& o) { return o.id == range.id; });
    if (last != open.rend()) open.erase(std::next(last).base());
    return;
  }
  const std::string text = absl::AsciiStrToLower(std::string(record.tail));
  Labels labels = LabelsIn(text);
  if (text == "step" || text == "iteration") labels.step = next_step_[record.header.thread]++;
  open.push_back({range.id, labels});
}

Labels NvtxRanges::LabelsOf(uint32_t thread) const {
  Labels labels;
  const auto apply = [&](const std::vector<Open>& ranges) {
    for (const Open& open : ranges) {
      if (open.labels.step) labels.step = open.labels.step;
      if (open.labels.layer) labels.layer = open.labels.layer;
    }
  };
  apply(started_);
  if (const auto own = pushed_.find(thread); own != pushed_.end()) apply(own->second);
  return labels;
}

}  // namespace racecheck::lower
