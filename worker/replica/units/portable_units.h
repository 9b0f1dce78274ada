#pragma once

#include "worker/replica/units/conversion.h"
#include "worker/replica/units/floating_point.h"
#include "worker/replica/units/integer.h"
#include "worker/replica/units/registers.h"
#include "worker/replica/units/special.h"
#include "worker/replica/units/storage.h"

namespace shakedown {

template <class... Units>
struct UnitList {};

// Those that a CPU has too.
using PortableUnits = UnitList<Fp32Unit, Fp64Unit, IntegerUnit, SpecialUnit, ConversionUnit,
                               RegisterUnit, L1Unit, L2Unit>;

}  // namespace shakedown
