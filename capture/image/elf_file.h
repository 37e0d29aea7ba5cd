// The sections and symbols of a 64-bit little-endian ELF file, be it for the host or for a device.
// Opening costs one step for each section.
#pragma once

#include <elf.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "common/result.h"

namespace racecheck::image {

inline constexpr std::string_view kElfMagic = ELFMAG;

struct ElfFile {
  struct Section {
    std::string_view name;
    Elf64_Shdr header;
  };
  struct Symbol {
    std::string_view name;
    Elf64_Sym entry;
  };
  struct Relocation {
    uint64_t offset;
    Elf64_Sym symbol;  // All zeros if it has none.
    int64_t addend;
  };

  // `bytes` may go on past the file's end.
  static Result<ElfFile> Open(std::string_view bytes);

  Result<std::string_view> Data(const Section& section) const;
  // Those that the file defines.
  Result<std::vector<Symbol>> DefinedSymbols() const;
  // Empty for a section of any other type.
  Result<std::vector<Relocation>> Relocations(const Section& section) const;

  std::string_view bytes;  // To the end of the file.
  Elf64_Ehdr header;
  std::vector<Section> sections;
};

}  // namespace racecheck::image
