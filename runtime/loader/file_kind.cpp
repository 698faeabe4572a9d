#include "runtime/loader/file_kind.h"

#include <algorithm>

namespace rushlight {

FileKind kind_of_file(Bytes start) {
  using namespace std::string_view_literals;
  const std::string_view text(reinterpret_cast<const char*>(start.data()), std::min<size_t>(start.size(), 64));
  const auto has = [&](size_t at, std::string_view mark) {
    return at < text.size() && text.substr(at, mark.size()) == mark;
  };
  const auto has_one_of = [&](size_t at, std::string_view bytes) { return text.find_first_of(bytes, at) == at; };

  constexpr const char* kExport = "; export the PyTorch model with rushlight.export";

  if (has(4, "ET") && has_one_of(6, "0123456789")) return {"pte", "a .pte program"};
  if (has(4, "FT01"))
    return {"ptd", "a .ptd file of weights or a checkpoint", ", which goes in `data` or to `restore`"};
  if (has(4, "BP") && has_one_of(6, "0123456789"))
    return {"bpte", "a .bpte bundled program", "; rushlight.sdk.bundled.read_bundle gives its program"};
  if (has(4, "ED00") || has(8, "ED00")) return {"etdump", "an ETDump"};
  if (has(0, "version https://git-lfs"))
    return {"lfs", "a Git LFS pointer", "; fetch the file itself with `git lfs pull`"};
  if (has(0, "PK\3\4") && text.find(".pkl") != std::string_view::npos) return {"torch", "a torch checkpoint", kExport};
  if (has(0, "PK\3\4")) return {"zip", "a zip archive, such as a .pt2 file or a torch checkpoint", kExport};
  // The length of a JSON header, and then that header.
  if (has(4, "\0\0\0\0{"sv)) return {"safetensors", "a safetensors file", kExport};
  if (has(0, "\x80") && has_one_of(1, "\2\3\4\5"))
    return {"pickle", "a pickle, such as an old torch checkpoint", kExport};
  // The field ir_version, and then the tag of another field of ModelProto.
  if (has(0, "\x08") && has_one_of(2, "\x12\x1a\x22\x28\x32\x3a\x42")) return {"onnx", "an ONNX model", kExport};
  if (has(0, "GGUF")) return {"gguf", "a GGUF model", kExport};
  if (has(4, "TFL3")) return {"tflite", "a TensorFlow Lite model", kExport};
  if (has(0, "\x93NUMPY")) return {"npy", "a .npy array"};
  const auto has_tag = [&](std::string_view tag) {
    const auto in_any_case = [](char lower, char c) { return lower == (c | 0x20); };
    return text.size() >= tag.size() && std::equal(tag.begin(), tag.end(), text.begin(), in_any_case);
  };
  if (has_tag("<!doctype html") || has_tag("<html")) return {"html", "an HTML page", "; its download may have failed"};
  return {"", "another kind of file"};
}

}  // namespace rushlight
