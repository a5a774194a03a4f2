#include "ddp_timer.hpp"

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <torch/csrc/autograd/graph_task.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "streams.hpp"

namespace sennit::adapter {

// Each use of the event is under a device guard. Without one, torch afterwards sets the device that
// was current before, which opens a context there.
class Moment {
 public:
  explicit Moment(c10::Device device) : device_(device) {
    const std::optional<c10::Stream> stream = stream_object(device);
    if (!stream) return;
    const c10::DeviceGuard on_gpu(device);
    event_.emplace(device.type(), c10::EventFlag::BACKEND_DEFAULT);  // the flag enables timing
    event_->record(*stream);
  }

  Moment(const Moment&) = delete;
  Moment& operator=(const Moment&) = delete;

  ~Moment() {
    if (!event_) return;
    try {
      const c10::DeviceGuard on_gpu(device_);
      event_.reset();
    } catch (const std::exception&) {
      return;  // the driver is shutting down
    }
  }

  [[nodiscard]] std::int64_t host_time() const { return host_time_; }

  // Returns true if this moment has a time on the clock of `device`.
  [[nodiscard]] bool has_time_on(c10::Device device) const {
    return device.is_cpu() || device == device_;
  }

  // Waits until the GPU has passed both moments, if both are on one.
  [[nodiscard]] std::int64_t nanoseconds_until(const Moment& end) const {
    if (!event_ || !end.event_) return end.host_time_ - host_time_;
    const c10::DeviceGuard on_gpu(device_);
    event_->synchronize();
    end.event_->synchronize();
    return static_cast<std::int64_t>(event_->elapsedTime(*end.event_) * 1e6);
  }

 private:
  c10::Device device_;
  std::int64_t host_time_ = c10d::current_time_in_nanos();
  std::optional<c10::Event> event_;
};

namespace {

// All final callbacks of a pass run on one thread, so each thread keeps its own note.
struct EndOfCompute {
  int pass = -1;
  std::weak_ptr<const Moment> moment;
};

thread_local EndOfCompute end_of_compute;

// Returns null if the current pass has no note. A pass within a checkpoint has an id of its own.
std::shared_ptr<const Moment> noted_end_of_compute() {
  if (end_of_compute.pass != torch::autograd::get_current_graph_task_id()) return nullptr;
  return end_of_compute.moment.lock();
}

// DDP's reducer calls its timer under a lock.
class DdpTimer final : public c10d::Timer {
 public:
  explicit DdpTimer(c10::Device device) : device_(device) {}

  void record(Event event) override {
    std::shared_ptr<const Moment> moment;
    if (event == Event::kBackwardComputeEnd) moment = noted_end_of_compute();
    if (!moment || !moment->has_time_on(device_)) moment = std::make_shared<Moment>(device_);
    getTimeRef(event) = moment->host_time();
    moments_[event] = std::move(moment);
  }

  // A step under no_sync() records only some events. The rest are missing, or from an earlier step.
  std::optional<std::int64_t> measureDifference(Event start, Event end) override {
    if (!moments_.contains(start) || !moments_.contains(end)) return std::nullopt;
    const std::int64_t difference = moments_.at(start)->nanoseconds_until(*moments_.at(end));
    return difference < 0 ? std::nullopt : std::optional(difference);
  }

 private:
  c10::Device device_;
  std::map<Event, std::shared_ptr<const Moment>> moments_;
};

}  // namespace

// The registry ends the process if a key is registered twice with the same priority.
void register_ddp_timers() {
  static std::once_flag once;
  std::call_once(once, [] {
    const auto make = [](c10::Device device) { return std::make_unique<DdpTimer>(device); };
    for (const c10::DeviceType type : {c10::kCPU, c10::kCUDA})
      c10d::TimerRegistry()->Register(type, make, c10::REGISTRY_PREFERRED);
  });
}

std::shared_ptr<const Moment> note_end_of_compute(c10::Device device) {
  if (auto noted = noted_end_of_compute()) return noted;
  auto moment = std::make_shared<const Moment>(device);
  end_of_compute = {torch::autograd::get_current_graph_task_id(), moment};
  return moment;
}

}  // namespace sennit::adapter
