//! The integer kernel in 256-bit vectors, where a line is two of them. With `DOTS`, a step is one
//! instruction of AVX-VNNI. Without, AVX2 multiplies pairs of bytes, and adds them in sixteen bits.
//!
//! Both vectors share each load of a row's inputs, and the sums of up to six rows stay in registers
//! through a tile. So the kernel is bound by arithmetic: in AVX2, about twenty instructions for a row
//! and eight outputs of a tile, and nearly as many to unpack them.
//!
//! Every function here needs the instructions and the bounds that [`RoundedRows::multiply`] checks.
#![expect(unsafe_op_in_unsafe_fn, reason = "one contract covers each body whole")]
#![expect(
    clippy::needless_range_loop,
    reason = "constant ranges unroll, keeping sums in registers"
)]

/// A `for` up to a constant of at most 8. The compiler leaves a loop with so long a body rolled up,
/// which costs up to a sixth of the speed.
macro_rules! unrolled {
    (for $index:ident in 0..$count:expr => $body:block) => {
        unrolled!($index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident, $count:expr, $body:block, $($value:literal)*) => {$(
        if const { $value < $count } {
            let $index: usize = $value;
            $body
        }
    )*};
}

mod pass;
mod weights;

use std::arch::x86_64::*;

use self::pass::Pass;
use self::weights::{Header, Stored, Unpacked};
use super::RoundedRows;
use super::simd::{PREFETCH_BYTES, TILINGS, TileAddress};
use crate::device::panels::GROUP;

/// One row only waits for memory. On Zen 3, it reads about 5% faster at this distance than at the
/// one that suits more rows.
const ONE_ROW_PREFETCH_BYTES: usize = 768;
/// Stands for any count of rows that has no loop of its own.
const MANY: usize = 0;

pub unsafe fn with_pairs<const TYPE: usize>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    by_count::<TYPE, false>(rows, panels, Pass::new(rows, first_row, sums), sums.len());
}

pub unsafe fn with_dots<const TYPE: usize>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    by_count::<TYPE, true>(rows, panels, Pass::new(rows, first_row, sums), sums.len());
}

#[inline(always)]
unsafe fn by_count<const TYPE: usize, const DOTS: bool>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    pass: Pass,
    count: usize,
) {
    let all_tiles = match count {
        1 => all_tiles::<TYPE, DOTS, 1>,
        2 => all_tiles::<TYPE, DOTS, 2>,
        3 => all_tiles::<TYPE, DOTS, 3>,
        4 => all_tiles::<TYPE, DOTS, 4>,
        // Codes in two fields take more registers to unpack than five rows leave.
        5 if const { TILINGS[TYPE].bits.is_power_of_two() } => all_tiles::<TYPE, DOTS, 5>,
        6 if const { TILINGS[TYPE].bits.is_power_of_two() } => all_tiles::<TYPE, DOTS, 6>,
        _ => all_tiles::<TYPE, DOTS, MANY>,
    };
    all_tiles(rows, panels, pass, count);
}

#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn all_tiles<const TYPE: usize, const DOTS: bool, const COUNT: usize>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    mut pass: Pass,
    count: usize,
) {
    let tiling = const { TILINGS[TYPE] };
    let mut unpacked: Unpacked = std::mem::zeroed();
    for block in 0..panels[0].len() / tiling.block_bytes() {
        let headers = [
            Header::read::<TYPE, DOTS>(TileAddress::new(panels[0], block, 0)),
            Header::read::<TYPE, DOTS>(TileAddress::new(panels[1], block, 0)),
        ];
        for tile in 0..tiling.tiles() {
            let stored = |side: usize| Stored::<TYPE, DOTS> {
                address: TileAddress::new(panels[side], block, tile),
                header: &headers[side],
            };
            if const { COUNT == MANY } {
                for side in 0..2 {
                    prefetch::<TYPE, COUNT>(stored(side).address);
                    unpacked.fill(&stored(side));
                    pass.on_panel(side).run_in_turns::<TYPE, DOTS>(&unpacked, count, rows.count);
                }
            } else {
                // A loop here would not be unrolled.
                prefetch::<TYPE, COUNT>(stored(0).address);
                pass.run::<TYPE, DOTS, COUNT>(&stored(0));
                prefetch::<TYPE, COUNT>(stored(1).address);
                pass.on_panel(1).run::<TYPE, DOTS, COUNT>(&stored(1));
            }
            pass = pass.on_next_tile(rows.count);
        }
    }
}

#[inline(always)]
unsafe fn prefetch<const TYPE: usize, const COUNT: usize>(address: TileAddress<TYPE>) {
    for line in
        address.lines_ahead(if COUNT == 1 { ONE_ROW_PREFETCH_BYTES } else { PREFETCH_BYTES })
    {
        match COUNT {
            1 => _mm_prefetch::<_MM_HINT_T0>(line.cast()),
            _ => _mm_prefetch::<_MM_HINT_T1>(line.cast()),
        }
    }
}
