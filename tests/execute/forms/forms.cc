#include "tests/execute/forms/forms.h"

#include <algorithm>
#include <cctype>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"

namespace racecheck::execute::forms {
namespace {

// Braces list choices, as in a shell. Among the operands, T is the mnemonic's last type, D its
// first, and W the last at twice its width.
struct Row {
  uint32_t architecture;
  std::string_view mnemonics;
  std::string_view operands;
};

#define INTEGER "{u,s}{16,32,64}"
#define ANY_INTEGER "{u,s}{8,16,32,64}"
#define ROUNDING "{rn,rz,rm,rp}"
#define TO_WHOLE "{rni,rzi,rmi,rpi}"
#define RELATION "{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}"

// clang-format off
constexpr Row kRows[] = {
    {75, "{add,sub,mul.lo,mul.hi,div,rem,min,max}." INTEGER, "T T T"},
    {75, "{add,sub}.sat.s32", "T T T"},
    {75, "{mad.lo,mad.hi,sad}." INTEGER, "T T T T"},
    {75, "{mad,mad24}.hi.sat.s32", "T T T T"},
    {75, "mul.wide.{u,s}{16,32}", "W T T"},
    {75, "mad.wide.{u,s}{16,32}", "W T T W"},
    {75, "mul24.{lo,hi}.{u,s}32", "T T T"},
    {75, "mad24.{lo,hi}.{u,s}32", "T T T T"},
    {75, "{abs,neg}.s{16,32,64}", "T T"},
    {75, "vabsdiff{2,4}.u32.u32.u32{,.add}", "T T T T"},
    {75, "{dp4a,dp2a.lo,dp2a.hi}.{u,s}32.{u,s}32", "b32 D T b32"},
    {75, "{add.cc,addc,addc.cc,sub.cc,subc,subc.cc}.{u,s}{32,64}", "T T T"},
    {75, "{mad.lo.cc,mad.hi.cc,madc.lo,madc.hi,madc.lo.cc,madc.hi.cc}.{u,s}{32,64}", "T T T T"},
    {90, "{add,min,max}.{u,s}16x2", "T T T"},
    {90, "{min,max}.relu.{s32,s16x2}", "T T T"},

    {75, "{and,or,xor}.{pred,b16,b32,b64}", "T T T"},
    {75, "{not,mov}.{pred,b16,b32,b64}", "T T"},
    {75, "cnot.b{16,32,64}", "T T"},
    {75, "{shl.b,shr.b,shr.u,shr.s}{16,32,64}", "T T u32"},
    {75, "shf.{l,r}.{wrap,clamp}.b32", "T T T u32"},
    {75, "{popc,clz}.b{32,64}", "u32 T"},
    {75, "bfind{,.shiftamt}.{u,s}{32,64}", "u32 T"},
    {75, "brev.b{32,64}", "T T"},
    {75, "bfe.{u,s}{32,64}", "T T count count"},
    {75, "bfi.b{32,64}", "T T T count count"},
    {75, "fns.b32", "T T count s32"},
    {75, "bmsk.{wrap,clamp}.b32", "T u32 u32"},
    {75, "szext.{wrap,clamp}.{u,s}32", "T T u32"},
    {75, "prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}", "T T T T"},
    {75, "lop3.b32", "T T T T {0,26,128,150,202,232,254}"},
    {75, "lop3.{and,or}.b32", "T|pred T T T 128 pred"},

    {75, "{add,sub,mul}{,.rn,.rz,.rm,.rp}{.f32,.ftz.f32,.sat.f32,.ftz.sat.f32,.f64}", "T T T"},
    {75, "{fma,mad}." ROUNDING "{.f32,.ftz.f32,.sat.f32,.f64}", "T T T T"},
    {75, "div.{approx,full}{,.ftz}.f32", "T T T"},
    {75, "div." ROUNDING "{.f32,.ftz.f32,.f64}", "T T T"},
    {75, "{rcp,sqrt}." ROUNDING "{.f32,.ftz.f32,.f64}", "T T"},
    {75, "{rcp,sqrt,rsqrt,sin,cos,lg2,ex2}.approx{,.ftz}.f32", "T T"},
    {75, "{rcp.approx.ftz,rsqrt.approx.ftz,rsqrt.approx}.f64", "T T"},
    {75, "tanh.approx.f32", "T T"},
    {75, "{abs,neg}{.f32,.ftz.f32,.f64}", "T T"},
    {75, "copysign.{f32,f64}", "T T T"},
    {75, "{min,max}{.f32,.ftz.f32,.f64}", "T T T"},
    {80, "{min,max}{,.ftz}.NaN.f32", "T T T"},
    {86, "{min,max}{,.ftz}{,.NaN}.xorsign.abs.{f32,f16,f16x2}", "T T T"},
    {100, "{min,max}{,.ftz}{,.NaN}{,.abs}.f32", "T T T T"},
    {100, "{add,sub,mul}." ROUNDING "{,.ftz}.f32x2", "T T T"},
    {100, "fma." ROUNDING "{,.ftz}.f32x2", "T T T T"},
    {100, "{add,sub}.{rn,rm}{,.sat}.f32.{f16,bf16}", "D T D"},
    {100, "fma.{rn,rm}{,.sat}.f32.{f16,bf16}", "D T T D"},

    {75, "{add,sub,mul}{,.rn}{,.ftz}{,.sat}.{f16,f16x2}", "T T T"},
    {75, "fma.rn{,.ftz}{,.sat}.{f16,f16x2}", "T T T T"},
    {75, "{abs,neg}{,.ftz}.{f16,f16x2}", "T T"},
    {75, "{ex2,tanh}.approx.{f16,f16x2}", "T T"},
    {80, "fma.rn{,.ftz}.relu.{f16,f16x2}", "T T T T"},
    {80, "fma.rn{,.relu}.{bf16,bf16x2}", "T T T T"},
    {80, "{abs,neg}.{bf16,bf16x2}", "T T"},
    {80, "{min,max}{,.ftz}{,.NaN}.{f16,f16x2}", "T T T"},
    {80, "{min,max}{,.NaN}.{bf16,bf16x2}", "T T T"},
    {86, "{min,max}{,.NaN}.xorsign.abs.{bf16,bf16x2}", "T T T"},
    {90, "{add,sub,mul}{,.rn}.{bf16,bf16x2}", "T T T"},
    {90, "{ex2.approx.ftz,tanh.approx}.{bf16,bf16x2}", "T T"},

    {75, "setp.{eq,ne}.b{16,32,64}", "pred T T"},
    {75, "setp.{eq,ne,lt,le,gt,ge}." INTEGER, "pred T T"},
    {75, "setp.{lo,ls,hi,hs}.u{16,32,64}", "pred T T"},
    {75, "setp." RELATION "{.f32,.ftz.f32,.f64,.f16}", "pred T T"},
    {75, "setp.{lt,neu}{.f32,.f16x2,.ftz.f16x2}", "pred|pred T T"},
    {75, "setp.le.{and,or,xor}.{s32,f32,f16x2}", "pred|pred T T {pred,!pred}"},
    {90, "setp." RELATION ".bf16", "pred T T"},
    {90, "setp.{lt,neu}.bf16x2", "pred|pred T T"},
    {75, "set.{lt,ne}.{u32,s32,f32,f16}.{u16,s32,s64,f32,f64}", "D T T"},
    {75, "set.{ge,ltu}{,.ftz}.{u16.f16,s32.f16,f16.f16,f16x2.f16x2,u32.f16x2,u32.f32}", "D T T"},
    {75, "set.gt.{and,or,xor}.{u32.s32,f32.f32,f16x2.f16x2}", "D T T {pred,!pred}"},
    {90, "set.{ge,ltu}.{bf16.f32,u16.bf16,u32.bf16,bf16x2.bf16x2,u32.bf16x2}", "D T T"},
    {75, "selp.{b16,u32,s64,f32,f64}", "T T T pred"},
    {75, "slct{.b16.s32,.u64.s32,.b32.f32,.ftz.u64.f32}", "D D D T"},
    {75, "testp.{finite,infinite,number,notanumber,normal,subnormal}.{f32,f64}", "pred T"},

    {75, "cvt." ANY_INTEGER "." ANY_INTEGER, "D T"},
    {75, "cvt.sat.{u8,s8}.{u,s}{16,32,64}", "D T"},
    {75, "cvt.sat.{u16,s16}.{u,s}{32,64}", "D T"},
    {75, "cvt.sat.{u32.s8,u32.s32,s32.u32,u32.s64,u32.u64,s32.s64,s32.u64,u64.s32,u64.s64,s64.u64}", "D T"},
    {75, "cvt." ROUNDING ".{f16,f32,f64}." ANY_INTEGER, "D T"},
    {75, "cvt." TO_WHOLE "." ANY_INTEGER ".{f16,f32,f64}", "D T"},
    {75, "cvt." TO_WHOLE ".ftz.{s32,u64}.f32", "D T"},
    {75, "cvt." TO_WHOLE "{.f16.f16,.f32.f32,.ftz.f32.f32,.sat.f32.f32,.f64.f64}", "D T"},
    {75, "cvt." ROUNDING "{,.sat}{.f16.f32,.ftz.f16.f32,.f16.f64,.f32.f64,.ftz.f32.f64}", "D T"},
    {75, "cvt{,.sat}{.f32.f16,.f64.f16,.f64.f32,.ftz.f64.f32,.f32.f32,.ftz.f32.f32,.f64.f64}", "D T"},
    {75, "cvt.pack.sat.{u,s}16.s32", "u32 s32 s32"},
    {75, "cvt.pack.sat.{u,s}{2,4,8}.s32.b32", "u32 s32 s32 b32"},
    {80, "cvt.{rn,rz}{,.relu}{,.satfinite}.{f16x2,bf16x2}.f32", "D T T"},
    {80, "cvt.{rn,rz}{.relu,.satfinite,.relu.satfinite}.{f16,bf16}.f32", "D T"},
    {80, "cvt.{rn.bf16.f32,rz.bf16.f32,f32.bf16,rna.tf32.f32,rna.satfinite.tf32.f32}", "D T"},
    {89, "cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f32", "D T T"},
    {89, "cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f16x2", "D T"},
    {89, "cvt.rn{,.relu}.f16x2.{e4m3x2,e5m2x2}", "D T"},
    {90, "cvt.{rn,rz}{,.relu}.tf32.f32", "D T"},
    {90, "cvt." ROUNDING ".bf16.{u16,s32,u32,s64,u64,f16,f64}", "D T"},
    {90, "cvt." TO_WHOLE ".{s16,s32,u32,s64,u64,bf16}.bf16", "D T"},
    {90, "cvt.{rm.bf16.f32,rp.bf16.f32,rn.f16.bf16,ftz.f32.bf16,f64.bf16}", "D T"},
    {100, "cvt.{rn,rz}.satfinite{,.relu}.tf32.f32", "D T"},
    {100, "cvt.rn.satfinite{,.relu}.{e2m1x2,e2m3x2,e3m2x2}.f32", "D T T"},
    {100, "cvt.rn{,.relu}.f16x2.{e2m1x2,e2m3x2,e3m2x2}", "D T"},
    {100, "cvt.{rz,rp}{,.satfinite}.ue8m0x2.f32", "D T T"},
    {100, "cvt.{rz,rp}{,.satfinite}.ue8m0x2.bf16x2", "D T"},
    {100, "cvt.rn.bf16x2.ue8m0x2", "D T"},

    {75, "atom{.global,.shared}.{and,or,xor,exch}.b{32,64}", "T [T] T"},
    {75, "atom{.global,.shared}.cas.b{16,32,64}", "T [T] T T"},
    {75, "atom{.global,.shared}.{min,max}.{u,s}{32,64}", "T [T] T"},
    {75, "atom{.global,.shared}.{inc,dec}.u32", "T [T] T"},
    {75, "atom{,.global,.shared}.add.{u32,s32,u64,f32,f64,noftz.f16,noftz.f16x2}", "T [T] T"},
    {90, "atom{.global,.shared}.add.noftz.{bf16,bf16x2}", "T [T] T"},

    {75, "shfl.sync.{up,down,bfly,idx}.b32", "T|pred T u32 u32 mask"},
    {75, "shfl.sync.{up,down,bfly,idx}.b32", "T|pred T {1,5} {0,31,6144,6175} mask"},
    {75, "vote.sync.{all,any,uni}.pred", "T {pred,!pred} mask"},
    {75, "vote.sync.ballot.b32", "T {pred,!pred} mask"},
    {75, "match.any.sync.b{32,64}", "b32 T mask"},
    {75, "match.all.sync.b{32,64}", "b32|pred T mask"},
    {80, "redux.sync.{add,min,max}.{u,s}32", "T T mask"},
    {80, "redux.sync.{and,or,xor}.b32", "T T mask"},
};
// clang-format on

#undef INTEGER
#undef ANY_INTEGER
#undef ROUNDING
#undef TO_WHOLE
#undef RELATION

std::vector<std::string> Expand(std::string_view pattern) {
  const size_t open = pattern.find('{');
  if (open == pattern.npos) return {std::string(pattern)};
  const size_t close = pattern.find('}');
  std::vector<std::string> all;
  for (const absl::string_view choice :
       absl::StrSplit(std::string(pattern.substr(open + 1, close - open - 1)), ',')) {
    for (const std::string& rest : Expand(pattern.substr(close + 1))) {
      all.push_back(absl::StrCat(std::string(pattern.substr(0, open)), choice, rest));
    }
  }
  return all;
}

Form FormOf(const Row& row, const std::string& mnemonic, const std::string& operands) {
  std::vector<std::string> types = absl::StrSplit(mnemonic, '.');
  types.erase(types.begin());
  std::erase_if(types, [](const std::string& word) { return BitsOf(word) == 0; });
  const std::string& last = types.back();
  const std::string wide = absl::StrCat(last.substr(0, 1), 2 * BitsOf(last));
  const std::vector<std::string> words = absl::StrSplit(
      absl::StrReplaceAll(operands, {{"T", last}, {"D", types[0]}, {"W", wide}}), ' ');
  const size_t bar = words[0].find('|');
  return {mnemonic,
          row.architecture,
          words[0].substr(0, bar),
          bar != std::string::npos,
          {words.begin() + 1, words.end()}};
}

// Such as %a32, or %a1 for a predicate. Each input has a register of every width.
std::string RegisterOf(char letter, std::string_view type) {
  return absl::StrCat("%", std::string(1, letter), BitsOf(type));
}

// What comes before the instruction, and what comes after it to set %second.
std::pair<std::string, std::string> AroundInstruction(const Form& form) {
  if (form.uses_carry()) {
    return {"and.b32 %t, %e32, 1; add.cc.u32 %t, %t, 0xffffffff;",
            "addc.u32 %t, 0, 0; cvt.u64.u32 %second, %t;"};
  }
  if (form.has_second_result) return {"", "selp.u64 %second, 1, 0, %q;"};
  if (form.opcode() != "atom") return {"", "mov.u64 %second, 0;"};
  if (form.Has("shared")) {
    return {
        "mov.u64 %place, cells; mov.u32 %t, %tid.x; mad.wide.u32 %place, %t, 8, %place;\n"
        "  st.shared.u64 [%place], %a64;",
        "ld.shared.u64 %second, [%place];"};
  }
  return {"add.u64 %place, %out, 8; st.global.u64 [%place], %a64;",
          "ld.global.u64 %second, [%place];"};
}

}  // namespace

bool Form::Has(std::string_view modifier) const {
  for (size_t at = mnemonic.find(modifier, 1); at != mnemonic.npos;
       at = mnemonic.find(modifier, at + 1)) {
    const char next = mnemonic[at + modifier.size()];
    if (mnemonic[at - 1] == '.' && (next == '.' || next == '\0')) return true;
  }
  return false;
}

std::string Form::Name() const {
  return absl::StrCat(mnemonic, " ", result, has_second_result ? "|pred " : " ",
                      absl::StrJoin(sources, " "));
}

const std::vector<Form>& AllForms() {
  static const std::vector<Form> forms = [] {
    std::vector<Form> all;
    for (const Row& row : kRows) {
      for (const std::string& mnemonic : Expand(row.mnemonics)) {
        for (const std::string& operands : Expand(row.operands))
          all.push_back(FormOf(row, mnemonic, operands));
      }
    }
    return all;
  }();
  return forms;
}

uint32_t BitsOf(std::string_view type) {
  if (type == "pred") return 1;
  if (type == "count") return 32;
  if (type == "e2m1x2") return 8;
  if (type.ends_with("x2"))
    return type.find('m') != type.npos ? 16 : 2 * BitsOf(type.substr(0, type.size() - 2));
  const size_t digits = type.find_first_not_of("bfstu");
  const std::string_view size = digits == 0 || digits == type.npos ? "" : type.substr(digits);
  return size == "8" ? 8 : size == "16" ? 16 : size == "32" ? 32 : size == "64" ? 64 : 0;
}

std::string_view InputTypeOf(std::string_view source) {
  if (source == "mask" || std::isdigit(source[0]) != 0) return "";
  if (source.starts_with('[')) return source.substr(1, source.size() - 2);
  return source.substr(source.starts_with('!') ? 1 : 0);
}

std::string KernelOf(const Form& form, std::string_view name) {
  std::string operands = RegisterOf('d', form.result) + (form.has_second_result ? "|%q" : "");
  std::string loads;
  size_t inputs = 0;
  const auto load = [&](size_t input, std::string_view type) {
    const std::string letter(1, "abce"[input]);
    absl::SubstituteAndAppend(&loads, "  ld.global.u64 %$064, [%in+$1];", letter, 8 * input);
    if (BitsOf(type) == 1)
      absl::SubstituteAndAppend(&loads, " setp.ne.u64 %$01, %$064, 0;", letter);
    if (BitsOf(type) % 64 > 1)
      absl::SubstituteAndAppend(&loads, " cvt.u$1.u64 %$0$1, %$064;", letter, BitsOf(type));
    loads += '\n';
    return RegisterOf(letter[0], type);
  };
  for (const std::string& source : form.sources) {
    const std::string_view type = InputTypeOf(source);
    const std::string own = type.empty() ? source : load(inputs++, type);
    operands += source == "mask"   ? ", %mask"
                : source[0] == '[' ? ", [%place]"
                : source[0] == '!' ? ", !" + own
                                   : ", " + own;
  }
  if (form.uses_carry()) load(3, "u32");
  const auto [before, after] = AroundInstruction(form);
  const uint32_t bits = BitsOf(form.result);
  const std::string widen = bits == 1    ? "selp.u64 %d64, 1, 0, %d1;"
                            : bits == 64 ? ""
                                         : absl::Substitute("cvt.u64.u$0 %d64, %d$0;", bits);
  return absl::Substitute(R"(
.visible .entry $0(.param .u64 inputs, .param .u64 outputs, .param .u32 lanes) {
  .reg .pred %a1, %b1, %c1, %e1, %d1, %q, %idle;
  .reg .b8 %a8, %d8;
  .reg .b16 %a16, %b16, %c16, %d16;
  .reg .b32 %a32, %b32, %c32, %e32, %d32, %t, %thread, %mask;
  .reg .b64 %a64, %b64, %c64, %e64, %d64, %in, %out, %place, %second;
  .shared .align 8 .b8 cells[$1];
  ld.param.u32 %mask, [lanes];
  mov.u32 %t, %lanemask_eq; and.b32 %t, %t, %mask; setp.eq.u32 %idle, %t, 0;
  mov.u32 %thread, %ctaid.x; mov.u32 %t, %tid.x; mad.lo.u32 %thread, %thread, $2, %t;
  ld.param.u64 %in, [inputs]; mad.wide.u32 %in, %thread, 32, %in;
  ld.param.u64 %out, [outputs]; mad.wide.u32 %out, %thread, 16, %out;
$3  ld.global.u64 %d64, [%out]; ld.global.u64 %second, [%out+8];
  @%idle bra JOIN;
  $4
  $5 $6;
  $7 $8
JOIN:
  st.global.v2.u64 [%out], {%d64, %second};
  ret;
}
)",
                          std::string(name), 8 * kBlockThreads, kBlockThreads, loads, before,
                          form.mnemonic, operands, after, widen);
}

std::string HeaderFor(uint32_t architecture) {
  return absl::StrCat(".version 9.0\n.target sm_", architecture, architecture >= 90 ? "a" : "",
                      "\n.address_size 64\n");
}

}  // namespace racecheck::execute::forms
