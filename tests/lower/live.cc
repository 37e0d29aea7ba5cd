#include "tests/lower/live.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <utility>

#include "checker/live_check.h"
#include "trace/open/growing.h"

namespace racecheck::lower::test {
namespace {

log::Record Owning(log::Record record, std::deque<std::string>& memory) {
  std::string& bytes = memory.emplace_back(record.body).append(record.tail);
  record.tail = std::string_view(bytes).substr(record.body.size());
  record.body = std::string_view(bytes).substr(0, record.body.size());
  record.owner.reset(&bytes, [](std::string* spent) { std::ranges::fill(*spent, '\xdd'); });
  return record;
}

}  // namespace

std::optional<Outcome> CheckLive(const std::vector<std::string>& logs, const Options& options) {
  std::deque<std::string> memory;
  std::vector<std::unique_ptr<trace::GrowingTrace>> traces;
  checker::LiveCheck check({});
  Lowering lowering(options, [&](uint32_t) -> trace::Sink {
    auto* trace = traces.emplace_back(trace::GrowingTrace::Follow("/dev/null").value()).get();
    check.Add(*trace);
    return [trace](std::string_view bytes) {
      trace->Continue(0, bytes);
      return std::error_code();
    };
  });
  const auto advance = [&] {
    if (lowering.WasUpset()) check.Invalidate();
    check.Advance(std::chrono::steady_clock::time_point::max());
  };

  std::vector<std::pair<uint32_t, log::Record>> records;
  for (const std::string& bytes : logs) {
    log::Reader reader(bytes);
    const uint32_t number = lowering.AddLog();
    while (const auto record = reader.Next()) records.emplace_back(number, *record);
    if (!reader.end()) return std::nullopt;
  }
  std::ranges::stable_sort(records, {},
                           [](const auto& each) { return each.second.header.time_ns; });
  for (const auto& [number, record] : records) {
    lowering.Add(number, Owning(record, memory));
    lowering.Flush();
    advance();
  }
  if (!lowering.Finish({}).ok()) return Outcome{"refused"};
  check.ForgoHindsight();
  advance();
  return OutcomeOf(check.Conclude().value());
}

}  // namespace racecheck::lower::test
