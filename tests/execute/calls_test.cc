// Calls, the driver's own functions, and what ends a launch.
#include <bit>
#include <cfenv>

#include "tests/execute/kernel_test.h"

namespace racecheck::execute {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// Sets `result` to `function(argument)`.
std::string Call(const std::string& result, const std::string& function,
                 const std::string& argument, const std::string& prototype = "") {
  return "{ .param .b32 x; .param .b32 y; st.param.b32 [x], " + argument + "; call (y), " +
         function + ", (x)" + prototype + "; ld.param.b32 " + result + ", [y]; }\n";
}

std::string Function(const std::string& name, const std::string& body) {
  return ".func (.param .b32 result) " + name + "(.param .b32 argument) {\n" +
         ".reg .pred %p; .reg .b32 %n, %a, %b; ld.param.b32 %n, [argument];\n" + body +
         "st.param.b32 [result], %n; ret; }\n";
}

// As a variable of bytes, which is how nvcc writes it.
std::string Text(const std::string& name, std::string_view text) {
  std::string bytes;
  for (const char next : text) bytes += std::to_string(next) + ",";
  return ".global .b8 " + name + "[" + std::to_string(text.size() + 1) + "] = {" + bytes + "0};\n";
}

using CallTest = KernelTest;

TEST_F(CallTest, LanesRecurseToTheirOwnDepths) {
  // One term waits in a register, and the argument in local memory.
  const std::string fibonacci =
      Function("fibonacci",
               ".local .b32 kept; setp.lt.u32 %p, %n, 2; @%p bra END;"
               "st.local.b32 [kept], %n; sub.u32 %n, %n, 1;" +
                   Call("%a", "fibonacci", "%n") + "ld.local.b32 %n, [kept]; sub.u32 %n, %n, 2;" +
                   Call("%b", "fibonacci", "%n") + "add.u32 %n, %a, %b; END:");
  const std::vector<uint32_t> numbers = {0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55};
  EXPECT_EQ(Results(Kernel("rem.u32 %r1, %t, 11;" + Call("%r0", "fibonacci", "%r1"), fibonacci),
                    Shape(1, 40)),
            ForThreads(40, [&](uint32_t t) { return numbers[t % 11]; }));
}

TEST_F(CallTest, EndlessRecursionIsNamed) {
  const Outcome outcome =
      Run(Kernel(Call("%r0", "f", "%t"), Function("f", Call("%n", "f", "%n"))), Shape(1, 32));
  EXPECT_EQ(outcome.ending, Ending::kUnsupported);
  EXPECT_THAT(outcome.reason, HasSubstr("stack"));
}

TEST_F(CallTest, LanesCallThroughTheirOwnPointers) {
  const std::string before = Function("twice", "add.u32 %n, %n, %n;") +
                             Function("square", "mul.lo.u32 %n, %n, %n;") +
                             ".global .u64 table[3] = {twice, square, 0};";
  const auto text = [&](const std::string& entries) {
    return Kernel(
        "rem.u32 %r1, %t, " + entries +
            R"(; mov.u64 %rd0, table; mad.wide.u32 %rd0, %r1, 8, %rd0; ld.global.u64 %rd0, [%rd0];
      shape: .callprototype (.param .b32 _) _ (.param .b32 _);)" +
            Call("%r0", "%rd0", "%t", ", shape"),
        before);
  };
  EXPECT_EQ(Results(text("2"), Shape(1, 40)),
            ForThreads(40, [](uint32_t t) { return t % 2 == 0 ? 2 * t : t * t; }));
  const Outcome null = Run(text("3"), Shape(1, 40));
  EXPECT_THAT(null.reason, HasSubstr("through a pointer to no function"));
  EXPECT_EQ(null.stopped_at.thread[0], 2);
}

TEST_F(CallTest, LanesFromTwoCallsMeetInAFunctionAndReturnToTheirOwn) {
  const std::string text =
      Kernel("setp.lt.u32 %p0, %t, 16; @%p0 bra LOW;" + Call("%r0", "swap", "%t") +
                 "add.u32 %r0, %r0, 100; bra JOIN; LOW:" + Call("%r0", "swap", "%t") + "JOIN:",
             Function("swap", "shfl.sync.bfly.b32 %n, %n, 16, 31, -1;"));
  EXPECT_EQ(Results(text, Shape(1, 32)),
            ForThreads(32, [](uint32_t t) { return t < 16 ? t + 16 : t + 84; }));
}

class PrintTest : public KernelTest {
 protected:
  // `stores` puts the arguments into `list`. %rd1 points to the text "word".
  Outcome Print(std::string_view format, const std::string& stores, uint32_t blocks = 1,
                uint32_t threads = 1) {
    return Run(Kernel(".local .align 8 .b8 list[64]; cvta.global.u64 %rd1, word;" + stores + R"(
      { .param .b64 format; .param .b64 values; .param .b32 count;
        cvta.global.u64 %rd0, text; st.param.b64 [format], %rd0;
        cvta.local.u64 %rd0, list; st.param.b64 [values], %rd0;
        call.uni (count), vprintf, (format, values); ld.param.b32 %r0, [count]; })",
                      Text("text", format) + Text("word", "word")),
               Shape(blocks, threads));
  }
};

TEST_F(PrintTest, ThreadsPrintInOrder) {
  EXPECT_EQ(Print("%d;", "st.local.u32 [list], %id;", 2, 3).printed, "0;1;2;3;4;5;");
}

TEST_F(PrintTest, EachArgumentIsAlignedToItsSize) {
  EXPECT_EQ(Print("%c %6.2f %#x %lld %-5s| 100%%", R"(
    st.local.u32 [list], 65; st.local.f64 [list+8], 2.5; st.local.u32 [list+16], 255;
    st.local.u64 [list+24], -5000000000; st.local.u64 [list+32], %rd1;)")
                .printed,
            "A   2.50 0xff -5000000000 word | 100%");
  EXPECT_EQ(out_[0], 5);
}

TEST_F(PrintTest, RareConversionsAreAsOnTheHost) {
  EXPECT_EQ(Print("%hhd %hd %*d %.*d %s %n %", R"(
    st.local.v2.u32 [list], {511, 511}; st.local.v2.u32 [list+8], {3, 7}; st.local.v2.u32 [list+16], {-1, 8};)")
                .printed,
            "-1 511   7 8 (null) %n %");
  EXPECT_THAT(Print("%2000000000d", "").reason, HasSubstr("%2000000000d"));
}

using EndingTest = KernelTest;

TEST_F(EndingTest, AFailedAssertionPrintsWhatTheDriverWould) {
  const Outcome outcome =
      Run(Kernel(R"(
    setp.lt.u32 %p0, %id, 70; @%p0 bra HOLDS;
    { .param .b64 a; .param .b64 b; .param .b32 c; .param .b64 d; .param .b64 e;
      cvta.global.u64 %rd0, claim; st.param.b64 [a], %rd0; cvta.global.u64 %rd0, file; st.param.b64 [b], %rd0;
      st.param.b32 [c], 42; cvta.global.u64 %rd0, function; st.param.b64 [d], %rd0; st.param.b64 [e], 1;
      call.uni __assertfail, (a, b, c, d, e); }
  HOLDS:)",
                 Text("claim", "i < n") + Text("file", "a.cu") + Text("function", "void k()")),
          Shape(2, 64));
  EXPECT_EQ(outcome.ending, Ending::kFailedAssertion);
  EXPECT_EQ(outcome.complaint,
            "a.cu:42: void k(): block: [1,0,0], thread: [6,0,0] Assertion `i < n` failed.\n");
}

TEST_F(EndingTest, WhatIsNotInterpretedIsNamedOnceAThreadReachesIt) {
  const std::pair<std::string, std::string> cases[] = {
      {"`frobnicate.u32`", "frobnicate.u32 %r0, %t;"},
      {"`add.oddly.u32`", "add.oddly.u32 %r0, %t, 1;"},
      {"`add.sat.u32`", "add.sat.u32 %r0, %t, 1;"},
      {"`add.rn.rz.f32`", "add.rn.rz.f32 %r0, %t, %t;"},
      {"`fma.rz.f16`", "fma.rz.f16 %h0, %h1, %h1, %h1;"},
      {"`fma.rn.oob.f16`", "fma.rn.oob.f16 %h0, %h1, %h1, %h1;"},
      {"`cvt.rs.f16x2.f32`", "cvt.rs.f16x2.f32 %r0, %t, %t, %t;"},
      {"`ld.global.oddly.u32`", "ld.global.oddly.u32 %r0, [%data];"},
      {"`%pm0`", "mov.u32 %r0, %pm0;"},
      {"`missing`", "call missing, ();"},
  };
  for (const auto& [name, instruction] : cases) {
    const std::string text = Kernel("setp.eq.u32 %p0, %t, 33; @%p0 " + instruction);
    EXPECT_EQ(Run(text, Shape(1, 33)).ending, Ending::kFinished) << name;
    const Outcome outcome = Run(text, Shape(1, 34));
    EXPECT_EQ(outcome.ending, Ending::kUnsupported) << name;
    EXPECT_THAT(outcome.reason, HasSubstr(name));
    EXPECT_EQ(outcome.stopped_at.thread[0], 33);
    EXPECT_THAT(outcome.touched, IsEmpty());
  }
}

using ArithmeticTest = KernelTest;

TEST_F(ArithmeticTest, ABorrowRunsThroughAChain) {
  Results(Kernel(R"(
    sub.cc.u32 %r1, 0, 1; subc.cc.u32 %r2, 0, 0; subc.cc.u32 %r3, 5, 2; subc.u32 %r4, 5, 2;
    st.global.v4.u32 [%data], {%r1, %r2, %r3, %r4};)"),
          Shape(1, 1));
  EXPECT_THAT(data_.first(4), ElementsAre(0xffffffff, 0xffffffff, 2, 3));
}

TEST_F(ArithmeticTest, TheHostsRoundingNeitherAppliesNorChanges) {
  const auto program = device_.Decode(Kernel("add.f32 %r0, 0f3F800000, 0f30000000;"));
  std::fesetround(FE_UPWARD);
  device_.Run(program, Shape(1, 1));
  const int rounding = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(out_[0], std::bit_cast<uint32_t>(1.0f));
  EXPECT_EQ(rounding, FE_UPWARD);
}

class DataflowTest : public KernelTest {
 protected:
  // The arguments that it may write through, and then "variable", "any argument" or "anything".
  std::vector<std::string> Written(const std::string& body) {
    const auto program = device_.Decode(Kernel(body, ".global .u32 variable;"));
    std::vector<std::string> found;
    for (const auto& [index, offset] : program->written.arguments)
      found.emplace_back(index == 0 ? "out" : "data");
    if (!program->written_variables.empty()) found.emplace_back("variable");
    if (program->written.any_argument) found.emplace_back("any argument");
    if (program->written.anything) found.emplace_back("anything");
    return found;
  }

  // The body gets an atomic's result in %r1, and %r2 is then an index.
  bool Steers(const std::string& body, const std::string& before = "") {
    return device_
        .Decode(Kernel(".shared .u32 cell; atom.global.add.u32 %r1, [%data], 1;" + body +
                           "mad.wide.u32 %own, %r2, 4, %out;",
                       before))
        ->atomics_steer_accesses;
  }
};

TEST_F(DataflowTest, FindsThePointersThatAreWrittenThrough) {
  EXPECT_THAT(Written("ld.global.u32 %r0, [%data];"), ElementsAre("out"));
  EXPECT_THAT(
      Written("ld.global.u32 %r1, [%data]; mul.wide.u32 %rd0, %r1, 4; add.u64 %own, %out, %rd0;"),
      ElementsAre("out"));
  EXPECT_THAT(Written("selp.u64 %own, %out, %data, %p0;"), ElementsAre("out", "data"));
  EXPECT_THAT(Written("cvta.to.global.u64 %rd0, %data; red.global.add.u32 [%rd0], 1;"),
              ElementsAre("out", "data"));
  EXPECT_THAT(Written("st.global.u32 [variable], 1;"), ElementsAre("out", "variable"));
  EXPECT_THAT(Written(".local .u32 l; cvta.local.u64 %rd0, l; st.u32 [%rd0], 1;"),
              ElementsAre("out"));
  EXPECT_THAT(Written("mov.u64 %rd0, out; ld.param.u64 %own, [%rd0+8];"),
              ElementsAre("out", "any argument"));
}

TEST_F(DataflowTest, APointerThatIsLoadedOrPiecedTogetherMayBeAnything) {
  for (const std::string body :
       {"ld.global.u64 %own, [%data];", "mov.b64 %own, {%r1, %r2};",
        "cvt.u64.u32 %rd0, %r1; cvt.u64.u32 %rd1, %r2; shl.b64 %rd1, %rd1, 32; or.b64 %own, %rd0, "
        "%rd1;",
        "cvt.u64.u32 %rd0, %r1; cvt.u64.u32 %rd1, %r2; bfi.b64 %own, %rd1, %rd0, 32, 32;"}) {
    EXPECT_THAT(Written(body), ElementsAre("out", "anything")) << body;
  }
}

TEST_F(DataflowTest, FollowsTheResultOfAnAtomicToAnAddress) {
  EXPECT_FALSE(Steers("st.global.u32 [%data+4], %r1; mov.u32 %r2, %t;"));
  EXPECT_FALSE(Steers("ld.shared.u32 %r2, [cell];"));
  EXPECT_FALSE(Steers("st.shared.u32 [cell], %r1; ld.global.u32 %r2, [%data+4];"));
  EXPECT_TRUE(Steers("setp.eq.u32 %p0, %r1, 0; @%p0 st.global.u32 [%data+4], 1;"));
  EXPECT_TRUE(Steers("shfl.sync.idx.b32 %r2, %r1, 0, 31, -1;"));
  EXPECT_TRUE(Steers("BACK: mov.u32 %r2, %r3; mov.u32 %r3, %r1; @%p0 bra BACK;"));
  EXPECT_TRUE(Steers("setp.eq.u32 %p0, %r1, 0; @%p0 mov.u32 %r2, 1;"));
  EXPECT_TRUE(Steers("st.shared.u32 [cell], %r1; ld.shared.u32 %r2, [cell];"));
  EXPECT_TRUE(Steers("cvta.shared.u64 %rd0, cell; st.u32 [%rd0], %r1; ld.u32 %r2, [%rd0];"));
  const std::string ticket =
      ".global .u32 next;" + Function("ticket", "atom.global.add.u32 %n, [next], 1;");
  EXPECT_TRUE(Steers(Call("%r2", "ticket", "%t"), ticket));
}

}  // namespace
}  // namespace racecheck::execute
