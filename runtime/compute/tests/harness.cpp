#include "runtime/compute/tests/harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "runtime/compute/simd/target.h"
#include "runtime/platform/thread_pool.h"

namespace rushlight::compute {
namespace {

constexpr unsigned char kNanByte = 0xff;

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

void expect_near(const std::vector<double>& expected, double tolerance, const Guarded& out) {
  ASSERT_EQ(expected.size(), static_cast<size_t>(out.size()));
  for (int64_t i = 0; i < out.size(); ++i) {
    const bool same = std::isnan(expected[i]) ? std::isnan(out[i]) : out[i] == expected[i];
    if (!same && !(std::abs(out[i] - expected[i]) <= tolerance)) {
      FAIL() << "element " << i << " is " << out[i] << ", not " << expected[i];
    }
  }
}

}  // namespace

Guarded::Guarded(int64_t size) : size_(size), mapped_((size * sizeof(float) / page_size() + 3) * page_size()) {
  mapping_ =
      static_cast<unsigned char*>(mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::memset(mapping_, kNanByte, mapped_);
  unsigned char* fence = mapping_ + mapped_ - page_size();
  mprotect(fence, page_size(), PROT_NONE);
  data_ = reinterpret_cast<float*>(fence) - size;
}

Guarded::Guarded(int64_t size, unsigned seed) : Guarded(size) {
  std::mt19937 random(seed);
  std::generate_n(data_, size, [&] { return static_cast<float>(random()) * 0x1p-31F - 1; });
}

Guarded::Guarded(const std::vector<float>& values) : Guarded(static_cast<int64_t>(values.size())) {
  std::copy(values.begin(), values.end(), data_);
}

Guarded::~Guarded() {
  EXPECT_TRUE(std::all_of(mapping_, reinterpret_cast<unsigned char*>(data_), [](int byte) { return byte == kNanByte; }))
      << "something was written before the start of an array";
  munmap(mapping_, mapped_);
}

double activated(Activation activation, double x) {
  if (activation.kind == Activation::Kind::Tanh) return std::tanh(x);
  return std::clamp<double>(x, activation.bounds().low, activation.bounds().high);
}

void on_every_target(const std::function<void()>& body) {
  for (int i = 0; i <= static_cast<int>(widest_instruction_set()); ++i) {
    force_target(static_cast<InstructionSet>(i));
    SCOPED_TRACE(target_name(active_target()));
    body();
  }
}

void expect_computes(const std::vector<double>& expected, double tolerance, const Guarded& out, Scratch scratch,
                     const std::function<void(const Workspace&)>& compute) {
  scratch = {(scratch.shared + 63) / 64 * 64, (scratch.per_worker + 63) / 64 * 64};
  on_every_target([&] {
    std::vector<float> first;
    for (int workers = 1; workers <= 3; ++workers) {
      const Guarded shared(scratch.shared / sizeof(float));
      const Guarded own(workers * scratch.per_worker / sizeof(float));
      std::fill_n(out.data(), out.size(), 12345.0F);
      compute({&process_pool(), workers, scratch, reinterpret_cast<std::byte*>(shared.data()),
               reinterpret_cast<std::byte*>(own.data())});
      if (workers == 1) {
        expect_near(expected, tolerance, out);
        first = out.values();
      }
      EXPECT_TRUE(first.empty() || std::memcmp(first.data(), out.data(), first.size() * sizeof(float)) == 0)
          << workers << " threads give other bits than one";
    }
  });
}

}  // namespace rushlight::compute
