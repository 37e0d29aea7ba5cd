// Finds device code: behind the pointer that a program hands its GPU runtime, or in a file.
//
// An image is one self-contained run of bytes, such as a fatbin. Nothing here copies or
// decompresses one, and every view points into the caller's memory. The cost is that of reading
// headers, except that PTX text is searched for its end.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "capture/image/kpack.h"
#include "common/result.h"

namespace racecheck::image {

enum class Kind : uint8_t {
  kFatbin,
  kCubin,
  kPtx,
  kOffloadBundle,     // HIP's container.
  kCompressedBundle,  // The same, compressed as a whole.
  kCodeObject,        // AMD's ELF.
};

// The kind of the image that `bytes` starts with.
std::optional<Kind> KindOf(std::string_view bytes);

// The images of one module, given what was passed to __cudaRegisterFatBinary,
// __hipRegisterFatBinary, cuModuleLoadData, cuLibraryLoadData or hipModuleLoadData. Those calls
// take no size, so this trusts the headers as they do. There is one image, except with relocatable
// device code: the linked fatbin is then followed by those of its translation units, which hold the
// PTX. To store a module, join its images end to end; Module::Open takes that too.
Result<std::vector<std::string_view>> ImagesAt(const void* pointer);

// Where the device code is, if `pointer` is the wrapper of a binary that holds none itself.
std::optional<KpackReference> KpackReferenceAt(const void* pointer);

// The images that lie end to end in `bytes`, with or without zeros between them.
Result<std::vector<std::string_view>> SplitImages(std::string_view bytes);

// The images of one module as one run of bytes, which ImagesAt, SplitImages and ModulesInFile take
// apart again. Several get a header of our own, so that a pointer alone tells where they end.
std::string JoinImages(std::span<const std::string_view> images);

// The modules in the contents of a file, each as its images. The file is an executable, shared
// library or object file for the host, a static library of those, or one image. A host file without
// device code has none.
Result<std::vector<std::vector<std::string_view>>> ModulesInFile(std::string_view contents);

}  // namespace racecheck::image
