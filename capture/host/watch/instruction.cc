// The opcodes are those of Intel's Software Developer's Manual, volume 2, appendix A.
#include "capture/host/watch/instruction.h"

#include <algorithm>
#include <initializer_list>

namespace racecheck::probe {
namespace {

using Byte = std::uint8_t;

// In the order in which VEX and EVEX number them.
enum Prefix : Byte { kNone, k66, kF3, kF2 };
enum Map : Byte { kOneByte, k0F, k0F38, k0F3A };

// What comes before the opcode.
struct Encoding {
  int operand_bytes() const { return wide ? 8 : (short_operand ? 2 : 4); }

  const Byte* opcode = nullptr;
  Map map = kOneByte;
  Prefix prefix = kNone;
  bool short_operand = false;
  bool wide = false;
  bool locked = false;
  bool is_vector = false;  // VEX or EVEX.
  bool broadcasts = false;
  int vector_bytes = 16;
  Byte mask_register = 0;
};

bool IsAnyOf(Byte byte, std::initializer_list<Byte> bytes) {
  return std::ranges::count(bytes, byte) != 0;
}

bool IsIn(Byte byte, Byte first, Byte last) { return first <= byte && byte <= last; }

// `last` is the byte that ends in the vector's length and the prefix.
void ReadVex(Byte map, bool wide, Byte last, Encoding& encoding) {
  encoding.is_vector = true;
  encoding.map = static_cast<Map>(map);
  encoding.wide = wide;
  encoding.prefix = static_cast<Prefix>(last & 3);
  encoding.vector_bytes = (last & 4) != 0 ? 32 : 16;
}

Encoding ReadPrefixes(const Byte* code) {
  Encoding encoding;
  for (; IsAnyOf(*code, {0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf0, 0xf2, 0xf3});
       ++code) {
    encoding.locked |= *code == 0xf0;
    encoding.short_operand |= *code == 0x66;
    if (*code == 0x66 && encoding.prefix == kNone) encoding.prefix = k66;
    if (*code == 0xf3) encoding.prefix = kF3;
    if (*code == 0xf2) encoding.prefix = kF2;
  }
  if (IsIn(*code, 0x40, 0x4f)) encoding.wide = (*code++ & 8) != 0;
  if (*code == 0xc5) {
    ReadVex(k0F, false, code[1], encoding);
    code += 2;
  } else if (*code == 0xc4) {
    ReadVex(code[1] & 0x1f, code[2] >= 0x80, code[2], encoding);
    code += 3;
  } else if (*code == 0x62) {
    ReadVex(code[1] & 7, code[2] >= 0x80, code[2], encoding);
    encoding.vector_bytes = 16 << (code[3] >> 5 & 3);
    encoding.broadcasts = (code[3] & 0x10) != 0;
    encoding.mask_register = code[3] & 7;
    code += 4;
  } else if (*code == 0x0f) {
    ++code;
    encoding.map = *code == 0x38 ? k0F38 : (*code == 0x3a ? k0F3A : k0F);
    if (encoding.map != k0F) ++code;
  }
  encoding.opcode = code;
  return encoding;
}

// Each of the next four gives 0 for an instruction that it does not know.

int OneByteWidth(const Encoding& encoding) {
  const Byte opcode = *encoding.opcode;
  const int by_last_bit = opcode % 2 == 0 ? 1 : encoding.operand_bytes();
  const bool is_arithmetic = opcode < 0x40 || IsIn(opcode, 0x80, 0x8b);
  if (is_arithmetic || IsIn(opcode, 0xa0, 0xa3) || IsIn(opcode, 0xd0, 0xd3) ||
      IsAnyOf(opcode, {0x69, 0x6b, 0xc0, 0xc1, 0xc6, 0xc7, 0xf6, 0xf7, 0xfe})) {
    return by_last_bit;
  }
  if (opcode == 0x63) return 4;  // MOVSXD
  // INC and DEC, or else a call, jump or push.
  if (opcode == 0xff) return (encoding.opcode[1] >> 3 & 7) < 2 ? by_last_bit : 8;
  return 0;
}

int IntegerWidth(const Encoding& encoding) {
  const Byte opcode = *encoding.opcode;
  if (IsIn(opcode, 0x90, 0x9f) || IsAnyOf(opcode, {0xb0, 0xb6, 0xbe, 0xc0})) return 1;
  if (IsAnyOf(opcode, {0xb7, 0xbf})) return 2;
  if (IsIn(opcode, 0x40, 0x4f) || IsAnyOf(opcode, {0xaf, 0xb1, 0xb8, 0xbc, 0xbd, 0xc1, 0xc3})) {
    return encoding.operand_bytes();
  }
  return 0;
}

int VectorWidth(const Encoding& encoding) {
  const Byte opcode = *encoding.opcode;
  const Prefix prefix = encoding.prefix;
  const int scalar = prefix == kF3 ? 4 : (prefix == kF2 ? 8 : 0);
  const int integer = encoding.wide ? 8 : 4;
  if (IsAnyOf(opcode, {0x10, 0x11, 0x51, 0x58, 0x59, 0x5c, 0x5d, 0x5e, 0x5f, 0xc2})) {
    return scalar != 0 ? scalar : encoding.vector_bytes;
  }
  if (IsAnyOf(opcode, {0x28, 0x29, 0x2b, 0x54, 0x55, 0x56, 0x57, 0x5b})) {
    return encoding.vector_bytes;
  }
  if (IsAnyOf(opcode, {0x12, 0x13, 0x16, 0x17, 0xd6})) return scalar == 0 ? 8 : 0;
  if (IsAnyOf(opcode, {0x2c, 0x2d, 0x5a})) return scalar;
  if (IsAnyOf(opcode, {0x2e, 0x2f})) return prefix == k66 ? 8 : 4;
  if (opcode == 0x2a) return scalar != 0 ? integer : 0;
  if (IsAnyOf(opcode, {0x6e, 0x7e})) return prefix == kF3 ? 8 : integer;
  // With no prefix these are MMX's.
  if (IsIn(opcode, 0xf8, 0xfe) ||
      IsAnyOf(opcode, {0x6f, 0x7f, 0xd4, 0xdb, 0xe7, 0xeb, 0xef, 0xf0})) {
    return prefix == kNone ? 8 : encoding.vector_bytes;
  }
  return 0;
}

int BroadcastWidth(Byte opcode) {
  if (IsAnyOf(opcode, {0x18, 0x58})) return 4;
  if (IsAnyOf(opcode, {0x19, 0x59})) return 8;
  return IsIn(opcode, 0x78, 0x79) ? opcode - 0x77 : 0;
}

int Width(const Encoding& encoding) {
  if (encoding.broadcasts) return encoding.wide ? 8 : 4;
  if (encoding.map == kOneByte) return OneByteWidth(encoding);
  if (encoding.map == k0F38) return BroadcastWidth(*encoding.opcode);
  if (encoding.map != k0F) return 0;
  const int integer = encoding.is_vector ? 0 : IntegerWidth(encoding);
  return integer != 0 ? integer : VectorWidth(encoding);
}

bool IsScattered(const Encoding& encoding) {
  const Byte opcode = *encoding.opcode;
  if (encoding.map == kOneByte) return IsIn(opcode, 0xa6, 0xa7);  // CMPS
  if (encoding.map == k0F) return opcode == 0xae;                 // XSAVE and its kin.
  const bool is_tile = opcode == 0x4b;
  return encoding.map == k0F38 && (IsIn(opcode, 0x90, 0x93) || IsIn(opcode, 0xa0, 0xa3) || is_tile);
}

log::HostAccess::Atomic AtomicOf(const Encoding& encoding) {
  if (encoding.map != kOneByte) {
    return encoding.locked ? log::HostAccess::kOtherAtomic : log::HostAccess::kPlain;
  }
  const Byte opcode = *encoding.opcode;
  if (IsIn(opcode, 0x86, 0x87)) return log::HostAccess::kOtherAtomic;  // XCHG needs no prefix.
  if (!encoding.locked) return log::HostAccess::kPlain;
  const Byte operation = encoding.opcode[1] >> 3 & 7;
  const bool adds = IsAnyOf(opcode, {0x01, 0x29, 0xff}) ||
                    (IsAnyOf(opcode, {0x81, 0x83}) && IsAnyOf(operation, {0, 5}));
  return adds ? log::HostAccess::kAdd : log::HostAccess::kOtherAtomic;
}

// Of a move under a mask, as libc uses for a short memset; 0 for any other instruction.
Byte MaskedElementBytes(const Encoding& encoding) {
  if (encoding.map != k0F || !IsAnyOf(*encoding.opcode, {0x6f, 0x7f})) return 0;
  return (encoding.prefix == kF2 ? 1 : 4) * (encoding.wide ? 2 : 1);
}

}  // namespace

Instruction Decode(const std::uint8_t* code) {
  const Encoding encoding = ReadPrefixes(code);
  const Byte opcode = *encoding.opcode;
  if (encoding.map == kOneByte && IsAnyOf(opcode, {0xa4, 0xa5, 0xaa, 0xab})) {
    return {.form = opcode < 0xaa ? Instruction::kCopy : Instruction::kFill,
            .element_bytes = static_cast<Byte>(opcode % 2 == 0 ? 1 : encoding.operand_bytes()),
            .repeats = encoding.prefix == kF3,
            .length = static_cast<Byte>(encoding.opcode + 1 - code)};
  }
  if (IsScattered(encoding)) return {Instruction::kScattered};
  const int width = Width(encoding);
  Instruction instruction = {
      .form = width != 0 ? Instruction::kExact : Instruction::kBounded,
      .bytes = static_cast<std::uint16_t>(width != 0 ? width : encoding.vector_bytes),
      .atomic = AtomicOf(encoding)};
  if (encoding.mask_register == 0) return instruction;
  instruction.element_bytes = MaskedElementBytes(encoding);
  instruction.mask_register = encoding.mask_register;
  instruction.form = instruction.element_bytes != 0 ? Instruction::kMasked : Instruction::kBounded;
  return instruction;
}

}  // namespace racecheck::probe
