#include "runtime/generation/engine.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <functional>
#include <future>
#include <random>

#include "runtime/kernels/registry.h"
#include "runtime/tests/support.h"

namespace rushlight::generation {
namespace {

using test::must;
using Tokens = std::vector<Token>;

std::shared_ptr<Engine> load(const std::string& path, size_t cache_tokens = 0) {
  return must(Engine::load(must(ProgramFile::open(path.c_str())), {builtin_operators(), {}, 2}, cache_tokens));
}

std::string paged() { return test::path_in("TINY"); }
std::string unpaged() { return test::path_in("GOLDEN") + std::string("/0.1.0/chat.pte"); }

Request request_of(unsigned seed) {
  std::mt19937 random(seed);
  Request request;
  for (size_t left = 1 + random() % 20; left > 0; --left) request.prompt.push_back(static_cast<Token>(random() % 3));
  request.sampling.seed = seed;
  request.sampling.suppress_tokens = {256};
  return request;
}

Tokens read(Stream& stream) {
  Tokens tokens;
  while (const std::optional<Choice> choice = must(stream.next(INFINITY))) tokens.push_back(choice->token);
  return tokens;
}

Tokens answer(Engine& engine, unsigned seed) {
  Stream stream = must(engine.start(request_of(seed)));
  return read(stream);
}

// Runs some code in the middle of a step.
struct Visitor final : Guide {
  explicit Visitor(std::function<Status()> body) : body(std::move(body)) {}
  Result<bool> restrict(Span<uint32_t> /*allowed*/) override { return false; }
  Result<bool> accept(Token /*token*/) override {
    RL_TRY(body());
    return true;
  }
  std::function<Status()> body;
};

Stream start_with(Engine& engine, std::function<Status()> body) {
  Request request = request_of(0);
  request.guide = std::make_unique<Visitor>(std::move(body));
  return must(engine.start(std::move(request)));
}

TEST(Engine, ThreadsThatReadAndDropStreamsGetWhatEachGetsAlone) {
  constexpr unsigned kRequests = 12;
  const std::shared_ptr<Engine> engine = load(paged(), 64);
  std::vector<Tokens> expected;
  for (unsigned seed = 0; seed < kRequests; ++seed) expected.push_back(answer(*load(paged()), seed));
  std::vector<std::future<void>> threads;
  for (unsigned thread = 0; thread < 6; ++thread) {
    threads.push_back(std::async(std::launch::async, [&, thread] {
      for (unsigned i = 0; i < kRequests; ++i) {
        Stream dropped = must(engine->start(request_of(i)));
        if (i % 2 == 0) must(dropped.next(INFINITY));
        EXPECT_EQ(answer(*engine, (i + thread) % kRequests), expected[(i + thread) % kRequests]);
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_EQ(engine->usage().used_bytes, 0);
}

TEST(Engine, AGuideMayStartAndDropStreamsButNotReadThem) {
  for (const std::string& path : {paged(), unpaged()}) {
    const std::shared_ptr<Engine> engine = load(path);
    const Tokens expected = answer(*engine, 1);
    Stream other = must(engine->start(request_of(1)));
    Stream stream = start_with(*engine, [&] { return must(engine->start(request_of(2))).next(INFINITY).status(); });
    EXPECT_FAILURE(stream.next(INFINITY), InvalidState, "from within a step");
    EXPECT_EQ(read(other), expected);
    EXPECT_EQ(engine->usage().waiting_sequences + engine->usage().running_sequences, 0);
  }
}

TEST(Engine, AReaderThatWaitsForAnothersStepCanTimeOutAndAForkedChildGoesOn) {
  const std::shared_ptr<Engine> engine = load(paged());
  const Tokens expected = answer(*engine, 1);
  std::promise<void> entered, released;
  Stream slow = start_with(*engine, [&] {
    entered.set_value();
    released.get_future().wait();
    return Status();
  });
  std::future<Tokens> stepper = std::async(std::launch::async, [&] { return read(slow); });
  entered.get_future().wait();
  Stream waiting = must(engine->start(request_of(1)));
  EXPECT_FAILURE(waiting.next(0.001), Cancelled, "timed out");
  const pid_t child = fork();
  if (child == 0) _exit(!waiting.next(INFINITY).ok() && answer(*engine, 1) == expected ? 0 : 1);
  released.set_value();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(stepper.get().size(), 1);
  EXPECT_EQ(read(waiting), expected);
}

TEST(Engine, ClosingAStreamEndsTheWaitOfItsReader) {
  const std::shared_ptr<Engine> engine = load(paged());
  std::optional<Stream> stream;
  stream.emplace(start_with(*engine, [&] {
    stream->close();
    return Status();
  }));
  EXPECT_EQ(read(*stream), Tokens());
  EXPECT_EQ(engine->usage().used_bytes, 0);
}

TEST(Engine, ABadRequestIsRefused) {
  const std::shared_ptr<Engine> engine = load(paged());
  const auto start = [&](Tokens prompt, std::optional<Tensor> source = {}) {
    Request request;
    request.prompt = std::move(prompt);
    request.source = source;
    return engine->start(std::move(request));
  };
  EXPECT_FAILURE(start({}), InvalidArgument, "empty");
  EXPECT_FAILURE(start(Tokens(33, 1)), InvalidArgument, "context holds 32");
  EXPECT_FAILURE(start({-1}), InvalidArgument, "-1 is not the id");
  EXPECT_FAILURE(start({257}), InvalidArgument, "the model has 257");
  EXPECT_FAILURE(start({1}, Tensor()), InvalidArgument, "no encoder");
}

TEST(Engine, AFailedRunLeavesNothingBehindInAFileThatStatesNoVocabulary) {
  const std::shared_ptr<Engine> engine = load(unpaged(), 1);
  const Tokens expected = answer(*engine, 1);
  Request request;
  request.prompt = {1, 999};
  EXPECT_FAILURE(must(engine->start(std::move(request))).next(INFINITY), InvalidArgument, "999");
  EXPECT_EQ(answer(*engine, 1), expected);
}

}  // namespace
}  // namespace rushlight::generation
