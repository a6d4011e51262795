#pragma once

#include "pmd/ipc/control/stats_messages.h"
#include "pmd/ipc/rings/qp_record_table.h"
#include "verbs_provider/runtime/engine_client.h"

namespace uroce::verbs_provider {

// The engine's table of QP records. If it cannot be mapped, as under a tight `ulimit -v`, this is
// not valid, and QPs keep their records to themselves.
class QpRecords : public pmd::QpRecordTable {
 public:
  explicit QpRecords(EngineClient& engine) : QpRecordTable(Map(engine)) {}

 private:
  static pmd::SharedMemory Map(EngineClient& engine) {
    const auto answer = engine.Call(pmd::GetQpRecords{});
    return answer.descriptors.empty() ? pmd::SharedMemory()
                                      : pmd::SharedMemory(answer.descriptors.front());
  }
};

}  // namespace uroce::verbs_provider
