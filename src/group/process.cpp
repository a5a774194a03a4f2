#include "group/process.hpp"

namespace sennit {
namespace {

Descriptor arena_segment(const Settings& settings) {
  if (!settings.allow_shm) return {};
  try {
    return create_segment("sennit-arena");
  } catch (const Error& error) {
    if (!settings.allow_tcp) throw;
    settings.log.warn("using TCP within this host too, which is slower: ", message_of(error));
    return {};
  }
}

}  // namespace

Process::Services::Services(Process& process, const Contact& self)
    : board(process.engine, process.arena, self.id),
      connector(process.loop, board, process.settings, self),
      lobby(process.engine, connector, process.settings),
      watch(process.loop, connector, board, process.settings) {
  try {
    status.emplace(process.loop, watch);
  } catch (const Error& error) {
    process.settings.log.info("`sennit status` will not see this process: ", message_of(error));
  }
}

Process::Process(Settings chosen)
    : settings(std::move(chosen)), arena(arena_segment(settings)), loop(engine) {
  const Contact self = Contact::of_this_process(settings, static_cast<bool>(arena.segment()));
  const Engine::Turn turn(engine);
  services_ = std::make_unique<Services>(*this, self);
}

Process::~Process() {
  loop.stop();
  engine.stop();
}

}  // namespace sennit
