// The NCCL path: hands collectives between distinct GPUs to NCCL, for NVLink and InfiniBand.
//
// NCCL compares nothing and waits for ever. So it is given a call only when all ranks have agreed
// on it and have their inputs ready, and they go on meeting on the host until it has finished.
#pragma once

#include "cuda/nccl.hpp"
#include "cuda/plan.hpp"
#include "cuda/session.hpp"

namespace sennit::cuda {

class Delegate {
 public:
  explicit Delegate(Gpu& gpu) : gpu_(gpu), nccl_(Nccl::load()) {}
  Delegate(const Delegate&) = delete;
  Delegate& operator=(const Delegate&) = delete;
  ~Delegate() { abort(); }

  // Whether NCCL has the call's type and operator, with the meaning that Sennit promises.
  static bool can_serve(const Plan& plan);
  // Whether this rank's parts are equal and adjacent, as NCCL's fastest forms need.
  static bool is_flat(const Plan& plan);

  // Makes a communicator and tries it out. Returns the objection if any rank cannot.
  std::string connect(Session& session, Team& team);
  // `all_flat` says whether is_flat() holds on every rank.
  void perform(Session& session, Team& team, const Plan& plan, bool all_flat);

 private:
  class Turn;

  std::string join(Session& session, Team& team);
  std::string try_out(Session& session, Team& team);
  std::string run(Session& session, Team& team, const Plan& plan, bool all_flat, Duration limit);
  void issue(Session& session, const Plan& plan, bool all_flat);
  void issue_pairwise(Session& session, const Plan& plan);
  [[nodiscard]] bool has_caught_up() const;
  void abort();

  Gpu& gpu_;
  const Nccl& nccl_;
  Nccl::Communicator communicator_ = nullptr;
};

}  // namespace sennit::cuda
