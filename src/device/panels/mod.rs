//! How the CPU and the GPU both hold a matrix. Weights stand in *panels*: sixteen outputs side by side,
//! one input after another.

pub mod blocks;
mod lines;
mod matrix;
pub mod tiles;
mod window;

pub use self::lines::{Arena, Lines};
pub use self::matrix::{Layout, Matrix};
pub use self::window::{Merge, Window};

/// The outputs of a panel.
pub const LANES: usize = 16;
/// The outputs of one call to a kernel: two panels, since a core reads two streams faster than one.
pub const GROUP: usize = 2 * LANES;

/// A cache line of a panel: its sixteen outputs' weights for one, two or four inputs.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [u8; 64]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Element {
    /// A line is `[output][2 inputs]`, so that a shift or a mask widens it.
    Bf16,
    /// A line is `[2 inputs][output]`.
    F16,
    F32,
    /// A line is `[4 inputs][output]`.
    I8,
}

impl Element {
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 => 1,
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }

    pub const fn inputs_per_line(self) -> usize {
        4 / self.bytes()
    }

    /// Where a weight stands in its panel, counted in elements.
    #[inline(always)]
    pub fn index(self, output: usize, input: usize) -> usize {
        match self {
            Self::Bf16 => input / 2 * 2 * LANES + output * 2 + input % 2,
            _ => input * LANES + output,
        }
    }
}
