#include "ptx/syntax/instruction.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <utility>

namespace racecheck::ptx {
namespace {

using Spelling = std::pair<std::string_view, Modifier>;

// Sorted, so that no table is built or destroyed inside a user's process.
constexpr auto kSpellings = [] {
  using enum Modifier;
  // clang-format off
  auto spellings = std::to_array<Spelling>({
      {"hi", kHi}, {"lo", kLo}, {"wide", kWide}, {"sat", kSat}, {"relu", kRelu}, {"abs", kAbs},
      {"ftz", kFtz}, {"approx", kApprox}, {"full", kFull}, {"wrap", kWrap}, {"l", kLeft},
      {"shiftamt", kShiftAmount}, {"pack", kPack}, {"to", kTo}, {"rn", kRn}, {"rna", kRna},
      {"rz", kRz}, {"rm", kRm}, {"rp", kRp}, {"rni", kRni}, {"rzi", kRzi}, {"rmi", kRmi},
      {"rpi", kRpi}, {"eq", kEq}, {"ne", kNe}, {"lt", kLt}, {"le", kLe}, {"gt", kGt}, {"ge", kGe},
      {"ls", kLs}, {"hs", kHs}, {"equ", kEqu}, {"neu", kNeu}, {"ltu", kLtu}, {"leu", kLeu},
      {"gtu", kGtu}, {"geu", kGeu}, {"num", kNum}, {"nan", kNan}, {"and", kAnd}, {"or", kOr},
      {"xor", kXor}, {"add", kAdd}, {"min", kMin}, {"max", kMax}, {"inc", kInc}, {"dec", kDec},
      {"exch", kExch}, {"cas", kCas}, {"relaxed", kRelaxed}, {"acquire", kAcquire},
      {"release", kRelease}, {"acq_rel", kAcqRel}, {"volatile", kVolatile}, {"nc", kNc},
      {"cv", kCv}, {"cta", kCta}, {"cluster", kCluster}, {"gpu", kGpu}, {"sys", kSys},
      {"shared::cluster", kSharedCluster}, {"sync", kSync}, {"aligned", kAligned}, {"uni", kUni},
      {"idx", kIdx}, {"warp", kWarp}, {"red", kRed}, {"arrive", kArrive}, {"wait", kWait},
      {"async", kAsync}, {"bulk", kBulk}, {"reduce", kReduce}, {"prefetch", kPrefetch},
      {"commit_group", kCommitGroup}, {"wait_group", kWaitGroup}, {"wait_all", kWaitAll},
      {"cp_mask", kCpMask}, {"ignore_oob", kIgnoreOob}, {"L2::cache_hint", kCacheHint},
      {"bulk_group", kBulkGroup}, {"mbarrier::complete_tx::bytes", kCompleteTx},
      {"multicast::cluster", kMulticast}, {"tensor", kTensor}, {"tile", kTile}, {"1d", k1d},
      {"2d", k2d}, {"3d", k3d}, {"4d", k4d}, {"5d", k5d}, {"cta_group::1", kCtaGroup1},
      {"cta_group::2", kCtaGroup2}, {"load", kLoad}, {"store", kStore}, {"mma", kMma}, {"a", kA},
      {"b", kB}, {"col", kCol}, {"b1", kB1}, {"s4", kS4}, {"u4", kU4},
  });
  // clang-format on
  std::ranges::sort(spellings);
  return spellings;
}();
static_assert(kSpellings.size() == static_cast<size_t>(Modifier::kCount));

std::optional<MatrixShape> ShapeOf(std::string_view name) {
  MatrixShape shape;
  const char* at = name.begin();
  for (const auto& [letter, size] : {std::pair('m', &shape.m), {'n', &shape.n}, {'k', &shape.k}}) {
    if (at == name.end() || *at != letter) return std::nullopt;
    at = std::from_chars(at + 1, name.end(), *size).ptr;
    if (*size == 0 || *size > 256) return std::nullopt;
  }
  return shape;
}

}  // namespace

std::optional<Space> SpaceOf(std::string_view name) {
  name = name.substr(0, name.find(':'));
  if (name == "reg") return Space::kRegister;
  if (name == "param") return Space::kParam;
  if (name == "local") return Space::kLocal;
  if (name == "shared") return Space::kShared;
  if (name == "global" || name == "tex") return Space::kGlobal;
  if (name == "const") return Space::kConst;
  return std::nullopt;
}

Type TypeOf(std::string_view name) {
  using Class = Type::Class;
  if (name == "pred") return {Class::kPredicate, 1};
  if (name == "tf32") return {Class::kTfloat, 32};
  const bool is_pair = name.ends_with("x2");
  if (is_pair) name.remove_suffix(2);
  if (name == "bf16") return {Class::kBfloat, is_pair ? 32u : 16u, is_pair};
  if (name.size() < 2) return {};
  uint32_t bits = 0;
  const bool is_sized = std::from_chars(name.begin() + 1, name.end(), bits).ptr == name.end();
  if (!is_sized || bits < 8 || bits > 128 || !std::has_single_bit(bits)) return {};
  if (is_pair) bits *= 2;
  if (name[0] == 'b' || name[0] == 'u') return {Class::kUnsigned, bits, is_pair};
  if (name[0] == 's') return {Class::kSigned, bits, is_pair};
  return name[0] == 'f' ? Type{Class::kFloat, bits, is_pair} : Type();
}

std::vector<std::string_view> Instruction::ModifierNames() const {
  std::vector<std::string_view> names;
  for (size_t dot = mnemonic.find('.'); dot != mnemonic.npos; dot = mnemonic.find('.', dot + 1)) {
    names.push_back(
        mnemonic.substr(dot + 1, mnemonic.find_first_of(". \t\r\n", dot + 1) - dot - 1));
  }
  return names;
}

void Instruction::AddModifier(std::string_view name) {
  if (const Type named = TypeOf(name); named.bits != 0) {
    if (type_count++ == 0) type = named;
    source_type = named;
    return;
  }
  const auto spelling = std::ranges::lower_bound(kSpellings, name, {}, &Spelling::first);
  const bool is_listed = spelling != kSpellings.end() && spelling->first == name;
  if (is_listed) modifiers[static_cast<size_t>(spelling->second)] = true;
  if (const std::optional<Space> named = SpaceOf(name)) {
    if (space == Space::kGeneric) space = *named;
    source_space = *named;
  } else if (name == "v2" || name == "v4" || name == "v8") {
    lanes = name[1] - '0';
  } else if (const std::optional<MatrixShape> sides = ShapeOf(name)) {
    shape = *sides;
  } else if (!is_listed) {
    unknown_modifiers.push_back(name);
  }
}

}  // namespace racecheck::ptx
