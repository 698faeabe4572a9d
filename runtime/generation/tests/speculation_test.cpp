#include "runtime/generation/speculation.h"

#include <gtest/gtest.h>

namespace rushlight::generation {
namespace {

using Tokens = std::vector<Token>;

TEST(Guesser, GoesOnAsTheLongestMatchDid) {
  const Tokens tokens = {1, 2, 3, 4, 5, 6, 7, 9, 3, 4, 8, 1, 2, 3, 4};
  EXPECT_EQ(Guesser().guess(tokens, 3, 0), (Tokens{5, 6, 7}));
  EXPECT_EQ(Guesser().guess(tokens, 3, 0.5), (Tokens{5}));
  EXPECT_EQ(Guesser().guess(Tokens{1, 2, 3, 2}, 3, 0), Tokens());
  EXPECT_EQ(Guesser().guess(Tokens{1}, 3, 0), Tokens());
}

TEST(Guesser, FollowsALoopPastTheEnd) {
  EXPECT_EQ(Guesser().guess(Tokens{7, 1, 2, 1, 2}, 5, 0), (Tokens{1, 2, 1, 2, 1}));
}

TEST(Guesser, GivesUpWhereItsGuessesFail) {
  Guesser guesser;
  Tokens tokens;
  std::vector<size_t> counts;
  for (Token other = 10; other < 30; ++other) {
    tokens.insert(tokens.end(), {other, 1, 2});
    counts.push_back(guesser.guess(tokens, 1, 0.2).size());
  }
  EXPECT_EQ(counts[1], 1);
  EXPECT_EQ(counts.back(), 0);
}

TEST(GuessCost, FollowsWhatGuessesAddAndRecovers) {
  GuessCost cost;
  cost.record(1, 0, 1);
  for (int i = 0; i < 50; ++i) cost.record(1, 4, 4.6);
  EXPECT_GT(cost.least_chance(1), 0.9);
  for (int i = 0; i < 1000; ++i) cost.record(1, 0, 1);
  EXPECT_LT(cost.least_chance(1), 0.2);
  EXPECT_GT(cost.least_chance(4), cost.least_chance(1));
}

}  // namespace
}  // namespace rushlight::generation
