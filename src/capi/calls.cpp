// Collectives and messages, for C.
#include <climits>

#include "capi/boundary.hpp"
#include "group/request.hpp"
#include "sennit/detail.hpp"

namespace sennit::capi {
namespace {

static_assert(static_cast<int>(DType::object) == SENNIT_OBJECT &&
              static_cast<int>(Op::bxor) == SENNIT_BXOR && kHost == SENNIT_HOST &&
              kAnySource == SENNIT_ANY_SOURCE && kAnyTag == SENNIT_ANY_TAG);

// What the arguments of every call have in common.
class CCall {
 public:
  CCall(Group& group, sennit_dtype dtype, const sennit_call_options* given, bool is_async)
      : group(group),
        given_(read(given, SENNIT_CALL_OPTIONS_INIT, "sennit_call_options")),
        dtype_(static_cast<DType>(dtype)) {
    if (dtype < 0 || dtype >= SENNIT_OBJECT)
      refuse("the dtype is ", dtype, ", which no buffer has");
    if (given_.device < SENNIT_HOST || given_.device > INT_MAX) {
      refuse("the device is ", given_.device, ", but must be SENNIT_HOST or a CUDA device");
    }
    options = {
        .async = is_async, .timeout = timeout_from(given_.timeout_ms), .stream = given_.stream};
  }

  [[nodiscard]] Reduction reduction(sennit_op op) const {
    if (op < 0 || op > SENNIT_BXOR) refuse("the operator is ", op, ", which is none of Sennit's");
    return {static_cast<Op>(op), given_.factor};
  }

  [[nodiscard]] Buffer one(const void* data, std::size_t count) const {
    return only_read({data, count, dtype_, static_cast<int>(given_.device)});
  }
  // Returns a part of `count` elements for each rank. A product that overflows is refused later.
  [[nodiscard]] Buffer all(const void* data, std::size_t count) const {
    const auto ranks = static_cast<std::size_t>(group.size());
    return one(data, count > SIZE_MAX / ranks ? SIZE_MAX : count * ranks);
  }
  // Returns nothing if there is a `root`, and it is another rank.
  template <class Part>
  [[nodiscard]] std::vector<Part> each(const sennit_part* parts,
                                       std::optional<int> root = {}) const {
    std::vector<Part> list;
    if (root && *root != group.rank()) return list;
    const std::span given(&required(parts, "the list of parts"), std::size_t(group.size()));
    list.reserve(given.size());
    for (const sennit_part& part : given) list.emplace_back(one(part.data, part.count));
    return list;
  }

  Group& group;
  CallOptions options;

 private:
  sennit_call_options given_;
  DType dtype_;
};

template <class Body>
sennit_status make_call(sennit_group* handle, sennit_dtype dtype,
                        const sennit_call_options* options, sennit_work** work, const Body& body) {
  if (work != nullptr) *work = nullptr;
  return guarded([&] {
    Group& group = required(handle, "the group").group;
    try {
      const CCall call(group, dtype, options, work != nullptr);
      if (work == nullptr) return void(body(call));
      auto made = std::make_unique<sennit_work>();  // first, since the call cannot be taken back
      made->work = body(call);
      *work = made.release();
    } catch (const Error& error) {
      detail::note_refusal(group, error);
      throw;
    }
  });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

sennit_status sennit_all_reduce(sennit_group* group, void* data, size_t count, sennit_dtype dtype,
                                sennit_op op, const sennit_call_options* options,
                                sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.all_reduce(call.one(data, count), call.reduction(op), call.options);
  });
}

sennit_status sennit_all_reduce_into(sennit_group* group, const void* input, void* output,
                                     size_t count, sennit_dtype dtype, sennit_op op,
                                     const sennit_call_options* options, sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.all_reduce_into(call.one(input, count), call.one(output, count),
                                      call.reduction(op), call.options);
  });
}

sennit_status sennit_scan(sennit_group* group, void* data, size_t count, sennit_dtype dtype,
                          sennit_op op, const sennit_call_options* options, sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.scan(call.one(data, count), call.reduction(op), call.options);
  });
}

sennit_status sennit_exclusive_scan(sennit_group* group, void* data, size_t count,
                                    sennit_dtype dtype, sennit_op op,
                                    const sennit_call_options* options, sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.exclusive_scan(call.one(data, count), call.reduction(op), call.options);
  });
}

sennit_status sennit_reduce(sennit_group* group, void* data, size_t count, sennit_dtype dtype,
                            sennit_op op, int root, const sennit_call_options* options,
                            sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.reduce(call.one(data, count), root, call.reduction(op), call.options);
  });
}

sennit_status sennit_reduce_scatter(sennit_group* group, const void* input, void* output,
                                    size_t count, sennit_dtype dtype, sennit_op op,
                                    const sennit_call_options* options, sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.reduce_scatter(call.all(input, count), call.one(output, count),
                                     call.reduction(op), call.options);
  });
}

sennit_status sennit_broadcast(sennit_group* group, void* data, size_t count, sennit_dtype dtype,
                               int root, const sennit_call_options* options, sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.broadcast(call.one(data, count), root, call.options);
  });
}

sennit_status sennit_all_gather(sennit_group* group, const void* input, void* output, size_t count,
                                sennit_dtype dtype, const sennit_call_options* options,
                                sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.all_gather(call.one(input, count), call.all(output, count), call.options);
  });
}

sennit_status sennit_gather(sennit_group* group, const void* input, void* output, size_t count,
                            sennit_dtype dtype, int root, const sennit_call_options* options,
                            sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.gather(call.one(input, count), call.all(output, count), root, call.options);
  });
}

sennit_status sennit_scatter(sennit_group* group, const void* input, void* output, size_t count,
                             sennit_dtype dtype, int root, const sennit_call_options* options,
                             sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.scatter(call.all(input, count), call.one(output, count), root, call.options);
  });
}

sennit_status sennit_all_to_all(sennit_group* group, const void* input, void* output, size_t count,
                                sennit_dtype dtype, const sennit_call_options* options,
                                sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.all_to_all(call.all(input, count), call.all(output, count), call.options);
  });
}

sennit_status sennit_barrier(sennit_group* group, const sennit_call_options* options,
                             sennit_work** work) {
  return make_call(group, SENNIT_BYTE, options, work,
                   [&](const CCall& call) { return call.group.barrier(call.options); });
}

sennit_status sennit_reduce_scatter_parts(sennit_group* group, const sennit_part* inputs,
                                          void* output, size_t count, sennit_dtype dtype,
                                          sennit_op op, const sennit_call_options* options,
                                          sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.reduce_scatter(call.each<ConstBuffer>(inputs), call.one(output, count),
                                     call.reduction(op), call.options);
  });
}

sennit_status sennit_all_gather_parts(sennit_group* group, const void* input,
                                      const sennit_part* outputs, size_t count, sennit_dtype dtype,
                                      const sennit_call_options* options, sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.all_gather(call.one(input, count), call.each<Buffer>(outputs), call.options);
  });
}

sennit_status sennit_gather_parts(sennit_group* group, const void* input,
                                  const sennit_part* outputs, size_t count, sennit_dtype dtype,
                                  int root, const sennit_call_options* options,
                                  sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.gather(call.one(input, count), call.each<Buffer>(outputs, root), root,
                             call.options);
  });
}

sennit_status sennit_scatter_parts(sennit_group* group, const sennit_part* inputs, void* output,
                                   size_t count, sennit_dtype dtype, int root,
                                   const sennit_call_options* options, sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.scatter(call.each<ConstBuffer>(inputs, root), call.one(output, count), root,
                              call.options);
  });
}

sennit_status sennit_all_to_all_parts(sennit_group* group, const sennit_part* inputs,
                                      const sennit_part* outputs, sennit_dtype dtype,
                                      const sennit_call_options* options, sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.all_to_all(call.each<ConstBuffer>(inputs), call.each<Buffer>(outputs),
                                 call.options);
  });
}

sennit_status sennit_send(sennit_group* group, const void* data, size_t count, sennit_dtype dtype,
                          int destination, int64_t tag, const sennit_call_options* options,
                          sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.send(call.one(data, count), destination, tag, call.options);
  });
}

sennit_status sennit_recv(sennit_group* group, void* data, size_t count, sennit_dtype dtype,
                          int source, int64_t tag, const sennit_call_options* options,
                          sennit_work** work) {
  return make_call(group, dtype, options, work, [&](const CCall& call) {
    return call.group.recv(call.one(data, count), source, tag, call.options);
  });
}

sennit_status sennit_probe(sennit_group* group, int source, int64_t tag, int64_t timeout_ms,
                           sennit_message_info* info) {
  return guarded([&] {
    check_size(required(info, "the place for the message's description"), "sennit_message_info");
    const auto found =
        required(group, "the group").group.probe(source, tag, timeout_from(timeout_ms));
    if (!found) throw Error(Cause::still_pending, "no such message has come yet");
    const sennit_message_info told{info->size,
                                   found->tag,
                                   found->count,
                                   found->source,
                                   static_cast<int>(found->dtype),
                                   found->on_device ? 1 : 0};
    std::memcpy(info, &told, std::min(told.size, sizeof told));
  });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace sennit::capi
