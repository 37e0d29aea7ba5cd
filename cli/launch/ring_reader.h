// Takes the records of one process out of its ring (capture/log/ring.h) while it writes them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "capture/log/reader.h"
#include "capture/log/ring.h"
#include "cli/launch/shortfalls.h"

namespace racecheck::cli {

class RingReader {
 public:
  // Null unless the file is a ring with its header. If `copy` is given, the log is kept there.
  static std::unique_ptr<RingReader> Open(const std::filesystem::path& ring,
                                          std::filesystem::path copy);

  RingReader(log::RingHeader& header, std::filesystem::path copy);
  RingReader(const RingReader&) = delete;
  RingReader& operator=(const RingReader&) = delete;
  ~RingReader();

  // Null if there is no whole record for now.
  const log::Record* Peek();
  log::Record Pop();

  // Whether its writer may soon have to wait.
  bool is_pressed() const { return Length() - fetched_ > log::kRingBytes / 2; }
  // Whether its process has made calls that no record will show.
  bool lacks_records() const;
  const absl::Status& copy_status() const { return copy_status_; }

  // Once the process has gone, and all has been read.
  LoggedProcess Describe() const;

 private:
  uint64_t Length() const;
  // Adds to `rest_`, aiming for `wanted` bytes in all. False if there are no new ones.
  bool Fetch(uint64_t wanted);
  void Copy(std::string_view bytes);

  log::RingHeader& header_;  // The rest of the file is mapped behind it.
  LoggedProcess process_;
  absl::Status copy_status_;
  std::shared_ptr<std::string> chunk_;  // Records keep it alive.
  std::string_view rest_;               // Its end, which lies at `offset_` in the log.
  uint64_t offset_ = sizeof(log::FileHeader);
  uint64_t fetched_ = offset_;
  std::optional<log::Record> next_;
};

}  // namespace racecheck::cli
