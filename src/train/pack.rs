//! Which positions of a chat are learned from, and what they should predict.

use std::ops::Range;

/// A prompt and its reply, end token included.
#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    pub tokens: Vec<u32>,
    pub prompt_length: usize,
}

impl Example {
    pub fn prompt(&self) -> &[u32] {
        &self.tokens[..self.prompt_length]
    }

    /// From the position that predicts the reply's first token to the one that predicts its last.
    /// Only position decides, so an end token inside the prompt is never a target.
    pub fn supervised(&self) -> Range<usize> {
        self.prompt_length - 1..self.tokens.len() - 1
    }
}

/// Examples side by side, padded on the right. Each field is `[example][position]`.
#[derive(Debug, PartialEq)]
pub struct Packed {
    pub inputs: Vec<Vec<u32>>,
    /// The inputs, shifted by one.
    pub labels: Vec<Vec<u32>>,
    pub supervised: Vec<Vec<bool>>,
}

impl Packed {
    pub fn new(examples: &[&Example]) -> Self {
        let width = examples.iter().map(|example| example.tokens.len() - 1).max().unwrap_or(0);
        let pad = |tokens: &[u32]| {
            tokens.iter().copied().chain([0].repeat(width - tokens.len())).collect()
        };
        let mask =
            |example: &&Example| (0..width).map(|at| example.supervised().contains(&at)).collect();
        Self {
            inputs: examples
                .iter()
                .map(|example| pad(&example.tokens[..example.tokens.len() - 1]))
                .collect(),
            labels: examples.iter().map(|example| pad(&example.tokens[1..])).collect(),
            supervised: examples.iter().map(mask).collect(),
        }
    }

    pub fn supervised_positions(&self, example: usize) -> impl Iterator<Item = usize> {
        (0..)
            .zip(&self.supervised[example])
            .filter(|(_, supervised)| **supervised)
            .map(|(position, _)| position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: u32 = 2;

    #[test]
    fn supervision_starts_where_the_first_reply_token_is_predicted() {
        let packed =
            Packed::new(&[&Example { tokens: vec![11, 12, 13, 21, 22, END], prompt_length: 3 }]);
        assert_eq!(packed.inputs, [[11, 12, 13, 21, 22]]);
        assert_eq!(packed.labels, [[12, 13, 21, 22, END]]);
        assert_eq!(packed.supervised, [[false, false, true, true, true]]);
    }

    #[test]
    fn padding_and_an_end_token_in_the_prompt_are_not_supervised() {
        let long = Example { tokens: vec![11, END, 13, 21, END], prompt_length: 3 };
        let short = Example { tokens: vec![11, 12, END], prompt_length: 2 };
        let packed = Packed::new(&[&long, &short]);
        assert_eq!(packed.labels, [[END, 13, 21, END], [12, END, 0, 0]]);
        assert_eq!(packed.supervised, [[false, false, true, true], [false, true, false, false]]);
    }
}
