// Each of c10d's collectives: check the arguments, then make the core's call.

#include "backend.hpp"
#include "checks.hpp"
#include "launch.hpp"
#include "sparse.hpp"

namespace sennit::adapter {
namespace {

using c10d::OpType;

// Makes one of the core's calls for each input.
template <class IssueOne>
auto for_each_input(IssueOne issue_one) {
  return [issue_one](const Step& step) {
    Work last;
    for (std::size_t i = 0; i < step.inputs.size(); ++i) last = issue_one(step, i);
    return last;
  };
}

Work all_reduce_each(const Step& step, Reduction reduction) {
  if (step.inputs.size() < 2 || step.inputs[0].is_cuda()) {
    return for_each_input([=](const Step& each, std::size_t i) {
      const Tensor& data = each.inputs[i];
      return each.group.all_reduce(buffer_of(data), reduction, each.about(data));
    })(step);
  }
  std::vector<Buffer> buffers;
  std::vector<CallOptions> options;
  for (const Tensor& data : step.inputs) {
    buffers.push_back(buffer_of(data));
    options.push_back(step.about(data));
  }
  detail::all_reduce_each(step.group, buffers, reduction, options);
  return {};
}

// Returns the name of argument `name` for errors, with the index `i` unless `list` has one entry.
Name entry(const char* name, std::size_t i, Tensors list) {
  return {name, list.size() == 1 ? -1 : static_cast<std::int64_t>(i)};
}

// Checks and returns the root's list for a gather or a scatter. Each entry must have as many
// elements as `tensor`.
Tensors list_on_root(Checks& check, const TensorVectors& lists, const char* name, Use use,
                     const Tensor& tensor) {
  const Tensors list = check.only(lists, name);
  check.per_rank(list, name, use);
  for (std::int64_t i = 0; i < std::ssize(list); ++i) {
    check.same_count(list[i], {name, i}, tensor, "tensor");
  }
  return list;
}

}  // namespace

WorkPtr Backend::allreduce(TensorVector& tensors, const c10d::AllreduceOptions& options) {
  Checks check("all_reduce", *this);
  const Tensor& tensor = check.only(tensors, "tensors");
  if (tensor.is_sparse()) return allreduce_sparse(tensors, options);
  check.tensor(tensor, "tensor", Use::write);
  const Reduction reduction = check.reduction(options.reduceOp, tensor);
  return launch(check, {OpType::ALLREDUCE, "all_reduce", tensor, tensor}, options,
                [=](const Step& step) {
                  const Tensor& data = step.inputs[0];
                  return step.group.all_reduce(buffer_of(data), reduction, step.about(data));
                });
}

WorkPtr Backend::allreduce_sparse(TensorVector& tensors, const c10d::AllreduceOptions& options) {
  const Checks check("all_reduce", *this);
  const Tensor& tensor = check.only(tensors, "tensors");
  if (!tensor.is_sparse()) return allreduce(tensors, options);
  const Reduction reduction = check.reduction(options.reduceOp, tensor);
  return launch(check, {OpType::_ALLREDUCE_SPARSE, "sparse_all_reduce", tensor, tensor, true},
                options, [reduction, identity = identity()](const Step& step) {
                  all_reduce_sparse(step, reduction, identity);
                  return Work();
                });
}

WorkPtr Backend::allreduce_coalesced(TensorVector& tensors,
                                     const c10d::AllreduceCoalescedOptions& options) {
  Checks check("all_reduce_coalesced", *this);
  Reduction reduction;
  for (std::size_t i = 0; i < tensors.size(); ++i, check.next_call()) {
    check.tensor(tensors[i], entry("tensors", i, tensors), Use::write);
    reduction = check.reduction(options.reduceOp, tensors[i]);
  }
  return launch(check,
                {OpType::ALLREDUCE_COALESCED, "all_reduce", tensors, tensors, tensors.size() != 1},
                options, [=](const Step& step) { return all_reduce_each(step, reduction); });
}

WorkPtr Backend::reduce(TensorVector& tensors, const c10d::ReduceOptions& options) {
  Checks check("reduce", *this);
  const Tensor& tensor = check.only(tensors, "tensors");
  const int root = check.rank(options.rootRank, "dst");
  check.tensor(tensor, "tensor", rank_ == root ? Use::write : Use::read);
  const Reduction reduction = check.reduction(options.reduceOp, tensor);
  const Tensors written = rank_ == root ? Tensors(tensor) : Tensors();
  return launch(check, {OpType::REDUCE, "reduce", tensor, written}, options, [=](const Step& step) {
    const Tensor& data = step.inputs[0];
    return step.group.reduce(buffer_of(data), root, reduction, step.about(data));
  });
}

WorkPtr Backend::broadcast(TensorVector& tensors, const c10d::BroadcastOptions& options) {
  Checks check("broadcast", *this);
  const Tensor& tensor = check.only(tensors, "tensors");
  const int root = check.rank(options.rootRank, "src");
  check.tensor(tensor, "tensor", rank_ == root ? Use::read : Use::write);
  Call call{OpType::BROADCAST, "broadcast"};
  (rank_ == root ? call.inputs : call.outputs) = Tensors(tensor);
  return launch(check, call, options, [=](const Step& step) {
    const Tensor& data = step.outputs.empty() ? step.inputs[0] : step.outputs[0];
    return step.group.broadcast(buffer_of(data), root, step.about(data));
  });
}

WorkPtr Backend::allgather(TensorVectors& outputs, TensorVector& inputs,
                           const c10d::AllgatherOptions& options) {
  Checks check("all_gather", *this);
  const Tensor& input = check.only(inputs, "input_tensors");
  const Tensors parts = check.only(outputs, "output_tensors");
  check.tensor(input, "tensor", Use::read);
  check.per_rank(parts, "tensor_list", Use::write);
  check.same_count(parts[rank_], {"tensor_list", rank_}, input, "tensor");
  return launch(
      check, {OpType::ALLGATHER, "all_gather", input, parts}, options, [](const Step& step) {
        const Tensor& own = step.inputs[0];
        return step.group.all_gather(buffer_of(own), PartList(step.outputs), step.about(own));
      });
}

WorkPtr Backend::allgather_coalesced(TensorVectors& outputs, TensorVector& inputs,
                                     const c10d::AllgatherOptions& options) {
  Checks check("all_gather_coalesced", *this);
  check.length(outputs.size(), "output_tensor_lists", size_, "one list for each rank");
  for (int rank = 0; rank < size_; ++rank) {
    check.length(outputs[rank].size(), {"output_tensor_lists", rank}, inputs.size(),
                 "that of input_tensor_list");
  }
  TensorVector parts;  // every rank's part of the first input, then of the second, and so on
  for (std::int64_t i = 0; i < std::ssize(inputs); ++i, check.next_call()) {
    check.tensor(inputs[i], {"input_tensor_list", i}, Use::read);
    for (const TensorVector& of_rank : outputs) {
      check.tensor(of_rank[i], {"output_tensor_lists[...]", i}, Use::write);
      parts.push_back(of_rank[i]);
    }
    check.same_count(outputs[rank_][i], {"output_tensor_lists[own rank]", i}, inputs[i],
                     {"input_tensor_list", i});
  }
  return launch(check,
                {OpType::ALLGATHER_COALESCED, "all_gather", inputs, parts, inputs.size() != 1},
                options, for_each_input([size = size_](const Step& step, std::size_t i) {
                  const PartList all(step.outputs.slice(i * size, size));
                  const Tensor& own = step.inputs[i];
                  return step.group.all_gather(buffer_of(own), all, step.about(own));
                }));
}

WorkPtr Backend::all_gather_flat(OpType type, Tensors outputs, Tensors inputs,
                                 const c10d::AllgatherOptions& options) {
  Checks check("all_gather_into_tensor", *this);
  check.length(outputs.size(), "output_tensors", inputs.size(), "that of input_tensors");
  for (std::size_t i = 0; i < inputs.size(); ++i, check.next_call()) {
    const Name input = entry("input_tensor", i, inputs);
    const Name output = entry("output_tensor", i, outputs);
    check.tensor(inputs[i], input, Use::read);
    check.tensor(outputs[i], output, Use::write);
    check.one_part_per_rank(outputs[i], output, inputs[i], input);
  }
  return launch(check, {type, "all_gather", inputs, outputs, inputs.size() != 1}, options,
                for_each_input([](const Step& step, std::size_t i) {
                  const Tensor& own = step.inputs[i];
                  return step.group.all_gather(buffer_of(own), buffer_of(step.outputs[i]),
                                               step.about(own));
                }));
}

WorkPtr Backend::all_gather_single(Tensor& output, Tensor& input,
                                   const c10d::AllgatherOptions& options) {
  return all_gather_flat(OpType::_ALLGATHER_BASE, output, input, options);
}

WorkPtr Backend::all_gather_single_coalesced(TensorVector& outputs, TensorVector& inputs,
                                             const c10d::AllgatherOptions& options) {
  return all_gather_flat(OpType::COALESCED, outputs, inputs, options);
}

WorkPtr Backend::gather(TensorVectors& outputs, TensorVector& inputs,
                        const c10d::GatherOptions& options) {
  Checks check("gather", *this);
  const Tensor& input = check.only(inputs, "input_tensors");
  const int root = check.rank(options.rootRank, "dst");
  check.tensor(input, "tensor", Use::read);
  Call call{OpType::GATHER, "gather", input};
  if (rank_ == root) call.outputs = list_on_root(check, outputs, "gather_list", Use::write, input);
  return launch(check, call, options, [=](const Step& step) {
    const Tensor& own = step.inputs[0];
    return step.group.gather(buffer_of(own), PartList(step.outputs), root, step.about(own));
  });
}

#if SENNIT_TORCH_FROM_2_14
WorkPtr Backend::gather_single(Tensor& output, Tensor& input, const c10d::GatherOptions& options) {
  Checks check("gather_single", *this);
  const int root = check.rank(options.rootRank, "dst");
  check.tensor(input, "tensor", Use::read);
  Call call{OpType::GATHER, "gather", input};
  if (rank_ == root) {
    check.tensor(output, "gather_tensor", Use::write);
    check.one_part_per_rank(output, "gather_tensor", input, "tensor");
    call.outputs = Tensors(output);
  }
  return launch(check, call, options, [=](const Step& step) {
    const Tensor& own = step.inputs[0];
    const Parts all = step.outputs.empty() ? Parts() : Parts(buffer_of(step.outputs[0]));
    return step.group.gather(buffer_of(own), all, root, step.about(own));
  });
}
#endif

WorkPtr Backend::scatter(TensorVector& outputs, TensorVectors& inputs,
                         const c10d::ScatterOptions& options) {
  Checks check("scatter", *this);
  const Tensor& output = check.only(outputs, "output_tensors");
  const int root = check.rank(options.rootRank, "src");
  check.tensor(output, "tensor", Use::write);
  Call call{OpType::SCATTER, "scatter", {}, output};
  if (rank_ == root) call.inputs = list_on_root(check, inputs, "scatter_list", Use::read, output);
  return launch(check, call, options, [=](const Step& step) {
    const Tensor& own = step.outputs[0];
    return step.group.scatter(ConstPartList(step.inputs), buffer_of(own), root, step.about(own));
  });
}

WorkPtr Backend::reduce_scatter(TensorVector& outputs, TensorVectors& inputs,
                                const c10d::ReduceScatterOptions& options) {
  Checks check("reduce_scatter", *this);
  const Tensor& output = check.only(outputs, "output_tensors");
  const Tensors parts = check.only(inputs, "input_tensors");
  check.tensor(output, "output", Use::write);
  check.per_rank(parts, "input_list", Use::read);
  check.same_count(parts[rank_], {"input_list", rank_}, output, "output");
  const Reduction reduction = check.reduction(options.reduceOp, output);
  return launch(check, {OpType::REDUCE_SCATTER, "reduce_scatter", parts, output}, options,
                [=](const Step& step) {
                  const Tensor& own = step.outputs[0];
                  return step.group.reduce_scatter(ConstPartList(step.inputs), buffer_of(own),
                                                   reduction, step.about(own));
                });
}

WorkPtr Backend::reduce_scatter_flat(OpType type, Tensors outputs, Tensors inputs,
                                     const c10d::ReduceScatterOptions& options) {
  Checks check("reduce_scatter_tensor", *this);
  check.length(outputs.size(), "outputs", inputs.size(), "that of inputs");
  Reduction reduction;
  for (std::size_t i = 0; i < inputs.size(); ++i, check.next_call()) {
    const Name input = entry("input", i, inputs);
    const Name output = entry("output", i, outputs);
    check.tensor(inputs[i], input, Use::read);
    check.tensor(outputs[i], output, Use::write);
    check.one_part_per_rank(inputs[i], input, outputs[i], output);
    reduction = check.reduction(options.reduceOp, inputs[i]);
  }
  return launch(check, {type, "reduce_scatter", inputs, outputs, inputs.size() != 1}, options,
                for_each_input([=](const Step& step, std::size_t i) {
                  const Tensor& all = step.inputs[i];
                  return step.group.reduce_scatter(buffer_of(all), buffer_of(step.outputs[i]),
                                                   reduction, step.about(all));
                }));
}

WorkPtr Backend::reduce_scatter_single(Tensor& output, Tensor& input,
                                       const c10d::ReduceScatterOptions& options) {
  return reduce_scatter_flat(OpType::_REDUCE_SCATTER_BASE, output, input, options);
}

WorkPtr Backend::reduce_scatter_single_coalesced(TensorVector& outputs, TensorVector& inputs,
                                                 const c10d::ReduceScatterOptions& options) {
  return reduce_scatter_flat(OpType::COALESCED, outputs, inputs, options);
}

WorkPtr Backend::alltoall(TensorVector& outputs, TensorVector& inputs,
                          const c10d::AllToAllOptions& options) {
  Checks check("all_to_all", *this);
  check.per_rank(inputs, "input_tensor_list", Use::read);
  check.per_rank(outputs, "output_tensor_list", Use::write);
  check.same_count(outputs[rank_], {"output_tensor_list", rank_}, inputs[rank_],
                   {"input_tensor_list", rank_});
  return launch(check, {OpType::ALLTOALL, "all_to_all", inputs, outputs}, options,
                [](const Step& step) {
                  return step.group.all_to_all(ConstPartList(step.inputs), PartList(step.outputs),
                                               step.options);
                });
}

WorkPtr Backend::all_to_all_single(Tensor& output, Tensor& input,
                                   std::vector<std::int64_t>& output_rows,
                                   std::vector<std::int64_t>& input_rows,
                                   const c10d::AllToAllOptions& options) {
  Checks check("all_to_all_single", *this);
  check.tensor(input, "input", Use::read);
  check.tensor(output, "output", Use::write);
  const auto kept = check.split(input, "input", input_rows, "input_split_sizes", rank_);
  const auto room = check.split(output, "output", output_rows, "output_split_sizes", rank_);
  if (kept != room) {
    check.refuse("this rank's own part has ", kept, " elements in input but ", room, " in output");
  }
  return launch(
      check, {OpType::ALLTOALL_BASE, "all_to_all", input, output, false, input_rows, output_rows},
      options, [input_rows, output_rows](const Step& step) {
        return step.group.all_to_all(ConstPartList(step.inputs[0], input_rows),
                                     PartList(step.outputs[0], output_rows),
                                     step.about(step.inputs[0]));
      });
}

WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
  await_gpu_before(options);
  return launch(Checks("barrier", *this), {OpType::BARRIER, "barrier"}, options,
                [](const Step& step) { return step.group.barrier(step.options); });
}

}  // namespace sennit::adapter
