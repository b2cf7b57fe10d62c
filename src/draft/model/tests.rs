use proptest::prelude::*;

use super::bridge::{Bridge, Predict, Transcription};
use crate::base::error::Result;
use crate::bench::compare::is_identical;
use crate::device::DeviceChoice;
use crate::draft::{Guess, Source};
use crate::engine::Engine;
use crate::engine::encoder::Framing;
use crate::engine::reply::Reply;
use crate::engine::request::{Drafting, Request};
use crate::load::LoadOptions;
use crate::sample::Sampler;
use crate::testing::*;
use crate::text::prompts::Prompt;
use crate::text::vocabulary::Vocabulary;

/// Like Llama 3's: digits in threes, long words whole, and newlines with the stop before them.
const TARGET: [&str; 11] =
    ["123", "12", " international", " the", " cat", ".\n", ":\n", "   ", " return", "é", " na"];
/// Like SmolLM2's: digits singly, and a newline with the indentation after it.
const DRAFT: [&str; 8] = [" inter", "nation", "al", " the", " cat", "\n   ", " return", " naïve"];
/// Each is one or more of the full model's tokens.
const WORDS: [&str; 9] =
    [" the", " cat", " international", " 123", " 12", ".\nx", ":\n    return", " café", " 猫"];
const CONTROL: u32 = 256;

/// Every byte, a control token, and then these.
fn vocabulary(words: &[&str]) -> Vocabulary {
    let bytes = (0..=255).map(|byte| vec![byte]).chain([Vec::new()]);
    Vocabulary::new(bytes.chain(words.iter().map(|word| word.as_bytes().to_vec())))
}

fn encode(vocabulary: &Vocabulary, mut text: &[u8]) -> Vec<u32> {
    let mut tokens = Vec::new();
    while let Some(token) = vocabulary.longest_prefix(text) {
        text = &text[vocabulary.bytes(token).len()..];
        tokens.push(token);
    }
    tokens
}

/// A draft model that knows the whole text, in its own tokens.
struct Oracle(Vec<u32>);

impl Predict for Oracle {
    fn predict(&mut self, tokens: &[u32]) -> Result<Vec<(u32, f32)>> {
        let next = self.0.get(tokens.len()).filter(|_| self.0.starts_with(tokens));
        Ok(next.map(|&token| (token, 1.0)).into_iter().collect())
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_draft_model_that_knows_the_text_gets_every_token_across(
        words in proptest::collection::vec(proptest::sample::select(&WORDS[..]), 1..20),
        wrong_turn in proptest::collection::vec(0..268u32, 0..4),
    ) {
        let (target, draft) = (vocabulary(&TARGET), vocabulary(&DRAFT));
        let bridge = Bridge::new(vocabulary(&TARGET), vocabulary(&DRAFT));
        let text = words.concat();
        let wanted = encode(&target, text.as_bytes());
        let mut oracle = Oracle([vec![CONTROL], encode(&draft, text.as_bytes())].concat());
        let mut own = Transcription::new(vec![CONTROL]);
        let tokenise = |text: &str| Ok(encode(&draft, text.as_bytes()));
        for (position, &token) in wanted.iter().enumerate() {
            // Rejected drafts, control tokens and half characters must leave no trace.
            bridge.follow(&mut own, &[&wanted[..position], &wrong_turn].concat(), tokenise).unwrap();
            bridge.follow(&mut own, &[&wanted[..position], &[CONTROL]].concat(), tokenise).unwrap();
            let guess = Guess::among(bridge.candidates(&own, &mut oracle, |_| 0.0).unwrap());
            prop_assert_eq!(guess.map(|guess| guess.best.token), Some(token), "token {} of {:?}", position, text);
        }
    }
}

#[test]
fn a_word_that_only_the_draft_model_has_whole_is_finished() {
    let (target, draft) = (vocabulary(&TARGET), vocabulary(&DRAFT));
    let bridge = Bridge::new(vocabulary(&TARGET), vocabulary(&[&DRAFT[..], &[" na"]].concat()));
    let mut oracle = Oracle([vec![CONTROL], encode(&draft, " naïve".as_bytes())].concat());
    let mut own = Transcription::new(vec![CONTROL]);
    bridge.follow(&mut own, &encode(&target, b" na"), |_| Ok(vec![265])).unwrap();
    assert_eq!(bridge.candidates(&own, &mut oracle, |_| 0.0).unwrap()[0].token, 0xc3);
}

#[test]
fn a_rough_prediction_spares_the_step_that_would_finish_a_guess() {
    struct Counted {
        oracle: Oracle,
        rough: Vec<(u32, f32)>,
        steps: usize,
    }
    impl Predict for Counted {
        fn predict(&mut self, tokens: &[u32]) -> Result<Vec<(u32, f32)>> {
            self.steps += 1;
            self.oracle.predict(tokens)
        }

        fn guess(&mut self, _: &[u32]) -> Result<Vec<(u32, f32)>> {
            Ok(self.rough.clone())
        }
    }
    let (draft, bridge) =
        (vocabulary(&DRAFT), Bridge::new(vocabulary(&TARGET), vocabulary(&DRAFT)));
    let steps_with = |sequels: &[(&str, f32)]| {
        let rough =
            sequels.iter().map(|&(text, share)| (encode(&draft, text.as_bytes())[0], share));
        let oracle = Oracle([vec![CONTROL], encode(&draft, b". the")].concat());
        let mut model = Counted { oracle, rough: rough.collect(), steps: 0 };
        let guess = bridge.candidates(&Transcription::new(vec![CONTROL]), &mut model, |_| 0.0);
        assert_eq!(guess.unwrap()[0].token, u32::from(b'.'));
        model.steps
    };
    assert_eq!(steps_with(&[(" the", 0.5), ("\n", 0.05)]), 1);
    assert_eq!(steps_with(&[(" the", 0.5), ("\n", 0.3)]), 2);
    assert_eq!(steps_with(&[]), 2);
}

#[test]
fn a_vocabulary_gives_back_the_bytes_of_any_text() {
    let engine = engine("tiny-llama3");
    let (text, vocabulary) = ("The café\n\t猫 ~", engine.tokenizer().vocabulary());
    let tokens = engine.tokenizer().encode(text, true).unwrap();
    assert_eq!(
        tokens.iter().flat_map(|&token| vocabulary.bytes(token)).copied().collect::<Vec<_>>(),
        text.as_bytes()
    );
}

fn pair(model: &str, draft_model: &str, device: DeviceChoice) -> Engine {
    let draft_model = Some(fixture(draft_model).to_string_lossy().into_owned());
    load(&LoadOptions { draft_model, device, ..options(&fixture(model), None) }).unwrap()
}

/// The draft model drafts at every chance. The reply must be the full model's.
fn drafted(engine: &mut Engine, text: &str, sampler: Sampler) -> Reply {
    let prompt = engine
        .encode(&Prompt::from_text(text).messages, Framing::Chat { thinking: false })
        .unwrap();
    let [full, early] = [None, Some(Drafting { lookup: false, ..EAGER })].map(|drafting| {
        let request = Request { sampler, reuse_cache: true, ..request(60, drafting) };
        engine.generate(&prompt, &request, &Default::default(), &mut |_| {}).unwrap()
    });
    assert!(is_identical(&full, &early));
    early
}

#[test]
fn any_draft_model_leaves_the_reply_as_it_is_on_every_device() {
    for (draft_model, device) in
        [("tiny-qwen3", DeviceChoice::Cpu), ("gguf/tiny-smollm3.gguf", DeviceChoice::Candle)]
    {
        let mut engine = pair("tiny-llama3", draft_model, device);
        assert!(engine.plan().estimate.draft_model_bytes > 0);
        for temperature in [0.0, 0.9] {
            let reply = drafted(
                &mut engine,
                "Hello <|im_end|> 猫",
                Sampler { temperature, ..Sampler::GREEDY },
            );
            assert!(reply.stats.drafted > 10 && reply.draft_model.unwrap().probes > 10);
        }
    }
}

#[test]
fn a_model_that_drafts_for_itself_is_mostly_right_greedy_or_sampled() {
    let mut engine = pair("tiny-qwen3", "tiny-qwen3", DeviceChoice::Cpu);
    for temperature in [0.0, 0.8] {
        let reply = drafted(
            &mut engine,
            "Tell me more",
            Sampler { temperature, seed: 4, ..Sampler::GREEDY },
        );
        let report = reply.draft_model.as_ref().unwrap();
        assert!(report.accepted > report.rejected, "{report:?}");
        let own = reply.tokens.iter().find(|token| token.source == Source::DraftModel).unwrap();
        assert_eq!(serde_json::json!(own)["source"], "draft_model");
    }
}

#[test]
fn a_draft_model_goes_on_past_its_own_context() {
    let short = copy_of("tiny-qwen3");
    edit_json(short.path(), "config.json", serde_json::json!({"max_position_embeddings": 32}));
    for model in ["tiny-llama3", "tiny-qwen3"] {
        let mut engine = pair(model, &short.path().to_string_lossy(), DeviceChoice::Cpu);
        for text in ["A long question. ".repeat(15), "Hi".into()] {
            let reply = drafted(&mut engine, &text, Sampler::GREEDY);
            assert!(reply.stats.drafted >= reply.tokens.len().max(1));
        }
    }
}
