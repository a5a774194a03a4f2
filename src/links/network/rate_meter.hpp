// Estimates how fast a connection carries long frames.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <optional>

#include "base/clock.hpp"

namespace sennit::network {

// A sample is the time in which a frame's worth of bytes was acknowledged, counting only while some
// were under way. A late receiver makes samples too slow, often, and a shaper's burst makes them
// too fast, rarely. So the estimate is the upper quartile of the last few.
class RateMeter {
 public:
  static constexpr std::uint64_t kSampleBytes = 500 << 10;

  // Records that `acknowledged` bytes have arrived by `now`, and whether more are under way.
  void update(std::uint64_t acknowledged, bool is_busy, Instant now) {
    if (std::exchange(is_busy_, is_busy)) {
      const std::uint64_t arrived = acknowledged - std::min(acknowledged, acknowledged_);
      bytes_ += arrived;
      time_ += now - updated_;
      recent_ = {recent_.bytes + arrived, recent_.time + (now - updated_)};
    }
    if (!is_busy || bytes_ >= kSampleBytes) recent_ = {};
    acknowledged_ = std::max(acknowledged, acknowledged_);
    updated_ = now;
    if (bytes_ < kSampleBytes) return;
    const std::chrono::duration<double> time = std::max<Duration>(std::exchange(time_, 0s), 1us);
    samples_[count_++ % samples_.size()] =
        static_cast<double>(std::exchange(bytes_, 0)) / time.count();
    auto sorted = samples_;
    const std::size_t known = std::min(count_, sorted.size());
    std::ranges::sort(sorted, std::greater());
    rate_ = sorted[known - 1 - (known - 1) * 3 / 4];
  }

  // Records that bytes are under way from the last update() on.
  void start() { is_busy_ = true; }

  // Returns the rate since the last sample or pause, if that was `at_least` ago.
  [[nodiscard]] std::optional<double> rate_so_far(Duration at_least) const {
    if (recent_.time < at_least) return std::nullopt;
    return static_cast<double>(recent_.bytes + 1) /
           std::chrono::duration<double>(recent_.time).count();
  }
  // Forgets all samples, for a path that has become slower than they say.
  void fall_to(double rate) {
    samples_ = {rate};
    count_ = 1;
    rate_ = rate;
    recent_ = {};
  }

  [[nodiscard]] bool is_busy() const { return is_busy_; }
  // In bytes a second. Zero until there is a sample.
  [[nodiscard]] double rate() const { return rate_; }

 private:
  struct Stretch {
    std::uint64_t bytes;
    Duration time;
  };

  std::array<double, 8> samples_{};
  std::size_t count_ = 0;
  double rate_ = 0;
  std::uint64_t bytes_ = 0;  // of the sample being taken
  Duration time_{};
  Stretch recent_{};
  std::uint64_t acknowledged_ = 0;
  Instant updated_{};
  bool is_busy_ = false;
};

}  // namespace sennit::network
