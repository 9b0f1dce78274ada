#include "worker/replica/cpu/gloo_collective.h"

#include <fmt/format.h>
#include <gloo/allreduce.h>
#include <gloo/config.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>

#include <chrono>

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

void add_words(void* sum, const void* left, const void* right, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    static_cast<std::uint32_t*>(sum)[i] =
        static_cast<const std::uint32_t*>(left)[i] + static_cast<const std::uint32_t*>(right)[i];
  }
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

  void send(int /*bucket*/, TensorView input, TensorView output) override {
    store_marker(markers_.collectives_begun, ++count_);
    translating_errors("allreduce", [&] {
      gloo::AllreduceOptions options(context_);
      options.setInput(input.as<std::uint32_t>(), input.elements);
      options.setOutput(output.as<std::uint32_t>(), output.elements);
      options.setReduceFunction(add_words);
      gloo::allreduce(options);
    });
    store_marker(markers_.collectives_finished, count_);
  }

  void receive(int /*bucket*/) override {}
  void check() override {}
  void close() override { context_.reset(); }

 private:
  Markers& markers_;
  std::shared_ptr<gloo::rendezvous::Context> context_;
  std::uint64_t count_ = 0;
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
