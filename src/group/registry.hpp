// The process's live groups: for sharing resources among them, and for closing them at exit.
#pragma once

#include <memory>

#include "base/settings.hpp"
#include "sennit/group.hpp"

namespace sennit {

// Throws Cause::invalid_argument if the rank, the size or the options are invalid.
void check_membership(int rank, int size, const GroupOptions& options);

class Process;

// Creates and registers a member that has yet to join. It shares an earlier member's Process if
// that has the same settings, and holds no other rank of a group of the same name (as happens when
// ranks are threads). `process` overrides that choice.
std::shared_ptr<Member> register_member(int rank, int size, const GroupOptions& options,
                                        const Settings& settings,
                                        std::shared_ptr<Process> process = {});

// Returns the Process that such a member would get, and offers it to later members for as long as
// `user` lives.
std::shared_ptr<Process> register_process(const std::shared_ptr<const void>& user,
                                          const std::string& name, int rank,
                                          const Settings& settings,
                                          std::shared_ptr<Process> process = {});

}  // namespace sennit
