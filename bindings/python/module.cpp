// The module sennit._core, on which sennit.Group is built.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include "array_calls.hpp"
#include "objects.hpp"

namespace sennit::python {
namespace {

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

// Returns the source, tag, count, bytes and dtype of a message, or None.
nb::object probe(Caller& caller, int source, std::int64_t tag, std::optional<double> timeout) {
  const auto limit = timeout ? timeout_from(*timeout) : std::chrono::milliseconds::max();
  std::optional<MessageInfo> found;
  without_gil([&] { found = caller.group().probe(source, tag, limit); });
  if (!found) return nb::none();
  return nb::make_tuple(found->source, found->tag, found->dtype == DType::object ? 1 : found->count,
                        found->count * size_of(found->dtype), name(found->dtype));
}

template <detail::ObjectCall kCall>
nb::object of_objects(Caller& caller, nb::handle given, int root) {
  return exchange_objects(caller, kCall, given, root);
}

// Wraps a call so that the group records refusals of its arrays. The core records its own refusals.
template <auto kCall, class Result, class... Parameters>
constexpr auto noting_refusals(Result (* /*call*/)(Caller&, Parameters...)) {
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
      .def_prop_ro("tag", &Pending::tag, "The tag of the message that a finished recv received.")
      .attr("__module__") = "sennit";
  module.def("done_work", [] { return Pending(Work()); });
  module.def("wait_any", &Pending::wait_any, nb::arg(), nb::arg().none());
}

void define_group(nb::module_& module) {
  // Lets None reach the function, whose error says more than nanobind's TypeError would.
  const auto any = nb::arg().none();
  const nb::arg given;
  using detail::ObjectCall;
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
                  [](std::string name, double timeout, bool or_alone) {
                    GroupOptions options = options_for(std::move(name), timeout);
                    options.or_alone = or_alone;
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
      .def("all_reduce_into", kNoted<all_reduce_into>, any, any, any, given, given)
      .def("scan", kNoted<scan>, any, any, given, given, given)
      .def("reduce", kNoted<reduce>, any, given, any, given, given)
      .def("reduce_scatter", kNoted<reduce_scatter>, any, any, any, given, given)
      .def("broadcast", kNoted<broadcast>, any, given, given)
      .def("all_gather", kNoted<all_gather>, any, any, given)
      .def("gather", kNoted<gather>, any, any, given, given)
      .def("scatter", kNoted<scatter>, any, any, given, given)
      .def("all_to_all", kNoted<all_to_all>, any, any, given)
      .def("barrier", barrier)
      .def("send", kNoted<send>, any, given, given, given)
      .def("recv", kNoted<recv>, any, given, given, given)
      .def("send_recv", kNoted<send_recv>, any, given, any, given, given)
      .def("probe", probe, given, given, any)
      .def("broadcast_object", kNoted<of_objects<ObjectCall::broadcast>>, any, given)
      .def("all_gather_object", kNoted<of_objects<ObjectCall::all_gather>>, any, given)
      .def("gather_object", kNoted<of_objects<ObjectCall::gather>>, any, given)
      .def("scatter_object", kNoted<of_objects<ObjectCall::scatter>>, any, given)
      .def("all_to_all_object", kNoted<of_objects<ObjectCall::all_to_all>>, any, given)
      .def("send_object", kNoted<send_object>, any, given, given, given)
      .def("recv_object", recv_object)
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
  module.attr("ANY_SOURCE") = sennit::kAnySource;
  module.attr("ANY_TAG") = sennit::kAnyTag;
  module.def("prepare_for_exit", prepare_for_exit);
  pthread_atfork(nullptr, nullptr, forget_other_threads);
}
