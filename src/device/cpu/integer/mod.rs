//! The matrix kernel for quantised weights: rows are rounded too, and multiplied as integers.
//!
//! A tile's codes are unpacked once and then meet every row. Each row is rounded on its own, and
//! its tiles are summed first to last, so its result is the same beside any other rows.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[macro_use]
mod simd;
#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;
mod rows;
#[cfg(test)]
mod tests;

pub use self::rows::RoundedRows;
use crate::base::isa::Level;
use crate::device::panels::GROUP;

impl RoundedRows {
    /// Adds the products of two panels with the rows from `first_row` on, as many as `sums` has.
    pub fn multiply(&self, panels: [&[u8]; 2], first_row: usize, sums: &mut [[f32; GROUP]]) {
        let panels = panels.map(|panel| &panel[..self.panel_bytes]);
        assert!(first_row + sums.len() <= self.count);
        let kernel: Kernel = match self.isa.level() {
            Level::Portable => portable::panel_pair,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => for_tiling!(avx2::with_pairs, self.tiling),
            #[cfg(target_arch = "x86_64")]
            Level::AvxVnni => for_tiling!(avx2::with_dots, self.tiling),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Vnni => for_tiling!(avx512::panel_pair, self.tiling),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => portable::panel_pair,
            #[cfg(target_arch = "aarch64")]
            Level::DotProduct => for_tiling!(arm::with_dots, self.tiling),
            #[cfg(target_arch = "aarch64")]
            Level::I8mm => for_tiling!(arm::with_matrices, self.tiling),
        };
        // SAFETY: the level proves the kernel's instructions, and the lines above bound every read.
        unsafe { kernel(self, panels, first_row, sums) }
    }
}

type Kernel = unsafe fn(&RoundedRows, [&[u8]; 2], usize, &mut [[f32; GROUP]]);
