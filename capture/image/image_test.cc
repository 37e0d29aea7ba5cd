#include "capture/image/image.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zstd.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>

#include "capture/image/module.h"
#include "capture/image/source_lines.h"

namespace racecheck::image {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Pair;
using ::testing::StartsWith;
using Use = Parameter::Use;

constexpr const char* kCudaSamples[] = {"sample.ptx", "sample.cubin", "plain.fatbin", "lz4.fatbin",
                                        "zstd.fatbin"};

std::string Sample(const std::string& name) {
  std::ostringstream bytes;
  bytes << std::ifstream("capture/image/" + name).rdbuf();
  EXPECT_FALSE(bytes.str().empty()) << name;
  return bytes.str();
}

template <typename T>
T Must(Result<T> result) {
  if (result.ok()) return std::move(*result);
  throw std::runtime_error(result.error().message);
}

template <typename T>
std::string Fault(const Result<T>& result) {
  return result.ok() ? "no error" : result.error().message;
}

template <typename T>
std::string Bytes(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

std::string CompressedBundle(const std::string& bundle, uint16_t version, uint16_t method = 1) {
  std::string frame(ZSTD_compressBound(bundle.size()), '\0');
  frame.resize(ZSTD_compress(frame.data(), frame.size(), bundle.data(), bundle.size(), 1));
  auto size = [&](uint64_t n) { return Bytes(n).substr(0, version == 3 ? 8 : 4); };
  const std::string total = version == 1 ? "" : size(16 + 2 * size(0).size() + frame.size());
  return "CCOB" + Bytes(version) + Bytes(method) + total + size(bundle.size()) + "the hash" + frame;
}

void ExpectSampleSymbols(const Symbols& symbols, const Parameters& mixed) {
  if (mixed[0].use == Use::kUnknown) {
    EXPECT_THAT(symbols.initial_bytes,
                ElementsAre(Pair("factors", StartsWith("\xFE\xFF\7")), Pair("gain", Bytes(1.5F))));
  }
  ASSERT_THAT(symbols.kernels, ElementsAre(Key("large"), Key("mixed"), Key("nothing")));
  EXPECT_THAT(symbols.variable_bytes,
              ElementsAre(Pair("factors", 14), Pair("gain", 4), Pair("table", 60)));
  EXPECT_EQ(symbols.kernels.at("nothing"), Parameters());
  EXPECT_EQ(symbols.kernels.at("mixed"), mixed);
  EXPECT_EQ(symbols.kernels.at("large").at(1).offset, 8);
  EXPECT_EQ(symbols.kernels.at("large").at(1).size, 6000);
}

const Parameters kCudaMixed = {{0, 1}, {8, 8}, {16, 2}, {24, 16}, {40, 4}, {48, 8}};

TEST(ImageTest, EveryCudaContainerGivesTheSameSymbols) {
  for (const char* name : kCudaSamples) {
    SCOPED_TRACE(name);
    const std::string bytes = Sample(name);
    EXPECT_THAT(Must(ImagesAt(bytes.c_str())), ElementsAre(bytes));
    const Module module = Must(Module::Open(bytes));
    EXPECT_EQ(module.entries()[0].architecture, 90);
    for (const uint32_t architecture : {0, 75, 90}) {
      ExpectSampleSymbols(Must(module.ReadSymbols(architecture)), kCudaMixed);
    }
  }
}

TEST(ImageTest, PicksThePtxThatTheDeviceWouldRun) {
  for (const auto& [name, compression] : {std::pair("plain.fatbin", Entry::Compression::kNone),
                                          std::pair("lz4.fatbin", Entry::Compression::kLz4),
                                          std::pair("zstd.fatbin", Entry::Compression::kZstd)}) {
    const std::string bytes = Sample(name);
    const Module module = Must(Module::Open(bytes));
    for (const auto& [device, target] :
         {std::pair(0, "sm_100\n"), std::pair(75, "sm_80\n"), std::pair(89, "sm_80\n"),
          std::pair(90, "sm_90a\n"), std::pair(99, "sm_90\n"), std::pair(120, "sm_100\n")}) {
      const Entry entry = module.BestPtx(device).at(0);
      EXPECT_EQ(entry.compression, compression);
      const std::string text = Must(Contents(entry));
      EXPECT_THAT(text, HasSubstr(target)) << device;
      EXPECT_EQ(text.find('\0'), std::string::npos);
      EXPECT_THAT(Fault(Contents(entry, 100)), HasSubstr("above the limit of 100"));
    }
  }
  const std::string cubin = Sample("sample.cubin");
  EXPECT_TRUE(Must(Module::Open(cubin)).BestPtx().empty());
}

// Its lines, without comments at their starts and without indentation.
std::vector<std::string> Statements(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) {
    line.erase(0, line.find_first_not_of(" \t"));
    lines.push_back(line.starts_with("//") ? "" : line);
  }
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

TEST(ImageTest, ACubinWithLineInformationCarriesItsPtxLineForLine) {
  for (const auto& [name, is_compressed] :
       {std::pair("lines.cubin", false), std::pair("lines.fatbin", true)}) {
    const std::string bytes = Sample(name);
    const std::vector<Entry> entries = Must(Module::Open(bytes)).BestPtx(90);
    ASSERT_EQ(entries.size(), 1) << name;
    EXPECT_EQ(entries[0].compression != Entry::Compression::kNone, is_compressed);
    EXPECT_EQ(entries[0].architecture, 90);
    EXPECT_EQ(Statements(Must(Contents(entries[0]))), Statements(Sample("sample.ptx")));
  }
}

TEST(ImageTest, ACubinKnowsTheSourceLinesOfItsPtx) {
  const std::string cubin = Sample("source_lines.cubin");
  const Entry ptx = Must(Module::Open(cubin)).BestPtx().at(0);
  const SourceLines lines(ptx);
  const std::string text = Must(Contents(ptx));
  std::vector<uint32_t> lines_of_stores;
  for (const std::string kernel : {"mixed", "large"}) {
    const size_t start = text.find(".entry " + kernel);
    const auto before = std::count(&text[start], &text[text.find("st.global", start)], '\n');
    const SourceLine* store = lines.Find(kernel, before + 1);
    ASSERT_NE(store, nullptr);
    EXPECT_THAT(store->file, ::testing::EndsWith("/sample.cu"));
    lines_of_stores.push_back(store->line);
  }
  EXPECT_THAT(lines_of_stores, ElementsAre(25, 28));
  EXPECT_FALSE(lines.is_of_triton());

  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    std::string damaged = cubin;
    for (int i = 0; i < 50; ++i) damaged[random() % cubin.size()] = static_cast<char>(random());
    Entry entry = ptx;
    entry.stored = damaged;
    EXPECT_EQ(SourceLines(entry).Find("absent", 1), nullptr);
  }
}

TEST(ImageTest, ACubinsTextIsNotUsedIfItIsDamagedOrRepeatsAUnit) {
  std::string cubin = Sample("lines.cubin");
  const std::string ptx = Sample("sample.ptx");
  const std::string_view images[] = {cubin, ptx};
  const std::vector<Entry> entries = Must(Module::Open(images)).BestPtx();
  ASSERT_EQ(entries.size(), 1);
  EXPECT_EQ(entries[0].unit, 1);

  cubin.at(cubin.find(".address_size")) = '?';
  EXPECT_TRUE(Must(Module::Open(cubin)).BestPtx().empty());
}

TEST(ImageTest, JoinedImagesComeApartAgain) {
  const std::string ptx = Sample("sample.ptx");
  const std::string cubin = Sample("sample.cubin");
  const std::vector<std::string_view> images = {ptx, cubin, ptx};
  const std::string joined = JoinImages(images);
  EXPECT_EQ(Must(ImagesAt((joined + "junk").data())).size(), 3);
  EXPECT_EQ(Must(SplitImages(joined)), images);
  EXPECT_THAT(Must(ModulesInFile(joined)), ElementsAre(images));
  EXPECT_THAT(Fault(SplitImages(joined.substr(0, joined.size() - 1))), HasSubstr("cut short"));
  EXPECT_EQ(JoinImages(std::span(images).first(1)).c_str(), ptx);
}

TEST(ImageTest, RelocatableCodeHasItsPtxInTheUnits) {
  const std::string library = Sample("relocatable.elf");
  std::vector<std::vector<std::string_view>> modules = Must(ModulesInFile(library));
  ASSERT_EQ(modules.size(), 2);
  if (!Must(Module::Open(modules[0])).BestPtx().empty()) std::swap(modules[0], modules[1]);
  const std::string_view linked = modules[0].at(0);
  const std::string_view unit = modules[1].at(0);

  const void* const units[] = {unit.data(), nullptr};
  const std::string wrapper = Bytes(0x466243B1) + Bytes(2) + Bytes(linked.data()) + Bytes(&units);
  EXPECT_THAT(Must(ImagesAt(wrapper.data())), ElementsAre(linked, unit));
  const std::string joined = std::string(linked) + std::string(unit);
  const Module module = Must(Module::Open(joined));
  EXPECT_EQ(module.BestPtx().at(0).unit, 1);
  ExpectSampleSymbols(Must(module.ReadSymbols(90)), kCudaMixed);

  std::string header(60, ' ');
  header.replace(48, std::to_string(library.size()).size(), std::to_string(library.size()));
  const std::string archive = "!<arch>\n" + header + library;
  EXPECT_EQ(Must(ModulesInFile(archive)).size(), 2);
}

TEST(ImageTest, HipBundlesMarkTheirPointers) {
  const std::string bundle = Sample("sample.bundle");
  const Module plain = Must(Module::Open(bundle));
  ASSERT_EQ(plain.entries().size(), 2);
  for (const std::string& bytes :
       {bundle, std::string(plain.entries()[1].stored), CompressedBundle(bundle, 1),
        CompressedBundle(bundle, 2), CompressedBundle(bundle, 3)}) {
    const std::string wrapper = Bytes(0x48495046) + Bytes(1) + Bytes(bytes.data()) + Bytes(0L);
    EXPECT_THAT(Must(ImagesAt(wrapper.data())), ElementsAre(bytes));
    ExpectSampleSymbols(Must(Must(Module::Open(bytes)).ReadSymbols()),
                        {{0, 1, Use::kByValue},
                         {8, 8, Use::kReadOnlyPointer},
                         {16, 2, Use::kByValue},
                         {24, 16, Use::kByValue},
                         {40, 4, Use::kByValue},
                         {48, 8, Use::kPointer}});
  }
  const std::string zlib = CompressedBundle(bundle, 2, /*method=*/0);
  EXPECT_THAT(Fault(Must(Module::Open(zlib)).ReadSymbols()), HasSubstr("zlib"));
}

// ROCm/rocm-kpack, python/rocm_kpack/compression.py: a count, then each frame after its size.
TEST(ImageTest, ReadsACompressedKpackArchive) {
  const auto text = [](const std::string& value) {
    return Bytes<char>(0xA0 + value.size()) + value;
  };
  std::string frames = Bytes(2);
  for (const std::string code : {"the first unit", "the second unit"}) {
    std::string frame(ZSTD_compressBound(code.size()), '\0');
    frame.resize(ZSTD_compress(frame.data(), frame.size(), code.data(), code.size(), 1));
    frames += Bytes<uint32_t>(frame.size()) + frame;
  }
  const std::string archive = "KPAK" + Bytes(1) + Bytes(16 + frames.size()) + frames + "\x82" +
                              text("zstd_offset") + "\x10" + text("toc") + "\x81" + text("lib#1") +
                              "\x81" + text("gfx942") + "\x81" + text("ordinal") + "\x01";
  const std::string metadata = "\x82" + text("kernel_name") + text("lib") +
                               text("kpack_search_paths") + "\x91" + text("a.kpack");
  const std::string wrapper = "HIPK" + Bytes(1) + Bytes(metadata.data()) + Bytes(1L);

  const KpackReference reference = KpackReferenceAt(wrapper.data()).value();
  EXPECT_THAT(reference.search_paths, ElementsAre("a.kpack"));
  EXPECT_EQ(Must(CodeObjectInKpack(archive, reference.key)), "the second unit");
  EXPECT_THAT(Fault(CodeObjectInKpack(archive, "lib#2")), HasSubstr("does not hold lib#2"));
  for (size_t size = 0; size < archive.size(); ++size) {
    EXPECT_FALSE(CodeObjectInKpack(archive.substr(0, size), reference.key).ok()) << size;
  }
}

TEST(ImageTest, ABundlesEmptyEntryMayPointPastItsEnd) {
  const std::string bundle =
      "__CLANG_OFFLOAD_BUNDLE__" + Bytes(1L) + Bytes(4096L) + Bytes(0L) + Bytes(4L) + "host";
  const std::string padded = bundle + std::string(4096, '\0');
  const std::vector<std::string_view> images = Must(SplitImages(padded));
  EXPECT_THAT(images, ElementsAre(bundle));
  EXPECT_EQ(Fault(Module::Open(images)), "no error");
}

TEST(ImageTest, ReadsPtxFromOtherCompilers) {
  const Symbols symbols = Must(Must(Module::Open(R"(/* .entry hidden() { */ .version 8.0
    .target sm_80, debug
    .file 1 "a{.cu"
    .extern .global .b32 elsewhere[9];
    .extern .entry declared(.param .u32 n);
    .global .attribute(.managed) .align 4 .v2 .f32 grid[0x10][2] = {{0}};
    .global .u64 p = generic(grid);
    .const .s16 s[2] = {-2, 0x10};
    .func (.param .b32 result) helper(.param .u64 .ptr .global p) { ld.global.u8 %r, [p]; // }
    }
    .entry k(.param .u8 a, .param .u64 .ptr.global.align 1 p, .param .align 64 .b8 map[128])
    .reqntid 128 { { } })"))
                                   .ReadSymbols());
  EXPECT_THAT(symbols.kernels, ElementsAre(Pair("k", Parameters{{0, 1}, {8, 8}, {64, 128}})));
  EXPECT_THAT(symbols.variable_bytes, ElementsAre(Pair("grid", 256), Pair("p", 8), Pair("s", 4)));
  EXPECT_THAT(symbols.initial_bytes,
              ElementsAre(Pair("s", Bytes<int16_t>(-2) + Bytes<int16_t>(16))));
}

// The first error on the way from a file to its symbols and PTX.
std::string FaultInFile(std::string_view contents) {
  const auto modules = ModulesInFile(contents);
  if (!modules.ok()) return modules.error().message;
  for (const std::vector<std::string_view>& images : *modules) {
    const Result<Module> module = Module::Open(images);
    if (!module.ok()) return module.error().message;
    if (const auto symbols = module->ReadSymbols(90); !symbols.ok()) return symbols.error().message;
    for (const Entry& entry : module->BestMachineCode()) {
      if (const auto code = ReadMachineCode(entry); !code.ok()) return code.error().message;
    }
    for (const Entry& entry : module->BestPtx()) {
      if (const auto text = Contents(entry); !text.ok()) return text.error().message;
    }
  }
  return "";
}

TEST(ImageTest, SaysWhatIsWrong) {
  const std::string fatbin = Sample("zstd.fatbin");
  auto changed = [&](size_t at, const std::string& bytes) {
    return std::string(fatbin).replace(at, bytes.size(), bytes);
  };
  EXPECT_THAT(FaultInFile(""), HasSubstr("not a program"));
  EXPECT_THAT(FaultInFile(changed(4, "\2")), HasSubstr("version 2"));
  EXPECT_THAT(FaultInFile(changed(20, Bytes(0))), HasSubstr("entry 0 does not fit"));
  EXPECT_THAT(FaultInFile(changed(fatbin.rfind("\x28\xB5\x2F\xFD"), "?")), HasSubstr("corrupt"));
  EXPECT_THAT(FaultInFile(fatbin + "junk"), HasSubstr("at byte " + std::to_string(fatbin.size())));
  EXPECT_THAT(FaultInFile(".version 8.0 .entry k(.param x)"), HasSubstr("parameters of k"));
  EXPECT_THAT(FaultInFile(".version 8.0 .entry k() {"), HasSubstr("cut short"));
  EXPECT_THAT(Fault(ImagesAt(nullptr)), HasSubstr("not a fatbin"));
  EXPECT_THAT(Fault(ImagesAt("x")), HasSubstr("not a fatbin"));
}

TEST(ImageTest, SurvivesDamage) {
  std::mt19937 random(1);
  for (const char* name : {"sample.cubin", "lines.cubin", "lz4.fatbin", "zstd.fatbin",
                           "sample.bundle", "relocatable.elf"}) {
    const std::string bytes = Sample(name);
    ASSERT_EQ(FaultInFile(bytes), "") << name;
    for (int trial = 0; trial < 500; ++trial) {
      EXPECT_NE(FaultInFile(bytes.substr(0, random() % bytes.size())), "") << name;
      std::string damaged = bytes;
      for (int i = 0; i < 20; ++i) damaged[random() % bytes.size()] = static_cast<char>(random());
      FaultInFile(damaged);
    }
  }
}

}  // namespace
}  // namespace racecheck::image
