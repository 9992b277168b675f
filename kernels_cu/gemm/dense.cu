// epilogue(a * b^T) for dense operands: one product, a batch, or groups whose bounds are on the
// device. tile/product.cuh is the kernel, and schedules/product/ chooses its parts.
#include "../tile/chained_mainloop.cuh"
#include "../tile/dense_mainloop.cuh"
#include "../tile/groups.cuh"

namespace bc {

template <class Formula, class Finish, class Roles, class Mainloop, class Scheduler,
          class... Operands>
__global__ void __launch_bounds__(Roles::kThreads, Roles::kBlocks)
    dense_product(const __grid_constant__ Mainloop mainloop,
                  const __grid_constant__ Scheduler scheduler,
                  const __grid_constant__ Operands... operands) {
  tile::run_product<Formula, Finish, Roles>(mainloop, scheduler, operands...);
}

}  // namespace bc
