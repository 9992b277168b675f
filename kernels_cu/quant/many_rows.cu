// Products of many dense rows and a quantised matrix (sm_90a alone).
#include "../tile/stream_k.cuh"
#include "formats.cuh"
#include "mainloop.cuh"

namespace bc {

template <class Formula, class Finish, class Roles, class Mainloop, class Scheduler,
          class... Operands>
__global__ void __launch_bounds__(Roles::kThreads, Roles::kBlocks)
    quantized_product(const __grid_constant__ Mainloop mainloop,
                      const __grid_constant__ Scheduler scheduler,
                      const __grid_constant__ Operands... operands) {
  tile::run_product<Formula, Finish, Roles>(mainloop, scheduler, operands...);
}

}  // namespace bc
