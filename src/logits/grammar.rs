//! A grammar as masks over the vocabulary. llguidance does the parsing.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

use super::distinct::Distinct;
use super::shape::{Function, Shape};
use crate::base::error::{Error, Result, refuse};
use crate::sample::argmax;
use crate::text::Tokenizer;
use crate::text::thinking::Thinking;

/// llguidance's messages go on to quote the grammar.
const LONGEST_PROBLEM: usize = 300;
/// Enough for the deepest chain of references that a schema may have. Little of it is ever touched.
const COMPILER_STACK: usize = 64 << 20;

/// Makes grammars for one vocabulary. It takes a moment to build, so it is kept.
#[derive(Clone)]
pub struct GrammarCompiler(Arc<ParserFactory>);

/// It is compiled by whoever asks for the reply, so that the replies under way never wait for that.
#[derive(Clone)]
pub struct Grammar(Arc<Compiled>);

struct Compiled {
    source: String,
    /// At the start of a reply.
    matcher: Mutex<Matcher>,
    tokens: TokEnv,
    thinking: Thinking,
    /// The tag that starts a call, if there may be any.
    call_tag: Option<&'static str>,
    distinct: Distinct,
}

/// Where a reply stands in its grammar.
pub struct GrammarState {
    grammar: Grammar,
    /// It reads the reply's true tokens and nothing else, so drafting cannot change a mask.
    reply: Matcher,
    /// It reads drafts too, and rolls back. If it fails, only drafts are lost.
    drafts: Matcher,
    /// The drafts that it has read beyond the reply.
    ahead: VecDeque<u32>,
    /// Of the reply so far.
    text: Vec<u8>,
}

/// The tokenizer, as llguidance needs it.
struct TokenBytes {
    tokenizer: Arc<Tokenizer>,
    trie: TokTrie,
}

impl TokenizerEnv for TokenBytes {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// A tokenizer may normalise the text, or find a control token in it. The bytes are what count.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        let encode = |text: &str| self.tokenizer.encode(text, false).unwrap_or_default();
        let tokens = self.trie.tokenize_with_greedy_fallback(bytes, encode);
        let spelt = tokens.iter().flat_map(|&token| self.trie.token(token));
        if spelt.eq(bytes) { tokens } else { self.trie.greedy_tokenize(bytes) }
    }
}

impl GrammarCompiler {
    pub fn new(tokenizer: &Arc<Tokenizer>) -> Result<Self> {
        let vocabulary = tokenizer.vocabulary();
        let mut end_tokens = tokenizer.end_tokens().to_vec();
        end_tokens.retain(|token| vocabulary.ids().contains(token));
        let Some(&first_end) = end_tokens.first() else {
            refuse!("the model has no end token, so it cannot follow a schema. Use a chat model.");
        };
        // llguidance marks special tokens with a byte that UTF-8 never has. A token with no bytes, as
        // every other control token is, is never allowed.
        let word = |id: u32| match vocabulary.bytes(id) {
            _ if end_tokens.contains(&id) => {
                [&[TokTrie::SPECIAL_TOKEN_MARKER], format!("<end {id}>").as_bytes()].concat()
            }
            bytes if bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER) => Vec::new(),
            bytes => bytes.to_vec(),
        };
        let words: Vec<Vec<u8>> = vocabulary.ids().map(word).collect();
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, first_end), &words);
        let trie = trie.with_eos_tokens(&end_tokens);
        let tokens: TokEnv = Arc::new(TokenBytes { tokenizer: Arc::clone(tokenizer), trie });
        let mut factory = ParserFactory::new_simple(&tokens).map_err(unsupported)?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self(Arc::new(factory)))
    }

    /// A function that is not strict never makes this fail.
    pub fn compile(&self, shape: &Shape) -> Result<Grammar> {
        let cannot_be_enforced = |function: &Function| {
            self.compile_whole(&Shape::json(Thinking::Off, function.parameters.clone())).is_err()
        };
        self.compile_whole(shape)
            .or_else(|error| self.compile_whole(&loosened(shape, cannot_be_enforced).ok_or(error)?))
            // Together, the schemas may still be past a limit.
            .or_else(|error| self.compile_whole(&loosened(shape, |_| true).ok_or(error)?))
    }

    fn compile_whole(&self, shape: &Shape) -> Result<Grammar> {
        let mut distinct = Distinct::default();
        let source = shape.to_lark(&mut distinct)?;
        let grammar = TopLevelGrammar::from_lark(source.clone());
        let parser = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(COMPILER_STACK);
            let compiling = thread.spawn_scoped(scope, || self.0.create_parser(grammar))?;
            compiling.join().map_err(|_| std::io::Error::other("its compiler failed"))?
        });
        let mut matcher = Matcher::new(parser);
        matcher.compute_mask_or_eos().map_err(unsupported)?;
        let (tokens, thinking) = (Arc::clone(self.0.tok_env()), shape.thinking);
        Ok(Grammar(Arc::new(Compiled {
            source,
            matcher: matcher.into(),
            tokens,
            thinking,
            call_tag: shape.calls.as_ref().map(|calls| calls.format.tag()),
            distinct,
        })))
    }
}

/// With any object for the arguments of those functions that are `picked` and not strict, if any are.
fn loosened(shape: &Shape, picked: impl Fn(&Function) -> bool) -> Option<Shape> {
    let mut shape = shape.clone();
    let functions = shape.calls.as_mut()?.functions.iter_mut();
    let loose: Vec<_> =
        functions.filter(|function| !function.is_strict && picked(function)).collect();
    if loose.is_empty() {
        return None;
    }
    for function in loose {
        function.parameters = serde_json::json!({"type": "object"});
    }
    Some(shape)
}

impl Grammar {
    pub fn start(&self) -> GrammarState {
        let matcher = self.0.matcher.lock().unwrap_or_else(PoisonError::into_inner);
        GrammarState {
            grammar: self.clone(),
            reply: matcher.deep_clone(),
            drafts: matcher.deep_clone(),
            ahead: VecDeque::new(),
            text: Vec::new(),
        }
    }

    /// A generous guess at the memory that it takes.
    pub fn bytes(&self) -> usize {
        (256 << 10) + 100 * self.0.source.len()
    }
}

impl GrammarState {
    /// Forbids every token that cannot come next.
    pub fn mask(&mut self, logits: &mut [f32]) -> Result<()> {
        let allowed = self.reply.compute_mask_or_eos().map_err(unsupported)?;
        for (token, logit) in (0..).zip(logits) {
            if !allowed.is_allowed(token) {
                *logit = f32::NEG_INFINITY;
            }
        }
        Ok(())
    }

    /// Whether a token that the mask allows would repeat an item of a set, or a counted key.
    pub fn would_repeat(&self, token: u32) -> bool {
        let Compiled { tokens, thinking, call_tag, distinct, .. } = &*self.grammar.0;
        if !distinct.is_needed() {
            return false;
        }
        let bytes = [&self.text, tokens.tok_trie().token(token)].concat();
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let answer_start = thinking.split_so_far(text).answer_start;
        let answer = &text[answer_start..];
        let after_tag = call_tag.and_then(|tag| Some(answer.rfind(tag)? + tag.len()));
        let starts_with_call = call_tag.is_some_and(|tag| answer.starts_with(tag));
        let json_start =
            if answer.starts_with(['{', '[']) && !starts_with_call { Some(0) } else { after_tag };
        json_start.is_some_and(|start| distinct.is_broken_by(&bytes[answer_start + start..]))
    }

    /// Takes a token that would repeat something out of the masked `logits`.
    pub fn forbid(&self, token: u32, logits: &mut [f32]) -> Result<()> {
        logits[token as usize] = f32::NEG_INFINITY;
        argmax(logits)
            .map(drop)
            .ok_or_else(|| unsupported("the reply could go on only by repeating an item"))
    }

    pub fn advance(&mut self, token: u32) -> Result<()> {
        self.text.extend(self.grammar.0.tokens.tok_trie().token(token));
        if self.ahead.pop_front_if(|draft| *draft == token).is_none() {
            self.drafts.rollback(self.ahead.drain(..).len()).ok();
            self.drafts.consume_token(token).ok();
        }
        self.reply.consume_token(token).map_err(unsupported)
    }

    pub fn forced_after(&mut self, drafts: &[u32]) -> Option<u32> {
        self.read(drafts);
        if self.drafts.is_stopped() {
            return None;
        }
        self.drafts.compute_ff_tokens().first().copied()
    }

    pub fn allows_after(&mut self, drafts: &[u32], token: u32) -> bool {
        self.read(drafts);
        self.drafts.validate_tokens(&[token]).is_ok_and(|valid| valid == 1)
    }

    /// Within a round, drafts are only ever added.
    fn read(&mut self, drafts: &[u32]) {
        for &draft in drafts.iter().skip(self.ahead.len()) {
            self.drafts.consume_token(draft).ok();
            self.ahead.push_back(draft);
        }
    }
}

impl PartialEq for Grammar {
    fn eq(&self, other: &Self) -> bool {
        self.0.source == other.0.source
    }
}

impl fmt::Debug for Grammar {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Grammar").field(&self.0.source).finish()
    }
}

fn unsupported(error: impl fmt::Display) -> Error {
    let message = error.to_string();
    let line = message.lines().next().unwrap_or_default();
    // A place in the generated grammar would mean nothing to whoever wrote the schema.
    let problem = line.strip_prefix("at ").and_then(|rest| rest.split_once(": "));
    let problem: String =
        problem.map_or(line, |(_, problem)| problem).chars().take(LONGEST_PROBLEM).collect();
    Error::Schema(format!("the schema cannot be enforced: {problem}. Simplify it."))
}
