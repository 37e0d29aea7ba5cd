#include "capture/image/module.h"

#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <limits>
#include <tuple>

#include "capture/image/bytes.h"
#include "capture/image/containers.h"
#include "capture/image/image.h"
#include "capture/image/symbols.h"

namespace racecheck::image {
namespace {

using Format = Entry::Format;
using Compression = Entry::Compression;

// The most that a byte can grow to. Testing it first keeps a false size from taking memory.
constexpr uint64_t kLz4Growth = 255;
constexpr uint64_t kZstdGrowth = 32768;

Result<std::string> Decompress(const Entry& entry) {
  if (entry.compression == Compression::kZlib) {
    return Error{"the device code is compressed with zlib; only zstd and LZ4 can be read"};
  }
  const bool zstd = entry.compression == Compression::kZstd;
  const Error corrupt{zstd ? "the device code's zstd data is corrupt"
                           : "the device code's LZ4 data is corrupt"};
  const std::string_view in = entry.stored;
  constexpr uint64_t kMaxInt = std::numeric_limits<int>::max();
  if (entry.size > in.size() * (zstd ? kZstdGrowth : kLz4Growth)) return corrupt;
  if (!zstd && std::max(entry.size, in.size()) > kMaxInt) return corrupt;

  std::string out(entry.size, '\0');
  const uint64_t written =
      zstd ? ZSTD_decompress(out.data(), out.size(), in.data(), in.size())
           : LZ4_decompress_safe(in.data(), out.data(), static_cast<int>(in.size()),
                                 static_cast<int>(out.size()));
  if (written != out.size()) return corrupt;
  return out;
}

// Higher is better: the newest that the device can run, and then the oldest that it cannot.
std::tuple<bool, int64_t, bool> Fitness(const Entry& entry, uint32_t architecture) {
  const bool runs = architecture == kAnyArchitecture || entry.architecture <= architecture;
  const bool own = architecture == kAnyArchitecture || entry.architecture == architecture;
  const int64_t age = entry.architecture;
  return {runs, runs ? age : -age, entry.specific == own};
}

// The entry of each unit that `rank` puts highest, among those that are `wanted`.
template <typename Filter, typename Rank>
std::vector<Entry> BestOfEachUnit(const std::vector<Entry>& entries, Filter wanted, Rank rank) {
  std::vector<Entry> best;
  for (const Entry& entry : entries) {
    if (!wanted(entry)) continue;
    if (best.empty() || best.back().unit != entry.unit) {
      best.push_back(entry);
    } else if (rank(entry) > rank(best.back())) {
      best.back() = entry;
    }
  }
  return best;
}

// Of the contents of a compressed bundle.
Result<Module> OpenBundle(std::string_view bytes) {
  if (KindOf(bytes) != Kind::kOffloadBundle)
    return Error{"the compressed data is no offload bundle"};
  return Module::Open(std::span(&bytes, 1));
}

Result<Symbols> BundleSymbols(std::string_view bytes) {
  const Result<Module> bundle = OpenBundle(bytes);
  return bundle.ok() ? bundle->ReadSymbols() : bundle.error();
}

Result<Symbols> SymbolsIn(Format format, std::string_view bytes) {
  switch (format) {
    case Format::kPtx:
      return PtxSymbols(bytes);
    case Format::kCubin:
      return CubinSymbols(bytes);
    case Format::kCodeObject:
      return CodeObjectSymbols(bytes);
    case Format::kCompressedBundle:
      return BundleSymbols(bytes);
    case Format::kOther:
      break;
  }
  return Symbols();
}

Result<Symbols> SymbolsOf(const Entry& entry) {
  if (entry.compression == Compression::kNone) return SymbolsIn(entry.format, entry.stored);
  const Result<std::string> contents = Contents(entry);
  return contents.ok() ? SymbolsIn(entry.format, *contents) : contents.error();
}

CubinTexts TextsOf(const Entry& cubin) {
  if (cubin.compression == Compression::kNone) return FindCubinTexts(cubin.stored);
  const Result<std::string> contents = Contents(cubin);
  return contents.ok() ? FindCubinTexts(*contents) : CubinTexts();
}

}  // namespace

Result<std::string> Contents(const Entry& entry, uint64_t max_bytes) {
  if (entry.size > max_bytes) {
    return Error{"the device code has " + std::to_string(entry.size) +
                 " bytes, above the limit of " + std::to_string(max_bytes)};
  }
  Result<std::string> contents =
      entry.compression == Compression::kNone ? std::string(entry.stored) : Decompress(entry);
  if (contents.ok() && entry.in_cubin) return CubinText(*contents, *entry.in_cubin);
  if (contents.ok() && entry.format == Format::kPtx) contents->resize(UpToZero(*contents).size());
  return contents;
}

Result<MachineCode> ReadMachineCode(const Entry& entry) {
  const Result<std::string> contents = Contents(entry);
  if (!contents.ok()) return contents.error();
  if (entry.format == Format::kCubin) return CubinCode(*contents);
  if (entry.format == Format::kCodeObject) return CodeObjectCode(*contents);
  const Result<Module> bundle = OpenBundle(*contents);
  if (!bundle.ok()) return bundle.error();
  const std::vector<Entry> inside = bundle->BestMachineCode();
  return inside.empty() ? MachineCode() : ReadMachineCode(inside.front());
}

Result<Module> Module::Open(std::span<const std::string_view> images) {
  if (images.empty()) return Error{"the module has no image"};
  Module module;
  for (uint32_t unit = 0; unit < images.size(); ++unit) {
    Result<Container> image = ReadImage(images[unit]);
    if (!image.ok()) return image.error();
    for (Entry& entry : image->entries) {
      entry.unit = unit;
      module.entries_.push_back(entry);
    }
  }
  return module;
}

Result<Module> Module::Open(std::string_view bytes) {
  const Result<std::vector<std::string_view>> images = SplitImages(bytes);
  return images.ok() ? Open(*images) : images.error();
}

std::vector<Entry> Module::BestPtx(uint32_t architecture) const {
  std::vector<Entry> best = BestOfEachUnit(
      entries_, [](const Entry& entry) { return entry.format == Format::kPtx; },
      [&](const Entry& entry) { return Fitness(entry, architecture); });
  std::vector<Entry> carried;
  std::vector<Entry> linked;
  for (Entry entry : BestMachineCode(architecture)) {
    if (entry.format != Format::kCubin) continue;
    if (std::ranges::binary_search(best, entry.unit, {}, &Entry::unit)) continue;
    const CubinTexts found = TextsOf(entry);
    entry.format = Format::kPtx;
    for (const Entry::Part part : found.texts) {
      entry.in_cubin = part;
      (found.is_linked ? linked : carried).push_back(entry);
    }
  }
  best.insert(best.end(), carried.begin(), carried.end());
  std::ranges::stable_sort(best, {}, &Entry::unit);
  // A linked cubin repeats the units that went into it.
  return best.empty() ? linked : best;
}

std::vector<Entry> Module::BestMachineCode(uint32_t architecture) const {
  return BestOfEachUnit(
      entries_,
      [](const Entry& entry) {
        return entry.format != Format::kPtx && entry.format != Format::kOther;
      },
      [&](const Entry& entry) { return Fitness(entry, architecture); });
}

Result<Symbols> Module::ReadSymbols(uint32_t architecture) const {
  const std::vector<Entry> chosen = BestOfEachUnit(
      entries_, [](const Entry& entry) { return entry.format != Format::kOther; },
      [&](const Entry& entry) {
        return std::pair(Fitness(entry, architecture), entry.format != Format::kPtx);
      });
  Symbols all;
  for (const Entry& entry : chosen) {
    Result<Symbols> symbols = SymbolsOf(entry);
    if (!symbols.ok()) return symbols;
    all.kernels.merge(symbols->kernels);
    all.variable_bytes.merge(symbols->variable_bytes);
    all.initial_bytes.merge(symbols->initial_bytes);
  }
  return all;
}

}  // namespace racecheck::image
