#include "runtime/event_loop.hpp"

#include "base/log.hpp"
#include "runtime/thread.hpp"

namespace sennit {
namespace {

// Takes a copy, since the handler may destroy the original.
void run(EventLoop::Handler handler) {  // NOLINT(performance-unnecessary-value-param)
  try {
    handler();
  } catch (const std::exception& error) {
    write_log(LogLevel::error, message_of(error));
  }
}

}  // namespace

EventLoop::EventLoop(Engine& engine)
    : engine_(engine), thread_(start_thread("sennit-watch", [this] { serve(); })) {}

void EventLoop::stop() {
  if (!thread_.joinable()) return;
  {
    const Engine::Turn turn(engine_);
    stopping_ = true;
  }
  ring(poller_.doorbell());
  thread_.join();
}

void EventLoop::serve() {
  Poller::Events storage;
  for (Instant until = Clock::now();;) {
    const auto events = poller_.wait(storage, until - Clock::now());
    const Engine::Turn turn(engine_);
    if (stopping_) return;
    sleeping_until_ = {};
    for (const epoll_event& event : events) {
      const int descriptor = event.data.fd;
      if (const auto handler = handlers_.find(descriptor); handler != handlers_.end()) {
        run(handler->second);
      } else if (descriptor == poller_.doorbell().get()) {
        poller_.silence_doorbell();
      }
    }
    const Instant now = Clock::now();
    while (!timers_.empty() && timers_.begin()->first <= now) {
      Timer& timer = *timers_.begin()->second;
      timer.cancel();
      run(timer.handler_);
    }
    until = sleeping_until_ = timers_.empty() ? now + kForever : timers_.begin()->first;
  }
}

void EventLoop::Timer::fire_within(Duration delay) {
  const Instant when = Clock::now() + delay;
  if (entry_ && (*entry_)->first <= when) return;
  cancel();
  entry_ = loop_.timers_.emplace(when, this);
  if (when < loop_.sleeping_until_) {
    loop_.sleeping_until_ = when;
    ring(loop_.poller_.doorbell());
  }
}

void EventLoop::Timer::cancel() {
  if (entry_) loop_.timers_.erase(*entry_);
  entry_.reset();
}

EventLoop::Subscription::Subscription(EventLoop& loop, const Descriptor& descriptor,
                                      Handler handler)
    : loop_(loop), descriptor_(descriptor.get()) {
  loop_.poller_.add(descriptor_, EPOLLIN);
  loop_.handlers_[descriptor_] = std::move(handler);
}

EventLoop::Subscription::~Subscription() {
  loop_.poller_.remove(descriptor_);
  loop_.handlers_.erase(descriptor_);
}

void EventLoop::Subscription::watch_for_room(bool wanted) {
  if (std::exchange(watching_for_room_, wanted) == wanted) return;
  loop_.poller_.change(descriptor_, wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

}  // namespace sennit
