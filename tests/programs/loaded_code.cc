// Usage: loaded_code WAY OFFSET FILE...
// Makes a module of the files in that way, and launches `mark`, which writes 64 ints. With no wait,
// another stream clears the 64 that start at OFFSET. Only PTX tells whether the two overlap.
#include <cuda.h>
#include <nvJitLink.h>
#include <nvrtc.h>

#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "tests/programs/check.h"

namespace {

using Files = std::vector<std::string>;

std::string Read(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

std::string Suffix(const std::string& path) { return path.substr(path.rfind('.')); }

std::string Compile(const std::string& path, std::vector<const char*> options,
                    decltype(nvrtcGetPTXSize) get_size, decltype(nvrtcGetPTX) get) {
  nvrtcProgram program = nullptr;
  size_t size = 0;
  CHECK(nvrtcCreateProgram(&program, Read(path).c_str(), path.c_str(), 0, nullptr, nullptr));
  CHECK(nvrtcCompileProgram(program, options.size(), options.data()));
  CHECK(get_size(program, &size));
  std::string output(size, '\0');
  CHECK(get(program, output.data()));
  return output;
}

// The first input is given as a file, and the others as data. The output outlives the link, as
// numba's does.
std::string LinkByDriver(const Files& files) {
  const std::map<std::string, CUjitInputType> types = {{".ptx", CU_JIT_INPUT_PTX},
                                                       {".cubin", CU_JIT_INPUT_CUBIN},
                                                       {".o", CU_JIT_INPUT_OBJECT},
                                                       {".a", CU_JIT_INPUT_LIBRARY}};
  char errors[200] = "nothing was written";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {errors, reinterpret_cast<void*>(sizeof errors)};
  CUlinkState link = nullptr;
  CHECK(cuLinkCreate(2, options, values, &link));
  CHECK(cuLinkAddFile(link, types.at(Suffix(files[0])), files[0].c_str(), 0, nullptr, nullptr));
  for (const std::string& file : Files(files.begin() + 1, files.end())) {
    std::string bytes = Read(file);
    const CUresult added = cuLinkAddData(link, types.at(Suffix(file)), bytes.data(), bytes.size(),
                                         file.c_str(), 0, nullptr, nullptr);
    if (added != CUDA_SUCCESS) std::fprintf(stderr, "%s\n", errors);
    CHECK(added);
  }
  void* linked = nullptr;
  size_t size = 0;
  CHECK(cuLinkComplete(link, &linked, &size));
  CHECK(std::strlen(errors));
  std::string output(static_cast<char*>(linked), size);
  CHECK(cuLinkDestroy(link));
  return output;
}

// Sources go in as LTO-IR.
std::string LinkByLibrary(const Files& files) {
  const bool optimizes = Suffix(files[0]) == ".cu";
  const char* options[] = {"-arch=sm_90", "-lto"};
  nvJitLinkHandle link = nullptr;
  CHECK(nvJitLinkCreate(&link, optimizes ? 2 : 1, options));
  for (const std::string& file : files) {
    const std::string bytes = optimizes ? Compile(file, {"-arch=compute_90", "-rdc=true", "-dlto"},
                                                  nvrtcGetLTOIRSize, nvrtcGetLTOIR)
                                        : Read(file);
    CHECK(nvJitLinkAddData(link, optimizes ? NVJITLINK_INPUT_LTOIR : NVJITLINK_INPUT_PTX,
                           bytes.data(), bytes.size(), file.c_str()));
  }
  size_t size = 0;
  CHECK(nvJitLinkComplete(link));
  CHECK(nvJitLinkGetLinkedCubinSize(link, &size));
  std::string cubin(size, '\0');
  CHECK(nvJitLinkGetLinkedCubin(link, cubin.data()));
  return cubin;
}

std::string Make(const std::string& way, const Files& files) {
  if (way == "cuLink") return LinkByDriver(files);
  if (way == "nvJitLink") return LinkByLibrary(files);
  if (way == "nvrtc") return Compile(files[0], {"-arch=sm_90"}, nvrtcGetCUBINSize, nvrtcGetCUBIN);
  return Read(files[0]);
}

}  // namespace

int main(int argc, char** argv) {
  CUcontext context = nullptr;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CUmodule module = nullptr;
  CUfunction mark = nullptr;
  CHECK(cuModuleLoadData(&module, Make(argv[1], Files(argv + 3, argv + argc)).c_str()));
  CHECK(cuModuleGetFunction(&mark, module, "mark"));

  constexpr int kCount = 64;
  CUdeviceptr out = 0;
  CUstream first = nullptr;
  CUstream second = nullptr;
  CHECK(cuMemAlloc(&out, sizeof(int) * 2 * kCount));
  CHECK(cuStreamCreate(&first, CU_STREAM_NON_BLOCKING));
  CHECK(cuStreamCreate(&second, CU_STREAM_NON_BLOCKING));
  void* arguments[] = {&out};
  CHECK(cuLaunchKernel(mark, 1, 1, 1, kCount, 1, 1, 0, first, arguments, nullptr));
  CHECK(cuMemsetD32Async(out + std::stoi(argv[2]) * sizeof(int), 0, kCount, second));
  CHECK(cuCtxSynchronize());
}
