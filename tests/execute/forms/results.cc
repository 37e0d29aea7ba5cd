#include "tests/execute/forms/results.h"

#include <zstd.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "absl/strings/str_format.h"
#include "tests/execute/test_device.h"

namespace racecheck::execute::forms {
namespace {

constexpr size_t kMostRecordingBytes = 1 << 28;
constexpr int kCompressionLevel = 9;

bool AreNear(const Form& form, const Format& format, uint64_t a, uint64_t b, Real error) {
  const int unused_bits = form.result == "tf32" ? 13 : 0;
  const Real x = format.Decode(a >> unused_bits);
  const Real y = format.Decode(b >> unused_bits);
  if (std::isnan(x) || std::isnan(y)) return std::isnan(x) && std::isnan(y);
  if (error == 0 || a == b) return a == b;
  // The wanted value was rounded too, and a result near the least normal one may be flushed.
  const Real step = std::max(std::ldexp(std::fabs(x), -format.fraction_bits), format.Decode(1));
  const Real flushed =
      form.Has("ftz") && (x == 0 || y == 0) ? format.Decode(format.least_normal()) : 0;
  const Real largest = format.Decode(format.largest);
  return std::fabs(std::clamp(x, -largest, largest) - std::clamp(y, -largest, largest)) <=
         error + std::min(step, error + format.Decode(1)) + flushed;
}

bool Agree(const Form& form, const Expected& wanted, const Outputs& got) {
  if (wanted.is_open || wanted.outputs == got) return true;
  const std::optional<Format> format = Format::Of(form.result);
  if (!format || wanted.outputs == kUntouched) return false;
  const Halves halves(form.result);
  for (uint32_t half = 0; half < halves.count; ++half) {
    const auto are_near = [&](uint64_t a, uint64_t b) {
      return AreNear(form, *format, halves.Get(a, half), halves.Get(b, half), wanted.error[half]);
    };
    if (!are_near(wanted.outputs.value, got.value) || !are_near(wanted.outputs.second, got.second))
      return false;
  }
  return true;
}

}  // namespace

Result<Results> Interpret(const Form& form, const std::vector<Inputs>& cases, Simd simd) {
  TestDevice device;
  const auto program = device.Decode(HeaderFor(120) + KernelOf(form), "k", simd);
  const std::span<Inputs> inputs = device.Upload(cases);
  const std::span<Outputs> outputs = device.Upload(Results(kResults, kUntouched));
  for (size_t i = 0; i < kMasks.size(); ++i) {
    const Outcome outcome = device.Run(
        program, {.grid = {kCases / kBlockThreads, 1, 1},
                  .block = {kBlockThreads, 1, 1},
                  .arguments = Arguments(inputs, outputs.subspan(i * kCases), kMasks[i])});
    if (outcome.ending != Ending::kFinished) return Error{outcome.reason};
  }
  return Results(outputs.begin(), outputs.end());
}

std::vector<Expected> Expect(const Form& form, std::span<const Inputs> cases) {
  std::vector<Expected> all;
  all.reserve(kResults);
  const bool depends_on_mask = form.Has("sync");
  for (const uint32_t mask : kMasks) {
    for (uint32_t i = 0; i < kCases; ++i) {
      const uint32_t lane = i % kWarpThreads;
      if ((mask >> lane & 1) == 0) {
        all.push_back({kUntouched});
      } else if (mask != kMasks[0] && !depends_on_mask) {
        all.push_back(all[i]);
      } else {
        all.push_back(Meaning(form, cases.subspan(i - lane, kWarpThreads), mask, lane));
      }
    }
  }
  return all;
}

std::string Disagreement(const Form& form, std::span<const Inputs> cases,
                         std::span<const Expected> wanted, const Results& got) {
  std::vector<size_t> wrong;
  for (size_t i = 0; i < kResults; ++i) {
    if (!Agree(form, wanted[i], got[i])) wrong.push_back(i);
  }
  if (wrong.empty()) return "";
  const size_t first = wrong[0];
  const Inputs& in = cases[first % kCases];
  return absl::StrFormat(
      "%s: %d cases differ. In lane %d of %#x, (%#x, %#x, %#x, %#x) gave (%#x, %#x) and not (%#x, "
      "%#x).",
      form.Name(), wrong.size(), first % kWarpThreads, kMasks[first / kCases], in[0], in[1], in[2],
      in[3], got[first].value, got[first].second, wanted[first].outputs.value,
      wanted[first].outputs.second);
}

std::string DisagreementWithInterpreter(const Form& form, const Results& got) {
  const std::vector<Inputs> cases = InputsOf(form);
  const Result<Results> interpreted = Interpret(form, cases);
  if (!interpreted.ok()) return form.Name() + ": " + interpreted.error().message;
  std::vector<Expected> wanted = Expect(form, cases);
  for (size_t i = 0; i < kResults; ++i) wanted[i].outputs = (*interpreted)[i];
  return Disagreement(form, cases, wanted, got);
}

// A line that names the device, and then a line for each key with its results after it. All of that
// is compressed.
std::string Recording::Serialize() const {
  std::string plain = device + "\n";
  for (const auto& [key, results] : by_key) {
    plain += key + "\n";
    plain.append(reinterpret_cast<const char*>(results.data()), kResults * sizeof(Outputs));
  }
  std::string bytes(ZSTD_compressBound(plain.size()), '\0');
  bytes.resize(
      ZSTD_compress(bytes.data(), bytes.size(), plain.data(), plain.size(), kCompressionLevel));
  return bytes;
}

Result<Recording> Recording::Parse(const std::string& bytes) {
  const uint64_t size = ZSTD_getFrameContentSize(bytes.data(), bytes.size());
  std::string plain(size <= kMostRecordingBytes ? size : 0, '\0');
  if (ZSTD_decompress(plain.data(), plain.size(), bytes.data(), bytes.size()) != size ||
      plain.empty()) {
    return Error{"the recording is not a whole zstd frame"};
  }
  std::istringstream stream(std::move(plain));
  Recording recording;
  std::getline(stream, recording.device);
  for (std::string key; std::getline(stream, key);) {
    Results& results = recording.by_key[key] = Results(kResults);
    if (!stream.read(reinterpret_cast<char*>(results.data()), kResults * sizeof(Outputs))) {
      return Error{"the recording ends in the results of " + key};
    }
  }
  return recording;
}

std::string KeyOf(const Form& form) {
  uint64_t digest = kMasks.back();
  for (const Inputs& inputs : InputsOf(form)) {
    for (const uint64_t input : inputs)
      digest = (digest ^ digest >> 29) * 0x9e37'79b9'7f4a'7c15 + input;
  }
  return absl::StrFormat("%s %016x", form.Name(), digest);
}

}  // namespace racecheck::execute::forms
