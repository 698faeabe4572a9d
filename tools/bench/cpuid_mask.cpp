// Hides every instruction set that came after AVX2 from the libraries that this process loads next. Linux can make
// CPUID trap, and the handler then answers in the processor's place. Python loads this through ctypes.

#ifdef __x86_64__
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

namespace {

// For this thread, and those that it starts.
bool set_trapping(bool traps) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, traps ? 0 : 1) == 0; }

void answer(int /*signal*/, siginfo_t* info, void* context) {
  greg_t* const registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  constexpr unsigned char kCpuid[] = {0x0F, 0xA2};
  const void* instruction = nullptr;
  std::memcpy(static_cast<void*>(&instruction), &registers[REG_RIP], sizeof instruction);
  if (info->si_code != SI_KERNEL || std::memcmp(instruction, kCpuid, sizeof kCpuid) != 0) {
    std::signal(SIGSEGV, SIG_DFL);  // A real fault, which comes again on return.
    return;
  }
  const int saved_errno = errno;
  const auto leaf = static_cast<unsigned>(registers[REG_RAX]);
  const auto subleaf = static_cast<unsigned>(registers[REG_RCX]);
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  set_trapping(false);
  __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
  set_trapping(true);
  if (leaf == 7 && subleaf == 0) {
    ebx &= ~static_cast<unsigned>(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW |
                                  bit_AVX512VL);
    ecx &= ~static_cast<unsigned>(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_GFNI | bit_AVX512VNNI | bit_AVX512BITALG |
                                  bit_AVX512VPOPCNTDQ);
    constexpr unsigned kAmxAndFloat16 = 0xFU << 22;
    edx &= ~(kAmxAndFloat16 | bit_AVX512VP2INTERSECT);
  }
  // All of this is newer: AVX-VNNI and its relatives, bfloat16, AVX10.
  if (leaf == 7 && subleaf == 1) eax = ebx = ecx = edx = 0;
  registers[REG_RAX] = eax;
  registers[REG_RBX] = ebx;
  registers[REG_RCX] = ecx;
  registers[REG_RDX] = edx;
  registers[REG_RIP] += sizeof kCpuid;
  errno = saved_errno;
}

}  // namespace
#endif

// False where the processor or its hypervisor can't trap CPUID.
extern "C" [[gnu::visibility("default")]] bool hide_all_after_avx2() {
#ifdef __x86_64__
  struct sigaction action = {};
  action.sa_sigaction = answer;
  action.sa_flags = SA_SIGINFO;
  return set_trapping(true) && sigaction(SIGSEGV, &action, nullptr) == 0;
#else
  return false;
#endif
}
