#include <fmt/format.h>
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/broadcast.h>
#include <gloo/config.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/prefix_store.h>
#include <gloo/transport/tcp/device.h>

#include <chrono>
#include <cstring>
#include <map>

#include "worker/replica/cpu/device_parts.h"
#include "worker/replica/ops/host_types.h"

namespace shakedown {
namespace {

// A slow peer is not a failure. The coordinator decides when a trial hangs.
constexpr std::chrono::hours kGlooTimeout{24};

template <class Work>
void translating_errors(const char* call, Work work) {
  try {
    work();
  } catch (const gloo::IoException& error) {
    throw DeviceError("gloo", 0, "IoException", error.what(), call);
  } catch (const gloo::EnforceNotMet& error) {
    throw DeviceError("gloo", 0, "EnforceNotMet", error.what(), call);
  }
}

class RendezvousStore : public gloo::rendezvous::Store {
 public:
  explicit RendezvousStore(Rendezvous& rendezvous) : rendezvous_(rendezvous) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    rendezvous_.publish(key, {data.begin(), data.end()});
  }

  std::vector<char> get(const std::string& key) override {
    const std::string value = rendezvous_.await(key);
    return {value.begin(), value.end()};
  }

  using Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) rendezvous_.await(key);
  }

 private:
  Rendezvous& rendezvous_;
};

template <class T>
void add(void* sum, const void* left, const void* right, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i)
    static_cast<T*>(sum)[i] = static_cast<const T*>(left)[i] + static_cast<const T*>(right)[i];
}

Index bytes_of(TensorView tensor) { return tensor.elements * size_of(tensor.type); }

template <class Options>
Options& moving(Options& options, const Exchange& call) {
  options.setInput(call.input.as<char>(), bytes_of(call.input));
  options.setOutput(call.output.as<char>(), bytes_of(call.output));
  return options;
}

using GlooContext = std::shared_ptr<gloo::rendezvous::Context>;

template <class T>
void sum_as(const GlooContext& peers, TensorView input, void* output) {
  gloo::AllreduceOptions options(peers);
  options.setInput(input.as<T>(), input.elements);
  options.setOutput(static_cast<T*>(output), input.elements);
  options.setReduceFunction(add<T>);
  gloo::allreduce(options);
}

void sum_into(const GlooContext& peers, TensorView input, void* output) {
  if (input.type == DType::i32) return sum_as<std::uint32_t>(peers, input, output);
  with_type<HostTypes>(input.type, [&]<class T>() { sum_as<T>(peers, input, output); });
}

// Part i is for rank `first` + i.
void swap_parts(const GlooContext& peers, const Exchange& call, int first,
                const std::vector<Range>& sent, const std::vector<Range>& received) {
  constexpr std::uint64_t kSlot = std::uint64_t{0x7f} << 56;  // Gloo's own have other first bytes.
  const auto in = peers->createUnboundBuffer(call.output.data, bytes_of(call.output));
  const auto out = peers->createUnboundBuffer(call.input.data, bytes_of(call.input));
  int others = 0;
  for (int i = 0; i < std::ssize(sent); ++i) {
    if (first + i == peers->rank) {
      std::copy_n(call.input.as<char>() + sent[i].offset,
                  std::min(sent[i].bytes, received[i].bytes),
                  call.output.as<char>() + received[i].offset);
      continue;
    }
    in->recv(first + i, kSlot, received[i].offset, received[i].bytes);
    out->send(first + i, kSlot, sent[i].offset, sent[i].bytes);
    ++others;
  }
  for (; others > 0; --others) {
    in->waitRecv();
    out->waitSend();
  }
}

class GlooCollective : public Collective {
 public:
  GlooCollective(int rank, int size, const std::string& address, Rendezvous& rendezvous,
                 Markers& markers)
      : markers_(markers) {
    translating_errors("connectFullMesh", [&] {
      gloo::transport::tcp::attr where;
      where.hostname = address;
      transport_ = gloo::transport::tcp::CreateDevice(where);
      everyone_ = connect("all", rank, size, rendezvous);
    });
  }

  void add_group(RankGroup group, Rendezvous& rendezvous) override {
    const auto size = static_cast<int>(group.size);
    const auto rank = static_cast<std::uint32_t>(everyone_->rank);
    const std::string name = fmt::format("{}x{}+{}", size, group.stride, group.member(rank, 0));
    translating_errors("connectFullMesh", [&] {
      groups_[group] =
          size == everyone_->size
              ? everyone_
              : connect(name, static_cast<int>(group.place_of(rank)), size, rendezvous);
    });
  }

  void start(int /*bucket*/, const Exchange& call) override { exchange(call); }
  void receive(int /*bucket*/) override {}

  void exchange(const Exchange& call) override {
    store_marker(markers_.collectives_begun, ++count_);
    translating_errors(call.kind == Exchange::Kind::all_reduce ? "allreduce" : "exchange",
                       [&] { perform(call.group ? groups_.at(*call.group) : everyone_, call); });
    store_marker(markers_.collectives_finished, count_);
  }

  Routes routes() const override {
    return everyone_->size > 1 ? Routes{.transports = {"Gloo/TCP"}} : Routes{};
  }
  void check() override {}
  void close() override {
    groups_.clear();
    everyone_.reset();
  }

 private:
  GlooContext connect(const std::string& name, int rank, int size, Rendezvous& rendezvous) {
    auto context = std::make_shared<gloo::rendezvous::Context>(rank, size);
    RendezvousStore store(rendezvous);
    gloo::rendezvous::PrefixStore own(name, store);
    context->setTimeout(kGlooTimeout);
    context->connectFullMesh(own, transport_);
    return context;
  }

  void perform(const GlooContext& peers, const Exchange& call) {
    const Index bytes = bytes_of(call.output);
    switch (call.kind) {
      case Exchange::Kind::all_reduce: return sum_into(peers, call.input, call.output.data);
      case Exchange::Kind::reduce_scatter:  // Gloo has none that takes new buffers on each call.
        whole_.resize(bytes_of(call.input));
        sum_into(peers, call.input, whole_.data());
        std::memcpy(call.output.data, &whole_[peers->rank * bytes], bytes);
        return;
      case Exchange::Kind::all_gather: {
        gloo::AllgatherOptions options(peers);
        return gloo::allgather(moving(options, call));
      }
      case Exchange::Kind::all_to_all: {
        if (!call.sent.empty()) return swap_parts(peers, call, 0, call.sent, call.received);
        gloo::AlltoallOptions options(peers);
        return gloo::alltoall(moving(options, call));
      }
      case Exchange::Kind::broadcast: {
        gloo::BroadcastOptions options(peers);
        if (call.other == peers->rank) options.setInput(call.input.as<char>(), bytes);
        options.setOutput(call.output.as<char>(), bytes);
        options.setRoot(call.other);
        return gloo::broadcast(options);
      }
      case Exchange::Kind::send_receive:
        return swap_parts(peers, call, call.other, {{0, bytes}}, {{0, bytes}});
    }
  }

  Markers& markers_;
  std::shared_ptr<gloo::transport::Device> transport_;
  GlooContext everyone_;
  std::map<RankGroup, GlooContext> groups_;
  std::uint64_t count_ = 0;
  std::vector<std::byte> whole_;
};

}  // namespace

std::unique_ptr<Collective> connect_gloo(int rank, int size, const std::string& address,
                                         Rendezvous& rendezvous, Markers& markers) {
  return std::make_unique<GlooCollective>(rank, size, address, rendezvous, markers);
}

std::string gloo_version() {
  return fmt::format("{}.{}.{}", GLOO_VERSION_MAJOR, GLOO_VERSION_MINOR, GLOO_VERSION_PATCH);
}

}  // namespace shakedown
