#include "runtime/loader/file_kind.h"

#include <string_view>

namespace rushlight {

const char* describe_file(Bytes start) {
  using namespace std::string_view_literals;
  const std::string_view text(reinterpret_cast<const char*>(start.data()), start.size());
  const auto has = [&](size_t at, std::string_view mark) {
    return at < text.size() && text.substr(at, mark.size()) == mark;
  };
  const auto has_one_of = [&](size_t at, std::string_view bytes) { return text.find_first_of(bytes, at) == at; };

  if (has(4, "ET12")) return "a .pte program";
  if (has(4, "FT01")) return "a .ptd file of weights or a checkpoint, which goes in `data` or to `restore`";
  if (has(4, "BP08")) return "a .bpte bundled program; rushlight.sdk.bundled.read_bundle gives its program";
  if (has(4, "ED00") || has(8, "ED00")) return "an ETDump";
  if (has(0, "version https://git-lfs")) return "a Git LFS pointer; fetch the file itself with `git lfs pull`";
  if (has(0, "PK\3\4")) {
    return text.find(".pkl") == std::string_view::npos ? "a zip archive, such as a .pt2 file; export the model first"
                                                       : "a torch checkpoint (a zip archive); export the model first";
  }
  if (has(4, "\0\0\0\0{"sv)) return "a safetensors file; export the model first";
  if (has(0, "\x80") && has_one_of(1, "\2\3\4\5"))
    return "a pickle, such as an old torch checkpoint; export the model first";
  if (has(0, "\x08") && has_one_of(2, "\x12\x1a\x22\x28\x32\x3a\x42"))
    return "an ONNX model; export the PyTorch model instead";
  if (has(0, "GGUF")) return "a GGUF model";
  if (has(4, "TFL3")) return "a TensorFlow Lite model";
  if (has(0, "\x93NUMPY")) return "a .npy array";
  if (has(0, "<!doctype html") || has(0, "<!DOCTYPE html") || has(0, "<html")) return "an HTML page";
  return nullptr;
}

}  // namespace rushlight
