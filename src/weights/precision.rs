//! Which type a model's weights are held in.

use serde::{Deserialize, Serialize};

use super::encoding::Encoding;

/// The type that weights are held in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Precision {
    /// As stored.
    #[default]
    Native,
    /// 8 bits, in blocks of 32.
    Q8,
    /// 4 bits, in blocks of 32. The output matrix keeps 8.
    Q4,
    /// For a draft model, whose output matrix has 5 bits too.
    #[value(skip)]
    #[serde(skip)]
    Q5,
}

impl Precision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Q8 => "q8",
            Self::Q4 => "q4",
            Self::Q5 => "q5",
        }
    }

    /// Every token is chosen by the output matrix, where rounding does the most harm.
    pub fn for_output(self) -> Self {
        if self == Self::Q4 { Self::Q8 } else { self }
    }

    /// Quantised weights are never quantised again, and nor are rows that fill no whole blocks.
    pub fn encoding(self, stored: Encoding, inputs: usize) -> Encoding {
        let target = match self {
            Self::Native => stored,
            Self::Q8 => Encoding::Q8_0,
            Self::Q4 => Encoding::Q4_0,
            Self::Q5 => Encoding::Q5_0,
        };
        if stored.is_quantised() || !inputs.is_multiple_of(target.block_size()) {
            stored
        } else {
            target
        }
    }
}
