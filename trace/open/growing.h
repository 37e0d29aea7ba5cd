// A binary trace that is still being written. Its sources starve at the last whole field, and go on
// when there is more. Only its footer ends it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "trace/input.h"

namespace racecheck::trace {

class GrowingTrace final : public Input {
 public:
  // `path` is a regular file.
  static absl::StatusOr<std::unique_ptr<GrowingTrace>> Follow(const std::string& path);
  ~GrowingTrace() override;

  std::string name() const override { return name_; }
  // Call it only once there is a first field. It applies the amendments that have come so far.
  absl::StatusOr<std::unique_ptr<FieldSource>> Open() const override;

  // Whether there is one, or the bytes will never make one.
  bool HasFirstField() const;

  // The file ends after `file_bytes`, and the trace goes on in memory, with these bytes next.
  void Continue(uint64_t file_bytes, std::string_view bytes);
  // Frees that memory. Every source must have read it, and no new one can get past the file.
  void Forget();

 private:
  class Bytes;

  GrowingTrace(std::string name, std::unique_ptr<Bytes> bytes);
  std::unique_ptr<FieldSource> Unamended() const;

  const std::string name_;
  const std::unique_ptr<Bytes> bytes_;
};

}  // namespace racecheck::trace
