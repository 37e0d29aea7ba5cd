#include "tests/footprint/reference/storage.h"

#include <cstdio>
#include <cstring>

#include "tests/footprint/reference/arithmetic.h"

namespace racecheck::reference {
namespace {

uint64_t Mix(uint64_t value) {
  value = (value ^ value >> 31) * 0x9E3779B97F4A7C15;
  value = (value ^ value >> 29) * 0xBF58476D1CE4E5B9;
  return value ^ value >> 32;
}

uint64_t SharedAddress(uint64_t offset) { return kSharedWindow + Truncate(offset, 32); }

uint64_t AddressOf(const Step& step, const Thread& thread) {
  const uint64_t address = thread.Get(step.sources[0]);
  return step.Has(kShared) ? SharedAddress(address) : address;
}

// A copy names the space that it goes to first.
bool CopiesToGlobal(const Step& step) {
  return step.text->mnemonic.find(".global") < step.text->mnemonic.find(".shared");
}

Use WriteOrReduce(const Step& step) { return Names(*step.text, "reduce") ? kAtomic : kWrite; }

}  // namespace

Storage::Storage(std::string arguments, const footprint::Memory& memory, const Options& options)
    : memory_(memory),
      options_(options),
      arguments_(std::move(arguments)),
      shared_(2 * kDynamicSharedOffset, '\0') {}

char* Storage::OnChip(Thread& thread, uint64_t address, uint64_t size) {
  if (address < kSharedWindow || address >= kUnplacedWindow) return nullptr;
  const std::array<std::string*, 3> spaces = {&shared_, &thread.stack, &arguments_};
  std::string& space = *spaces[(address - kSharedWindow) / kWindowBytes];
  if (address % kWindowBytes + size > space.size()) {
    throw Stop{absl::OutOfRangeError("it reaches outside shared, local or parameter memory")};
  }
  return space.data() + address % kWindowBytes;
}

void Storage::Touch(const Thread& thread, Use use, uint64_t address, uint64_t size) {
  if (address - kSharedWindow < kUnplacedWindow + kWindowBytes - kSharedWindow) return;
  touched_.all[use].Add(address, size);
  if (options_.listener != nullptr) options_.listener->OnTouch(thread.number, use, address, size);
  if (!thread.has_waited) touched_.before_wait[use].Add(address, size);
}

uint64_t Storage::Load(Thread& thread, uint64_t address, Type type) {
  const uint64_t size = std::min(type.bits, 64U) / 8;
  uint64_t value = 0;
  const std::span bytes(reinterpret_cast<char*>(&value), size);
  if (const char* held = OnChip(thread, address, size)) {
    std::memcpy(bytes.data(), held, size);
    return Extend(value, type);
  }
  if (!memory_.Read(address, bytes)) {
    value = Mix(address + Mix(options_.seed)) % options_.data_below;
    if (type.kind == 'f') value = FloatBits(static_cast<double>(value) - 10, type);
  }
  // An aligned value lies in one page.
  if (const auto page = global_.find(address / kPageBytes); page != global_.end()) {
    for (uint64_t i = 0; i < size; ++i) {
      const uint64_t at = (address + i) % kPageBytes;
      if (page->second.written[at]) bytes[i] = page->second.bytes[at];
    }
  }
  return Extend(value, type);
}

void Storage::Store(Thread& thread, uint64_t address, Type type, uint64_t value) {
  const uint64_t size = std::min(type.bits, 64U) / 8;
  if (char* held = OnChip(thread, address, size)) {
    std::memcpy(held, &value, size);
    return;
  }
  Page& page = global_[address / kPageBytes];
  for (uint64_t i = 0; i < size; ++i) {
    page.bytes[(address + i) % kPageBytes] = static_cast<char>(value >> (8 * i));
    page.written.set((address + i) % kPageBytes);
    if (options_.listener != nullptr) options_.listener->OnStore(address + i, value >> (8 * i));
  }
}

void Storage::Copy(const Step& step, Thread& thread) {
  uint64_t to = thread.Get(step.sources[0]);
  uint64_t from = thread.Get(step.sources[1]);
  const uint64_t size = Truncate(thread.Get(step.sources[2]), 32);
  uint64_t read = size;
  const size_t operands = step.sources.size() - (Names(*step.text, "L2::cache_hint") ? 1 : 0);
  if (step.op == Op::kCopy && operands == 4) {
    const Source& last = step.sources[3];
    const bool predicate =
        last.kind != Source::Kind::kConstant &&
        thread.frames.back().routine->function.registers[last.index].is_predicate();
    read = predicate ? size * (~thread.Get(last) & 1) : Truncate(thread.Get(last), 32);
  }
  uint64_t& shared = CopiesToGlobal(step) ? from : to;
  shared = SharedAddress(shared);
  Touch(thread, kRead, from, read);
  Touch(thread, WriteOrReduce(step), to, size);
  constexpr Type kWord = {'b', 32};
  for (uint64_t i = 0; i < size; i += 4) {
    Store(thread, to + i, kWord, i < read ? Load(thread, from + i, kWord) : 0);
  }
}

void Storage::TensorCopy(const Step& step, Thread& thread) {
  const size_t first = CopiesToGlobal(step) ? 0 : 1;
  const uint64_t descriptor = thread.Get(step.sources[first]);
  std::string bytes;
  for (uint64_t i = 0; i < footprint::kTensorMapBytes; ++i) {
    bytes += static_cast<char>(Load(thread, descriptor + i, {'b', 8}));
  }
  Touch(thread, kRead, descriptor, bytes.size());
  const std::optional<footprint::TensorMap> map = memory_.FindTensorMap(bytes);
  if (!map || map->box.empty()) throw Stop{absl::UnimplementedError("an unknown tensor map")};
  uint64_t elements = 1;
  for (const uint64_t side : map->box) elements *= side;
  for (uint64_t element = 0; element < elements; ++element) {
    uint64_t address = map->address;
    bool inside = true;
    for (uint64_t d = 0, rest = element; d < map->box.size(); rest /= map->box[d++]) {
      const uint64_t corner = Extend(thread.Get(step.sources[first + 1 + d]), {'s', 32});
      const uint64_t at = corner + rest % map->box[d];
      inside = inside && at < map->sizes[d];
      address += at * (d == 0 ? map->element_bytes : map->strides_bytes[d - 1]);
    }
    if (inside)
      Touch(thread, first == 0 ? WriteOrReduce(step) : kRead, address, map->element_bytes);
  }
}

void Storage::Matrix(const Step& step, Thread& thread) {
  const ptx::Instruction& text = *step.text;
  uint64_t m = 0;
  uint64_t n = 0;
  uint64_t k = 0;
  for (const std::string_view modifier : ModifiersOf(text)) {
    std::sscanf(std::string(modifier).c_str(), "m%lun%luk%lu", &m, &n, &k);
  }
  uint64_t lines = Names(text, "b") ? k : m;
  uint64_t length = Names(text, "a") ? k : n;
  if (Names(text, "col")) std::swap(lines, length);
  const bool loads = Names(text, "load");
  const bool strided = text.operands.size() == 3;
  const uint64_t stride = strided ? Truncate(thread.Get(step.sources.back()), 32) : length;
  for (uint64_t line = 0; line < lines; ++line) {
    Touch(thread, loads ? kRead : kWrite,
          AddressOf(step, thread) + line * stride * step.type.bits / 8,
          length * step.type.bits / 8);
  }
  for (const uint32_t result : step.results) thread.Set(result, 0);
}

void Storage::Execute(const Step& step, Thread& thread) {
  if (step.op == Op::kCopy || step.op == Op::kBulkCopy) return Copy(step, thread);
  if (step.op == Op::kTensorCopy) return TensorCopy(step, thread);
  if (step.op == Op::kMatrix) return Matrix(step, thread);

  const uint64_t address = AddressOf(step, thread);
  const uint64_t size = step.type.bits / 8;
  const size_t count = step.results.empty()
                           ? std::max<size_t>(step.text->operands[1].elements.size(), 1)
                           : step.results.size();
  Use use = kAtomic;
  if (step.op != Op::kAtomic) use = step.op == Op::kLoad ? kRead : kWrite;
  Touch(thread, use, address, size * count);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t at = address + i * size;
    const uint64_t old = use == kWrite ? 0 : Load(thread, at, step.type);
    if (use != kRead) {
      const uint64_t given = thread.Get(step.sources[1 + i]);
      const uint64_t last = thread.Get(step.sources.back());
      Store(thread, at, step.type, use == kWrite ? given : AtomicResult(step, old, given, last));
    }
    if (!step.results.empty()) thread.Set(step.results[i], old);
  }
}

}  // namespace racecheck::reference
