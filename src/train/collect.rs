//! The model writes many chats at once, and what it computes along each reply is stored.

use std::collections::HashSet;
use std::time::Instant;

use super::data::Coverage;
use super::openers;
use super::pack::Example;
use super::store::{State, Store, TEACHER_TOP};
use crate::base::error::{Result, refuse};
use crate::base::remedy::Remedy;
use crate::base::watch::Watch;
use crate::device::{MAX_ROWS, Place};
use crate::model::Wanted;
use crate::model::placement::Plan;
use crate::model::{BorrowedCache, Model};
use crate::sample::{Sampler, top};
use crate::text::Tokenizer;
use crate::text::prompts::{Message, Role};

/// Enough rows for arithmetic, not memory, to be the limit.
const MOST_CHATS_AT_ONCE: usize = 30;
pub const CONTEXT: usize = 1024;
const LONGEST_PROMPT: usize = 64;
const LONGEST_REPLY: usize = 256;
/// Held-out replies are shorter, so that as many tokens cover more subjects.
const LONGEST_HELD_OUT_REPLY: usize = 160;
/// Replies that wander a little cover more contexts than greedy ones, for the same labels.
const REPLY_TEMPERATURE: f32 = 0.6;
const ENOUGH_HELD_OUT: usize = 128;

/// What the chats are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Training,
    Calibration,
    QuickHeads,
}

impl Purpose {
    fn holds_out(self, chat: usize) -> bool {
        match self {
            Self::Training => chat % 8 == 1 && chat / 8 < ENOUGH_HELD_OUT,
            Self::Calibration => true,
            // Their thresholds need about as many tokens as their fit does.
            Self::QuickHeads => chat % 2 == 1,
        }
    }
}

/// A chat that the user brought. The model writes the reply if there is none.
pub struct Given {
    pub prompt: Vec<u32>,
    pub reply: Vec<u32>,
}

/// Where chats come from: the user's, by number, until they run out, or else the model itself.
pub type ChatSource<'a> = Option<&'a dyn Fn(usize) -> Result<Option<Given>>>;

pub struct Collector<'a> {
    model: BorrowedCache<'a>,
    tokenizer: &'a Tokenizer,
    source: ChatSource<'a>,
    /// The inner depths whose states are stored.
    taps: &'a [usize],
    purpose: Purpose,
    /// The template's text before and after a user's words.
    frame: (String, String),
    chats: Vec<Option<Chat>>,
    started: usize,
    /// The prompts that an earlier run has dealt with.
    stored_earlier: HashSet<Vec<u32>>,
    last_saved: Instant,
    /// Of the user's chats, those that did not fit.
    coverage: Coverage,
}

struct Chat {
    tokens: Vec<u32>,
    /// Unknown while the model is still writing the prompt.
    prompt_length: Option<usize>,
    /// The first token that is learned from. A prompt that the model writes counts, unless it is held out.
    learned_from: Option<usize>,
    /// The length at which the part being written is cut off.
    limit: usize,
    held_out: bool,
    seed: u64,
    states: Vec<u8>,
}

impl<'a> Collector<'a> {
    /// Continues after the chats that `store` already has.
    pub fn new(
        model: &'a mut Model,
        tokenizer: &'a Tokenizer,
        source: ChatSource<'a>,
        taps: &'a [usize],
        store: &Store,
        plan: &Plan,
        purpose: Purpose,
    ) -> Result<Self> {
        const MARK: &str = "\u{e000}";
        let framed = match tokenizer.template() {
            Some(template) => template.render(&[Message::new(Role::User, MARK)], false)?,
            None => format!("{MARK}\n\n"),
        };
        let Some((before, after)) = framed.split_once(MARK) else {
            refuse!("the model's chat template leaves out the user's words. Check the template.");
        };
        let context = CONTEXT.min(model.config().max_positions);
        // Replies that are given fill the rows by themselves, and each sequence reads the system prompt.
        let most = if purpose == Purpose::QuickHeads { 2 } else { MOST_CHATS_AT_ONCE };
        let sequences = plan.sequences_that_fit(context).min(most);
        Ok(Self {
            model: model.borrow_cache(sequences, context)?,
            tokenizer,
            source,
            taps,
            purpose,
            frame: (before.to_owned(), after.to_owned()),
            chats: (0..sequences).map(|_| None).collect(),
            // Chats finish out of order, so the model's own go on from past any that was under way.
            started: match source {
                // These seeds are past any that a training run reaches.
                None if purpose == Purpose::Calibration => 1 << 30,
                None if !store.records.is_empty() => store.records.len() + MOST_CHATS_AT_ONCE,
                _ => 0,
            },
            stored_earlier: store
                .records
                .iter()
                .map(|record| record.example.prompt().to_vec())
                .collect(),
            last_saved: Instant::now(),
            coverage: Coverage { context, ..Coverage::default() },
        })
    }

    /// Advances every chat. Returns false once the user's chats have run out.
    pub fn step(&mut self, store: &mut Store, watch: &Watch) -> Result<bool> {
        self.start_chats()?;
        let places = self.start_rows()?;
        if places.is_empty() {
            return Ok(false);
        }
        self.model.forward(0..places.len(), Wanted::all(self.taps), watch)?;

        let wants_logits = |row: &usize| {
            let Place { sequence, position } = places[*row];
            let chat = self.chats[sequence].as_ref();
            chat.is_some_and(|chat| chat.is_recorded(position) || position + 1 == chat.tokens.len())
        };
        let rows: Vec<usize> = (0..places.len()).filter(wants_logits).collect();
        let vocab_size = self.model.config().vocab_size;
        let mut drawn = Vec::new();
        let states = rows
            .iter()
            .map(|&row| self.model.states(row, self.taps))
            .collect::<Result<Vec<_>>>()?;
        for ((&row, hidden), logits) in
            rows.iter().zip(states).zip(self.model.logits(&rows)?.chunks_exact(vocab_size))
        {
            let Place { sequence, position } = places[row];
            let Some(chat) = &mut self.chats[sequence] else { continue };
            let Some(token) = chat.sampler().pick(logits, position + 1) else {
                refuse!("the model's logits are not numbers. Download its weights again.");
            };
            if chat.is_recorded(position) {
                State { top: top(logits, TEACHER_TOP), hidden }.append_to(&mut chat.states);
            }
            if position + 1 == chat.tokens.len() || position + 2 == chat.limit {
                drawn.push((sequence, position, token));
            }
        }
        for (sequence, position, token) in drawn {
            self.extend_chat(sequence, position + 1, token, store)?;
        }
        Ok(true)
    }

    /// Stores the replies that are under way, as far as they have come.
    pub fn finish(mut self, store: &mut Store) -> Result<Coverage> {
        (0..self.chats.len()).try_for_each(|sequence| self.save(sequence, store))?;
        Ok(self.coverage)
    }

    fn start_chats(&mut self) -> Result<()> {
        for sequence in 0..self.chats.len() {
            while self.chats[sequence].is_none() {
                let Some(chat) = self.next_chat()? else { return Ok(()) };
                if !chat.fits(self.model.context()) {
                    self.coverage.too_long += 1;
                    continue;
                }
                self.coverage.cut += usize::from(chat.tokens.len() > self.model.context());
                if chat
                    .prompt_length
                    .is_some_and(|length| self.stored_earlier.contains(&chat.tokens[..length]))
                {
                    continue;
                }
                // The cache keeps what this chat shares with the last: the system prompt, at least.
                let reusable = chat.prompt_length.unwrap_or(chat.tokens.len()).saturating_sub(2);
                self.model.keep_shared(sequence, &chat.tokens[..reusable]);
                self.chats[sequence] = Some(chat);
            }
        }
        Ok(())
    }

    fn next_chat(&mut self) -> Result<Option<Chat>> {
        let number = self.started;
        let held_out = self.purpose.holds_out(number);
        let (tokens, prompt_length, limit) = match self.source {
            Some(given) => {
                let Some(Given { prompt, reply }) = given(number)? else { return Ok(None) };
                let limit = prompt.len()
                    + if reply.is_empty() { longest_reply(held_out) } else { reply.len() };
                ([&prompt[..], &reply].concat(), Some(prompt.len()), limit)
            }
            None => {
                let opener = openers::draw(&mut fastrand::Rng::with_seed(number as u64));
                let text = format!("{}{opener}", self.frame.0);
                let tokens = match self.tokenizer.template() {
                    Some(_) => self.tokenizer.encode(&text, false)?,
                    None => self.tokenizer.encode_raw(&format!("Question: {text}"))?,
                };
                if tokens.is_empty() || tokens.len() + LONGEST_PROMPT + 32 > self.model.context() {
                    refuse!(Remedy::GiveData => "this model's context is too short to write chats in.");
                }
                let limit = tokens.len() + LONGEST_PROMPT;
                (tokens, None, limit)
            }
        };
        self.started += 1;
        let learned_from = prompt_length.or((!held_out).then_some(tokens.len().max(2)));
        let limit = limit.min(self.model.context());
        Ok(Some(Chat {
            tokens,
            prompt_length,
            learned_from,
            limit,
            held_out,
            seed: number as u64,
            states: Vec::new(),
        }))
    }

    /// Gives a row to each token that is known but has not run, as far as rows last.
    fn start_rows(&mut self) -> Result<Vec<Place>> {
        let mut places = Vec::new();
        for (sequence, chat) in self.chats.iter().enumerate() {
            let Some(chat) = chat else { continue };
            let waiting = self.model.cached(sequence).len()..chat.tokens.len().min(chat.limit - 1);
            for position in waiting.take(MAX_ROWS - places.len()) {
                let place = Place { sequence, position };
                self.model.start_rows(places.len(), &chat.tokens[position..=position], place)?;
                places.push(place);
            }
        }
        Ok(places)
    }

    /// Puts the token drawn for `position` there, unless the user's reply already has one.
    fn extend_chat(
        &mut self,
        sequence: usize,
        position: usize,
        token: u32,
        store: &mut Store,
    ) -> Result<()> {
        let Some(chat) = &mut self.chats[sequence] else { return Ok(()) };
        let is_end = self.tokenizer.end_tokens().contains(&token);
        let is_last = is_end || position + 1 == chat.limit;
        if is_last && chat.prompt_length.is_none() {
            // The last prompt position recorded must still lie ahead, hence two tokens at least.
            let mut closing = self.tokenizer.encode(&self.frame.1, false)?;
            closing.resize(closing.len().max(2), closing.last().copied().unwrap_or(token));
            chat.tokens.extend(closing);
            chat.prompt_length = Some(chat.tokens.len());
            chat.learned_from.get_or_insert(chat.tokens.len());
            chat.limit =
                (chat.tokens.len() + longest_reply(chat.held_out)).min(self.model.context());
            if !chat.fits(self.model.context()) {
                self.chats[sequence] = None;
            }
            return Ok(());
        }
        if position == chat.tokens.len() {
            chat.tokens.push(token);
        }
        if is_last { self.save(sequence, store) } else { Ok(()) }
    }

    fn save(&mut self, sequence: usize, store: &mut Store) -> Result<()> {
        let Some(mut chat) = self.chats[sequence].take() else { return Ok(()) };
        chat.tokens.truncate(self.model.cached(sequence).len() + 1);
        let Some(prompt_length) = chat.learned_from.filter(|&length| length < chat.tokens.len())
        else {
            return Ok(());
        };
        let took = std::mem::replace(&mut self.last_saved, Instant::now()).elapsed();
        store.append(
            &Example { tokens: chat.tokens, prompt_length },
            chat.held_out,
            &chat.states,
            took,
        )
    }
}

fn longest_reply(held_out: bool) -> usize {
    if held_out { LONGEST_HELD_OUT_REPLY } else { LONGEST_REPLY }
}

impl Chat {
    fn fits(&self, context: usize) -> bool {
        self.prompt_length.is_none_or(|length| (2..context).contains(&length))
    }

    /// A head also reads the position before its own, so recording starts one early.
    fn is_recorded(&self, position: usize) -> bool {
        self.learned_from.is_some_and(|length| position + 2 >= length)
    }

    fn sampler(&self) -> Sampler {
        let (temperature, top_k) = match self.prompt_length {
            None => (1.0, 64),
            // Thresholds are calibrated on what people get by default: greedy replies.
            Some(_) if self.held_out => (0.0, 0),
            Some(_) => (REPLY_TEMPERATURE, TEACHER_TOP),
        };
        Sampler { temperature, top_k, top_p: 1.0, seed: self.seed }
    }
}
