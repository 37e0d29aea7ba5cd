// AMD describes kernels in an ELF note that holds MessagePack. LLVM's "User Guide for AMDGPU
// Backend" gives the keys.

#include "capture/image/bytes.h"
#include "capture/image/elf_file.h"
#include "capture/image/message_pack.h"
#include "capture/image/symbols.h"

namespace racecheck::image {
namespace {

constexpr uint32_t kMetadataNote = 32;

Parameter::Use UseOf(std::string_view kind, std::string_view access) {
  if (kind != "global_buffer") return Parameter::Use::kByValue;
  if (access == "read_only") return Parameter::Use::kReadOnlyPointer;
  return access == "write_only" ? Parameter::Use::kWriteOnlyPointer : Parameter::Use::kPointer;
}

void ReadArgument(MessagePack& pack, Parameters& parameters) {
  Parameter parameter;
  std::string_view kind;
  std::string_view access;
  pack.Map([&](std::string_view key) {
    if (key == ".offset") {
      parameter.offset = static_cast<uint32_t>(pack.Number());
    } else if (key == ".size") {
      parameter.size = static_cast<uint32_t>(pack.Number());
    } else if (key == ".value_kind") {
      kind = pack.String();
    } else if (key == ".access" || key == ".actual_access") {
      // Not .is_const: const can be cast away.
      access = pack.String();
    } else {
      pack.Skip();
    }
  });
  parameter.use = UseOf(kind, access);
  if (!kind.starts_with("hidden_")) parameters.push_back(parameter);
}

void ReadKernel(MessagePack& pack, Symbols& symbols) {
  std::string_view name;
  Parameters parameters;
  pack.Map([&](std::string_view key) {
    if (key == ".name") {
      name = pack.String();
    } else if (key == ".args") {
      pack.Array([&] { ReadArgument(pack, parameters); });
    } else {
      pack.Skip();
    }
  });
  symbols.kernels.emplace(name, std::move(parameters));
}

bool ReadMetadata(std::string_view bytes, Symbols& symbols) {
  MessagePack pack(bytes);
  pack.Map([&](std::string_view key) {
    if (key == "amdhsa.kernels") {
      pack.Array([&] { ReadKernel(pack, symbols); });
    } else {
      pack.Skip();
    }
  });
  return pack.ok();
}

uint64_t Padded(uint64_t size) { return (size + 3) / 4 * 4; }

}  // namespace

Result<Symbols> CodeObjectSymbols(std::string_view code_object) {
  const Result<ElfFile> file = ElfFile::Open(code_object);
  if (!file.ok()) return file.error();
  Symbols symbols;
  bool described = false;
  for (const ElfFile::Section& section : file->sections) {
    if (section.header.sh_type != SHT_NOTE) continue;
    const Result<std::string_view> notes = file->Data(section);
    if (!notes.ok()) return notes.error();
    for (uint64_t at = 0; const auto note = Load<Elf64_Nhdr>(*notes, at);) {
      at += sizeof(Elf64_Nhdr) + Padded(note->n_namesz);
      const auto body = Slice(*notes, at, note->n_descsz);
      at += Padded(note->n_descsz);
      if (note->n_type != kMetadataNote) continue;
      if (!body || !ReadMetadata(*body, symbols)) {
        return Error{"the metadata of the AMD code object is malformed"};
      }
      described = true;
    }
  }
  if (!described) return Error{"the AMD code object has no metadata of version 3 or later"};

  const auto defined = file->DefinedSymbols();
  if (!defined.ok()) return defined.error();
  for (const auto& [name, entry] : *defined) {
    if (ELF64_ST_TYPE(entry.st_info) == STT_OBJECT && !name.ends_with(".kd")) {
      symbols.variable_bytes.emplace(name, entry.st_size);
    }
  }
  return symbols;
}

}  // namespace racecheck::image
