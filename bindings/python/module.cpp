// The module sennit._core, on which sennit.Group is built.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <algorithm>
#include <cctype>
#include <iterator>

#include "calls.hpp"

namespace sennit::python {
namespace {

using Options = const CallOptions&;

// Wraps a Python object with set(key, value) and get(key, seconds): a sennit._store.GroupStore.
class PythonStore final : public Store {
 public:
  explicit PythonStore(nb::handle store) : store_(store) {}

  void set(const std::string& key, const std::string& value) override {
    gil([&] { store_.attr("set")(key, nb::bytes(value.data(), value.size())); });
  }

  std::optional<std::string> get(const std::string& key,
                                 std::chrono::milliseconds patience) override {
    std::optional<std::string> value;
    gil([&] {
      const nb::object found =
          store_.attr("get")(key, std::chrono::duration<double>(patience).count());
      if (found.is_none()) return;
      const nb::bytes bytes(found);
      value.emplace(bytes.c_str(), bytes.size());
    });
    return value;
  }

 private:
  template <class Body>
  static void gil(Body body) {
    const GilGuard gil;
    if (!gil) throw Error(Cause::closed, "the interpreter is exiting");
    try {
      body();
    } catch (const nb::python_error& error) {
      throw_through_core(error);
    }
  }

  nb::handle store_;
};

// An array does not say which stream will read it next, so its calls always have the host wait.
GroupOptions options_for(std::string name, double timeout) {
  return {.name = std::move(name),
          .timeout = timeout_from(timeout),
          .hooks = python_hooks(),
          .cuda_wait = CudaWait::host};
}

// Python's name for an operator is the core's in lower case.
Reduction reduction_for(nb::handle op, double factor) {
  const std::string wanted = nb::isinstance<nb::str>(op) ? nb::cast<std::string>(op) : "";
  const auto lower = [](char letter) { return static_cast<char>(std::tolower(letter)); };
  std::string known;
  for (int value = 0; value <= static_cast<int>(Op::bxor); ++value) {
    const auto candidate = static_cast<Op>(value);
    if (std::ranges::equal(name(candidate), wanted, {}, lower, lower)) {
      if (factor == 1 || candidate == Op::premul_sum) return {candidate, factor};
      throw Error(Cause::invalid_argument, "only the op premul_sum takes a factor");
    }
    known += value == 0 ? "" : ", ";
    std::ranges::transform(name(candidate), std::back_inserter(known), lower);
  }
  throw Error(Cause::invalid_argument,
              std::string("the op is ") + nb::repr(op).c_str() + ", but must be one of " + known);
}

Pending all_reduce(Caller& caller, nb::handle data, nb::handle op, double factor, bool async) {
  const Reduction reduction = reduction_for(op, factor);
  const auto arguments = share<Arguments>("all_reduce", true);
  const Buffer buffer = arguments->add(data, "array", Use::update);
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return group.all_reduce(buffer, reduction, options);
  });
}

Pending reduce(Caller& caller, nb::handle data, int root, nb::handle op, double factor,
               bool async) {
  const Reduction reduction = reduction_for(op, factor);
  const auto arguments = share<Arguments>("reduce", true);
  const bool is_root = root == caller.group().rank();
  const Buffer buffer = arguments->add(data, "array", is_root ? Use::update : Use::read);
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return group.reduce(buffer, root, reduction, options);
  });
}

Pending reduce_scatter(Caller& caller, nb::handle input, nb::handle output, nb::handle op,
                       double factor, bool async) {
  const Reduction reduction = reduction_for(op, factor);
  const auto arguments = share<Arguments>("reduce_scatter", true);
  const Buffer to = arguments->add(output, "output", Use::write);
  const Pieces from = arguments->add_parts(input, "input", Use::read);
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return group.reduce_scatter(from.as_input(), to, reduction, options);
  });
}

Pending broadcast(Caller& caller, nb::handle data, int root, bool async) {
  const auto arguments = share<Arguments>("broadcast");
  const bool is_root = root == caller.group().rank();
  const Buffer buffer = arguments->add(data, "array", is_root ? Use::read : Use::write);
  return caller.collective(arguments, async, [=](Group& group, Options options) {
    return group.broadcast(buffer, root, options);
  });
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
  const auto arguments = share<Arguments>("send");
  const Buffer buffer = arguments->add(data, "array", Use::read);
  return caller.at_once(arguments, async, [=](Group& group, Options options) {
    return group.send(buffer, destination, tag, options);
  });
}

Pending recv(Caller& caller, nb::handle data, std::optional<int> source, std::int64_t tag,
             bool async) {
  const auto arguments = share<Arguments>("recv");
  const Buffer buffer = arguments->add(data, "array", Use::write);
  return caller.at_once(arguments, async, [=](Group& group, Options options) {
    return group.recv(buffer, source.value_or(kAnySource), tag, options);
  });
}

// Wraps a call so that the group records refusals of its arrays. The core records its own refusals.
template <auto kCall, class... Parameters>
constexpr auto noting_refusals(Pending (* /*call*/)(Caller&, Parameters...)) {
  return [](Caller& caller, Parameters... arguments) {
    try {
      return kCall(caller, arguments...);
    } catch (const Error& error) {
      without_gil([&] { detail::note_refusal(caller.group(), error); });
      throw;
    }
  };
}
template <auto kCall>
constexpr auto kNoted = noting_refusals<kCall>(kCall);

void define_work(nb::module_& module) {
  nb::class_<Pending>(module, "Work", "A call, which may still be under way.")
      .def("done", &Pending::done, "Whether the call has ended, well or badly. Never blocks.")
      .def(
          "wait", &Pending::wait, nb::arg("timeout") = nb::none(),
          "Waits for the call to end, and raises what it failed with.\n\n"
          "After `timeout` seconds this raises with the cause still_pending, and the call goes on.")
      .def_prop_ro("source", &Pending::source, "The rank that a finished recv received from.")
      .attr("__module__") = "sennit";
}

void define_group(nb::module_& module) {
  // Lets None reach the function, whose error says more than nanobind's TypeError would.
  const auto any = nb::arg().none();
  const nb::arg given;
  nb::class_<Caller>(module, "Group")
      .def_static("from_store",
                  [](nb::handle object, int rank, int size, std::string name, double timeout) {
                    const GroupOptions options = options_for(std::move(name), timeout);
                    PythonStore store(object);
                    return Caller([&] { return Group(store, rank, size, options); });
                  })
      .def_static(
          "from_address",
          [](const nb::bytes& address, int rank, int size, std::string name, double timeout) {
            const GroupOptions options = options_for(std::move(name), timeout);
            const std::string text(address.c_str(), address.size());
            return Caller([&] { return Group::from_address(text, rank, size, options); });
          })
      .def_static("from_environment",
                  [](std::string name, double timeout) {
                    const GroupOptions options = options_for(std::move(name), timeout);
                    return Caller([&] { return Group::from_environment(options); });
                  })
      .def_static("own_handle",
                  [] {
                    std::string handle;
                    without_gil([&] { handle = Group::own_handle(); });
                    return handle;
                  })
      .def_static("from_handles",
                  [](const std::vector<std::string>& handles, std::int64_t epoch, std::string name,
                     double timeout) {
                    const GroupOptions options = options_for(std::move(name), timeout);
                    return Caller([&] { return Group::from_handles(handles, epoch, options); });
                  })
      .def("subgroup",
           [](Caller& caller, const std::vector<int>& ranks, std::string name, double timeout) {
             const GroupOptions options = options_for(std::move(name), timeout);
             return Caller([&] { return caller.group().subgroup(ranks, options); });
           })
      .def_prop_ro("rank", [](Caller& caller) { return caller.group().rank(); })
      .def_prop_ro("size", [](Caller& caller) { return caller.group().size(); })
      .def("all_reduce", kNoted<all_reduce>, any, any, given, given)
      .def("reduce", kNoted<reduce>, any, given, any, given, given)
      .def("reduce_scatter", kNoted<reduce_scatter>, any, any, any, given, given)
      .def("broadcast", kNoted<broadcast>, any, given, given)
      .def("all_gather", kNoted<all_gather>, any, any, given)
      .def("gather", kNoted<gather>, any, any, given, given)
      .def("scatter", kNoted<scatter>, any, any, given, given)
      .def("all_to_all", kNoted<all_to_all>, any, any, given)
      .def("barrier", barrier)
      .def("send", kNoted<send>, any, given, given, given)
      .def("recv", kNoted<recv>, any, any, given, given)
      .def("close", [](Caller& caller) { without_gil([&] { caller.group().close(); }); })
      .def("abort", [](Caller& caller) { without_gil([&] { caller.group().abort(); }); });
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_python_error(error);
  }
}

}  // namespace
}  // namespace sennit::python

NB_MODULE(_core, module) {
  using namespace sennit::python;
  // A daemon thread's group is never freed, which is not a leak worth a warning.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  define_work(module);
  define_group(module);
  module.def("prepare_for_exit", prepare_for_exit);
  pthread_atfork(nullptr, nullptr, forget_other_threads);
}
