#include "objects.hpp"

#include <array>
#include <string>

namespace sennit::python {
namespace {

// These references are never released, since the interpreter may go first.
nb::handle from_pickle(const char* name) {
  return nb::object(nb::module_::import_("pickle").attr(name)).release();
}

nb::bytes pickled(nb::handle object, const char* call) try {
  static nb::handle dumps;  // guarded by the GIL
  if (!dumps.is_valid()) dumps = from_pickle("dumps");
  constexpr int kProtocol = 5;
  return nb::borrow<nb::bytes>(dumps(object, kProtocol));
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  throw Error(Cause::invalid_argument, std::string(call) + ": the object cannot be pickled: " +
                                           nb::repr(error.value()).c_str());
}

// What pickle makes never refers to the memory that it reads.
nb::object unpickled(std::span<const std::byte> bytes) {
  static nb::handle loads;  // guarded by the GIL
  if (!loads.is_valid()) loads = from_pickle("loads");
  char* data =
      const_cast<char*>(reinterpret_cast<const char*>(bytes.data()));  // NOLINT(*-const-cast)
  const auto view = nb::steal(PyMemoryView_FromMemory(data, std::ssize(bytes), PyBUF_READ));
  if (!view.is_valid()) throw nb::python_error();
  return loads(view);
}

std::span<const std::byte> bytes_in(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

std::span<const std::byte> bytes_in(const detail::Object& object) {
  return {object.data.get(), object.size};
}

}  // namespace

nb::object exchange_objects(Caller& caller, detail::ObjectCall call, nb::handle given, int root) {
  using enum detail::ObjectCall;
  constexpr std::array kNames{"broadcast_object", "all_gather_object", "gather_object",
                              "scatter_object", "all_to_all_object"};
  const char* name = kNames.at(static_cast<std::size_t>(call));
  const bool is_root = caller.group().rank() == root;
  std::vector<nb::bytes> owned;
  if (call == all_to_all || (call == scatter && is_root)) {
    if (PyDict_Check(given.ptr()) != 0 || PySequence_Check(given.ptr()) == 0) {
      throw Error(
          Cause::invalid_argument,
          std::string(name) + ": the input must be a sequence, with an object for each rank");
    }
    for (const nb::handle part : given) owned.push_back(pickled(part, name));
  } else if (call != scatter && (call != broadcast || is_root)) {
    owned.push_back(pickled(given, name));
  }
  std::vector<std::span<const std::byte>> inputs;
  inputs.reserve(owned.size());
  for (const nb::bytes& bytes : owned) inputs.push_back(bytes_in(bytes));

  std::vector<detail::Object> outputs;
  without_gil([&] { outputs = detail::exchange_objects(caller.group(), call, inputs, root); });
  // The root gets a copy too, so that no rank's result shares anything with its argument.
  if (call == broadcast && is_root) return unpickled(inputs.front());
  if (outputs.empty()) return nb::none();
  if (call == broadcast || call == scatter) return unpickled(bytes_in(outputs.front()));
  nb::list objects;
  for (detail::Object& output : outputs)
    objects.append(unpickled(bytes_in(std::exchange(output, {}))));
  return objects;
}

Pending send_object(Caller& caller, nb::handle object, int destination, std::int64_t tag,
                    bool async) {
  const auto arguments = share<Arguments>("send_object");
  const Buffer bytes = arguments->add(pickled(object, "send_object"), "object", Use::read);
  return caller.at_once(arguments, async, [=](Group& group, const CallOptions& options) {
    return detail::send_object(group, {bytes.data, bytes.count}, destination, tag, options);
  });
}

nb::object recv_object(Caller& caller, int source, std::int64_t tag) {
  detail::Object object;
  without_gil([&] { object = detail::recv_object(caller.group(), source, tag); });
  return unpickled(bytes_in(object));
}

}  // namespace sennit::python
