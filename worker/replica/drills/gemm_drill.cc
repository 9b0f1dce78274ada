// Each product is computed three times, with the rows of both operands in other places. A fault
// that strikes the same place on every call then spoils another element each time, and is outvoted.
//
// A repeats itself past its end, so that a later start moves its rows, and a start within a row
// gives a new matrix. B is stored once for each placement.
#include <numeric>

#include "base/mix.h"
#include "proto/protocol.h"
#include "worker/replica/drills/drill.h"

namespace shakedown {
namespace {

constexpr int kResults = 2 * kPlacements;  // Three are checked while the next three are computed.
constexpr Index kRowShift = 389;           // A prime, so that a row also moves within its tile.

// Of an element: the widths of its fields, and how far its results and its sums are rounded.
struct Format {
  int exponent_bits;
  int mantissa_bits;
  int unused_bits;  // The last of the mantissa.
  double result_rounding;
  double term_rounding;  // For each term of a sum.
  double sum_rounding;
};

// In the order of pb::Gemm::Precision. Tensor cores cut off rather than round, and for fp8 keep few
// bits.
constexpr std::array kFormats = {Format{8, 7, 0, 0x1p-7, 0x1p-23, 0},
                                 Format{4, 3, 0, 0x1p-7, 0x1p-23, 0x1p-7},
                                 Format{5, 10, 0, 0x1p-10, 0x1p-23, 0},
                                 Format{8, 23, 13, 0x1p-22, 0x1p-23, 0x1p-20},
                                 Format{8, 23, 0, 0x1p-22, 0x1p-23, 0},
                                 Format{11, 52, 0, 0x1p-51, 0x1p-51, 0},
                                 Format{0, 7, 0, 0, 0, 0}};

class GemmDrill : public Drill {
 public:
  explicit GemmDrill(const Setting& setting)
      : Drill(setting),
        spec_(setting.workload.gemm()),
        format_(kFormats.at(spec_.precision())),
        type_(operand_type(spec_)),
        row_bytes_(spec_.k() * size_of(type_)),
        placement_(place(spec_)),
        a_bytes_(round_up((spec_.m() + 2 * placement_.row_shift) * row_bytes_) +
                 spec_.products() * kArenaAlignment),
        b_bytes_(round_up(spec_.n() * row_bytes_)),
        c_bytes_(round_up(plan().tensors[0].bytes())),
        memory_(device().allocate(a_bytes_ + kPlacements * b_bytes_ + kResults * c_bytes_ +
                                  kStepsPerRound * kArenaAlignment)) {
    const GemmSpec::Matrix operand{spec_.k(), std::gcd(kArenaAlignment, row_bytes_)};
    gemm_ = engine().plan_gemm({.m = spec_.m(),
                                .n = spec_.n(),
                                .k = spec_.k(),
                                .a = operand,
                                .b = {spec_.k(), kArenaAlignment, true},
                                .c = {spec_.n(), kArenaAlignment},
                                .type = type_,
                                .tf32 = spec_.precision() == pb::Gemm::TF32,
                                .unsplit = true});
  }

  void connect(const pb::Connect& /*request*/, Rendezvous& /*rendezvous*/,
               const Join& peers) override {
    if (spec_.has_pulse()) join(peers);
  }

  TensorView view(TensorId id) const override {
    const Tensor& tensor = plan().tensors[id];
    return {b(kPlacements) + id % kResults * c_bytes_, tensor.type, tensor.elements};
  }

  bool checks_a_lone_stage() const override { return false; }
  std::string algorithm() const override { return ", " + gemm_->algorithm(); }

 private:
  static Placement place(const pb::Gemm& spec) {
    const Index full = 16 / size_of(result_type(operand_type(spec)));
    const Index lanes = spec.n() % full == 0 ? full : 1;
    const Index groups = spec.n() / lanes;
    return {spec.m(), groups, lanes, std::min<Index>(spec.m() / kPlacements, kRowShift),
            std::max<Index>(groups / kPlacements, 1)};
  }

  void begin(const StepInput& input) override {
    pulse(spec_.pulse());
    key_ = derive(input.seed, input.step / kStepsPerRound, input.shard);
    OperandFill fill = describe_data();
    fill.tensor = {a(), type_, a_bytes_ / size_of(type_)};
    fill.period = Index{spec_.m()} * spec_.k();
    fill.key = derive(key_, 0);
    engine().fill(fill);
    fill.period = Index{spec_.n()} * spec_.k();
    fill.key = derive(key_, 1);
    for (; fill.which < kPlacements; ++fill.which) {
      fill.tensor = {b(fill.which), type_, fill.period};
      engine().fill(fill);
    }
  }

  // Values lie below 2, in the top four powers of two or in more.
  OperandFill describe_data() const {
    const auto ones = [](int count) { return (std::uint64_t{1} << count) - 1; };
    const int most = format_.exponent_bits > 5 ? 5 : 3;
    const int varied = format_.exponent_bits == 0 ? 0 : spec_.data() == pb::Gemm::WIDE ? most : 2;
    const int sign = format_.exponent_bits + format_.mantissa_bits;
    std::uint64_t kept = ones(format_.mantissa_bits + varied) & ~ones(format_.unused_bits);
    const std::uint64_t set =
        format_.exponent_bits == 0 ? 0 : ones(sign - 1) & ~ones(format_.mantissa_bits + varied);
    if (spec_.data() != pb::Gemm::POSITIVE) kept |= std::uint64_t{1} << sign;
    const std::uint64_t every_element = ~0ULL / (~0ULL >> (63 - sign));
    return {.row_elements = spec_.k(),
            .placement = placement_,
            .kept = kept * every_element,
            .set = set * every_element,
            .sparse = spec_.data() == pb::Gemm::SPARSE};
  }

  void work(int stage, const StepInput& /*input*/) override {
    const Index which = stage % kPlacements;
    gemm_->run(a(stage) + which * placement_.row_shift * row_bytes_, b(which), view(stage).data);
  }

  void check(int stage, const StepInput& input) override {
    if (input.only_stage) {
      const ProbeTask task{view(stage).data, plan().tensors[stage].bytes(), Probe::Kind::digest,
                           result(stage)};
      return device().probe({&task, 1}, {input.step, static_cast<std::uint32_t>(stage)});
    }
    if ((stage + 1) % kPlacements != 0) return;
    const int first = stage + 1 - kPlacements;
    const bool last = stage + 1 == std::ssize(plan().stages);
    // The placements' digest stands for the first's, whose order it has.
    ProductCheck check{{view(first), view(first + 1), view(stage)},
                       placement_,
                       {a(stage), type_},
                       {b(0), type_},
                       spec_.k(),
                       format_.result_rounding,
                       format_.sum_rounding + format_.term_rounding * spec_.k(),
                       derive(key_, 2, step()),
                       result(first),
                       verdict(stage)};
    device().await_beside();  // The next products take the place of those before these.
    device().beside([&] { engine().vote(check); });
    if (!last) return;
    check.verdict = verdict(stage, kOther);
    engine().sample(check);
    device().await_beside();
  }

  bool is_recorded(int stage) const override { return (stage + 1) % kPlacements == 0; }

  // The steps of a round repeat each other, so all moves, or a stuck cell would spoil them alike.
  std::byte* a(int stage = 0) const {
    return memory_.get() + (step() % kStepsPerRound + stage / kPlacements) * kArenaAlignment;
  }
  std::byte* b(Index which) const { return a() + a_bytes_ + which * b_bytes_; }

  pb::Gemm spec_;
  Format format_;
  DType type_;
  Index row_bytes_;
  Placement placement_;
  Index a_bytes_;
  Index b_bytes_;
  Index c_bytes_;
  Memory memory_;
  std::unique_ptr<Gemm> gemm_;
  std::uint64_t key_ = 0;  // Of the latest step.
};

}  // namespace

std::unique_ptr<Drill> gemm_drill(const Drill::Setting& setting) {
  return std::make_unique<GemmDrill>(setting);
}

}  // namespace shakedown
