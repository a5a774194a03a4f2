#include "base/descriptor.hpp"

#include <pthread.h>
#include <unistd.h>

#include <memory>
#include <vector>

namespace sennit {
namespace {

// Written only in a new child, while it has one thread.
std::uint32_t generation = 0;

struct OpenDescriptors {
  std::recursive_mutex mutex;
  std::vector<bool> open;
};

OpenDescriptors& open_descriptors();

void close_all_in_child() {
  OpenDescriptors& inherited = open_descriptors();
  for (std::size_t number = 0; number < inherited.open.size(); ++number) {
    if (inherited.open[number]) ::close(static_cast<int>(number));
  }
  inherited.open.clear();
  // A recursive mutex knows its owner by thread id, which the fork changed.
  std::construct_at(&inherited.mutex);
  ++generation;
}

OpenDescriptors& open_descriptors() {
  // Never destroyed: threads may still open and close descriptors during exit.
  static OpenDescriptors* const instance = [] {
    pthread_atfork([] { open_descriptors().mutex.lock(); },
                   [] { open_descriptors().mutex.unlock(); }, close_all_in_child);
    return new OpenDescriptors;
  }();
  return *instance;
}

}  // namespace

std::uint32_t fork_generation() { return generation; }

Descriptor::ForkGuard::ForkGuard() : lock_(open_descriptors().mutex) {}

Descriptor::Descriptor(int number, const ForkGuard& /*guard*/)
    : number_(number), generation_(generation) {
  if (number < 0) return;
  std::vector<bool>& open = open_descriptors().open;
  const auto index = static_cast<std::size_t>(number);
  if (open.size() <= index) open.resize(index + 1);
  open[index] = true;
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  if (this != &other) {
    close();
    number_ = std::exchange(other.number_, -1);
    generation_ = other.generation_;
  }
  return *this;
}

void Descriptor::close() noexcept {
  const int number = std::exchange(number_, -1);
  if (number < 0 || generation_ != generation) return;
  const int saved_errno = errno;
  const ForkGuard guard;
  open_descriptors().open[static_cast<std::size_t>(number)] = false;
  ::close(number);
  errno = saved_errno;
}

}  // namespace sennit
