#include <fmt/format.h>
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/broadcast.h>
#include <gloo/config.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>

#include <chrono>
#include <cstring>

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

class GlooCollective : public Collective {
 public:
  GlooCollective(int rank, int size, const std::string& address, Rendezvous& rendezvous,
                 Markers& markers)
      : markers_(markers), context_(std::make_shared<gloo::rendezvous::Context>(rank, size)) {
    translating_errors("connectFullMesh", [&] {
      gloo::transport::tcp::attr where;
      where.hostname = address;
      auto transport = gloo::transport::tcp::CreateDevice(where);
      RendezvousStore store(rendezvous);
      context_->setTimeout(kGlooTimeout);
      context_->connectFullMesh(store, transport);
    });
  }

  void all_reduce(int /*bucket*/, TensorView input, TensorView output) override {
    store_marker(markers_.collectives_begun, ++count_);
    translating_errors("allreduce", [&] { all_reduce<std::uint32_t>(input, output.data); });
    store_marker(markers_.collectives_finished, count_);
  }

  void receive(int /*bucket*/) override {}

  void exchange(const Exchange& call) override {
    store_marker(markers_.collectives_begun, ++count_);
    translating_errors("exchange", [&] { perform(call); });
    store_marker(markers_.collectives_finished, count_);
  }

  Routes routes() const override {
    return context_->size > 1 ? Routes{.transports = {"Gloo/TCP"}} : Routes{};
  }
  void check() override {}
  void close() override { context_.reset(); }

 private:
  template <class T>
  void all_reduce(TensorView input, void* output) {
    gloo::AllreduceOptions options(context_);
    options.setInput(input.as<T>(), input.elements);
    options.setOutput(static_cast<T*>(output), input.elements);
    options.setReduceFunction(add<T>);
    gloo::allreduce(options);
  }

  void perform(const Exchange& call) {
    const auto sum_into = [&](void* output) {
      with_type<HostTypes>(call.input.type, [&]<class T>() { all_reduce<T>(call.input, output); });
    };
    const Index bytes = bytes_of(call.output);
    switch (call.kind) {
      case Exchange::Kind::all_reduce: return sum_into(call.output.data);
      case Exchange::Kind::reduce_scatter:  // Gloo has none that takes new buffers on each call.
        whole_.resize(bytes_of(call.input));
        sum_into(whole_.data());
        std::memcpy(call.output.data, &whole_[context_->rank * bytes], bytes);
        return;
      case Exchange::Kind::all_gather: {
        gloo::AllgatherOptions options(context_);
        return gloo::allgather(moving(options, call));
      }
      case Exchange::Kind::all_to_all: {
        gloo::AlltoallOptions options(context_);
        return gloo::alltoall(moving(options, call));
      }
      case Exchange::Kind::broadcast: {
        gloo::BroadcastOptions options(context_);
        if (call.other == context_->rank) options.setInput(call.input.as<char>(), bytes);
        options.setOutput(call.output.as<char>(), bytes);
        options.setRoot(call.other);
        return gloo::broadcast(options);
      }
      case Exchange::Kind::send_receive: return swap(call);
    }
  }

  void swap(const Exchange& call) {
    constexpr std::uint64_t kSlot = std::uint64_t{0x7f}
                                    << 56;  // Gloo's own have other first bytes.
    const Index bytes = bytes_of(call.output);
    if (call.other == context_->rank) {
      std::copy_n(call.input.as<char>(), bytes, call.output.as<char>());
      return;
    }
    const auto in = context_->createUnboundBuffer(call.output.data, bytes);
    const auto out = context_->createUnboundBuffer(call.input.data, bytes);
    in->recv(call.other, kSlot);
    out->send(call.other, kSlot);
    in->waitRecv();
    out->waitSend();
  }

  Markers& markers_;
  std::shared_ptr<gloo::rendezvous::Context> context_;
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
