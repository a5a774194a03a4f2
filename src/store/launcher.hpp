// Reads a process's rank, its job's size and its store's address from the variables of torchrun,
// mpirun or srun.
#pragma once

#include <string>

#include "base/settings.hpp"
#include "store/address.hpp"

namespace sennit::store {

struct Launch {
  int rank = 0;
  int size = 1;
  StoreAddress address;
  std::string job;  // the same on every rank, and unlike that of any other job at `address`
};

// Launchers nest, as when srun starts torchrun, and the innermost counts. A missing or
// contradictory variable is refused by name. With `or_alone`, a process that shows no sign of any
// launcher is a job of its own.
Launch detect_launch(const Environment& environment, bool or_alone = false);

}  // namespace sennit::store
