// The toolkit's headers convert on the host as its GPUs do, which gives a second opinion.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>

#include "tests/execute/forms/results.h"

namespace racecheck::execute::forms {
namespace {

float Float(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
__half Half(uint64_t bits) { return __half_raw{static_cast<uint16_t>(bits)}; }
__nv_bfloat16 Bfloat(uint64_t bits) { return __nv_bfloat16_raw{static_cast<uint16_t>(bits)}; }
float2 Floats(const Inputs& in) { return {Float(in[1]), Float(in[0])}; }

uint64_t Bits(__half value) { return __half_raw(value).x; }
uint64_t Bits(__nv_bfloat16 value) { return __nv_bfloat16_raw(value).x; }
uint64_t Bits(__half2_raw value) { return value.x | uint64_t{value.y} << 16; }
template <std::integral Integer>
uint64_t Bits(Integer value) {
  return static_cast<std::make_unsigned_t<Integer>>(value);
}

struct Twin {
  std::string_view mnemonic;
  uint64_t (*run)(const Inputs& in);
};

#define TWIN(mnemonic, ...) {mnemonic, [](const Inputs& in) { return Bits(__VA_ARGS__); }}

const Twin kTwins[] = {
    TWIN("cvt.rn.f16.f32", __float2half_rn(Float(in[0]))),
    TWIN("cvt.rz.f16.f32", __float2half_rz(Float(in[0]))),
    TWIN("cvt.rm.f16.f32", __float2half_rd(Float(in[0]))),
    TWIN("cvt.rp.f16.f32", __float2half_ru(Float(in[0]))),
    TWIN("cvt.rn.f16.f64", __double2half(std::bit_cast<double>(in[0]))),
    TWIN("cvt.rn.bf16.f32", __float2bfloat16_rn(Float(in[0]))),
    TWIN("cvt.rz.bf16.f32", __float2bfloat16_rz(Float(in[0]))),
    TWIN("cvt.rn.bf16.f64", __double2bfloat16(std::bit_cast<double>(in[0]))),
    TWIN("cvt.rn.bf16.s64", __ll2bfloat16_rn(static_cast<int64_t>(in[0]))),
    TWIN("cvt.rzi.s16.f16", __half2short_rz(Half(in[0]))),
    TWIN("cvt.rzi.u32.f16", __half2uint_rz(Half(in[0]))),
    TWIN("cvt.rzi.u64.f16", __half2ull_rz(Half(in[0]))),
    TWIN("cvt.rzi.s64.bf16", __bfloat162ll_rz(Bfloat(in[0]))),
    TWIN("max.f16", __hmax(Half(in[0]), Half(in[1]))),
    TWIN("min.NaN.f16", __hmin_nan(Half(in[0]), Half(in[1]))),
    TWIN("cvt.rn.satfinite.e4m3x2.f32",
         __nv_cvt_float2_to_fp8x2(Floats(in), __NV_SATFINITE, __NV_E4M3)),
    TWIN("cvt.rn.satfinite.e5m2x2.f32",
         __nv_cvt_float2_to_fp8x2(Floats(in), __NV_SATFINITE, __NV_E5M2)),
    TWIN("cvt.rn.satfinite.e2m3x2.f32",
         __nv_cvt_float2_to_fp6x2(Floats(in), __NV_E2M3, cudaRoundNearest)),
    TWIN("cvt.rn.satfinite.e3m2x2.f32",
         __nv_cvt_float2_to_fp6x2(Floats(in), __NV_E3M2, cudaRoundNearest)),
    TWIN("cvt.rn.satfinite.e2m1x2.f32",
         __nv_cvt_float2_to_fp4x2(Floats(in), __NV_E2M1, cudaRoundNearest)),
    TWIN("cvt.rz.ue8m0x2.f32", __nv_cvt_float2_to_e8m0x2(Floats(in), __NV_NOSAT, cudaRoundZero)),
    TWIN("cvt.rp.ue8m0x2.f32", __nv_cvt_float2_to_e8m0x2(Floats(in), __NV_NOSAT, cudaRoundPosInf)),
    TWIN("cvt.rp.satfinite.ue8m0x2.f32",
         __nv_cvt_float2_to_e8m0x2(Floats(in), __NV_SATFINITE, cudaRoundPosInf)),
    TWIN("cvt.rn.f16x2.e4m3x2", __nv_cvt_fp8x2_to_halfraw2(in[0], __NV_E4M3)),
    TWIN("cvt.rn.f16x2.e5m2x2", __nv_cvt_fp8x2_to_halfraw2(in[0], __NV_E5M2)),
    TWIN("cvt.rn.f16x2.e3m2x2", __nv_cvt_fp6x2_to_halfraw2(in[0], __NV_E3M2)),
    TWIN("cvt.rn.f16x2.e2m1x2", __nv_cvt_fp4x2_to_halfraw2(in[0], __NV_E2M1)),
};

#undef TWIN

TEST(ToolkitTest, ConvertsAsTheInterpreterDoes) {
  for (const auto& [mnemonic, run] : kTwins) {
    const auto form = std::ranges::find(AllForms(), mnemonic, &Form::mnemonic);
    ASSERT_NE(form, AllForms().end()) << mnemonic;
    const std::vector<Inputs> cases = InputsOf(*form);
    Results results = *Interpret(*form, cases);
    for (uint32_t i = 0; i < kCases; ++i) results[i].value = run(cases[i]);
    EXPECT_EQ(DisagreementWithInterpreter(*form, results), "");
  }
}

}  // namespace
}  // namespace racecheck::execute::forms
