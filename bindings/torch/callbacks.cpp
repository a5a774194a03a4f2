#include "callbacks.hpp"

#include <c10/core/DeviceGuard.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <algorithm>
#include <memory>

#include "interpreter.hpp"
#include "work.hpp"

namespace sennit::adapter {
namespace {

namespace py = pybind11;

// The order of one Python callback.
class Turn {
 public:
  Turn(Anchor anchor, std::string_view code)
      : anchor_(std::move(anchor)), callback_(anchor_.positions, code) {}

  [[nodiscard]] bool has_home() const { return callback_.has_home(); }
  // In seconds. nullopt means without limit.
  [[nodiscard]] std::optional<double> patience() const {
    const std::chrono::milliseconds patience = callback_.patience();
    if (patience == std::chrono::milliseconds::max()) return std::nullopt;
    return std::chrono::duration<double>(patience).count();
  }

  py::object run(const py::object& function, const py::object& future) {
    py::object result;
    callback_.run([&] { result = function(future); });
    return result;
  }

  // These two return the anchor of the future that the callback completes.
  [[nodiscard]] Anchor anchor_after_run() const {
    Anchor result = anchor_;
    result.positions = {callback_.position_after_run()};
    return result;
  }
  Anchor reserve(py::object function) {
    const std::shared_ptr<py::object> held(new py::object(std::move(function)), destroy);
    Anchor result = anchor_;
    const WithoutGil released;
    result.positions = {callback_.reserve([held, gpu = anchor_.current_gpu] {
      const c10::OptionalDeviceGuard on_gpu(gpu);  // a helper thread's own is GPU 0
      park_if_exiting();
      const py::gil_scoped_acquire gil;
      std::exchange(*held, py::object())();
    })};
    return result;
  }

  void set_ready() { callback_.set_ready(); }

 private:
  static void destroy(py::object* function) {
    std::optional<py::gil_scoped_acquire> gil;
    if (*function) gil.emplace();
    delete function;
  }

  Anchor anchor_;
  detail::Callback callback_;
};

// A future that Sennit did not make has no anchor, and leaves the result without a home.
Anchor anchor_of_all(const std::vector<std::optional<Anchor>>& anchors) {
  Anchor all;
  for (const std::optional<Anchor>& anchor : anchors) {
    if (!anchor) {
      all.positions.emplace_back();
      continue;
    }
    all.positions.insert(all.positions.end(), anchor->positions.begin(), anchor->positions.end());
    if (!all.current_gpu) all.current_gpu = anchor->current_gpu;
  }
  return all;
}

}  // namespace

void bind_callbacks(py::module_& module) {
  py::class_<Anchor>(module, "Anchor")
      .def(py::init())
      .def_readonly("devices", &Anchor::devices)
      .def("waits_for_caller",
           [](const Anchor& anchor) {
             return std::ranges::any_of(anchor.positions, detail::waits_for_caller);
           })
      .def("before_attach",
           [](const Anchor& anchor) {
             const WithoutGil released;
             for (const detail::Position& position : anchor.positions)
               detail::complete_on_helper(position);
           })
      .def("before_wait", [](const Anchor& anchor) {
        for (const detail::Position& position : anchor.positions) detail::make_way_for(position);
        const WithoutGil released;
        for (const detail::Position& position : anchor.positions)
          detail::help_to_complete(position);
      });
  py::class_<Turn>(module, "Turn")
      .def(py::init<Anchor, std::string_view>())
      .def_property_readonly("has_home", &Turn::has_home)
      .def_property_readonly("patience", &Turn::patience)
      .def("run", &Turn::run)
      .def("anchor_after_run", &Turn::anchor_after_run)
      .def("reserve", &Turn::reserve)
      .def("set_ready", [](Turn& turn, const py::object& /*future*/) { turn.set_ready(); });
  module.def("anchor_of", [](const WorkPtr& work) -> std::optional<Anchor> {
    const auto* own = dynamic_cast<const BasicWork*>(work.get());
    return own != nullptr ? std::optional(own->anchor()) : std::nullopt;
  });
  module.def("anchor_of_all", anchor_of_all);
}

}  // namespace sennit::adapter
