#include "group/process.hpp"

#include "base/limits.hpp"

namespace sennit {
namespace {

// The lowest limit on file size under which shared memory is preferred to TCP. The limit applies to
// the arena's segment, which could outgrow a lower one in the middle of a job.
constexpr std::size_t kLeastFileSizeLimit = std::size_t{256} << 20;

Descriptor arena_segment(const Settings& settings) {
  if (!settings.allow_shm) return {};
  try {
    // Segments are passed over Unix sockets, which a sandbox may forbid.
    check_unix_sockets();
    if (settings.allow_tcp && file_size_limit() < kLeastFileSizeLimit) {
      throw_system_error(concat("have ", kLeastFileSizeLimit >> 20, " MiB of shared memory"),
                         EFBIG);
    }
    return create_segment("sennit-arena");
  } catch (const Error& error) {
    if (!settings.allow_tcp) throw;
    settings.log.warn("using TCP within this host too, which is slower: ", message_of(error));
    return {};
  }
}

}  // namespace

Process::Services::Services(Process& process, const ProcessInfo& self)
    : router(process.engine, process.arena, self.id),
      connector(process.loop, router, process.settings, process.tls, self),
      dispatcher(process.engine, connector, process.settings),
      agreements(process.engine, connector, process.settings),
      trimmer(process.loop, process.engine, process.arena),
      watch(process.loop, connector, router, process.settings) {
  watch.on_tick = [this] {
    trimmer.note_use();
    connector.note_use();
  };
  watch.own_pace = [&process] { return measure_pace(process.timeline.calls()); };
  try {
    if (!process.settings.record.empty()) recorder.emplace(process.loop, watch, process.timeline);
  } catch (const Error& error) {
    process.settings.log.warn("keeping no record in ", in_quotes(process.settings.record), ": ",
                              message_of(error));
  }
  try {
    status.emplace(process.loop, watch);
  } catch (const Error& error) {
    process.settings.log.info("`sennit status` will not see this process: ", message_of(error));
  }
}

Process::Process(Settings chosen)
    : settings(std::move(chosen)), arena(arena_segment(settings)), loop(engine) {
  keep_memory_reserve();
  const ProcessInfo self =
      ProcessInfo::of_this_process(settings, static_cast<bool>(arena.segment()));
  const Engine::Guard guard(engine);
  services_ = std::make_unique<Services>(*this, self);
  try {
    for (std::optional<ResidentHelper>& helper : helpers_) helper.emplace();
  } catch (const std::exception& error) {
    settings.log.info("callbacks may not be able to run: ", message_of(error));
  }
}

Process::~Process() {
  loop.stop();
  engine.stop();
}

}  // namespace sennit
