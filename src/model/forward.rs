//! Running rows through the layers. Replies, training, the lens and the draft model all do it here.

use std::collections::hash_map::Entry;
use std::ops::Range;

use super::Model;
use super::activations::Rows;
use super::mixer::{Pass, Wiring};
use super::stage::Embeddings;
use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::device::{MAX_ROWS, Place};
use crate::weights::config::Config;

/// A prefill chunk should give each expert about this many rows, or reading its weights is the cost.
const ROWS_PER_EXPERT: usize = 60;
const LONGEST_CHUNK: usize = 8 * MAX_ROWS;

/// What the caller will read of some rows.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// Which rows it reads. The others go no further than their sequences' states need.
    pub rows: WantedRows,
    /// The inner depths at which their hidden states are kept.
    pub taps: &'a [usize],
}

#[derive(Clone, Copy, PartialEq)]
pub enum WantedRows {
    All,
    Last,
    None,
}

/// Some of a text's positions, in the rows from 0 on, after `depth` layers.
pub struct Chunk {
    pub positions: Range<usize>,
    pub depth: usize,
}

impl<'a> Wanted<'a> {
    pub fn all(taps: &'a [usize]) -> Self {
        Self { rows: WantedRows::All, taps }
    }
}

/// The most rows that a model takes at once.
pub fn prefill_rows(config: &Config) -> usize {
    let experts = config.layers.iter().find_map(|layer| layer.experts());
    experts.map_or(MAX_ROWS, |own| {
        (ROWS_PER_EXPERT * own.count / own.used).clamp(MAX_ROWS, LONGEST_CHUNK)
    })
}

/// The size of equal chunks of at most `most`. A short last one would read all the weights for a few rows.
pub fn even_chunk(tokens: usize, most: usize) -> usize {
    tokens.div_ceil(tokens.div_ceil(most))
}

impl Model {
    /// Starts a row with a token that may be taken back: its hidden state becomes the token's embedding.
    pub fn start_draft(&mut self, row: usize, token: u32, place: Place) -> Result<()> {
        self.places[row] = place;
        self.stage_of_row[row] = 0;
        self.index.start(place, token);
        let embedding = self.embedding(token);
        self.stages[0].activations.hidden.get_mut(&(row..row + 1)).copy_from(embedding[..].into())
    }

    /// Starts rows from `first_row` on for the next positions of a sequence, and commits them.
    pub fn start_rows(&mut self, first_row: usize, tokens: &[u32], place: Place) -> Result<()> {
        for (offset, &token) in tokens.iter().enumerate() {
            self.start_draft(
                first_row + offset,
                token,
                Place { position: place.position + offset, ..place },
            )?;
        }
        self.commit(place.sequence, place.position + tokens.len());
        Ok(())
    }

    /// Each row must be the next position that its sequence lacks in this layer.
    pub fn run_layer(&mut self, layer: usize, rows: Range<usize>, wanted: Wanted) -> Result<()> {
        for &place in &self.places[rows.clone()] {
            self.index.advance(layer, place);
        }
        let read = match wanted.rows {
            WantedRows::All => rows.clone(),
            WantedRows::Last => rows.end - 1..rows.end,
            WantedRows::None => rows.end..rows.end,
        };
        let needed_after =
            |depth: usize| if depth < self.layers_with_state { &rows } else { &read };
        let (rows, wanted_rows) = (needed_after(layer).clone(), needed_after(layer + 1).clone());
        if rows.is_empty() {
            return Ok(());
        }
        let stage = self.stage_of(layer);
        if layer == self.stages[stage].layers[0].index {
            self.enter_stage(stage, &rows)?;
        }
        let pass = Pass {
            rows: rows.clone(),
            wanted: wanted_rows,
            places: &self.places,
            promises: &self.index.promises,
            wiring: Wiring::default(),
        };
        let stage = &mut self.stages[stage];
        stage.allocate(self.index.size)?;
        stage.run(layer, &pass)?;
        if wanted.taps.contains(&(layer + 1)) {
            let tapped = match self.tapped.entry(layer + 1) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Rows::new(
                    &stage.device,
                    self.places.len(),
                    self.config.hidden_size,
                )?),
            };
            tapped.get_mut(&rows).copy_from(stage.activations.hidden.get(&rows))?;
        }
        Ok(())
    }

    fn enter_stage(&mut self, stage: usize, rows: &Range<usize>) -> Result<()> {
        if let ([host, gpu], 1) = (&mut self.stages[..], stage) {
            gpu.activations.hidden.get_mut(rows).copy_from(host.activations.hidden.get(rows))?;
            self.stage_of_row[rows.clone()].fill(stage);
        }
        match self.embeddings(rows)? {
            Some(embeddings) => self.stages[stage].start_rows(rows, &embeddings),
            None => Ok(()),
        }
    }

    /// Absent unless the layers have embeddings of their own.
    pub(super) fn embeddings(&mut self, rows: &Range<usize>) -> Result<Option<Embeddings>> {
        let Some(table) = &mut self.embed_tokens_per_layer else { return Ok(None) };
        let tokens: Vec<u32> =
            self.places[rows.clone()].iter().map(|&place| self.index.token_at(place)).collect();
        let table_rows =
            tokens.iter().map(|&token| table.row(token as usize)).collect::<Result<_>>()?;
        let main = tokens.iter().flat_map(|&token| self.embedding(token)).collect();
        Ok(Some(Embeddings { main, table_rows }))
    }

    /// Runs every layer over rows that have just been started.
    pub fn forward(&mut self, rows: Range<usize>, wanted: Wanted, watch: &Watch) -> Result<()> {
        for layer in 0..self.config.layers.len() {
            watch.check()?;
            self.run_layer(layer, rows.clone(), wanted)?;
        }
        Ok(())
    }

    /// Makes a sequence hold just `tokens`, running what it lacks of them.
    pub fn catch_up(&mut self, sequence: usize, tokens: &[u32], watch: &Watch) -> Result<()> {
        let cached = self.keep_shared(sequence, tokens);
        self.run_chunks(sequence, tokens, cached, WantedRows::None, watch).map(drop)
    }

    /// Like [`Model::catch_up`], and the last token always runs. Returns its row.
    pub fn prefill(&mut self, sequence: usize, tokens: &[u32], watch: &Watch) -> Result<usize> {
        let cached = self.keep_shared(sequence, &tokens[..tokens.len() - 1]);
        self.run_chunks(sequence, tokens, cached, WantedRows::Last, watch).map(|rows| rows - 1)
    }

    /// Returns the length of the last chunk, to which `of_last` applies.
    fn run_chunks(
        &mut self,
        sequence: usize,
        tokens: &[u32],
        mut position: usize,
        of_last: WantedRows,
        watch: &Watch,
    ) -> Result<usize> {
        let mut count = 0;
        while position < tokens.len() {
            count = even_chunk(tokens.len() - position, self.prefill_rows());
            self.start_rows(0, &tokens[position..][..count], Place { sequence, position })?;
            position += count;
            let rows = if position == tokens.len() { of_last } else { WantedRows::None };
            self.forward(0..count, Wanted { rows, taps: &[] }, watch)?;
        }
        Ok(count)
    }

    /// Runs `tokens` in sequence 0, and shows those from `first` on after each layer.
    pub fn read(
        &mut self,
        tokens: &[u32],
        first: usize,
        taps: &[usize],
        watch: &Watch,
        mut after_layer: impl FnMut(&mut Self, Chunk) -> Result<()>,
    ) -> Result<()> {
        self.catch_up(0, &tokens[..first], watch)?;
        for position in (first..tokens.len()).step_by(MAX_ROWS) {
            let positions = position..tokens.len().min(position + MAX_ROWS);
            self.start_rows(0, &tokens[positions.clone()], Place { sequence: 0, position })?;
            for layer in 0..self.config.layers.len() {
                self.run_layer(layer, 0..positions.len(), Wanted::all(taps))?;
                after_layer(self, Chunk { positions: positions.clone(), depth: layer + 1 })?;
            }
        }
        Ok(())
    }
}
