//! What the vector kernels share: one compiled instance for each tiling, and the way through a panel.

use crate::device::panels::LANES;
use crate::device::panels::tiles::{LINE, Tiling};
use crate::weights::encoding::Encoding;

/// The instance of a kernel that is compiled for a tiling.
macro_rules! for_tiling {
    ($module:ident::$kernel:ident, $tiling:expr) => {
        for_tiling!($module::$kernel, $tiling; 0 1 2 3 4 5 6 7 8 9 10 11)
    };
    ($module:ident::$kernel:ident, $tiling:expr; $($index:literal)*) => {{
        const KERNELS: [Kernel; simd::TILINGS.len()] = [$($module::$kernel::<$index>),*];
        let index = simd::TILINGS.iter().position(|&own| own == $tiling);
        KERNELS[index.expect("the CPU keeps every type in its own tiling")]
    }};
}

/// The tiling of every quantised type. A kernel takes an index into this as a constant.
pub const TILINGS: [Tiling; 12] = {
    let (_, quantised) = Encoding::ALL.split_at(3);
    let mut tilings = [Tiling::of(quantised[0]).expect("the float types come first"); 12];
    let mut index = 0;
    while index < quantised.len() {
        tilings[index] = Tiling::of(quantised[index]).expect("the float types come first");
        index += 1;
    }
    tilings
};

/// Far enough ahead to cover the latency of main memory.
pub const PREFETCH_BYTES: usize = 4096;

/// Where a tile's parts stand in a panel. Nothing here reads them.
#[derive(Clone, Copy)]
pub struct TileAddress<const TYPE: usize> {
    header: *const u8,
    start: *const u8,
}

impl<const TYPE: usize> TileAddress<TYPE> {
    #[inline(always)]
    pub fn new(panel: &[u8], block: usize, tile: usize) -> Self {
        let tiling = const { TILINGS[TYPE] };
        let header = panel.as_ptr().wrapping_add(block * tiling.block_bytes());
        let start = header.wrapping_add(tiling.header_bytes() + tile * tiling.tile_bytes());
        Self { header, start }
    }

    /// The block's f16 scales, which are list 0, or its minimums.
    #[inline(always)]
    pub fn floats(self, list: usize) -> *const u8 {
        self.header.wrapping_add(list * 2 * LANES)
    }

    #[inline(always)]
    pub fn factors(self, list: usize) -> *const u8 {
        self.start.wrapping_add(list * LANES)
    }

    #[inline(always)]
    pub fn line(self, line: usize) -> *const u8 {
        self.start.wrapping_add(const { TILINGS[TYPE].factor_bytes() } + line * LINE)
    }

    /// Each cache line of a tile that is this many bytes further on.
    #[inline(always)]
    pub fn lines_ahead(self, bytes: usize) -> impl Iterator<Item = *const u8> {
        let lines = const { TILINGS[TYPE].bits + 1 };
        (0..lines).map(move |line| self.start.wrapping_add(bytes + line * LINE))
    }
}
