// The device code that a program registers or loads in one call.
//
// A module borrows its bytes and opens by reading headers only. An entry is decompressed when it is
// asked for, and never beyond kMaxEntryBytes. Malformed bytes give an error, never a bad read.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "capture/image/kernel.h"
#include "capture/image/machine_code.h"
#include "common/result.h"

namespace racecheck::image {

inline constexpr uint64_t kMaxEntryBytes = uint64_t{1} << 30;

// An architecture is a compute capability, such as 90 for sm_90. This one stands for the newest.
inline constexpr uint32_t kAnyArchitecture = 0;

// One translation of one unit of the program.
struct Entry {
  enum class Format : uint8_t { kPtx, kCubin, kCodeObject, kCompressedBundle, kOther };
  enum class Compression : uint8_t { kNone, kZstd, kLz4, kZlib };
  struct Part {
    uint64_t offset;
    uint64_t size;
  };

  Format format = Format::kOther;
  Compression compression = Compression::kNone;
  bool specific = false;      // Uses what later architectures may lack, as sm_90a does.
  uint32_t architecture = 0;  // 0 for AMD's.
  uint32_t unit = 0;          // The position of its image in the module.
  uint64_t size = 0;          // Decompressed.
  std::string_view stored;
  // For PTX that a cubin carries: where it is in that. The fields above are then the cubin's, but
  // for the format.
  std::optional<Part> in_cubin;
};

// The bytes of an entry, decompressed. PTX comes without the zeros that pad it.
Result<std::string> Contents(const Entry& entry, uint64_t max_bytes = kMaxEntryBytes);

// Of an entry from Module::BestMachineCode.
Result<MachineCode> ReadMachineCode(const Entry& entry);

class Module {
 public:
  // From ImagesAt or ModulesInFile, or from such images joined end to end.
  static Result<Module> Open(std::span<const std::string_view> images);
  static Result<Module> Open(std::string_view bytes);

  const std::vector<Entry>& entries() const { return entries_; }

  // For each unit that has PTX, the newest that a device of `architecture` can run, or else the
  // oldest: compare Entry::architecture to tell. Only relocatable code has several units, and a
  // kernel may then call a function of another.
  //
  // A unit without PTX gives the texts that its best cubin carries, if that has line information.
  // They lack `.loc` and `.file`, and those of a linked cubin share one Entry::unit. Looking for
  // them decompresses the cubin, so keep the answer.
  std::vector<Entry> BestPtx(uint32_t architecture = kAnyArchitecture) const;

  // Likewise for cubins and AMD's code.
  std::vector<Entry> BestMachineCode(uint32_t architecture = kAnyArchitecture) const;

  // All kernels and variables. It decompresses one entry of each unit, preferring the
  // machine code for `architecture`, and keeps none. Call it at the first launch from a module and
  // keep the answer: a large library has many modules, of which a program uses few.
  Result<Symbols> ReadSymbols(uint32_t architecture = kAnyArchitecture) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace racecheck::image
