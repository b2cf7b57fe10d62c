//! The training data on disk: chats, with the model's hidden states and best guesses along each reply.
//!
//! The file only grows, a record at a time, so a run that is killed loses at most a torn last
//! record. Memory holds the tokens; states are read back one position at a time.
//!
//! A header line, then records of native 32-bit words: prompt length, total length, held out,
//! milliseconds spent, the tokens, and a [`State`] for each supervised position and the one before.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::collect::CONTEXT;
use super::pack::Example;
use crate::base::error::{Error, IoContext, Result};
use crate::base::remedy::Remedy;

/// How many of the model's best guesses are kept at each position.
pub const TEACHER_TOP: usize = 12;
const HEADER_START: &str = "dssd harvest 1 ";
const LONGEST_HEADER: u64 = 1024;
const RECORD_HEADER: usize = 4 * size_of::<u32>();

/// What the model computed at one position.
pub struct State {
    /// Tokens and logits, best first.
    pub top: Vec<(u32, f32)>,
    /// Unit-RMS hidden states, one after another: at each recorded depth, and last the final one.
    pub hidden: Vec<f32>,
}

pub struct Record {
    pub example: Example,
    /// Kept out of fitting, for calibration.
    pub held_out: bool,
    states_offset: u64,
}

pub struct Store {
    path: PathBuf,
    file: File,
    /// Threads share the file's one position.
    cursor: Mutex<()>,
    end: u64,
    hidden_values: usize,
    vocab_size: usize,
    pub records: Vec<Record>,
    /// How long the records took to write, over all runs.
    pub time_spent: Duration,
}

impl State {
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        for &(token, logit) in self.top.iter().cycle().take(TEACHER_TOP) {
            bytes.extend(bytemuck::bytes_of(&[token, logit.to_bits()]));
        }
        let mut narrowed = vec![f16::ZERO; self.hidden.len()];
        narrowed.convert_from_f32_slice(&self.hidden);
        bytes.extend(bytemuck::cast_slice::<f16, u8>(&narrowed));
    }
}

impl Store {
    /// Opens or creates the store. `identity` says whose states it holds, and must match.
    pub fn open(
        path: &Path,
        identity: &str,
        hidden_values: usize,
        vocab_size: usize,
    ) -> Result<Self> {
        // Not opened to append, because Windows would then refuse to cut off a torn record.
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .writing(path)?;
        if let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            return Err(Error::file(path, "another run is using it. Wait for it.")
                .with(Remedy::OtherFolder));
        }
        let header = format!("{HEADER_START}{identity}\n");
        let mut found = Vec::new();
        (&file).take(header.len() as u64).read_to_end(&mut found).reading(path)?;
        let Some(missing) = header.as_bytes().strip_prefix(&found[..]) else {
            let problem = "it is from a run with another model or other data. Delete it.";
            return Err(Error::file(path, problem).with(Remedy::OtherFolder));
        };
        file.write_all(missing).writing(path)?;
        let mut store = Self {
            path: path.to_owned(),
            file,
            cursor: Mutex::new(()),
            end: header.len() as u64,
            hidden_values,
            vocab_size,
            records: Vec::new(),
            time_spent: Duration::ZERO,
        };
        let length = store.file.metadata().reading(path)?.len();
        while store.index_next_record(length)? {}
        store.file.set_len(store.end).writing(path)?;
        Ok(store)
    }

    /// The `identity` that an existing store was opened with.
    pub fn identity(path: &Path) -> Option<String> {
        let mut header = String::new();
        BufReader::new(File::open(path).ok()?.take(LONGEST_HEADER)).read_line(&mut header).ok()?;
        Some(header.strip_prefix(HEADER_START)?.strip_suffix('\n')?.to_owned())
    }

    pub fn hidden_values(&self) -> usize {
        self.hidden_values
    }

    fn state_bytes(&self) -> usize {
        TEACHER_TOP * 8 + self.hidden_values * size_of::<f16>()
    }

    fn read<T: bytemuck::Pod>(&self, offset: u64, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        let _cursor = self.cursor.lock();
        (&self.file).seek(SeekFrom::Start(offset)).reading(&self.path)?;
        (&self.file).read_exact(bytemuck::cast_slice_mut(&mut values)).reading(&self.path)?;
        Ok(values)
    }

    /// Returns false at the end of the file or at a torn record.
    fn index_next_record(&mut self, file_length: u64) -> Result<bool> {
        let tokens_offset = self.end + RECORD_HEADER as u64;
        if tokens_offset > file_length {
            return Ok(false);
        }
        let header: Vec<u32> = self.read(self.end, 4)?;
        let (prompt_length, length) = (header[0] as usize, header[1] as usize);
        // A crash can leave zeros where the last record should be.
        if header == [0; 4] {
            return Ok(false);
        }
        if prompt_length < 2 || length <= prompt_length || length > CONTEXT || header[2] > 1 {
            return Err(self.damaged());
        }
        let states_offset = tokens_offset + 4 * length as u64;
        let states = (length - prompt_length) as u64 + 1;
        let end = states_offset + states * self.state_bytes() as u64;
        if end > file_length {
            return Ok(false);
        }
        let example = Example { tokens: self.read(tokens_offset, length)?, prompt_length };
        if example.tokens.iter().any(|&token| token as usize >= self.vocab_size) {
            return Err(self.damaged());
        }
        self.records.push(Record { example, held_out: header[2] != 0, states_offset });
        self.time_spent += Duration::from_millis(header[3].into());
        self.end = end;
        Ok(true)
    }

    /// `states` is what [`State::append_to`] wrote, from two positions before the reply.
    pub fn append(
        &mut self,
        example: &Example,
        held_out: bool,
        states: &[u8],
        took: Duration,
    ) -> Result<()> {
        assert_eq!(states.len(), (example.supervised().len() + 1) * self.state_bytes());
        let header = [
            example.prompt_length,
            example.tokens.len(),
            held_out.into(),
            took.as_millis() as usize,
        ];
        let words = [&header.map(|word| word as u32)[..], &example.tokens].concat();
        let record = [bytemuck::cast_slice(&words), states].concat();
        self.file.seek(SeekFrom::Start(self.end)).writing(&self.path)?;
        self.file.write_all(&record).writing(&self.path)?;
        self.index_next_record(self.end + record.len() as u64).map(drop)
    }

    /// The state at a supervised position, or at the one before the first.
    pub fn state(&self, record: &Record, position: usize) -> Result<State> {
        let index = position + 1 - record.example.supervised().start;
        let offset = record.states_offset + (index * self.state_bytes()) as u64;
        let halves: Vec<f16> = self.read(offset, self.state_bytes() / size_of::<f16>())?;
        let (top, hidden) = halves.split_at(halves.len() - self.hidden_values);
        let top: Vec<[u32; 2]> = bytemuck::pod_collect_to_vec(top);
        let top: Vec<_> =
            top.into_iter().map(|[token, logit]| (token, f32::from_bits(logit))).collect();
        let is_possible =
            |&(token, logit): &(u32, f32)| (token as usize) < self.vocab_size && logit.is_finite();
        if !top.iter().all(is_possible) || !hidden.iter().all(|value| value.is_finite()) {
            return Err(self.damaged());
        }
        Ok(State { top, hidden: hidden.to_f32_vec() })
    }

    fn damaged(&self) -> Error {
        Error::file(&self.path, "these saved replies are damaged. Delete the file to start afresh.")
    }

    pub fn split(&self, held_out: bool) -> Vec<&Record> {
        self.records.iter().filter(|record| record.held_out == held_out).collect()
    }

    pub fn supervised_tokens(&self, held_out: bool) -> usize {
        self.split(held_out).iter().map(|record| record.example.supervised().len()).sum()
    }
}
