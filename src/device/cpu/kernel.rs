//! The one matrix kernel, which serves weights, attention and heads.
//!
//! Each output of a panel has a vector lane to itself and sums its inputs first to last, with no reduction across lanes.
//! That order is the same for any number of rows, which is what keeps early exit exact.

use std::marker::PhantomData;

use super::lanes::{Lanes, OnLanes, prefetch};
use crate::base::isa::Isa;
use crate::device::panels::{Element, GROUP, LANES, Line};

/// Far enough ahead to cover the latency of main memory.
const PREFETCH_LINES: usize = 64;

/// `sums[row][output] = Σ rows[row * row_stride + input] * weight[output][input]`
pub struct Product<'a> {
    pub element: Element,
    pub panels: [&'a [Line]; 2],
    pub inputs: usize,
    pub rows: &'a [f32],
    pub row_stride: usize,
}

impl Product<'_> {
    /// Computes as many rows as `sums` has.
    pub fn run(&self, isa: Isa, sums: &mut [[f32; GROUP]]) {
        let Some(last_row) = sums.len().checked_sub(1) else { return };
        let lines = self.inputs.div_ceil(self.element.inputs_per_line());
        assert!(self.panels.iter().all(|panel| panel.len() >= lines));
        assert!(self.rows.len() >= last_row * self.row_stride + self.inputs);
        match self.element {
            Element::Bf16 => Checked::<Bf16>(self, sums, PhantomData).run(isa),
            Element::F16 => Checked::<F16>(self, sums, PhantomData).run(isa),
            Element::F32 => Checked::<F32>(self, sums, PhantomData).run(isa),
            Element::I8 => Checked::<I8>(self, sums, PhantomData).run(isa),
        }
    }
}

/// A product with its sums, whose bounds [`Product::run`] has asserted.
struct Checked<'a, S>(&'a Product<'a>, &'a mut [[f32; GROUP]], PhantomData<S>);

impl<S: Stored> OnLanes for Checked<'_, S> {
    #[inline(always)]
    unsafe fn on<L: Lanes>(self) {
        // SAFETY: the assertions bound every read, and the caller has the instruction set.
        unsafe { self.0.all_rows::<L, S>(self.1) }
    }
}

/// An [`Element`] as a type, so that each gets its own compiled loop.
trait Stored {
    const ELEMENT: Element;
}

macro_rules! stored {
    ($($name:ident),*) => {$(
        struct $name;
        impl Stored for $name {
            const ELEMENT: Element = Element::$name;
        }
    )*};
}
stored!(Bf16, F16, F32, I8);

/// Every function here needs the bounds that `run` asserts, and the instruction set of its `L`.
#[expect(unsafe_op_in_unsafe_fn, reason = "one contract covers each body whole")]
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll, keeping sums in registers")]
impl Product<'_> {
    /// Splits the rows into tiles that fit in registers, all of about one size.
    #[inline(always)]
    unsafe fn all_rows<L: Lanes, S: Stored>(&self, sums: &mut [[f32; GROUP]]) {
        let fits = sums.len() <= L::ROWS_FOR_ONE_PANEL;
        let tiles = if fits { 1 } else { sums.len().div_ceil(L::FASTEST_TILE) };
        let mut first = 0;
        for tiles_left in (1..=tiles).rev() {
            let count = (sums.len() - first).div_ceil(tiles_left);
            let rows = self.rows.as_ptr().add(first * self.row_stride);
            let sums = &mut sums[first..first + count];
            match count {
                // The first tile has fetched the weights, and the others gain by leaving that out.
                5 if first > 0 => self.both_panels::<L, S, 5, false>(rows, sums),
                8 if first > 0 => self.both_panels::<L, S, 8, false>(rows, sums),
                1 => self.both_panels::<L, S, 1, true>(rows, sums),
                2 => self.both_panels::<L, S, 2, true>(rows, sums),
                3 => self.both_panels::<L, S, 3, true>(rows, sums),
                4 => self.both_panels::<L, S, 4, true>(rows, sums),
                5 => self.both_panels::<L, S, 5, true>(rows, sums),
                6 => self.both_panels::<L, S, 6, true>(rows, sums),
                7 => self.both_panels::<L, S, 7, true>(rows, sums),
                _ => self.both_panels::<L, S, 8, true>(rows, sums),
            }
            first += count;
        }
    }

    #[inline(always)]
    unsafe fn both_panels<L: Lanes, S: Stored, const ROWS: usize, const FETCHES: bool>(
        &self,
        rows: *const f32,
        sums: &mut [[f32; GROUP]],
    ) {
        if const { ROWS <= L::ROWS_FOR_TWO_PANELS } {
            self.tile::<L, S, ROWS, 2, FETCHES>(0, rows, sums);
        } else if const { ROWS <= L::ROWS_FOR_ONE_PANEL } {
            for panel in 0..2 {
                self.tile::<L, S, ROWS, 1, FETCHES>(panel, rows, sums);
            }
        }
    }

    #[inline(always)]
    unsafe fn tile<
        L: Lanes,
        S: Stored,
        const ROWS: usize,
        const PANELS: usize,
        const FETCHES: bool,
    >(
        &self,
        first_panel: usize,
        rows: *const f32,
        sums: &mut [[f32; GROUP]],
    ) {
        let per_line = const { S::ELEMENT.inputs_per_line() };
        let panels: [*const Line; PANELS] =
            std::array::from_fn(|panel| self.panels[first_panel + panel].as_ptr());
        let mut totals = [[L::splat(0.0); ROWS]; PANELS];
        let whole_lines = self.inputs / per_line;
        // A tile of one panel still fetches from both streams, each at half pace. The first
        // stream is used up in the first half of that time, so it is fetched half a panel earlier.
        let ahead = PREFETCH_LINES + first_panel * whole_lines / 2;
        let mut streams = [
            self.panels[0].as_ptr().wrapping_add(ahead + whole_lines / 2),
            self.panels[1].as_ptr().wrapping_add(ahead),
        ];
        for line in 0..whole_lines {
            if FETCHES && PANELS == 1 {
                prefetch(streams[0].cast());
                streams = [streams[1], streams[0].wrapping_add(1)];
            }
            for panel in 0..PANELS {
                let weights = panels[panel].add(line);
                if FETCHES && PANELS == 2 {
                    prefetch(weights.wrapping_add(PREFETCH_LINES).cast());
                }
                for within in 0..per_line {
                    let inputs = rows.add(line * per_line + within);
                    self.step::<L, S, ROWS>(&mut totals[panel], weights, within, inputs);
                }
            }
        }
        for within in 0..self.inputs % per_line {
            let inputs = rows.add(whole_lines * per_line + within);
            for panel in 0..PANELS {
                let weights = panels[panel].add(whole_lines);
                self.step::<L, S, ROWS>(&mut totals[panel], weights, within, inputs);
            }
        }
        for panel in 0..PANELS {
            for row in 0..ROWS {
                sums[row].as_chunks_mut().0[first_panel + panel] = totals[panel][row].to_array();
            }
        }
    }

    /// Adds one input of every row, times the weights of a line's input `within`.
    #[inline(always)]
    unsafe fn step<L: Lanes, S: Stored, const ROWS: usize>(
        &self,
        totals: &mut [L; ROWS],
        line: *const Line,
        within: usize,
        inputs: *const f32,
    ) {
        let line = line.cast::<u8>();
        let weights = match S::ELEMENT {
            Element::Bf16 => L::load_bf16(line, within == 1),
            Element::F16 => L::load_f16(line.add(within * 2 * LANES)),
            Element::F32 => L::load_f32(line),
            Element::I8 => L::load_i8(line.add(within * LANES)),
        };
        for row in 0..ROWS {
            let input = L::splat(inputs.add(row * self.row_stride).read_volatile());
            totals[row] = totals[row].add_product(weights, input);
        }
    }
}
