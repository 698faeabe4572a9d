#include "runtime/executor/changed_inputs.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/executor/inputs.h"

namespace rushlight {
namespace {

// Any multiple of `stride`, up to `most` times.
struct Term {
  int64_t stride;
  int64_t most;
  int64_t reach_below;  // The largest sum of the terms before it.
};

// Whether terms in the order of their strides can add up to `sum`. That is NP-hard, so a long search says yes.
bool can_add_up(Span<const Term> terms, int64_t sum, int64_t& tries) {
  if (terms.empty() || sum < 0) return sum == 0;
  const Term& last = terms[terms.size() - 1];
  const int64_t most = std::min(last.most, sum / last.stride);
  for (int64_t n = std::max<int64_t>(divide_up(sum - last.reach_below, last.stride), 0); n <= most; ++n) {
    if (--tries < 0) return true;
    if (can_add_up(terms.subspan(0, terms.size() - 1), sum - n * last.stride, tries)) return true;
  }
  return false;
}

bool is_empty(const Footprint& x) { return std::count(x.sizes.begin(), x.sizes.end(), 0) > 0; }

// As an intptr_t, the upper half of a 32-bit address space would be far from the lower.
int64_t address_of(const Footprint& x) { return static_cast<int64_t>(reinterpret_cast<uintptr_t>(x.data)); }

// They do if steps up from the lowest byte of `a` can meet steps down from the highest byte of `b`.
bool share_memory(const Footprint& a, const Footprint& b) {
  if (is_empty(a) || is_empty(b)) return false;
  int64_t gap = address_of(b) + b.item_size - 1 - address_of(a);
  Term terms[2 * kMaxRank + 1] = {{1, a.item_size + b.item_size - 2, 0}};
  size_t count = 1;
  for (const Footprint* x : {&a, &b}) {
    for (int axis = 0; axis < x->sizes.size(); ++axis) {
      const Term term = {std::abs(x->strides[axis]), x->sizes[axis] - 1, 0};
      if (term.stride == 0 || term.most == 0) continue;
      if ((x->strides[axis] < 0) == (x == &a)) gap += term.stride * term.most;
      size_t place = count++;
      for (; terms[place - 1].stride > term.stride; --place) terms[place] = terms[place - 1];
      terms[place] = term;
    }
  }
  // A term that goes on where the one before leaves off is part of it, so that ordinary views need no search.
  Term* kept = terms;
  for (const Term term : Span<const Term>(terms + 1, count - 1)) {
    if (term.stride % kept->stride == 0 && term.stride / kept->stride <= kept->most + 1) {
      kept->most += term.stride / kept->stride * term.most;
    } else {
      kept[1] = {term.stride, term.most, kept->reach_below + kept->stride * kept->most};
      ++kept;
    }
  }
  int64_t tries = 1 << 26;
  return can_add_up({terms, static_cast<size_t>(kept + 1 - terms)}, gap, tries);
}

Status check_apart(size_t changed, size_t inputs, FunctionRef<Footprint(size_t)> footprint_of) {
  const Footprint own = footprint_of(changed);
  for (int axis = 0; axis < own.sizes.size(); ++axis) {
    RL_REQUIRE(own.sizes[axis] == 1 || own.strides[axis] != 0 || is_empty(own), InvalidArgument,
               "the model changes it, but its elements share memory; pass a copy");
  }
  for (size_t i = 0; i < inputs; ++i) {
    RL_REQUIRE(i == changed || !share_memory(own, footprint_of(i)), InvalidArgument,
               "the model changes it, but input {} shares its memory; pass a copy", i);
  }
  return {};
}

}  // namespace

Status check_changed_inputs(const Method& method, FunctionRef<Footprint(size_t)> footprint_of) {
  for (const size_t index : method.changed_inputs())
    RL_TRY(name_input(check_apart(index, method.meta().num_inputs(), footprint_of), method.meta(), index));
  return {};
}

}  // namespace rushlight
