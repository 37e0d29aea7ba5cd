#include "capture/image/image.h"

#include <ar.h>

#include <charconv>
#include <string>

#include "capture/image/bytes.h"
#include "capture/image/containers.h"
#include "capture/image/elf_file.h"
#include "capture/image/symbols.h"

namespace racecheck::image {
namespace {

using Images = std::vector<std::string_view>;
using Modules = std::vector<Images>;

constexpr std::string_view kCudaWrapperMagic = "\xB1\x43\x62\x46";
constexpr std::string_view kHipWrapperMagic = "FPIH";
constexpr std::string_view kKpackWrapperMagic = "HIPK";
// It is followed by the size of the images, as 64 bits, and then by them.
constexpr std::string_view kJoinedMagic = "racecheck:units:";

// What the compiler registers. CUDA's fatbinary_section.h declares it, and HIP's is alike.
struct Wrapper {
  static constexpr uint32_t kLinked = 2;

  uint32_t magic;
  uint32_t version;
  const void* image;
  const void* const* units;  // If linked, the fatbins that went in, up to a null.
};

std::string_view Endless(const void* pointer) {
  constexpr size_t kBeyondAnyImage = size_t{1} << 36;
  return {static_cast<const char*>(pointer), pointer == nullptr ? 0 : kBeyondAnyImage};
}

std::optional<Wrapper> WrapperAt(const void* pointer) {
  const std::string_view bytes = Endless(pointer);
  if (!HasMagic(bytes, kCudaWrapperMagic) && !HasMagic(bytes, kHipWrapperMagic))
    return std::nullopt;
  return Load<Wrapper>(bytes);
}

std::optional<Error> AddFromHostFile(std::string_view contents, Modules& modules) {
  const Result<ElfFile> file = ElfFile::Open(contents);
  if (!file.ok()) return file.error();
  for (const ElfFile::Section& section : file->sections) {
    const bool relocatable = section.name == "__nv_relfatbin";
    if (!relocatable && section.name != ".nv_fatbin" && section.name != ".hip_fatbin") continue;
    const Result<std::string_view> data = file->Data(section);
    if (!data.ok()) return data.error();
    const Result<Images> images = SplitImages(*data);
    if (!images.ok()) return Error{std::string(section.name) + ": " + images.error().message};
    if (relocatable) {
      if (!images->empty()) modules.push_back(*images);
    } else {
      for (const std::string_view image : *images) modules.push_back({image});
    }
  }
  return std::nullopt;
}

std::optional<Error> AddFromArchive(std::string_view contents, Modules& modules) {
  for (uint64_t at = SARMAG; at < contents.size();) {
    const auto header = Load<ar_hdr>(contents, at);
    uint64_t size = 0;
    if (header) std::from_chars(header->ar_size, std::end(header->ar_size), size);
    const auto member = Slice(contents, at + sizeof(ar_hdr), size);
    if (!member) return Error{"the static library is cut short"};
    if (HasMagic(*member, kElfMagic)) {
      if (std::optional<Error> error = AddFromHostFile(*member, modules)) return error;
    }
    at += sizeof(ar_hdr) + size + size % 2;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Kind> KindOf(std::string_view bytes) {
  if (HasMagic(bytes, kFatbinMagic)) return Kind::kFatbin;
  if (HasMagic(bytes, kBundleMagic)) return Kind::kOffloadBundle;
  if (HasMagic(bytes, kCompressedBundleMagic)) return Kind::kCompressedBundle;
  if (HasMagic(bytes, kElfMagic)) {
    const auto machine = Load<Elf64_Half>(bytes, offsetof(Elf64_Ehdr, e_machine));
    if (machine == EM_CUDA) return Kind::kCubin;
    if (machine == EM_AMDGPU) return Kind::kCodeObject;
  }
  if (StartsAsPtx(bytes)) return Kind::kPtx;
  return std::nullopt;
}

Result<Images> ImagesAt(const void* pointer) {
  if (HasMagic(Endless(pointer), kJoinedMagic)) return SplitImages(Endless(pointer));
  std::vector<const void*> starts = {pointer};
  if (const std::optional<Wrapper> wrapper = WrapperAt(pointer)) {
    starts = {wrapper->image};
    if (wrapper->version == Wrapper::kLinked && wrapper->units != nullptr) {
      for (const void* const* unit = wrapper->units; *unit != nullptr; ++unit) {
        starts.push_back(*unit);
      }
    }
  }
  Images images;
  for (const void* start : starts) {
    const Result<Container> image = ReadImage(Endless(start));
    if (!image.ok()) return image.error();
    images.push_back(Endless(start).substr(0, image->size));
  }
  return images;
}

std::optional<KpackReference> KpackReferenceAt(const void* pointer) {
  if (!HasMagic(Endless(pointer), kKpackWrapperMagic)) return std::nullopt;
  // The last field holds a number here.
  const Wrapper wrapper = *Load<Wrapper>(Endless(pointer));
  const Result<KpackReference> reference =
      KpackReference::Read(Endless(wrapper.image), reinterpret_cast<uintptr_t>(wrapper.units));
  return reference.ok() ? std::optional(*reference) : std::nullopt;
}

Result<Images> SplitImages(std::string_view bytes) {
  if (HasMagic(bytes, kJoinedMagic)) {
    const auto size = Load<uint64_t>(bytes, kJoinedMagic.size());
    const auto body = Slice(bytes, kJoinedMagic.size() + sizeof(uint64_t), size.value_or(0));
    if (!body) return Error{"the linker's output is cut short"};
    bytes = *body;
  }
  Images images;
  for (size_t at = bytes.find_first_not_of('\0'); at != std::string_view::npos;) {
    const Result<Container> image = ReadImage(bytes.substr(at));
    if (!image.ok()) {
      if (at == 0) return image.error();
      return Error{"at byte " + std::to_string(at) + ", " + image.error().message};
    }
    images.push_back(bytes.substr(at, image->size));
    at = bytes.find_first_not_of('\0', at + image->size);
  }
  return images;
}

std::string JoinImages(std::span<const std::string_view> images) {
  constexpr size_t kAlignment = 8;
  std::string body;
  for (const std::string_view image : images) {
    body += image;
    body.append(kAlignment - body.size() % kAlignment, '\0');  // PTX needs one at least.
  }
  if (images.size() == 1) return body;
  const uint64_t size = body.size();
  return std::string(kJoinedMagic).append(reinterpret_cast<const char*>(&size), sizeof size) + body;
}

Result<Modules> ModulesInFile(std::string_view contents) {
  Modules modules;
  std::optional<Error> error;
  if (KindOf(contents) || HasMagic(contents, kJoinedMagic)) {
    const Result<Images> images = SplitImages(contents);
    if (!images.ok()) return images.error();
    modules.push_back(*images);
  } else if (HasMagic(contents, kElfMagic)) {
    error = AddFromHostFile(contents, modules);
  } else if (HasMagic(contents, ARMAG)) {
    error = AddFromArchive(contents, modules);
  } else {
    error = Error{"not a program, library, object file, fatbin, cubin, PTX or offload bundle"};
  }
  if (error) return *error;
  return modules;
}

}  // namespace racecheck::image
