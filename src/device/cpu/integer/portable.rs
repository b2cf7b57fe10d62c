//! The integer kernel in plain loops, for any processor. The others are tested against it.

use super::RoundedRows;
use crate::device::panels::tiles::TILE;
use crate::device::panels::{GROUP, LANES};

pub fn panel_pair(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    let tiling = rows.tiling;
    let per_part = TILE / tiling.parts();
    for (side, panel) in panels.into_iter().enumerate() {
        for (column, (header, tile)) in tiling.tiles_of(panel).enumerate() {
            let codes: [[i16; LANES]; TILE] = std::array::from_fn(|input| {
                std::array::from_fn(|lane| tiling.code(tile, lane, input))
            });
            for part in 0..tiling.parts() {
                let own = part * per_part..(part + 1) * per_part;
                let scalings: [_; LANES] =
                    std::array::from_fn(|lane| tiling.scaling(header, tile, lane, part));
                for (at, sums) in (column * rows.count + first_row..).zip(&mut *sums) {
                    let inputs = &rows.tiles[at];
                    let values = rows.codes(at);
                    let mut dots = [0; LANES];
                    for (codes, &value) in codes[own.clone()].iter().zip(&values[own.clone()]) {
                        for (dot, &code) in dots.iter_mut().zip(codes) {
                            *dot += i32::from(code) * i32::from(value);
                        }
                    }
                    let lanes = sums[side * LANES..].iter_mut().zip(dots).zip(scalings);
                    for ((sum, dot), (scale, offset)) in lanes {
                        *sum += dot as f32 * scale * inputs.scale + offset * inputs.sums[part];
                    }
                }
            }
        }
    }
}
