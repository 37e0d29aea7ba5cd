#include "capture/lower/input/integrity.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "capture/log/reader.h"
#include "capture/lower/survey.h"

namespace racecheck::lower {
namespace {

constexpr char kRemedy[] = "; replay an intact copy of the folder, or run the program again";

// What one reading of a log shows.
struct Inspection {
  RawLog good;  // Up to the first bad record.
  uint64_t last_time_ns = 0;
  bool lacks_records = false;
  std::optional<log::End> end;
  std::vector<std::string> gaps;
};

// Damage to the header alone leaves the first checksum right, and zeroing leaves no other magic.
absl::Status CheckKind(const RawLog& log) {
  if (log.bytes.size() < log::kVersion1HeaderBytes) return absl::OkStatus();
  const auto header = log::Record{.body = log.bytes}.As<log::FileHeader>();
  if (header.magic == 0) return absl::OkStatus();
  log::Reader reader(log.bytes);
  if (reader.has_checksums() && reader.Next()) return absl::OkStatus();
  if (header.magic != log::kMagic) return absl::InvalidArgumentError(log.name + ": not a raw log");
  if (header.version <= log::kVersion) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(log.name, ": a raw log of version ", header.version,
                   ", and this racecheck reads up to ", log::kVersion, "; record it again"));
}

Inspection Inspect(const RawLog& log) {
  Inspection found;
  log::Reader reader(log.bytes);
  while (const std::optional<log::Record> record = reader.Next()) {
    found.last_time_ns = std::max(found.last_time_ns, record->header.time_ns);
  }
  found.good = {log.name, log.bytes.substr(0, reader.offset())};
  const std::optional<log::FileHeader> header = log::ReadFileHeader(log.bytes);

  if (const std::optional<log::Record>& end = reader.end()) {
    found.end = end->As<log::End>();
    found.lacks_records = found.end->lacks_records != 0;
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

std::string_view UpTo(std::string_view bytes, uint64_t time_ns) {
  log::Reader reader(bytes);
  size_t size = 0;
  for (auto record = reader.Next(); record && record->header.time_ns <= time_ns;
       record = reader.Next()) {
    size = reader.offset();
  }
  return bytes.substr(0, size);
}

}  // namespace

absl::StatusOr<TrustedLogs> Trust(std::span<const RawLog> logs) {
  TrustedLogs trusted;
  std::vector<Inspection> inspections;
  std::set<std::pair<uint64_t, uint32_t>> seen;  // Runs and numbers.
  std::map<uint64_t, uint32_t> counts;           // By run.
  uint64_t horizon_ns = UINT64_MAX;
  for (const RawLog& log : logs) {
    if (absl::Status status = CheckKind(log); !status.ok()) return status;
    Inspection found = Inspect(log);
    // A copy must not stand in for a log that is missing.
    if (found.end && !seen.emplace(found.end->run, found.end->number).second) continue;
    if (found.end) counts[found.end->run] = found.end->count;
    if (found.lacks_records) horizon_ns = std::min(horizon_ns, found.last_time_ns);
    if (found.end && found.end->run_lacks_logs != 0) horizon_ns = 0;
    trusted.gaps.insert(trusted.gaps.end(), found.gaps.begin(), found.gaps.end());
    inspections.push_back(std::move(found));
  }

  uint64_t expected = 0;
  for (const auto& [run, count] : counts) expected += count;
  if (expected > inspections.size()) {
    horizon_ns = 0;
    trusted.gaps.push_back(absl::StrCat("only ", inspections.size(), " of the run's ", expected,
                                        " raw logs are here", kRemedy));
  }
  trusted.lacks_records = horizon_ns != UINT64_MAX;
  Keys keys;
  for (Inspection& found : inspections) {
    if (trusted.lacks_records && Survey(found.good.bytes, keys).shares)
      found.good.bytes = UpTo(found.good.bytes, horizon_ns);
    trusted.logs.push_back(std::move(found.good));
  }
  return trusted;
}

}  // namespace racecheck::lower
