#include "runtime/compute/attention/paged_attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>

#include "runtime/compute/tests/harness.h"

namespace rushlight::compute {
namespace {

constexpr int64_t kKeyHeads = 2;

// One sequence, of which any tokens can be attended, with or without pages.
struct Case {
  Case(int64_t length, int64_t group, int64_t key_size, int64_t value_size, bool is_narrow = false)
      : length(length),
        query(length * group * kKeyHeads * key_size, 1),
        key(length * kKeyHeads * key_size, 2),
        value(length * kKeyHeads * value_size, 3),
        sinks(group * kKeyHeads, 4) {
    a.heads = group * kKeyHeads;
    a.key_heads = kKeyHeads;
    a.format = {key_size, value_size, is_narrow};
    a.scale = 0.7F;
    for (int64_t i = 0; i < length; i += kPageTokens) {
      pages.push_back(reinterpret_cast<std::byte*>(memory.emplace_back(kKeyHeads * a.format.bytes() / 4).data()));
    }
  }

  int64_t row_size() const { return a.heads * a.format.value_size; }

  // The sequences take those tokens in turn.
  void attend_to(Range tokens, Span<const SequenceRows> sequences, float* out, const Workspace& workspace) {
    const auto [key_size, value_size, is_narrow] = a.format;
    const int64_t first_key = sequences[0].pages == nullptr ? 0 : tokens.begin;
    a.query = {query.data() + tokens.begin * a.heads * key_size, 0, key_size, a.heads * key_size};
    a.key = {key.data() + first_key * kKeyHeads * key_size, 0, key_size, kKeyHeads * key_size};
    a.value = {value.data() + first_key * kKeyHeads * value_size, 0, value_size, kKeyHeads * value_size};
    a.out = {out + tokens.begin * row_size(), 0, value_size, row_size()};
    a.sequences = sequences;
    attend(a, workspace);
  }

  void attend_in_chunks(int64_t chunk, bool has_pages, float* out, const Workspace& workspace) {
    for (int64_t start = 0; start < length; start += chunk) {
      const Range tokens{start, std::min(start + chunk, length)};
      // A page that is read outside of the window would be a crash.
      std::vector<std::byte*> held = pages;
      if (a.window > 0) std::fill_n(held.begin(), std::max<int64_t>(start + 1 - a.window, 0) / kPageTokens, nullptr);
      const SequenceRows rows = {{0, tokens.size()}, start, has_pages ? held.data() : nullptr};
      attend_to(tokens, {&rows, 1}, out, workspace);
    }
  }

  std::vector<double> expected() const {
    const auto [key_size, value_size, is_narrow] = a.format;
    std::vector<double> result(length * row_size());
    for (int64_t line = 0; line < length * a.heads; ++line) {
      const int64_t i = line / a.heads, head = line % a.heads;
      double total = a.sinks == nullptr ? 0 : std::exp(1.0 * sinks[head]);
      for (int64_t j = a.window == 0 ? 0 : std::max<int64_t>(i + 1 - a.window, 0); j <= i; ++j) {
        const int64_t own = j * kKeyHeads + head / (a.heads / kKeyHeads);
        double score = 0;
        for (int64_t d = 0; d < key_size; ++d) score += 1.0 * query[line * key_size + d] * key[own * key_size + d];
        score *= a.scale;
        const double weight = std::exp(a.soft_cap == 0 ? score : a.soft_cap * std::tanh(score / a.soft_cap));
        total += weight;
        for (int64_t d = 0; d < value_size; ++d) result[line * value_size + d] += weight * value[own * value_size + d];
      }
      for (int64_t d = 0; d < value_size; ++d) result[line * value_size + d] /= total;
    }
    return result;
  }

  // However the tokens are cut up, they must get the same bits.
  void expect() {
    const Guarded out(length * row_size()), other(out.size());
    // Half a step of 16 bits in a value, and in each number of a key.
    const double rounding = a.format.is_narrow ? 0x1p-16 * (1 + std::sqrt(1.0 * a.format.key_size)) : 0;
    const double tolerance = sum_tolerance(a.format.key_size) + rounding;
    expect_computes(expected(), tolerance, out, attention_scratch(a, length), [&](const Workspace& workspace) {
      attend_in_chunks(128, true, out.data(), workspace);
      for (const int64_t chunk : {1, 7}) {
        attend_in_chunks(chunk, chunk == 1 || a.format.is_narrow, other.data(), workspace);
        ASSERT_EQ(std::memcmp(out.data(), other.data(), out.size() * sizeof(float)), 0) << chunk;
      }
    });
  }

  int64_t length;
  Guarded query, key, value, sinks;
  std::deque<Guarded> memory;  // Full of NaN, as a page that another sequence has left may be.
  std::vector<std::byte*> pages;
  PagedAttention a;
};

TEST(PagedAttention, Shapes) {
  const int64_t shapes[][4] = {{1, 1, 1, 1}, {33, 7, 5, 3}, {70, 2, 136, 80}, {530, 3, 48, 33}};
  for (const auto& [length, group, key_size, value_size] : shapes) {
    SCOPED_TRACE(length);
    for (const bool is_narrow : {false, true}) Case(length, group, key_size, value_size, is_narrow).expect();
  }
}

TEST(PagedAttention, WindowsCapsAndSinks) {
  for (const int64_t window : {1, 5, 32, 260}) {
    SCOPED_TRACE(window);
    Case c(300, 2, 8, 8, window == 5);
    c.a.window = window;
    c.a.soft_cap = window < 32 ? 0.5F : 0;
    c.a.sinks = window % 2 == 0 ? c.sinks.data() : nullptr;
    c.expect();
  }
}

TEST(PagedAttention, SequencesInOneCallSeeOnlyTheirOwnPages) {
  Case c(50, 3, 8, 8), second(10, 3, 8, 8);
  const Guarded out(50 * c.row_size());
  std::vector<double> expected = c.expected();
  for (auto [to, from] : {std::pair(&second.query, &c.query), {&second.key, &c.key}, {&second.value, &c.value}}) {
    std::copy_n(from->data() + from->size() - to->size(), to->size(), to->data());
  }
  const std::vector<double> own = second.expected();
  std::copy_backward(own.begin(), own.end(), expected.end());
  const SequenceRows rows[] = {{{0, 40}, 0, c.pages.data()}, {{40, 50}, 0, second.pages.data()}};
  expect_computes(expected, sum_tolerance(8), out, attention_scratch(c.a, 50),
                  [&](const Workspace& workspace) { c.attend_to({0, 50}, rows, out.data(), workspace); });
}

TEST(PagedAttention, AKeyOrValueThatIsNotFiniteSpoilsOnlyTheQueriesThatSeeIt) {
  for (const bool is_narrow : {false, true}) {
    Case c(40, 1, 20, 4, is_narrow);
    c.a.window = 3;
    c.key[(30 * kKeyHeads + 1) * 20 + 19] = NAN;
    std::fill_n(&c.value[10 * kKeyHeads * 4], 4, NAN);
    const Guarded out(40 * c.row_size());
    expect_computes(c.expected(), 1e-4, out, attention_scratch(c.a, 40),
                    [&](const Workspace& workspace) { c.attend_in_chunks(16, true, out.data(), workspace); });
  }
}

}  // namespace
}  // namespace rushlight::compute
