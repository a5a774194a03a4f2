#include "cuda/paths.hpp"

#include <algorithm>

#include "cuda/staged.hpp"

namespace sennit::cuda {
namespace {

// Logs a line about the group's CUDA collectives, on the first rank only.
void announce(const Roster& roster, const Settings& settings, LogLevel level,
              const std::string& text) {
  if (roster.rank != 0 || !settings.log.shows(level)) return;
  write_log(level, concat("CUDA collectives of group ", in_quotes(roster.name), ' ', text));
}

void announce(const CallContext& host, LogLevel level, const std::string& text) {
  announce(host.roster, host.settings, level, text);
}

// No kernel writes an operator's identity.
bool needs_host(const Plan& plan) { return plan.kind == Kind::exclusive_scan; }

bool is_only_a_copy(const Plan& plan) {
  return plan.ranks == 1 && plan.reduction.op != Op::premul_sum && !needs_host(plan);
}

bool are_equal(const std::vector<Region>& parts) {
  return parts.empty() ||
         std::ranges::count(parts, parts[0].bytes, &Region::bytes) == std::ssize(parts);
}

void copy_each(Script& script, std::span<const Region> to, std::span<const Region> from) {
  for (std::size_t i = 0; i < to.size(); ++i) script.copy(to[i].start, from[i]);
}

}  // namespace

void Paths::perform(Session& session, HostCollectives& team, const Plan& plan) {
  Means means{[&session](std::size_t bytes) { return session.new_scratch(bytes); },
              [&session] { return session.new_block(); }};
  if (!is_only_a_copy(plan) && (latest_ == nullptr || !latest_->is_final)) {
    // A rank may use another GPU in any call, and only that rank knows. So each call begins with an
    // all_reduce of the ranks' GPU ids, which also compares signatures before any GPU depends on
    // another.
    std::array<std::uint64_t, 2> sums{
        mix(static_cast<std::uint64_t>(plan.rank), encode(session.gpu.identity.id)),
        Delegate::is_flat(plan) ? 0U : 1U};
    team.run(Kind::all_reduce, {}, Buffer(std::span(sums)), 0, Op::sum);
    const auto [assignment, not_flat] = sums;
    if (!choices_.contains(assignment))
      choices_.emplace(assignment, Choice{take_vote(session, team)});
    latest_ = &choices_[assignment];
    means.has_met = true;
    means.all_flat = not_flat == 0;
  }
  if (!is_only_a_copy(plan)) latest_gpu_ = &session.gpu;
  const CudaPath path =
      is_only_a_copy(plan) ? CudaPath::local : set_up_path(session, team, *latest_, plan);
  if (plan.checks_nan) session.gpu.load_kernels();
  CollectiveScript& script = session.new_script();
  write(script, path, plan, means);
  Pump pump(script);
  session.take_host_steps(script, pump, team);
  if (path == CudaPath::nccl) return latest_->nccl->finish(pump, team, plan.kind);
  session.host.wait_until([&pump] { return pump.has_finished(); });
}

void Paths::prepare_for_stream_order(Session& session, HostCollectives& team, const Plan& plan) {
  if (!against_stream_order_.empty()) return;
  against_stream_order_ = team.first_error(error_message_of([&] {
    session.gpu.prepare_for_stream_order();
    if (path_set_up_for(session.gpu, plan) == CudaPath::staged) pin_blocks(session.driver);
  }));
  if (against_stream_order_.empty() && share_queues(session, team)) {
    against_stream_order_ = "two ranks are threads of one process on one GPU";
  }
  prepared_gpu_ = against_stream_order_.empty() ? &session.gpu : nullptr;
  if (prepared_gpu_ != nullptr) return;
  announce(session.host, LogLevel::warn,
           concat("cannot run in stream order (", against_stream_order_,
                  "), so the host waits for each."));
}

void Paths::pin_blocks(const Driver& driver) {
  while (blocks_.size() < kStagedBlocks) blocks_.push_back(new_pinned_block(driver));
}

CudaPath Paths::path_set_up_for(const Gpu& gpu, const Plan& plan) const {
  if (is_only_a_copy(plan)) return CudaPath::local;
  if (&gpu != latest_gpu_) return CudaPath::none;
  if (latest_->against_nccl.empty() && Delegate::can_serve(plan)) {
    return latest_->nccl ? CudaPath::nccl : CudaPath::none;
  }
  if (latest_->against_device.empty() && !needs_host(plan))
    return latest_->device ? CudaPath::device : CudaPath::none;
  return latest_->has_staged ? CudaPath::staged : CudaPath::none;
}

CudaPath Paths::prepared_path(const Gpu& gpu, const Plan& plan) const {
  const CudaPath path = &gpu == prepared_gpu_ ? path_set_up_for(gpu, plan) : CudaPath::none;
  return path == CudaPath::staged && blocks_.size() < kStagedBlocks ? CudaPath::none : path;
}

CudaPath Paths::path_to_capture(const Gpu& gpu, const Plan& plan, const Roster& roster,
                                const Settings& settings) {
  CudaPath path = path_set_up_for(gpu, plan);
  if (path == CudaPath::none) {
    constexpr const char* kAdvice = "Make such a call once before the capture.";
    if (!settings.allow_staged) {
      refuse(name(plan.kind), ": its path is not set up, and a capture cannot do that. ", kAdvice);
    }
    const bool is_slower = settings.allow_device || settings.allow_nccl;
    if (is_slower && !std::exchange(has_warned_of_capture_, true)) {
      announce(roster, settings, LogLevel::warn,
               concat("are captured before their path is set up, and so go through host memory, "
                      "which is slower. ",
                      kAdvice));
    }
    path = CudaPath::staged;
  }
  if (path == CudaPath::staged) pin_blocks(gpu.driver);
  return path;
}

void Paths::write_whole(CollectiveScript& script, CudaPath path, const Plan& plan) {
  const auto new_scratch = [&script](std::size_t bytes) {
    Region scratch{0, bytes};
    if (bytes > 0) script.driver.allocate_async(&scratch.start, bytes, script.stream);
    return scratch;
  };
  const auto next_block = [this, next = std::size_t{0}]() mutable { return blocks_[next++].get(); };
  // No rank knows how the others' parts lie. All know whether they are equal, and pack them if so.
  const bool all_flat = are_equal(has_input_parts(plan.kind) ? plan.inputs : plan.outputs);
  write(script, path, plan, {new_scratch, next_block, false, all_flat});
}

void Paths::write(CollectiveScript& script, CudaPath path, Plan plan, const Means& means) const {
  if (plan.checks_nan) script.add_nan_check(plan);
  const bool packs = path == CudaPath::nccl && means.all_flat && !Delegate::is_flat(plan);
  std::vector<Region> scratch;
  const auto stand_ins_for = [&](std::vector<Region> regions) {
    std::size_t total = 0;
    for (const Region region : regions) total += region.bytes;
    Pointer next = scratch.emplace_back(means.new_scratch(total)).start;
    for (Region& region : regions) region.start = std::exchange(next, next + region.bytes);
    return regions;
  };
  const std::vector<Region> outputs = plan.outputs;
  if (plan.overlap == Overlap::among_outputs || (packs && plan.kind == Kind::all_gather)) {
    plan.outputs = stand_ins_for(outputs);
  }
  if (plan.overlap == Overlap::with_input || (packs && plan.kind == Kind::reduce_scatter)) {
    const std::vector<Region> inputs = std::exchange(plan.inputs, stand_ins_for(plan.inputs));
    copy_each(script, plan.inputs, inputs);
  }

  if (path == CudaPath::nccl) {
    latest_->nccl->write(script, plan, means.all_flat, means.has_met);
  } else if (path == CudaPath::device) {
    latest_->device->write(script, plan, means.has_met);
  } else if (path == CudaPath::staged) {
    write_staged(script, plan, means.next_block);
  } else {
    script.add_first_gate(plan, script.is_whole, false);  // the host counts a replay at its gate
    if (!plan.inputs.empty()) copy_each(script, plan.outputs, plan.inputs);
  }

  copy_each(script, outputs, plan.outputs);
  for (const Region region : scratch) {
    if (!script.is_whole || region.bytes == 0) continue;
    script.add([&script, region] { script.driver.free_async(region.start, script.stream); });
  }
  script.end(outputs);
}

CudaPath Paths::set_up_path(Session& session, HostCollectives& team, Choice& choice,
                            const Plan& plan) {
  if (Delegate::can_serve(plan) && set_up_nccl(session, team, choice)) return CudaPath::nccl;
  if (!needs_host(plan) && set_up_device(session, team, choice)) return CudaPath::device;
  if (choice.has_staged) return CudaPath::staged;
  const std::string reasons = concat(
      choice.why_not_nccl(),
      "\n  not the device path: ", needs_host(plan) ? "it lacks this call" : choice.against_device);
  if (!choice.allows_staged) {
    throw Error(Cause::invalid_argument,
                concat("SENNIT_CUDA_PATHS rules out staged, the only path for this ",
                       name(plan.kind), reasons));
  }
  choice.has_staged = true;
  announce(session.host, LogLevel::info, concat("use the staged path", reasons));
  return CudaPath::staged;
}

bool Paths::set_up_nccl(Session& session, HostCollectives& team, Choice& choice) {
  if (choice.nccl || !choice.against_nccl.empty()) return choice.against_nccl.empty();
  auto nccl = std::make_unique<Delegate>(session.gpu);
  choice.against_nccl = nccl->connect(session, team);
  if (!choice.against_nccl.empty()) {
    nccl_has_failed(session) = true;
    announce(session.host, LogLevel::warn,
             concat("cannot use NCCL (", choice.against_nccl, "), and take a slower path."));
    return false;
  }
  choice.nccl = std::move(nccl);
  announce(session.host, LogLevel::info,
           concat("use ", version_text(Nccl::load()), ", since each rank has a GPU of its own"));
  return true;
}

bool Paths::set_up_device(Session& session, HostCollectives& team, Choice& choice) {
  if (choice.device || !choice.against_device.empty()) return choice.against_device.empty();
  // Stored before connect(), since a cancelled call's GPU work may use the workspaces until the
  // session has drained.
  choice.device = std::make_unique<Workspaces>();
  choice.against_device = choice.device->connect(session, team);
  if (!choice.against_device.empty()) {
    std::ignore = session.drain();  // before the workspaces are freed
    choice.device.reset();
    announce(session.host, LogLevel::warn,
             concat("cannot share GPU memory (", choice.against_device,
                    "), and go through host memory, which is slower."));
    return false;
  }
  announce(session.host, LogLevel::info, concat("use the device path", choice.why_not_nccl()));
  return true;
}

}  // namespace sennit::cuda
