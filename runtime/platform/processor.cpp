#include "runtime/platform/processor.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iterator>
#include <string_view>

#if RL_X86
#include <cpuid.h>
#elif RL_NEON64 && defined(__linux__)
#include <sys/auxv.h>
#elif RL_RELAXED_WASM
#include <wasm_simd128.h>
#endif

namespace rushlight {
namespace {

constexpr char kVariable[] = "RUSHLIGHT_MAX_ISA";

struct Limit {
  const char* name;
  InstructionSet set;
  bool allows_dot_product;
};

// The last allows everything.
#if RL_X86
constexpr Limit kLimits[] = {
    {"SSE2", InstructionSet::Baseline, false}, {"SSE4", InstructionSet::Sse4, false},
    {"AVX2", InstructionSet::Avx2, false},     {"AVX2_VNNI", InstructionSet::Avx2, true},
    {"AVX512", InstructionSet::Avx512, false}, {"AVX512_VNNI", InstructionSet::Avx512, true},
};
constexpr char kLimitNames[] = "SSE2, SSE4, AVX2, AVX2_VNNI, AVX512 or AVX512_VNNI";
#elif RL_NEON64
constexpr Limit kLimits[] = {{"NEON", InstructionSet::Baseline, false}, {"NEON_DOT", InstructionSet::Baseline, true}};
constexpr char kLimitNames[] = "NEON or NEON_DOT";
#else
constexpr Limit kLimits[] = {{kBaselineName, InstructionSet::Baseline, true}};
constexpr const char* kLimitNames = kBaselineName;
#endif
constexpr const Limit& kNoLimit = kLimits[std::size(kLimits) - 1];

// Null if the variable names none.
const Limit* named_limit() {
  const char* const name = std::getenv(kVariable);
  if (name == nullptr || *name == '\0') return &kNoLimit;
  for (const Limit& each : kLimits) {
    if (std::string_view(name) == each.name) return &each;
  }
  return nullptr;
}

const Limit& limit() {
  const Limit* const named = named_limit();
  return named != nullptr ? *named : kNoLimit;
}

#if RL_X86
// __builtin_cpu_supports would need libgcc or compiler-rt, which not every toolchain links.
struct Features {
  Features() {
    unsigned unused = 0;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid_count(7, 0, &unused, &extended, &more_extended, &unused);
    __get_cpuid_count(7, 1, &newest, &unused, &unused, &unused);
    if ((basic & bit_OSXSAVE) != 0) asm volatile("xgetbv" : "=a"(saved_registers), "=d"(unused) : "c"(0));
  }

  unsigned basic = 0;
  unsigned extended = 0;
  unsigned more_extended = 0;
  unsigned newest = 0;
  unsigned saved_registers = 0;  // By the operating system.
};

// Asked once, since CPUID is slow in a virtual machine.
const Features& features() {
  static const Features found;
  return found;
}

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }
#endif

InstructionSet widest_supported() {
#if RL_X86
  constexpr unsigned kAvxRegisters = 0x06;
  constexpr unsigned kAvx512Registers = 0xE6;
  const Features& cpu = features();
  if (!has_all(cpu.basic, bit_SSE4_2)) return InstructionSet::Baseline;
  const bool avx2 = has_all(cpu.saved_registers, kAvxRegisters) && has_all(cpu.basic, bit_AVX | bit_FMA) &&
                    has_all(cpu.extended, bit_AVX2 | bit_BMI2);
  if (!avx2) return InstructionSet::Sse4;
  const bool avx512 = has_all(cpu.saved_registers, kAvx512Registers) &&
                      has_all(cpu.extended, bit_AVX512F | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW | bit_AVX512CD);
  return avx512 ? InstructionSet::Avx512 : InstructionSet::Avx2;
#else
  return InstructionSet::Baseline;
#endif
}

#if RL_RELAXED_WASM
// Relaxed SIMD leaves it to the host what its dot product makes of a last operand above 127, and whether pairs of
// products saturate. x86 takes that operand as unsigned, and Arm as signed.
int32_t relaxed_dot_product(int8_t weight) {
  volatile int8_t unknown = weight;  // The compiler must not work it out.
  const v128_t zero = wasm_i32x4_splat(0);
  const v128_t sums = wasm_i32x4_relaxed_dot_i8x16_i7x16_add(wasm_i8x16_splat(unknown), wasm_u8x16_splat(255), zero);
  return wasm_i32x4_extract_lane(sums, 0);
}

int32_t largest_dot_product() {
  static std::atomic<int32_t> sum = 0;
  if (sum == 0) sum = relaxed_dot_product(127);
  return sum;
}
#endif

bool supports_dot_product([[maybe_unused]] InstructionSet set) {
#if RL_X86
  if (set == InstructionSet::Avx512) return has_all(features().more_extended, bit_AVX512VNNI);
  constexpr unsigned kAvxVnni = 1U << 4;  // Older compilers have no name for it.
  return set == InstructionSet::Avx2 && has_all(features().newest, kAvxVnni);
#elif RL_NEON64 && defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif RL_NEON64 && defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif RL_RELAXED_WASM
  return relaxed_dot_product(-3) == 4 * -3 * (dot_product_is_signed() ? -1 : 255);
#else
  return false;
#endif
}

}  // namespace

InstructionSet widest_instruction_set() { return std::min(widest_supported(), limit().set); }

bool has_dot_product(InstructionSet set) { return limit().allows_dot_product && supports_dot_product(set); }

bool dot_product_is_signed() {
#if RL_RELAXED_WASM
  return largest_dot_product() == 4 * 127 * -1;
#else
  return RL_NEON64;
#endif
}

bool dot_product_saturates() {
#if RL_RELAXED_WASM
  return !dot_product_is_signed() && largest_dot_product() != 4 * 127 * 255;
#else
  return false;
#endif
}

Status check_instruction_limit() {
  RL_REQUIRE(named_limit() != nullptr, InvalidArgument, "expected the variable {} to be {}, but it is '{}'", kVariable,
             kLimitNames, std::getenv(kVariable));
  return {};
}

}  // namespace rushlight
