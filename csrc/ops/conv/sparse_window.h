// Convolutions copy their input with its padding written out. With huge pads and a dilation or a stride to match, that
// copy would be nearly all padding that no tap reads, and might not fit in memory. The pixels that the taps do read are
// then gathered into a smaller image, in which the patches lie side by side.
#pragma once

#include "ops/image/window.h"

namespace octavo {

// If the window is that sparse, replaces input 0 by the gathered image, and changes `window` and `placed` to suit it.
// `zero` holds the padding's code, for all channels or for each. Without it the padding is 0.
// False if there is no memory.
[[nodiscard]] bool gather_if_sparse(Call& call, const Tensor& zero, Window& window, Placement (&placed)[2],
                                    Lease& scratch);

}  // namespace octavo
