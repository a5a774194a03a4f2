#include "runtime/poller.hpp"

#include <sys/eventfd.h>

#include <algorithm>

namespace sennit {

void ring(const Descriptor& doorbell) { eventfd_write(doorbell.get(), 1); }

Poller::Poller()
    : epoll_(Descriptor::open("create an epoll set", [] { return epoll_create1(EPOLL_CLOEXEC); })),
      doorbell_(Descriptor::open("create an eventfd",
                                 [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {
  add(doorbell_.get(), EPOLLIN);
}

void Poller::add(int descriptor, std::uint32_t events) {
  epoll_event event{events, {.fd = descriptor}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) < 0) {
    throw_system_error("add a socket to an epoll set");
  }
}

void Poller::change(int descriptor, std::uint32_t events) {
  epoll_event event{events, {.fd = descriptor}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor, &event);
}

void Poller::remove(int descriptor) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr); }

std::span<const epoll_event> Poller::wait(Events& events, Duration limit) const {
  const auto milliseconds =
      std::chrono::ceil<std::chrono::milliseconds>(std::clamp<Duration>(limit, 0s, 24h));
  const int count = epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()),
                               static_cast<int>(milliseconds.count()));
  return {events.data(), static_cast<std::size_t>(std::max(count, 0))};
}

void Poller::silence_doorbell() const {
  eventfd_t rings = 0;
  eventfd_read(doorbell_.get(), &rings);
}

}  // namespace sennit
