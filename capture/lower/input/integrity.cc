#include "capture/lower/input/integrity.h"

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/status.h"

namespace racecheck::lower {
namespace {

constexpr char kRemedy[] = "; replay an intact copy of the folder, or run the program again";

// Damage to the header alone leaves the first checksum right, and zeroing leaves no other magic.
absl::Status CheckKind(const RawLog& log) {
  if (log.bytes.size() < log::kVersion1HeaderBytes) return absl::OkStatus();
  const auto header = log::Record{.body = log.bytes}.As<log::FileHeader>();
  if (header.magic == 0) return absl::OkStatus();
  log::Reader reader(log.bytes);
  if (reader.has_checksums() && reader.Next()) return absl::OkStatus();
  if (header.magic != log::kMagic) return InvalidInput(log.name, ": not a raw log");
  if (header.version <= log::kVersion) return absl::OkStatus();
  return InvalidInput(log.name, ": a raw log of version ", header.version,
                      ", and this racecheck reads up to ", log::kVersion, "; record it again");
}

}  // namespace

Shortfall ShortfallOf(const RawLog& log, const log::Reader& reader) {
  Shortfall found;
  const std::optional<log::FileHeader> header = log::ReadFileHeader(log.bytes);
  if (const std::optional<log::Record>& end = reader.end()) {
    found.lacks_records = end->As<log::End>().lacks_records != 0;
    found.gaps = absl::StrSplit(std::string(end->tail), '\0', absl::SkipEmpty());
    if (header != log::FileHeader{.length = reader.offset()} ||
        reader.offset() < log.bytes.size()) {
      found.gaps.push_back(absl::StrCat(log.name, " is damaged outside its records", kRemedy));
    }
  } else if (reader.has_checksums() || reader.damaged()) {
    found.lacks_records = true;
    found.gaps = {absl::StrCat(log.name, " is cut or damaged at byte ", reader.offset(), kRemedy)};
  } else if (header->lost != 0) {
    found.lacks_records = true;
    found.gaps = {log.name + " lacks calls that could not be written; run the program again"};
  }
  return found;
}

absl::StatusOr<std::vector<RawLog>> DistinctLogs(std::span<const RawLog> logs, Shortfall& missing) {
  std::vector<RawLog> distinct;
  std::set<std::pair<uint64_t, uint32_t>> seen;  // Runs and numbers.
  std::map<uint64_t, uint32_t> counts;           // By run.
  for (const RawLog& log : logs) {
    RETURN_IF_ERROR(CheckKind(log));
    if (const std::optional<log::Record> last = log::Reader(log.bytes).FindEnd()) {
      const auto end = last->As<log::End>();
      // A copy must not stand in for a log that is missing.
      if (!seen.emplace(end.run, end.number).second) continue;
      counts[end.run] = end.count;
      missing.lacks_records |= end.run_lacks_logs != 0;
    }
    distinct.push_back(log);
  }
  uint64_t expected = 0;
  for (const auto& [run, count] : counts) expected += count;
  if (expected > distinct.size()) {
    missing.lacks_records = true;
    missing.gaps.push_back(absl::StrCat("only ", distinct.size(), " of the run's ", expected,
                                        " raw logs are here", kRemedy));
  }
  return distinct;
}

}  // namespace racecheck::lower
