#include "runtime/executor/backend.h"

#include "runtime/executor/method.h"
#include "runtime/loader/checksum.h"
#include "runtime/platform/heap.h"
#include "runtime/tests/support.h"

namespace rushlight::test {
namespace {

Bytes payload_seen;
int live_delegates = 0;

// The runtime's half of test_models/stub_backend.py: a @ x + b on 2x2 matrices.
class StubDelegate final : public Delegate {
 public:
  StubDelegate() { ++live_delegates; }
  ~StubDelegate() override { --live_delegates; }

  static Result<Delegate*> load(const DelegateSource& source, Call& call, Preparation& preparation) {
    payload_seen = source.payload;
    const std::string_view text(reinterpret_cast<const char*>(source.payload.data()), source.payload.size());
    RL_REQUIRE(text == "StubBackend:data" && call.size() == 4, InvalidProgram, "this is not the stub's payload");
    source.program.release(source.payload);
    RL_ASSIGN(StubDelegate * delegate, preparation.allocator().make<StubDelegate>());
    return delegate;
  }

  size_t num_outputs() const override { return 1; }

  Status run(Call& call) override {
    const auto at = [&](size_t argument, int row, int column) -> float& {
      const Tensor& tensor = call.tensor(argument);
      return tensor.data<float>()[row * tensor.stride(0) + column * tensor.stride(1)];
    };
    RL_TRY(call.tensor(3).resize(DType::Float32, {2, 2}));
    for (int i = 0; i < 2; ++i) {
      for (int j = 0; j < 2; ++j) at(3, i, j) = at(0, i, 0) * at(1, 0, j) + at(0, i, 1) * at(1, 1, j) + at(2, i, j);
    }
    return {};
  }
};

constexpr Backend kBackends[] = {{"StubBackend", StubDelegate::load}};

class Stub : public testing::TestWithParam<std::string> {
 protected:
  Result<Method> load(Span<const Backend> backends = kBackends) {
    return Method::load(must(Program::load(file_)), "forward", {{}, backends}, {heap_});
  }

  FileInMemory file_{GetParam().c_str()};
  HeapAllocator heap_;
};

TEST_P(Stub, RunsAndIsDestroyedWithItsMethod) {
  {
    Method method = must(load());
    EXPECT_EQ(live_delegates, 1);
    for (int i = 0; i < 3; ++i) {
      std::vector<float> elements(4, static_cast<float>(i + 1));
      Tensor input = Tensor::contiguous(DType::Float32, {2, 2}, elements.data());
      must(method.set_input(i, Value::of_tensor(&input)));
    }
    must(method.execute());
    const float* result = method.output(0).tensor().data<float>();
    EXPECT_EQ(std::vector(result, result + 4), std::vector<float>(4, 7));
  }
  EXPECT_EQ(live_delegates, 0);
}

TEST_P(Stub, GetsItsPayloadFromWhereTheFileKeepsItAndMayReleaseIt) {
  must(load());
  EXPECT_EQ(file_.was_asked_for(SegmentKind::Backend), GetParam() == "ET_MODULE_ADD_MUL_PATH");
  EXPECT_TRUE(is_aligned(payload_seen.data(), GetParam().find("DA1024") == std::string::npos ? 16 : 1024));
  ASSERT_EQ(file_.released.size(), 1);
  EXPECT_EQ(file_.released[0].data(), payload_seen.data());
}

TEST_P(Stub, MayRefuseItsPayload) {
  must(load());
  file_.bytes[payload_seen.data() - file_.bytes.data()] = std::byte{'?'};
  std::fill_n(&file_.bytes[Checksum::kStart], sizeof(Checksum), std::byte{0});
  EXPECT_FAILURE(load(), InvalidProgram, "instruction 0 (StubBackend): this is not the stub's payload");
}

TEST_P(Stub, IsNamedWhenItIsMissing) { EXPECT_FAILURE(load({}), NotSupported, "no backend 'StubBackend'"); }

INSTANTIATE_TEST_SUITE_P(Layouts, Stub,
                         testing::Values("ET_MODULE_ADD_MUL_PATH", "ET_MODULE_ADD_MUL_NOSEGMENTS_PATH",
                                         "ET_MODULE_ADD_MUL_NOSEGMENTS_DA1024_PATH"));

}  // namespace
}  // namespace rushlight::test
