//! Where one of several matrices writes, when together they stand for one linear map.

use crate::base::math::Activation;
use crate::device::Write;

/// How a matrix's sums meet the results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Merge {
    Replace,
    Add,
    /// The matrix holds both halves of [`Write::Gated`].
    Gated(Activation),
    /// The matrix is the second half, and the first is already in the results.
    GatedByResults(Activation),
    /// As [`Write::Gate`].
    Gate(Activation),
}

/// Some columns of the results. They always lie within a row.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    merge: Merge,
    first: usize,
    columns: usize,
    width: usize,
}

impl Merge {
    pub fn halves_outputs(self) -> bool {
        matches!(self, Self::Gated(_))
    }

    /// The sums come by value, so that the compiler knows them to be apart from the results.
    #[inline(always)]
    pub fn combine<const N: usize>(self, results: &mut [f32], mut sums: [f32; N]) {
        match self {
            Self::Add => results.iter_mut().zip(sums).for_each(|(result, sum)| *result += sum),
            Self::GatedByResults(activation) => activation.gate(results, &sums),
            Self::Gate(activation) => {
                activation.gate(&mut sums, results);
                results.copy_from_slice(&sums[..results.len()]);
            }
            Self::Replace | Self::Gated(_) => {
                results.iter_mut().zip(sums).for_each(|(result, sum)| *result = sum)
            }
        }
    }
}

impl Window {
    /// For a matrix whose outputs replace whole rows.
    pub fn whole(outputs: usize) -> Self {
        Self { merge: Merge::Replace, first: 0, columns: outputs, width: outputs }
    }

    /// A window for each matrix, given how many outputs each has.
    pub fn side_by_side(
        outputs: impl ExactSizeIterator<Item = usize> + Clone,
        write: Write,
    ) -> impl Iterator<Item = Self> {
        let (matrices, total) = (outputs.len(), outputs.clone().sum::<usize>());
        let mut next = 0;
        outputs.map(move |columns| {
            let first = next;
            next += columns;
            let half = |merge| Self { merge, first: 0, columns: total / 2, width: total / 2 };
            match write {
                Write::Replace => Self { merge: Merge::Replace, first, columns, width: total },
                Write::Add => Self { merge: Merge::Add, first, columns, width: total },
                Write::Gate(activation) => {
                    Self { merge: Merge::Gate(activation), first, columns, width: total }
                }
                Write::Gated(activation) if matrices == 1 => half(Merge::Gated(activation)),
                Write::Gated(_) if first == 0 => half(Merge::Replace),
                Write::Gated(activation) => half(Merge::GatedByResults(activation)),
            }
        })
    }

    pub fn merge(self) -> Merge {
        self.merge
    }

    pub fn first(self) -> usize {
        self.first
    }

    /// Of a whole row of results.
    pub fn width(self) -> usize {
        self.width
    }

    /// Panics unless a matrix with these outputs fills just this window, in just these results.
    pub fn assert_fits(self, outputs: usize, rows: usize, results: usize) {
        assert_eq!(outputs, self.columns * if self.merge.halves_outputs() { 2 } else { 1 });
        assert_eq!(results, rows * self.width);
    }
}
