// FlashAttention 3 as engines call it, and the op that fills its paged cache. See engine_ops.h.
#pragma once

#include "python/adapter/native/plan.h"

namespace racecheck::pytorch {

void PlanAttention(const Arguments& arguments, Plan& plan);
void PlanAttentionSchedule(const Arguments& arguments, Plan& plan);
void PlanCacheAppend(const Arguments& arguments, Plan& plan);

}  // namespace racecheck::pytorch
