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
    /// 4 bits, and 6 where they matter most, as in a Q4_K_M file.
    Q4,
    /// For a draft model, whose output matrix has 5 bits too.
    #[value(skip)]
    #[serde(skip)]
    Q5,
    /// For makers' heads: 4 bits in blocks of 32, which are quick enough to make at each launch.
    #[value(skip)]
    #[serde(skip)]
    Q4Blocks,
}

impl Precision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Q8 => "q8",
            Self::Q4 => "q4",
            Self::Q5 => "q5",
            Self::Q4Blocks => "q4_0",
        }
    }

    /// Those that make a difference to weights that are stored in the type of this name.
    pub fn choices_for(stored: &str) -> &'static [Self] {
        if is_float_type(stored) { &[Self::Native, Self::Q8, Self::Q4] } else { &[Self::Native] }
    }

    /// What people see, for a file whose weights are mostly stored in the type of this name.
    pub fn label(self, stored: &str) -> String {
        let is_kept = self == Self::Native || !is_float_type(stored);
        if is_kept { stored } else { self.name() }.to_uppercase()
    }

    /// Quantised weights are never quantised again, and nor are rows that fill no whole blocks.
    pub fn encoding(self, stored: Encoding, inputs: usize, role: Role) -> Encoding {
        // Rows that are too short for the first type's blocks get the second, which has more bits.
        let choices: &[Encoding] = match (self, role) {
            (Self::Native, _) | (_, Role::Deciding) => &[],
            (Self::Q8, _) => &[Encoding::Q8_0],
            (Self::Q5, _) => &[Encoding::Q5_0],
            (Self::Q4Blocks, _) | (Self::Q4, Role::Guessing) => &[Encoding::Q4_0],
            (Self::Q4, Role::Usual) => &[Encoding::Q4K, Encoding::Q5_0],
            (Self::Q4, Role::Sensitive) => &[Encoding::Q6K, Encoding::Q8_0],
        };
        let fits = |choice: &Encoding| inputs.is_multiple_of(choice.block_size());
        choices.iter().copied().find(fits).filter(|_| !stored.is_quantised()).unwrap_or(stored)
    }
}

/// Only floats can be quantised on loading.
fn is_float_type(name: &str) -> bool {
    ["F32", "F16", "BF16"].iter().any(|float| float.eq_ignore_ascii_case(name))
}

/// How much harm rounding does to a matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// None to the reply: it belongs to a head.
    Guessing,
    Usual,
    /// The output matrix, and some layers' values and down projections.
    Sensitive,
    /// A small matrix that much hangs on, such as a router. It is never quantised.
    Deciding,
}

impl Role {
    /// As in llama.cpp's Q4_K_M: the first and the last eighth of the layers, and every third between.
    pub fn of_values_and_down(layer: usize, layers: usize) -> Self {
        let is_inner = (layers / 8..7 * layers / 8).contains(&layer);
        if is_inner && (layer - layers / 8) % 3 != 2 { Self::Usual } else { Self::Sensitive }
    }
}
