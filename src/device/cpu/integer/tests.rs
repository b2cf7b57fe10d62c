use half::f16;

use super::RoundedRows;
use crate::base::isa::Isa;
use crate::device::Processor;
use crate::device::panels::GROUP;
use crate::device::panels::tiles::Tiling;
use crate::weights::encoding::Encoding;

const INPUTS: usize = 512;
const ROWS: usize = 23;

/// Any codes and factors that a file could hold, under scales near 1.
fn panel(tiling: Tiling, mut byte: impl FnMut() -> u8) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..tiling.panel_bytes(INPUTS)).map(|_| byte()).collect();
    for block in bytes.chunks_exact_mut(tiling.block_bytes()) {
        let (header, tiles) = block.split_at_mut(tiling.header_bytes());
        for float in header.as_chunks_mut().0 {
            *float = f16::from_f32(0.5 + f32::from(byte()) / 256.0).to_le_bytes();
        }
        if tiling.has_minimums() && tiling.parts() == 1 {
            for tile in tiles.chunks_exact_mut(tiling.tile_bytes()) {
                tile[..tiling.factor_bytes()].iter_mut().for_each(|factor| *factor &= 63);
            }
        }
    }
    bytes
}

/// The rows go through the kernel `together` at a time.
fn product(
    isa: Isa,
    tiling: Tiling,
    panels: [&[u8]; 2],
    rows: &[f32],
    together: usize,
) -> Vec<f32> {
    let processor = Processor::on(isa, 1);
    let rounded = RoundedRows::new(&processor, tiling, rows, INPUTS);
    let mut sums = vec![[0.0; GROUP]; ROWS];
    for (turn, sums) in sums.chunks_mut(together).enumerate() {
        rounded.multiply(panels, turn * together, sums);
    }
    sums.into_flattened()
}

#[test]
fn every_kernel_follows_the_portable_one_for_any_count_of_rows() {
    let mut random = fastrand::Rng::with_seed(0);
    // Whole numbers with 127 in every tile lose nothing in bytes, and next to nothing in words.
    let mut rows: Vec<f32> = (0..ROWS * INPUTS).map(|_| random.i8(-127..).into()).collect();
    rows.iter_mut().step_by(32).for_each(|value| *value = 127.0);
    rows[..INPUTS].fill(127.0);
    rows[INPUTS..2 * INPUTS].fill(-127.0);
    let (sets, portable) = (Isa::testable(), Isa::testable()[0]);
    println!("{sets:?}");
    for tiling in Encoding::ALL.into_iter().filter_map(Tiling::of) {
        for extreme in [0x00, 0x7f, 0xff] {
            let panels = [panel(tiling, || random.u8(..)), panel(tiling, || extreme)];
            let panels = [&panels[0][..], &panels[1][..]];
            let wanted = product(portable, tiling, panels, &rows, ROWS);
            for &isa in &sets[1..] {
                let found = product(isa, tiling, panels, &rows, ROWS);
                let tolerance = if tiling.has_wide_codes() { 2e-3 } else { 1e-5 };
                for side in 0..2 {
                    let own = (0..found.len()).filter(|at| at % GROUP / (GROUP / 2) == side);
                    let usual = own.clone().map(|at| wanted[at].abs()).sum::<f32>()
                        / own.clone().count() as f32;
                    let error = |at: usize| (found[at] - wanted[at]).abs();
                    let is_near = |at: usize| error(at) <= tolerance * usual.max(wanted[at].abs());
                    assert!(own.clone().all(is_near), "{tiling:?} on {isa:?}");
                }
                for together in 1..14 {
                    let apart = product(isa, tiling, panels, &rows, together);
                    assert!(apart == found, "{together} rows of {tiling:?} on {isa:?}");
                }
            }
        }
    }
}
