#pragma once

#include <utility>

#include "worker/replica/drills/pattern_kernels.h"
#include "worker/replica/drills/product_kernels.h"
#include "worker/replica/units/vote.h"

namespace shakedown {

// On one executor; see ops/executor.h.
template <class Exec>
class NativeDrillEngine : public DrillEngine {
 public:
  explicit NativeDrillEngine(Exec exec) : exec_(std::move(exec)) {}

  void pass(const MemoryPass& pass) override {
    const PassOverWords work{pass, {pass.verdict == nullptr ? nullptr : &pass.verdict->count}};
    exec_.tally(static_cast<Index>(work.items()), work);
  }

  std::unique_ptr<Gemm> plan_gemm(const GemmSpec& spec) override { return exec_.plan_gemm(spec); }

  void fill(const OperandFill& fill) override {
    const Index width = size_of(fill.tensor.type);
    with_bits(fill.row_elements * width % 8 == 0 ? 8 : width, [&]<class Unit>() {
      exec_.for_each(fill.tensor.elements * width / Index{sizeof(Unit)}, FillOperand<Unit>{fill});
    });
  }

  void vote(const ProductCheck& check) override {
    const DType type = check.results[0].type;
    const std::uint64_t exponent = type == DType::f64    ? 0x7ffULL << 52
                                   : type == DType::f32  ? 0xffU << 23
                                   : type == DType::bf16 ? 0xffU << 7
                                   : type == DType::f16  ? 0x1fU << 10
                                                         : 0;
    with_bits(size_of(type), [&]<class Bits>() {
      with_lanes<Bits>(check.placement.lanes, [&]<int W>() {
        exec_.tally(check.results[0].elements / W,
                    VoteOnProducts<Bits, W>{
                        check, static_cast<Bits>(exponent), {&check.verdict->count, check.digest}});
      });
    });
  }

  void sample(const ProductCheck& check) override {
    constexpr Index kSamples = 32;
    with_bits(size_of(check.results[0].type),
              [&]<class Bits>() { exec_.for_each_row(kSamples, SampleProducts<Bits>{check}); });
  }

  void vote(const UnitVote& vote) override {
    exec_.tally(vote.shape.copies * vote.shape.words(),
                VoteOnCopies{vote, {&vote.verdict->count, vote.digest, vote.sms_tested}});
  }

  void fill(const Payload& payload) override {
    with_type<Exec>(payload.tensor.type, [&]<class T>() {
      exec_.for_each(payload.tensor.elements, FillPayload<T>{values_of<T>(payload)});
    });
  }

  void verify(const Payload& payload, Verdict* verdict) override {
    with_type<Exec>(payload.tensor.type, [&]<class T>() {
      exec_.tally(payload.tensor.elements,
                  VerifyPayload<T>{values_of<T>(payload), verdict, {&verdict->count}});
    });
  }

 private:
  template <class T>
  static PayloadValues<T> values_of(const Payload& payload) {
    const DType type = payload.tensor.type;
    return {payload, type == DType::f64   ? 53
                     : type == DType::f32 ? 24
                     : type == DType::f16 ? 11
                                          : 8};
  }

  Exec exec_;
};

}  // namespace shakedown
