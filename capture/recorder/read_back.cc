#include "capture/recorder/read_back.h"

#include <utility>

#include "trace/open/open.h"
#include "trace/read/reader.h"

namespace racecheck::capture {
namespace {

struct GapCounter : trace::Declarations {
  void OnGap(std::string_view /*reason*/) override { ++gaps; }
  int gaps = 0;
};

ReadBack Read(const trace::Input& input) {
  GapCounter counter;
  const auto opened = trace::Reader::Open(input, counter);
  if (!opened.ok()) return {.error = std::string(opened.status().message())};
  trace::Reader& reader = **opened;
  uint64_t ops = 0;
  while (reader.Next() != nullptr) ++ops;
  return {ops, counter.gaps, reader.cut(), std::string(reader.status().message())};
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const ReadBack& read) {
  return out << read.ops << " ops, " << read.gaps << " gaps, " << (read.cut ? "cut" : "whole")
             << (read.error.empty() ? "" : ": ") << read.error;
}

ReadBack ReadBytes(std::string bytes) {
  return Read(*trace::MemoryInput("bytes", std::move(bytes)));
}

ReadBack ReadFile(const std::string& path) {
  const auto inputs = trace::OpenInputs({&path, 1});
  if (!inputs.ok()) return {.error = std::string(inputs.status().message())};
  return Read(*inputs->front());
}

}  // namespace racecheck::capture
