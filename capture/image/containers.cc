#include "capture/image/containers.h"

#include <zstd.h>

#include <algorithm>
#include <string>

#include "capture/image/bytes.h"
#include "capture/image/elf_file.h"
#include "capture/image/image.h"
#include "capture/image/symbols.h"

namespace racecheck::image {
namespace {

// NVIDIA does not document the fatbin. These layouts are what CUDA 12 and 13 write.
struct FatbinHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t entry_bytes;
};

struct FatbinEntry {
  static constexpr uint16_t kPtx = 1;
  static constexpr uint16_t kCubin = 2;
  static constexpr uint64_t kLz4 = 0x2000;
  static constexpr uint64_t kZstd = 0x8000;
  static constexpr uint64_t kSpecific = 0x300000;  // sm_90a, or sm_100f.

  uint16_t kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t padded_bytes;
  uint32_t compressed_bytes;
  uint32_t options_offset;
  uint32_t language_version;
  uint32_t architecture;
  uint64_t name;
  uint64_t flags;
  uint64_t reserved;
  uint64_t decompressed_bytes;
};
static_assert(sizeof(FatbinEntry) == 64);

struct BundleEntry {
  uint64_t offset;
  uint64_t size;
  uint64_t target_bytes;
};

Entry Plain(Entry::Format format, std::string_view bytes, uint32_t architecture = 0) {
  return {.format = format, .architecture = architecture, .size = bytes.size(), .stored = bytes};
}

Entry::Format FormatOf(const FatbinEntry& header) {
  if (header.kind == FatbinEntry::kPtx) return Entry::Format::kPtx;
  return header.kind == FatbinEntry::kCubin ? Entry::Format::kCubin : Entry::Format::kOther;
}

Result<Container> ReadElf(std::string_view bytes) {
  const Result<ElfFile> file = ElfFile::Open(bytes);
  if (!file.ok()) return file.error();
  return Container{file->bytes.size(),
                   {file->header.e_machine == EM_CUDA
                        ? Plain(Entry::Format::kCubin, file->bytes, CubinArchitecture(file->header))
                        : Plain(Entry::Format::kCodeObject, file->bytes)}};
}

Result<Container> ReadFatbin(std::string_view bytes) {
  const auto header = Load<FatbinHeader>(bytes);
  if (!header || header->header_bytes < sizeof(FatbinHeader)) {
    return Error{"the fatbin's header is cut short"};
  }
  if (header->version != 1) {
    return Error{"the fatbin has version " + std::to_string(header->version) + ", not 1"};
  }
  const auto body = Slice(bytes, header->header_bytes, header->entry_bytes);
  if (!body) return Error{"the fatbin is cut short"};

  Container fatbin{.size = header->header_bytes + body->size()};
  for (uint64_t at = 0; at < body->size();) {
    const auto fields = Load<FatbinEntry>(*body, at);
    const auto payload = fields && fields->header_bytes >= sizeof(FatbinEntry)
                             ? Slice(*body, at + fields->header_bytes, fields->padded_bytes)
                             : std::nullopt;
    if (!payload || fields->compressed_bytes > payload->size()) {
      return Error{"entry " + std::to_string(fatbin.entries.size()) + " does not fit its fatbin"};
    }
    Entry entry = Plain(FormatOf(*fields), *payload, fields->architecture);
    entry.specific = (fields->flags & FatbinEntry::kSpecific) != 0;
    if ((fields->flags & (FatbinEntry::kZstd | FatbinEntry::kLz4)) != 0) {
      entry.compression = (fields->flags & FatbinEntry::kZstd) != 0 ? Entry::Compression::kZstd
                                                                    : Entry::Compression::kLz4;
      entry.size = fields->decompressed_bytes;
      entry.stored = payload->substr(0, fields->compressed_bytes);
    }
    fatbin.entries.push_back(entry);
    at += fields->header_bytes + payload->size();
  }
  return fatbin;
}

Result<Container> ReadBundle(std::string_view bytes) {
  const auto count = Load<uint64_t>(bytes, kBundleMagic.size());
  if (!count) return Error{"the offload bundle's header is cut short"};
  Container bundle;
  uint64_t at = kBundleMagic.size() + sizeof(uint64_t);
  for (uint64_t i = 0; i < *count; ++i) {
    const auto fields = Load<BundleEntry>(bytes, at);
    at += sizeof(BundleEntry);
    // An empty entry, such as the host's, is no part of the image, wherever it says it lies.
    const auto code =
        fields ? Slice(bytes, fields->size == 0 ? 0 : fields->offset, fields->size) : std::nullopt;
    if (!code || !Slice(bytes, at, fields->target_bytes)) {
      return Error{"entry " + std::to_string(i) + " does not fit its offload bundle"};
    }
    at += fields->target_bytes;
    if (code->empty()) continue;
    bundle.size = std::max(bundle.size, fields->offset + fields->size);
    const bool machine_code = KindOf(*code) == Kind::kCodeObject;
    bundle.entries.push_back(
        Plain(machine_code ? Entry::Format::kCodeObject : Entry::Format::kOther, *code));
  }
  bundle.size = std::max(bundle.size, at);
  return bundle;
}

// Its one entry is the bundle.
Result<Container> ReadCompressedBundle(std::string_view bytes) {
  // The magic, the version and the method; from version 2 the total size; the decompressed size;
  // and a hash. Version 3 widens the sizes.
  const Error cut{"the compressed offload bundle is cut short"};
  const auto version = Load<uint16_t>(bytes, 4);
  const auto method = Load<uint16_t>(bytes, 6);
  if (!version || !method) return cut;
  if (*version < 1 || *version > 3 || *method > 1) {
    return Error{"the compressed offload bundle has the unknown version " +
                 std::to_string(*version) + " or method " + std::to_string(*method)};
  }
  uint64_t at = 8;
  auto next_size = [&]() -> uint64_t {
    const uint64_t size = *version == 3 ? Load<uint64_t>(bytes, at).value_or(0)
                                        : Load<uint32_t>(bytes, at).value_or(0);
    at += *version == 3 ? 8 : 4;
    return size;
  };
  uint64_t total = *version == 1 ? 0 : next_size();
  Entry entry{.format = Entry::Format::kCompressedBundle,
              .compression = *method == 1 ? Entry::Compression::kZstd : Entry::Compression::kZlib,
              .size = next_size()};
  at += sizeof(uint64_t);
  if (at > bytes.size()) return cut;
  if (*version == 1) {
    const size_t frame = ZSTD_findFrameCompressedSize(bytes.data() + at, bytes.size() - at);
    if (ZSTD_isError(frame) != 0) return Error{"the compressed offload bundle has no zstd frame"};
    total = at + frame;
  }
  if (total < at || total > bytes.size()) return cut;
  entry.stored = bytes.substr(at, total - at);
  return Container{total, {entry}};
}

}  // namespace

uint32_t CubinArchitecture(const Elf64_Ehdr& header) {
  constexpr int kFirstAbiWithShiftedFlags = 8;
  const int shift = header.e_ident[EI_ABIVERSION] >= kFirstAbiWithShiftedFlags ? 8 : 0;
  return (header.e_flags >> shift) & 0xFF;
}

Result<Container> ReadImage(std::string_view bytes) {
  if (const std::optional<Kind> kind = KindOf(bytes)) {
    switch (*kind) {
      case Kind::kFatbin:
        return ReadFatbin(bytes);
      case Kind::kOffloadBundle:
        return ReadBundle(bytes);
      case Kind::kCompressedBundle:
        return ReadCompressedBundle(bytes);
      case Kind::kCubin:
      case Kind::kCodeObject:
        return ReadElf(bytes);
      case Kind::kPtx: {
        const std::string_view text = UpToZero(bytes);
        return Container{text.size(), {Plain(Entry::Format::kPtx, text, PtxArchitecture(text))}};
      }
    }
  }
  return Error{"the bytes are not a fatbin, cubin, PTX, offload bundle or AMD code object"};
}

}  // namespace racecheck::image
