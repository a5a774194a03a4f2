#include "state/signature.hpp"

#include "base/text.hpp"
#include "links/matcher.hpp"

namespace sennit {
namespace {

std::string describe_data(const Record& record) {
  const Signature& call = record.signature;
  std::string text = concat(call.on_device ? "cuda " : "", name(call.dtype));
  if (call.omits_counts() || call.dtype == DType::object) return text;
  const bool is_uneven = call.detail != 0 && !is_message(call.kind);
  if (is_uneven) {
    return concat(text, '[', call.count, " in uneven parts, digest ", call.detail % 100000, ']');
  }
  text += concat('[', call.count, ']');
  if (record.shape.rank < 2) return text;
  std::vector<std::string> sizes;
  for (std::size_t i = 0; i < record.shape.rank && i <= record.shape.sizes.size(); ++i) {
    sizes.push_back(i < record.shape.sizes.size() ? concat(record.shape.sizes[i]) : "...");
  }
  return concat(text, " shaped ", join(sizes, "x"));
}

}  // namespace

std::string describe_mode(const Signature& call) {
  constexpr std::array kPaths{"", "", " on the staged path", " on the device path",
                              " through NCCL"};
  const char* path = kPaths[static_cast<std::size_t>(call.path)];
  switch (call.mode) {
    case CudaMode::host_wait:
      return "in the host wait";
    case CudaMode::first_call:
      return "as the first such call on its GPU";
    case CudaMode::stream_order:
      return concat("in stream order", path);
    case CudaMode::capturing:
      return concat("while it is captured, as captured call ", call.capture);
    default:
      return concat("replayed from a graph", path, ", as captured call ", call.capture);
  }
}

std::string describe(const Record& record) {
  const Signature& call = record.signature;
  const Kind kind = call.kind;
  if (kind == Kind::callback) return name(kind);
  std::vector<std::string> arguments;
  if (kind != Kind::barrier && kind != Kind::probe) arguments.push_back(describe_data(record));
  if (reduces(kind)) arguments.emplace_back(name(call.op));
  if (is_message(kind)) {
    arguments.push_back(concat(kind == Kind::send ? "destination=" : "source=",
                               call.root < 0 ? "any" : concat(call.root)));
    const auto tag = static_cast<std::int64_t>(call.detail);
    if (tag != 0)
      arguments.push_back(concat("tag=", tag == Envelope::kAnyTag ? "any" : concat(tag)));
  } else if (has_root(kind)) {
    arguments.push_back(concat("root=", call.root));
  }
  return concat(name(kind), '(', join(arguments, ", "), ')');
}

}  // namespace sennit
