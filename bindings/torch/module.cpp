// The adapter as a Python module, which sennit.torch loads.

#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.hpp"
#include "callbacks.hpp"
#include "ddp_timer.hpp"
#include "flight_record.hpp"
#include "interpreter.hpp"
#include "memory_pools.hpp"
#include "store.hpp"

namespace {

namespace py = pybind11;

// Makes isinstance() accept a Backend as the torch class that it replaces, by overriding __class__.
// torch's C++ casts ignore that attribute, so they stay safe.
void pass_for_replaced_class(const py::type& backend_type) {
  const py::cpp_function get([](const py::object& self) -> py::object {
    const std::string& name = self.cast<const sennit::adapter::Backend&>().identity().passes_for;
    if (name.empty()) return py::type::of(self);
    return py::module_::import("torch._C._distributed_c10d").attr(name.c_str());
  });
  const py::object property = py::module_::import("builtins").attr("property")(get);
  // Setting the attribute in the usual way would change the type's own class.
  auto* type = reinterpret_cast<PyTypeObject*>(backend_type.ptr());
  PyDict_SetItemString(type->tp_dict, "__class__", property.ptr());
  PyType_Modified(type);
}

}  // namespace

PYBIND11_MODULE(sennit_adapter, module) {
  using sennit::adapter::Backend;
  const auto needless = [](const Backend& /*backend*/, const py::args& /*arguments*/,
                           const py::kwargs& /*keywords*/) {};

  py::class_<Backend::Options, c10d::Backend::Options, c10::intrusive_ptr<Backend::Options>>(
      module, "Options")
      .def_readwrite("is_high_priority_stream", &Backend::Options::is_high_priority_stream)
      .def("__deepcopy__", [](const Backend::Options& options, const py::dict& /*memo*/) {
        return c10::make_intrusive<Backend::Options>(options);
      });

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def_property_readonly("options", &Backend::getBackendOptions)
      .def("get_error", &Backend::getError)
      .def_property_readonly("_changes", &Backend::changes)
      .def_property_readonly("_ranks_before_shrinking", &Backend::ranks_before_shrinking)
      .def_property_readonly("_processes", &Backend::processes)
      .def("_check_replay", &Backend::check_replay)
      .def("_raise_if_unseen", &Backend::raise_if_unseen)
      .def("_enqueues_messages",
           [](Backend& backend, c10::Device device) {
             return backend.way_of("a batch", device, true) != sennit::detail::CudaWay::paused;
           })
      .def("_set_default_timeout", &Backend::setTimeout)
      .def_property_readonly(
          "mem_allocator",
          [](const Backend& /*backend*/) { return sennit::adapter::pool_allocator(); })
      // These three do nothing. Programs call them for NCCL, which needs memory registered with it,
      // and needs ranks to take part in splits that leave them out.
      .def("register_mem_pool", needless)
      .def("deregister_mem_pool", needless)
      .def("perform_nocolor_split", needless);

  pass_for_replaced_class(py::type::of<Backend>());

  module.def(
      "join",
      [](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size, std::string name,
         const std::vector<int>& global_ranks, std::chrono::milliseconds timeout, std::string label,
         bool replaces, bool is_high_priority_stream, std::string passes_for, bool is_lazy,
         bool replaces_nccl, bool awaits_reconfigure, Backend* parent) {
        sennit::adapter::Identity identity{
            std::move(name),       global_ranks, timeout,
            std::move(label),      replaces,     is_high_priority_stream,
            std::move(passes_for), replaces_nccl};
        if (awaits_reconfigure) return Backend::without_members(rank, size, std::move(identity));
        if (parent != nullptr) return parent->subgroup(global_ranks, std::move(identity));
        return Backend::join(store, rank, size, std::move(identity), is_lazy);
      },
      py::arg("store"), py::kw_only(), py::arg("rank"), py::arg("size"), py::arg("name"),
      py::arg("global_ranks"), py::arg("timeout"), py::arg("label"), py::arg("replaces"),
      py::arg("is_high_priority_stream"), py::arg("passes_for"), py::arg("is_lazy"),
      py::arg("replaces_nccl"), py::arg("awaits_reconfigure"), py::arg("parent").none());
  module.def("shared_store", [](sennit::adapter::StorePtr store) -> sennit::adapter::StorePtr {
    return c10::make_intrusive<sennit::adapter::SharedStore>(std::move(store));
  });

  module.def("with_handlers_deferred",
             [](const py::object& function, const py::tuple& arguments, const py::dict& keywords) {
               const sennit::adapter::DeferredHandlers deferred;
               return function(*arguments, **keywords);
             });
  sennit::adapter::bind_callbacks(module);
  module.def("take_capturing", &Backend::take_capturing);
  module.def("keep_flight_record", &sennit::adapter::keep_flight_record);
  module.def("flight_entries", &sennit::adapter::flight_entries);
  sennit::adapter::register_ddp_timers();
  sennit::adapter::fail_exit_after_unraised_failure();
  module.def("prepare_for_exit", &sennit::adapter::prepare_for_exit);
}
