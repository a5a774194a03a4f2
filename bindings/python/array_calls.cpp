#include "array_calls.hpp"

#include "operators.hpp"

namespace sennit::python {

namespace {

using Options = const CallOptions&;

// Makes a blocking call on a PlainArray. Returns nullopt, having done nothing, for any other.
template <class Call>
std::optional<Pending> try_plain(Caller& caller, nb::handle data, Use use, bool async,
                                 const Call& call) {
  if (async) return std::nullopt;
  const PlainArray array(data, use != Use::read);
  if (!array) return std::nullopt;
  Work work;
  without_gil([&] { work = call(caller.group(), array.buffer, {.shape = array.shape()}); });
  return Pending(std::move(work));
}

template <class Call>
Caller::Call on(const Buffer& buffer, const Call& call) {
  return [=](Group& group, Options options) { return call(group, buffer, options); };
}

}  // namespace

Pending all_reduce(Caller& caller, nb::handle data, nb::handle op, double factor, bool async) {
  const Reduction reduction = reduction_for(op, factor);
  const auto call = [=](Group& group, const Buffer& buffer, Options options) {
    return group.all_reduce(buffer, reduction, options);
  };
  if (reduction.op != Op::function) {
    if (auto done = try_plain(caller, data, Use::update, async, call)) return std::move(*done);
  }
  const auto arguments = share<Arguments>("all_reduce");
  arguments->choose_reduction(op, factor, data);
  return caller.collective(arguments, async, on(arguments->add(data, "array", Use::update), call));
}

Pending all_reduce_into(Caller& caller, nb::handle input, nb::handle output, nb::handle op,
                        double factor, bool async) {
  const auto arguments = share<Arguments>("all_reduce");
  const Reduction reduction = arguments->choose_reduction(op, factor, input);
  const Buffer from = arguments->add(input, "input", Use::read);
  const Buffer to = arguments->add(output, "output", Use::write);
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return group.all_reduce_into(from, to, reduction, options);
  });
}

Pending scan(Caller& caller, nb::handle data, nb::handle op, double factor, bool is_exclusive,
             bool async) {
  const auto arguments = share<Arguments>("scan");
  const Reduction reduction = arguments->choose_reduction(op, factor, data);
  const Buffer buffer = arguments->add(data, "array", Use::update);
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return is_exclusive ? group.exclusive_scan(buffer, reduction, options)
                        : group.scan(buffer, reduction, options);
  });
}

Pending reduce(Caller& caller, nb::handle data, int root, nb::handle op, double factor,
               bool async) {
  const auto arguments = share<Arguments>("reduce");
  const Reduction reduction = arguments->choose_reduction(op, factor, data);
  const bool is_root = root == caller.group().rank();
  const Buffer buffer = arguments->add(data, "array", is_root ? Use::update : Use::read);
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return group.reduce(buffer, root, reduction, options);
  });
}

Pending reduce_scatter(Caller& caller, nb::handle input, nb::handle output, nb::handle op,
                       double factor, bool async) {
  const auto arguments = share<Arguments>("reduce_scatter");
  const Reduction reduction = arguments->choose_reduction(op, factor, output);
  const Buffer to = arguments->add(output, "output", Use::write);
  const Pieces from = arguments->add_parts(input, "input", Use::read);
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return group.reduce_scatter(from.as_input(), to, reduction, options);
  });
}

Pending broadcast(Caller& caller, nb::handle data, int root, bool async) {
  const Use use = root == caller.group().rank() ? Use::read : Use::write;
  const auto call = [=](Group& group, const Buffer& buffer, Options options) {
    return group.broadcast(buffer, root, options);
  };
  if (auto done = try_plain(caller, data, use, async, call)) return std::move(*done);
  const auto arguments = share<Arguments>("broadcast");
  return caller.collective(arguments, async, on(arguments->add(data, "array", use), call));
}

Pending all_gather(Caller& caller, nb::handle input, nb::handle output, bool async) {
  const auto arguments = share<Arguments>("all_gather");
  const Buffer from = arguments->add(input, "input", Use::read);
  const Pieces to = arguments->add_parts(output, "output", Use::write);
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return group.all_gather(from, to.as_output(), options);
  });
}

Pending gather(Caller& caller, nb::handle input, nb::handle output, int root, bool async) {
  const auto arguments = share<Arguments>("gather");
  const bool is_root = root == caller.group().rank();
  const Buffer from = arguments->add(input, "input", Use::read);
  const Pieces to = is_root ? arguments->add_parts(output, "output", Use::write) : Pieces();
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return group.gather(from, to.as_output(), root, options);
  });
}

Pending scatter(Caller& caller, nb::handle input, nb::handle output, int root, bool async) {
  const auto arguments = share<Arguments>("scatter");
  const bool is_root = root == caller.group().rank();
  const Buffer to = arguments->add(output, "output", Use::write);
  const Pieces from = is_root ? arguments->add_parts(input, "input", Use::read) : Pieces();
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return group.scatter(from.as_input(), to, root, options);
  });
}

Pending all_to_all(Caller& caller, nb::handle input, nb::handle output, bool async) {
  const auto arguments = share<Arguments>("all_to_all");
  const Pieces from = arguments->add_parts(input, "input", Use::read);
  const Pieces to = arguments->add_parts(output, "output", Use::write);
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return group.all_to_all(from.as_input(), to.as_output(), options);
  });
}

Pending barrier(Caller& caller, bool async) {
  return caller.collective(share<Arguments>("barrier"), async,
                           [](Group& group, Options options) { return group.barrier(options); });
}

Pending send(Caller& caller, nb::handle data, int destination, std::int64_t tag, bool async) {
  const auto call = [=](Group& group, const Buffer& buffer, Options options) {
    return group.send(buffer, destination, tag, options);
  };
  if (auto done = try_plain(caller, data, Use::read, async, call)) return std::move(*done);
  const auto arguments = share<Arguments>("send");
  return caller.at_once(arguments, async, on(arguments->add(data, "array", Use::read), call));
}

Pending recv(Caller& caller, nb::handle data, int source, std::int64_t tag, bool async) {
  const auto call = [=](Group& group, const Buffer& buffer, Options options) {
    return group.recv(buffer, source, tag, options);
  };
  if (auto done = try_plain(caller, data, Use::write, async, call)) return std::move(*done);
  const auto arguments = share<Arguments>("recv");
  return caller.at_once(arguments, async, on(arguments->add(data, "array", Use::write), call));
}

Pending send_recv(Caller& caller, nb::handle input, int destination, nb::handle output, int source,
                  std::int64_t tag) {
  const auto arguments = share<Arguments>("send_recv");
  const Buffer to = arguments->add(output, "output", Use::write);
  const Buffer from = arguments->add(input, "input", Use::read, to);
  return caller.at_once(arguments, false, [=](Group& group, Options options) {
    group.recv(to, source, tag, {.only_check = true});  // a refused call must have sent nothing
    Work sent = group.send(from, destination, tag, {.async = true, .keep_alive = arguments});
    Work received = group.recv(to, source, tag, options);
    sent.wait();
    return received;
  });
}

}  // namespace sennit::python
