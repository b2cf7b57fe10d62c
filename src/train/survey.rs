//! What the training data says before any fitting: which tokens are common, and how states are spread.

use super::store::{State, Store};
use crate::base::error::Result;
use crate::base::math::{add_scaled, unit_rms};
use crate::draft::compact::file::{CompactWriter, HeadCard};
use crate::draft::compact::shortlist::{self, Spread};
use crate::model::Model;

const MOST_STATES: usize = 30_000;

pub struct Survey {
    pub commonest: Vec<u32>,
    pub embedding: Spread,
    /// At each recorded depth, and last the final state's.
    pub hidden: Vec<Spread>,
    /// At each recorded depth: how each dimension correlates with the same one of the final state.
    pub correlations: Vec<Vec<f32>>,
}

struct Moments {
    count: usize,
    sums: Vec<f32>,
    squares: Vec<f32>,
}

impl Survey {
    pub fn new(store: &Store, held_out: bool, model: &Model) -> Result<Self> {
        let (width, vocab_size) = (model.config().hidden_size, model.config().vocab_size);
        let (mut embedding, mut hidden) =
            (Moments::new(width), Moments::new(store.hidden_values()));
        let mut times_final = Moments::new(store.hidden_values() - width);
        let mut counts = vec![0.0f32; vocab_size];
        let stride = store.supervised_tokens(held_out).div_ceil(MOST_STATES).max(1);
        for record in store.split(held_out) {
            // A token counts once for each reply, since repeats are candidates anyway.
            let mut reply = record.example.tokens[record.example.prompt_length..].to_vec();
            reply.sort_unstable();
            reply.dedup();
            reply.iter().for_each(|&token| counts[token as usize] += 1.0);
            for position in record.example.supervised().step_by(stride) {
                let State { top, hidden: state } = store.state(record, position)?;
                // Runners-up rank the tokens that a short run never drew.
                top.iter().for_each(|&(token, _)| counts[token as usize] += 0.05);
                hidden.add(&state);
                let (inner, last) = state.split_at(state.len() - width);
                let products = inner.iter().zip(last.iter().cycle()).map(|(own, last)| own * last);
                times_final.add(&products.collect::<Vec<_>>());
                embedding.add(&unit_rms(&model.embedding(record.example.tokens[position])));
            }
        }
        // The sort is stable, and byte-pair vocabularies list commoner tokens first.
        let mut commonest: Vec<u32> = (0..vocab_size as u32).collect();
        commonest.sort_by(|&a, &b| counts[b as usize].total_cmp(&counts[a as usize]));
        commonest.truncate(shortlist::SIZE);
        let all = hidden.spread();
        let by_depth = all.mean.chunks(width).zip(all.deviation.chunks(width));
        let hidden: Vec<Spread> = by_depth
            .map(|(mean, deviation)| Spread { mean: mean.to_vec(), deviation: deviation.to_vec() })
            .collect();
        let (mean_products, last) = (times_final.spread().mean, &hidden[hidden.len() - 1]);
        let at_depths = mean_products.chunks(width).zip(&hidden);
        let correlations =
            at_depths.map(|(products, own)| correlations(products, own, last)).collect();
        Ok(Self { commonest, embedding: embedding.spread(), hidden, correlations })
    }

    pub fn final_spread(&self) -> &Spread {
        &self.hidden[self.hidden.len() - 1]
    }

    /// A file with all that heads at these depths need, but for their networks.
    pub fn start_file(&self, heads: &[HeadCard]) -> CompactWriter {
        let mut file = CompactWriter::default();
        file.tokens("shortlist", &self.commonest);
        file.spread("final", self.final_spread());
        file.spread("embedding", &self.embedding);
        let inner = heads.iter().enumerate().filter(|(_, head)| head.depth > 0);
        for ((index, _), spread) in inner.zip(&self.hidden) {
            file.spread(&format!("{index}.exit"), spread);
        }
        file
    }
}

fn correlations(mean_products: &[f32], one: &Spread, other: &Spread) -> Vec<f32> {
    let correlation = |(at, product): (usize, &f32)| {
        (product - one.mean[at] * other.mean[at]) / (one.deviation[at] * other.deviation[at])
    };
    mean_products.iter().enumerate().map(correlation).collect()
}

impl Moments {
    fn new(width: usize) -> Self {
        Self { count: 0, sums: vec![0.0; width], squares: vec![0.0; width] }
    }

    fn add(&mut self, values: &[f32]) {
        self.count += 1;
        add_scaled(&mut self.sums, 1.0, values);
        self.squares.iter_mut().zip(values).for_each(|(square, value)| *square += value * value);
    }

    fn spread(&self) -> Spread {
        let count = self.count.max(1) as f32;
        let mean: Vec<f32> = self.sums.iter().map(|sum| sum / count).collect();
        let variance =
            self.squares.iter().zip(&mean).map(|(square, mean)| square / count - mean * mean);
        Spread { deviation: variance.map(|variance| variance.max(1e-4).sqrt()).collect(), mean }
    }
}
