//! Floats to Q4_K and Q6_K, by a search for the scales that lose the least.
//!
//! A block of 256 values has *runs*, each with a scale of its own. The search first fits each run by
//! least squares, from several starting points. Those scales must then be stored as small whole
//! *factors* on one scale for the block, so it also tries the factors next to the nearest ones.
//!
//! Each run has a lane of the vectors, so nothing is summed across lanes, and the bytes are the same
//! on every processor.

use half::f16;

use crate::base::isa::Isa;
use crate::base::math::ROUNDER;

pub const BLOCK: usize = 256;

/// `value = scale * code + offset`, for each run.
#[derive(Clone, Copy)]
struct Grid<const RUNS: usize> {
    scales: [f32; RUNS],
    offsets: [f32; RUNS],
}

/// A block, as `[place in a run][run]`.
struct Block<const RUNS: usize, const LENGTH: usize> {
    isa: Isa,
    values: [[f32; RUNS]; LENGTH],
    /// How much each value's error counts. Large values matter more to a product.
    importance: [[f32; RUNS]; LENGTH],
    lowest_code: f32,
    highest_code: f32,
    importance_sums: [f32; RUNS],
    value_sums: [f32; RUNS],
}

/// Sums over each run, weighted by importance, of the codes that some grid gives.
struct Moments<const RUNS: usize> {
    codes: [f32; RUNS],
    squares: [f32; RUNS],
    times_values: [f32; RUNS],
}

/// The grid with the least error so far, for each run.
struct Best<const RUNS: usize> {
    grid: Grid<RUNS>,
    errors: [f32; RUNS],
}

/// Unlike `array::from_fn`, this is always inlined, and so takes its caller's instruction set.
#[inline(always)]
fn each<const RUNS: usize>(value: impl Fn(usize) -> f32) -> [f32; RUNS] {
    let mut lanes = [0.0; RUNS];
    for (run, lane) in lanes.iter_mut().enumerate() {
        *lane = value(run);
    }
    lanes
}

/// The nearest whole number within the bounds. A NaN gives the lowest.
#[inline(always)]
fn nearest(value: f32, lowest: f32, highest: f32) -> f32 {
    let raised = if value > lowest { value } else { lowest };
    (if raised < highest { raised } else { highest }) + ROUNDER - ROUNDER
}

#[inline(always)]
fn ratio(above: f32, below: f32) -> f32 {
    if below == 0.0 { 0.0 } else { above / below }
}

#[inline(always)]
fn largest_by_magnitude(a: f32, b: f32) -> f32 {
    if b.abs() > a.abs() { b } else { a }
}

impl<const RUNS: usize, const LENGTH: usize> Block<RUNS, LENGTH> {
    #[inline(always)]
    fn new(isa: Isa, row: &[f32; BLOCK], lowest_code: f32, highest_code: f32) -> Self {
        let mut block = Self {
            isa,
            values: [[0.0; RUNS]; LENGTH],
            importance: [[0.0; RUNS]; LENGTH],
            lowest_code,
            highest_code,
            importance_sums: [0.0; RUNS],
            value_sums: [0.0; RUNS],
        };
        for (place, values) in block.values.iter_mut().enumerate() {
            *values = each(|run| row[run * LENGTH + place]);
        }
        let squares = block.fold(0.0, |sum, value| sum + value * value);
        let usual: [f32; RUNS] = each(|run| (squares[run] / LENGTH as f32).sqrt());
        for (importance, values) in block.importance.iter_mut().zip(&block.values) {
            *importance = each(|run| usual[run] + values[run].abs());
            block.importance_sums = each(|run| block.importance_sums[run] + importance[run]);
            block.value_sums = each(|run| block.value_sums[run] + importance[run] * values[run]);
        }
        block
    }

    #[inline(always)]
    fn fold(&self, start: f32, merge: impl Fn(f32, f32) -> f32) -> [f32; RUNS] {
        let mut merged = [start; RUNS];
        for values in &self.values {
            merged = each(|run| merge(merged[run], values[run]));
        }
        merged
    }

    #[inline(always)]
    fn for_each_code(&self, grid: &Grid<RUNS>, mut visit: impl FnMut(usize, [f32; RUNS])) {
        let inverses: [f32; RUNS] = each(|run| ratio(1.0, grid.scales[run]));
        for (place, values) in self.values.iter().enumerate() {
            let exact = |run: usize| (values[run] - grid.offsets[run]) * inverses[run];
            visit(place, each(|run| nearest(exact(run), self.lowest_code, self.highest_code)));
        }
    }

    /// Nearly all of the time goes here. Inlined into its callers, it would be vectorised only in part.
    #[inline(never)]
    fn moments(&self, grid: &Grid<RUNS>) -> Moments<RUNS> {
        self.isa.vectorise(
            #[inline(always)]
            || self.sum_moments(grid),
        )
    }

    #[inline(always)]
    fn sum_moments(&self, grid: &Grid<RUNS>) -> Moments<RUNS> {
        let zeros = [0.0; RUNS];
        let mut sums = Moments { codes: zeros, squares: zeros, times_values: zeros };
        self.for_each_code(
            grid,
            #[inline(always)]
            |place, codes| {
                let weighted: [f32; RUNS] = each(|run| self.importance[place][run] * codes[run]);
                sums.codes = each(|run| sums.codes[run] + weighted[run]);
                sums.squares = each(|run| sums.squares[run] + weighted[run] * codes[run]);
                sums.times_values =
                    each(|run| sums.times_values[run] + weighted[run] * self.values[place][run]);
            },
        );
        sums
    }

    /// Keeps `grid` in the runs where it is the best so far, with the codes behind `sums`. The errors
    /// leave out the squares of the values, which are the same for every grid.
    #[inline(always)]
    fn offer(&self, best: &mut Best<RUNS>, grid: &Grid<RUNS>, sums: &Moments<RUNS>) {
        for run in 0..RUNS {
            let (scale, offset) = (grid.scales[run], grid.offsets[run]);
            let of_scale = scale * (scale * sums.squares[run] - 2.0 * sums.times_values[run]);
            let of_offset =
                offset * (offset * self.importance_sums[run] - 2.0 * self.value_sums[run]);
            let error = of_scale + of_offset + 2.0 * scale * offset * sums.codes[run];
            let choose = |new: f32, old: f32| if error < best.errors[run] { new } else { old };
            best.grid.scales[run] = choose(scale, best.grid.scales[run]);
            best.grid.offsets[run] = choose(offset, best.grid.offsets[run]);
            best.errors[run] = choose(error, best.errors[run]);
        }
    }

    /// Offers the grid that best fits the codes that `start` gives. No offset can be stored above 0.
    #[inline(always)]
    fn offer_fit(&self, best: &mut Best<RUNS>, start: &Grid<RUNS>, has_offsets: bool) {
        let sums = self.moments(start);
        let offsets = each(|run| {
            let (codes, squares) = (sums.codes[run], sums.squares[run]);
            let above = squares * self.value_sums[run] - codes * sums.times_values[run];
            let offset = ratio(above, self.importance_sums[run] * squares - codes * codes);
            if has_offsets && offset < 0.0 { offset } else { 0.0 }
        });
        let scales = each(|run| {
            ratio(sums.times_values[run] - offsets[run] * sums.codes[run], sums.squares[run])
        });
        self.offer(best, &Grid { scales, offsets }, &sums);
    }

    /// In the order of the row, counted from the lowest code.
    #[inline(always)]
    fn codes(&self, grid: &Grid<RUNS>) -> [u8; BLOCK] {
        let mut in_order = [0; BLOCK];
        self.for_each_code(
            grid,
            #[inline(always)]
            |place, codes| {
                for (run, code) in codes.into_iter().enumerate() {
                    // Adding this leaves a small whole number in the low bits.
                    let bits = (code - self.lowest_code + (1 << 23) as f32).to_bits();
                    in_order[run * LENGTH + place] = bits as u8;
                }
            },
        );
        in_order
    }

    /// A damaged weight must reach the logits, where it is reported.
    #[inline(always)]
    fn stored_scale(&self, scale: f32) -> [u8; 2] {
        let is_sound = self.importance_sums.iter().all(|sum| sum.is_finite());
        if is_sound { f16::from_f32(scale) } else { f16::NAN }.to_le_bytes()
    }
}

impl<const RUNS: usize> Best<RUNS> {
    #[inline(always)]
    fn starting_from(grid: Grid<RUNS>) -> Self {
        Self { grid, errors: [f32::INFINITY; RUNS] }
    }
}

/// The block's scale, rounded as it is stored, for factors up to `furthest`.
#[inline(always)]
fn unit_of(scales: &[f32], furthest: f32) -> f32 {
    f16::from_f32(scales.iter().copied().fold(0.0, largest_by_magnitude) / furthest).to_f32()
}

#[inline(always)]
pub fn q4_k(isa: Isa, row: &[f32; BLOCK], bytes: &mut [u8]) {
    const STEPS_IN_RANGE: [f32; 8] = [14.2, 14.5, 14.8, 15.0, 15.25, 15.5, 15.8, 16.2];
    let block = Block::<8, 32>::new(isa, row, 0.0, 15.0);
    let lows = block.fold(0.0, |low, value| if value < low { value } else { low });
    let highs = block.fold(f32::MIN, |high, value| if value > high { value } else { high });
    let spanning = |steps: f32| each(|run| (highs[run] - lows[run]) / steps);
    let mut fitted = Best::starting_from(Grid { scales: spanning(15.0), offsets: lows });
    for steps in STEPS_IN_RANGE {
        let scales = spanning(steps);
        block.offer_fit(&mut fitted, &Grid { scales, offsets: lows }, true);
        let from_the_top = each(|run| highs[run] - 15.0 * scales[run]);
        block.offer_fit(&mut fitted, &Grid { scales, offsets: from_the_top }, true);
    }
    let so_far = fitted.grid;
    block.offer_fit(&mut fitted, &so_far, true);

    // A run of one negative value has no range, and is all offset.
    let is_flat = |run: usize| highs[run] == lows[run];
    let scales = fitted.grid.scales;
    let offsets: [f32; 8] =
        each(|run| if is_flat(run) { lows[run] } else { fitted.grid.offsets[run] });
    let (scale_unit, offset_unit) = (unit_of(&scales, 63.0), unit_of(&offsets, 63.0));
    let factor =
        |value: f32, unit: f32, change: f32| nearest(ratio(value, unit) + change, 0.0, 63.0);
    let mut stored = Best::starting_from(fitted.grid);
    for scale_change in [0.0, -1.0, 1.0] {
        for offset_change in [0.0, -1.0, 1.0] {
            let grid = Grid {
                scales: each(|run| scale_unit * factor(scales[run], scale_unit, scale_change)),
                offsets: each(|run| offset_unit * factor(offsets[run], offset_unit, offset_change)),
            };
            block.offer(&mut stored, &grid, &block.moments(&grid));
        }
    }

    bytes[..2].copy_from_slice(&block.stored_scale(scale_unit));
    bytes[2..4].copy_from_slice(&block.stored_scale(-offset_unit));
    let on_scale = |run: usize| factor(stored.grid.scales[run], scale_unit, 0.0) as u8;
    let on_offset = |run: usize| factor(stored.grid.offsets[run], offset_unit, 0.0) as u8;
    for run in 0..4 {
        bytes[4 + run] = on_scale(run) | on_scale(run + 4) >> 4 << 6;
        bytes[8 + run] = on_offset(run) | on_offset(run + 4) >> 4 << 6;
        bytes[12 + run] = on_scale(run + 4) & 15 | on_offset(run + 4) << 4;
    }
    let codes = block.codes(&stored.grid);
    for (bytes, two_runs) in bytes[16..].chunks_exact_mut(32).zip(codes.chunks_exact(64)) {
        for (place, byte) in bytes.iter_mut().enumerate() {
            *byte = two_runs[place] | two_runs[32 + place] << 4;
        }
    }
}

#[inline(always)]
pub fn q6_k(isa: Isa, row: &[f32; BLOCK], bytes: &mut [u8]) {
    const CODES_OF_EXTREME: [f32; 9] =
        [-32.4, -32.0, -31.6, -31.2, -30.8, -30.4, -30.0, -29.0, -28.0];
    let block = Block::<16, 16>::new(isa, row, -32.0, 31.0);
    let extremes = block.fold(0.0, largest_by_magnitude);
    let centred = |scales| Grid { scales, offsets: [0.0; 16] };
    let mut fitted = Best::starting_from(centred([0.0; 16]));
    for code in CODES_OF_EXTREME {
        block.offer_fit(&mut fitted, &centred(each(|run| extremes[run] / code)), false);
    }

    let unit = unit_of(&fitted.grid.scales, -128.0);
    let factor = |scale: f32, change: f32| nearest(ratio(scale, unit) + change, -128.0, 127.0);
    let mut stored = Best::starting_from(fitted.grid);
    for change in [0.0, -1.0, 1.0, -2.0, 2.0] {
        let grid = centred(each(|run| unit * factor(fitted.grid.scales[run], change)));
        block.offer(&mut stored, &grid, &block.moments(&grid));
    }

    let codes = block.codes(&stored.grid);
    for (half, codes) in codes.chunks_exact(128).enumerate() {
        for place in 0..64 {
            bytes[64 * half + place] = codes[place] & 15 | codes[64 + place] << 4;
        }
        for place in 0..32 {
            let high_bits = |quarter: usize| codes[32 * quarter + place] >> 4 << (2 * quarter);
            bytes[128 + 32 * half + place] =
                high_bits(0) | high_bits(1) | high_bits(2) | high_bits(3);
        }
    }
    for (byte, &scale) in bytes[192..208].iter_mut().zip(&stored.grid.scales) {
        *byte = (factor(scale, 0.0) as i8).cast_unsigned();
    }
    bytes[208..].copy_from_slice(&block.stored_scale(unit));
}

#[cfg(test)]
mod tests {
    use super::BLOCK;
    use crate::testing::assert_close;
    use crate::weights::encoding::Encoding;

    const TYPES: [Encoding; 2] = [Encoding::Q4K, Encoding::Q6K];

    fn round_trip(values: &[f32], encoding: Encoding) -> Vec<f32> {
        let blocks = Encoding::F32.convert(bytemuck::cast_slice(values), encoding).unwrap();
        encoding.decode(&blocks).unwrap()
    }

    #[test]
    fn the_search_loses_less_than_candles_encoders() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut bell = || (0..6).map(|_| random.f32() - 0.5).sum::<f32>();
        let values: Vec<f32> =
            (0..32 * BLOCK).map(|at| bell() * (2 + at / 32 % 3) as f32).collect();
        let error = |decoded: Vec<f32>| -> f32 {
            decoded.iter().zip(&values).map(|(found, wanted)| (found - wanted).powi(2)).sum()
        };
        for encoding in TYPES {
            let candles = encoding.decode(&encoding.encode(values.clone()).unwrap()).unwrap();
            assert!(error(round_trip(&values, encoding)) < error(candles), "{encoding:?}");
        }
    }

    #[test]
    fn flat_blocks_keep_their_value_and_a_nan_stays_one() {
        for encoding in TYPES {
            for value in [0.0, 0.37, -0.37] {
                assert_close(&round_trip(&[value; BLOCK], encoding), &[value; BLOCK], 1e-3);
            }
            let mut damaged = [0.5; BLOCK];
            damaged[77] = f32::NAN;
            assert!(round_trip(&damaged, encoding)[77].is_nan());
        }
    }
}
