// The operations on host memory: a collective, and a send or a receive.
#pragma once

#include <memory>
#include <vector>

#include "collectives/call.hpp"
#include "group/operation.hpp"
#include "group/request.hpp"
#include "sennit/detail.hpp"

namespace sennit {

// A collective whose steps are one Task.
class HostCollective : public Operation {
 public:
  HostCollective(Member& member, Lane lane, const Signature& signature, const CallOptions& options);

  void start() final;
  void resume() final;
  void stop() final {
    task_ = {};
    call_.free_scratch();
  }

 private:
  virtual Task make_task(Call& call) = 0;

  Call call_;
  Task task_;
};

class Collective final : public HostCollective {
 public:
  // How far the call got when it was first tried inline.
  struct HeadStart {
    const Record* record = nullptr;
    int sent = 0;
    bool has_run = false;  // if so, only the delivery of what it sent is left
    Timeline::Position position = 0;
  };

  Collective(Member& member, const Request& request, HeadStart head_start,
             const CallOptions& options);

  [[nodiscard]] bool is_long() const override;

 private:
  // An asynchronous call's own copies of what the caller passed.
  struct Arguments {
    Request request;
    std::vector<ConstBuffer> inputs;
    std::vector<Buffer> outputs;
  };

  Task make_task(Call& call) override;

  std::unique_ptr<Arguments> kept_;
  const Request* request_;
  int sent_;
  bool has_run_;
  const detail::Operator* function_;
};

// A send, a receive or a probe.
class PointToPoint final : public Operation {
 public:
  // How far the call got when it was first tried inline.
  struct HeadStart {
    bool has_run = false;  // if so, it is a send, and only its delivery is left
    Timeline::Position position = 0;
  };

  PointToPoint(Member& member, Kind kind, Buffer data, int rank, std::int64_t tag,
               HeadStart head_start, const CallOptions& options);

  static Signature signature_of(const Roster& roster, Kind kind, const Buffer& data, int rank,
                                std::int64_t tag);

  void start() override;
  void resume() override;
  void interrupt() override;
  [[nodiscard]] bool is_long() const override;
  // Ends a pending probe at once. Returns true if it has found its message.
  bool end_probe();

 private:
  Envelope envelope_;
  bool has_run_;
};

}  // namespace sennit
