// AMD describes kernels in an ELF note that holds MessagePack. LLVM's "User Guide for AMDGPU
// Backend" gives the keys.
#include <string>

#include "capture/image/bytes.h"
#include "capture/image/elf_file.h"
#include "capture/image/symbols.h"

namespace racecheck::image {
namespace {

constexpr uint32_t kMetadataNote = 32;

// Reads values in order. After a fault it gives empty values, so that loops end.
class MessagePack {
 public:
  explicit MessagePack(std::string_view bytes) : rest_(bytes) {}

  bool ok() const { return ok_; }
  uint64_t Number() { return Expect(Type::kNumber); }
  std::string_view String() { return Take(Expect(Type::kBytes)); }

  // `element` must read or skip one value.
  template <typename Function>
  void Array(Function element) {
    for (uint64_t left = Expect(Type::kArray); left > 0 && ok_; --left) element();
  }

  template <typename Function>
  void Map(Function value_of) {
    for (uint64_t left = Expect(Type::kMap); left > 0 && ok_; --left) value_of(String());
  }

  void Skip() {
    for (uint64_t left = 1; left > 0 && ok_; --left) {
      const Head head = ReadHead();
      if (head.type == Type::kBytes) Take(head.value);
      if (head.type == Type::kArray) left += head.value;
      if (head.type == Type::kMap) left += 2 * head.value;
    }
  }

 private:
  enum class Type : uint8_t { kNumber, kBytes, kArray, kMap, kOther };
  struct Head {
    Type type;
    uint64_t value;  // The number, or the length.
  };

  std::string_view Take(uint64_t size) {
    ok_ = ok_ && size <= rest_.size();
    if (!ok_) return {};
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  uint64_t BigEndian(int size) {
    uint64_t value = 0;
    for (const char byte : Take(size)) value = value << 8 | static_cast<uint8_t>(byte);
    return value;
  }

  Head ReadHead() {
    const uint64_t tag = BigEndian(1);
    if (tag <= 0x7F) return {Type::kNumber, tag};
    if (tag <= 0x8F) return {Type::kMap, tag - 0x80};
    if (tag <= 0x9F) return {Type::kArray, tag - 0x90};
    if (tag <= 0xBF) return {Type::kBytes, tag - 0xA0};
    if (tag <= 0xC3 || tag >= 0xE0) return {Type::kOther, 0};
    if (tag <= 0xC6) return {Type::kBytes, BigEndian(1 << (tag - 0xC4))};
    if (tag <= 0xC9) return {Type::kBytes, BigEndian(1 << (tag - 0xC7)) + 1};
    if (tag <= 0xCB) return {Type::kOther, BigEndian(4 << (tag - 0xCA))};
    if (tag <= 0xCF) return {Type::kNumber, BigEndian(1 << (tag - 0xCC))};
    if (tag <= 0xD3) return {Type::kOther, BigEndian(1 << (tag - 0xD0))};
    if (tag <= 0xD8) return {Type::kBytes, (uint64_t{1} << (tag - 0xD4)) + 1};
    if (tag <= 0xDB) return {Type::kBytes, BigEndian(1 << (tag - 0xD9))};
    if (tag <= 0xDD) return {Type::kArray, BigEndian(2 << (tag - 0xDC))};
    return {Type::kMap, BigEndian(2 << (tag - 0xDE))};
  }

  uint64_t Expect(Type type) {
    const Head head = ReadHead();
    ok_ = ok_ && head.type == type;
    return ok_ ? head.value : 0;
  }

  std::string_view rest_;
  bool ok_ = true;
};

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
