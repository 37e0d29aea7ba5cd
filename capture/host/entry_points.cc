#include "capture/host/entry_points.h"

#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include "capture/host/interposers.h"
#include "capture/host/log_file.h"
#include "capture/host/mapped.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"

namespace racecheck::probe {
namespace {

// What is known of a name.
enum Fact : std::uint8_t { kInterposed = 1, kWanted = 2, kMatters = 4 };

constinit MappedTable facts;
constinit MappedVector<VendorLibrary> libraries;
// The loader's count of loads at the last search; 0 if the next must not be skipped.
constinit std::atomic<std::uint64_t> searched_loads{0};

std::uint64_t KeyOf(std::string_view name) { return Mix(1, std::hash<std::string_view>()(name)); }

// Logs the gap once, when the last fact that it rests on arrives.
void Learn(std::string_view name, Fact fact) {
  const Locked locked;
  std::uint64_t& known = facts.At(KeyOf(name));
  if ((known & fact) != 0) return;
  known |= fact;
  if (known != (kWanted | kMatters)) return;
  Append(log::Unmodelled{}, {name, ", which the program can call without being seen,"});
}

// What an object's dynamic section has under `tag`, or 0.
std::uint64_t ValueOf(const dl_phdr_info& object, ElfW(Sxword) tag) {
  for (const ElfW(Phdr) & segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    if (segment.p_type != PT_DYNAMIC) continue;
    const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(object.dlpi_addr + segment.p_vaddr);
    for (; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
  }
  return 0;
}

// Null if it has no such table.
template <typename Entry>
const Entry* TableOf(const dl_phdr_info& object, ElfW(Sxword) tag) {
  const std::uint64_t address = ValueOf(object, tag);
  // The loader relocates these only where it can write.
  const bool is_relative = address != 0 && address < object.dlpi_addr;
  return reinterpret_cast<const Entry*>(is_relative ? address + object.dlpi_addr : address);
}

// The symbol table states no length. In GNU's hash table, its last export ends the highest chain.
std::size_t EndOfExports(const dl_phdr_info& object) {
  const auto* table = TableOf<std::uint32_t>(object, DT_GNU_HASH);
  if (table == nullptr) {
    const auto* older = TableOf<std::uint32_t>(object, DT_HASH);
    return older == nullptr ? 0 : older[1];
  }
  const std::uint32_t first_hashed = table[1];
  const std::span buckets(table + 4 + table[2] * (sizeof(ElfW(Addr)) / sizeof *table), table[0]);
  std::uint32_t last = buckets.empty() ? 0 : *std::ranges::max_element(buckets);
  if (last < first_hashed) return 0;
  const std::uint32_t* chains = buckets.data() + buckets.size();
  while ((chains[last - first_hashed] & 1) == 0) ++last;
  return last + 1;
}

// Imports come before exports. In an object that exports nothing, only relocations count them.
std::size_t CountSymbols(const dl_phdr_info& object) {
  std::size_t count = EndOfExports(object);
  if (count != 0) return count;
  for (const auto& [table, size] :
       {std::pair(DT_RELA, DT_RELASZ), std::pair(DT_JMPREL, DT_PLTRELSZ)}) {
    const std::span relocations(TableOf<ElfW(Rela)>(object, table),
                                ValueOf(object, size) / sizeof(ElfW(Rela)));
    for (const ElfW(Rela) & relocation : relocations) {
      count = std::max<std::size_t>(count, ELF64_R_SYM(relocation.r_info) + 1);
    }
  }
  return count;
}

// Calls `visit(name, is_export)` for the dynamic symbols that have a vendor's name.
template <typename Visit>
void ForEachSymbol(const dl_phdr_info& object, Visit visit) {
  const char* strings = TableOf<char>(object, DT_STRTAB);
  for (const ElfW(Sym) & symbol :
       std::span(TableOf<ElfW(Sym)>(object, DT_SYMTAB), CountSymbols(object))) {
    const std::string_view name = strings + symbol.st_name;
    if (IsVendorName(name)) visit(name, symbol.st_shndx != SHN_UNDEF);
  }
}

int LearnInterposers(dl_phdr_info* object, std::size_t, void*) {
  if (!IsProbePath(object->dlpi_name)) return 0;
  ForEachSymbol(*object, [](std::string_view name, bool is_export) {
    if (is_export) Learn(name, kInterposed);
  });
  return 0;
}

int LearnImportsAndExports(dl_phdr_info* object, std::size_t, void*) {
  if (IsProbePath(object->dlpi_name)) return 0;
  bool (*matters)(std::string_view) = nullptr;
  ForEachSymbol(*object, [&](std::string_view name, bool is_export) {
    if (!is_export) return Learn(name, kWanted);
    const Locked locked;
    for (const VendorLibrary& library : libraries) {
      if (name == library.anchor) matters = library.matters;
    }
  });
  if (matters == nullptr) return 0;
  ForEachSymbol(*object, [&](std::string_view name, bool is_export) {
    if (is_export && matters(name)) Learn(name, kMatters);
  });
  return 0;
}

}  // namespace

bool IsVendorName(std::string_view name) {
  constexpr std::string_view kStarts[] = {"cu",    "hip",       "__hip",      "nccl",
                                          "pnccl", "rocblas_",  "roctx",      "MPI_",
                                          "nvrtc", "nvJitLink", "__nvJitLink"};
  return std::ranges::any_of(kStarts,
                             [&](std::string_view start) { return name.starts_with(start); });
}

bool IsProbePath(std::string_view path) {
  return path.substr(path.rfind('/') + 1).starts_with("libracecheck_");
}

void NoteLookUp(std::string_view name) {
  Learn(name, kWanted);
  ReportUnseenEntryPoints();
}

bool IsInterposed(std::string_view name) {
  const Locked locked;
  return (facts.Get(KeyOf(name)) & kInterposed) != 0;
}

void AddVendorLibrary(const VendorLibrary& library) {
  const Locked locked;
  libraries.Append(library);
  searched_loads = 0;
}

void ReportUnseenEntryPoints() {
  Start();
  const Hidden hidden;
  std::uint64_t loads = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* count) {
        *static_cast<std::uint64_t*>(count) = object->dlpi_adds;
        return 1;
      },
      &loads);
  if (searched_loads == loads) return;
  dl_iterate_phdr(LearnInterposers, nullptr);
  dl_iterate_phdr(LearnImportsAndExports, nullptr);
  searched_loads = loads;
}

}  // namespace racecheck::probe
