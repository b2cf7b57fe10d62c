mod batch;
mod formats;
mod loading;
mod rules;
mod schemas;

use std::ops::Range;

use serde_json::json;

use super::costs::SharedStep;
use super::encoder::Framing;
use super::reply::Event;
use super::request::{Accuracy, Drafting, Request};
use super::session::{Runner, Session};
use super::{Engine, LoadOptions, Parts, Precision};
use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::bench::compare::is_identical;
use crate::bench::stock::Stock;
use crate::device::DeviceChoice;

use crate::decode::{Costs, Probe, Source, Step, StopReason, Target};
use crate::draft::{Drafter, Seen};
use crate::hub::Hub;
use crate::sample::Sampler;
use crate::testing::*;
use crate::text::prompts::Prompt;
use crate::text::prompts::{Message, Role};

#[test]
fn prompts_replies_logits_and_head_entropies_follow_transformers() {
    for name in ALL_MODELS {
        let mut engine = engine(name);
        for case in cases(name) {
            assert_follows_transformers(&mut engine, &case, None);
            assert_close(
                &first_logits(&mut engine, &case.prompt_ids),
                &case.first_logits,
                LOGIT_TOLERANCE,
            );

            let (Parts { model, heads, .. }, (&last, rest)) =
                (engine.parts(), case.prompt_ids.split_last().unwrap());
            model.set_length(0, rest.len());
            model
                .start_row(0, last, crate::device::Place { sequence: 0, position: rest.len() })
                .unwrap();
            assert_eq!(heads.depths(), [2, 4, 5]);
            for (head, layers) in [0..2, 2..4, 4..5].into_iter().enumerate() {
                model.forward(layers, 0..1, &[]).unwrap();
                let seen = Seen {
                    model,
                    sequence: 0,
                    drafts: 0,
                    context: &case.prompt_ids,
                    state: &model.state(0).unwrap(),
                    may_shortlist: false,
                    sampler: &Sampler::GREEDY,
                };
                let guess = heads.probe(Source::Head(head), &seen).unwrap().unwrap();
                assert_eq!(guess.best.token, case.first_heads[head].id);
                assert_close(
                    &[guess.uncertainty.unwrap()],
                    &[case.first_heads[head].entropy],
                    0.01,
                );
            }
        }
    }
}

#[test]
fn logits_agree_with_candle_transformers() {
    for name in MODELS {
        let (mut engine, case) = (engine(name), &cases(name)[0]);
        let mut stock = Stock::load(&engine).unwrap();
        let mut tokens = case.prompt_ids.clone();
        assert_close(
            &first_logits(&mut engine, &tokens),
            &stock.logits(&tokens, 0).unwrap(),
            LOGIT_TOLERANCE,
        );
        for &token in &case.ids[..6] {
            let theirs = stock.logits(&[token], tokens.len()).unwrap();
            tokens.push(token);
            assert_close(&first_logits(&mut engine, &tokens), &theirs, LOGIT_TOLERANCE);
        }
    }
}

#[test]
#[ignore = "downloads SmolLM2-135M-Instruct"]
fn smollm2_follows_transformers_and_its_bundled_heads_draft() {
    let options = LoadOptions { model: "SmolLM2-135M-Instruct".into(), ..LoadOptions::default() };
    let mut engine = Engine::load(&options, &Hub::from_env(), &Watch::default()).unwrap();
    assert_eq!(engine.heads().depths(), [0, 15, 22]);
    let mut accepted = [0; 3];
    let cases = expected("smollm2-135m-instruct.expected.json");
    for case in &cases {
        let full = assert_follows_transformers(&mut engine, case, None);
        let early = assert_follows_transformers(&mut engine, case, Some(EAGER));
        assert!(is_identical(&full, &early));
        accepted.iter_mut().zip(early.heads).for_each(|(total, head)| *total += head.accepted);
    }
    assert!(accepted.iter().all(|&count| count > 0), "{accepted:?}");
    let prompt = &cases[0].prompt_ids;
    let theirs = Stock::load(&engine).unwrap().logits(prompt, 0).unwrap();
    assert_close(&first_logits(&mut engine, prompt), &theirs, LOGIT_TOLERANCE);
}

#[test]
#[ignore = "downloads SmolLM3-3B, which is 6 GB"]
fn smollm3_follows_transformers() {
    let options = LoadOptions { model: "SmolLM3-3B".into(), ..LoadOptions::default() };
    let mut engine = Engine::load(&options, &Hub::from_env(), &Watch::default()).unwrap();
    for case in expected("smollm3-3b.raw.expected.json") {
        assert_eq!(engine.tokenizer.encode_raw(&case.prompt).unwrap(), case.prompt_ids);
        let [full, early] =
            [None, Some(AUTO)].map(|drafting| assert_reply_follows(&mut engine, &case, drafting));
        assert!(is_identical(&full, &early));
    }
}

/// Keeps the logits of each row that the decoder goes on from.
struct Recorder<'a, 'b> {
    session: Session<'a, 'b>,
    latest: Vec<Vec<u32>>,
    first_row: usize,
    kept: Vec<Vec<u32>>,
}

impl Target for Recorder<'_, '_> {
    fn layers(&self) -> usize {
        self.session.layers()
    }

    fn start_row(&mut self, row: usize, token: u32, position: usize) -> Result<()> {
        self.session.start_row(row, token, position)
    }

    fn run_layer(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        self.session.run_layer(layer, rows)
    }

    fn probe(&mut self, source: Source, row: usize, context: &[u32]) -> Result<Probe> {
        self.session.probe(source, row, context)
    }

    fn draw(&mut self, rows: Range<usize>, position: usize) -> Result<Vec<Option<u32>>> {
        self.first_row = rows.start;
        let logits = self.session.runner.model.logits(&rows.clone().collect::<Vec<_>>())?;
        self.latest =
            logits.chunks(logits.len() / rows.len()).map(bytemuck::pod_collect_to_vec).collect();
        self.session.draw(rows, position)
    }
    fn keep(&mut self, row: usize, length: usize) -> Result<()> {
        self.kept.extend(self.latest.drain(..=row - self.first_row));
        self.session.keep(row, length)
    }
    fn costs(&mut self, position: usize) -> Costs {
        self.session.costs(position)
    }
}

/// The bits of the logits behind each token, and how many drafts were kept and rejected.
fn logits_behind_reply(
    engine: &mut Engine,
    prompt: &[u32],
    sampler: Sampler,
    drafting: Option<Drafting>,
) -> (Vec<Vec<u32>>, [usize; 2]) {
    let (Engine { model, drafters, draft_model, costs, plan, tokenizer, .. }, watch) =
        (engine, &Watch::default());
    let mut runner = Runner {
        model: model.borrow_cache(1, 512).unwrap(),
        drafters,
        draft_model,
        costs,
        plan,
        fallback: &mut None,
        watch,
    };
    let request = Request { sampler, ..request(200, drafting) };
    let (mut slot, mut decoder) = runner.begin(0, prompt.into(), &request, tokenizer, 512);
    decoder.end_tokens.clear();
    let mut session = runner.session(&mut slot, 0, SharedStep::ALONE);
    session.runner.model.prefill(0, &prompt[..prompt.len() - 1], 0, watch).unwrap();
    let row = 0;
    session.start_row(row, prompt[prompt.len() - 1], prompt.len() - 1).unwrap();
    (0..6).for_each(|layer| session.run_layer(layer, 0..1).unwrap());
    let mut target = Recorder { session, latest: Vec::new(), first_row: 0, kept: Vec::new() };

    let mut counts = [0, 0];
    let mut listener = |step| {
        if let Step::Committed { exit, rejected } = step {
            counts[0] += usize::from(exit.source != Source::Full);
            counts[1] += usize::from(rejected.is_some());
        }
        Ok(None)
    };
    let drawn = target.draw(0..1, prompt.len()).unwrap();
    decoder.commit(&mut target, row, &[], &drawn, &mut listener).unwrap();
    while target.kept.len() < 70 {
        decoder.round(&mut target, &mut listener).unwrap();
    }
    (target.kept[..70].to_vec(), counts)
}

#[test]
fn early_exit_has_the_full_models_logits_to_the_bit() {
    let sets = [
        ("tiny-llama3", "tiny-llama3/heads"),
        ("tiny-qwen3", "tiny-qwen3/heads"),
        ("tiny-qwen3", "heads-v1"),
        ("tiny-qwen3", "heads-v2"),
        ("tiny-qwen3", "heads-v3"),
    ];
    for (name, heads) in sets {
        // With its reply, this prompt crosses from one segment of the cache into the next.
        let prompt = cases(name)[2].prompt_ids.repeat(2)[..225].to_vec();
        let mut totals = [0, 0];
        for (temperature, seed, threads) in [(0.0, 0, 2), (0.7, 1, 1), (1.2, 2, 3)] {
            let sampler = Sampler { temperature, seed, ..Sampler::GREEDY };
            let (wanted, _) = logits_behind_reply(&mut engine(name), &prompt, sampler, None);
            let options = LoadOptions {
                threads: Some(threads),
                context: None,
                ..options(&fixture(name), Some(&fixture(heads)))
            };
            let mut engine = load(&options).unwrap();
            for drafting in [
                EAGER,
                Drafting { accuracy: Accuracy::Level(0.9), ..EAGER },
                Drafting { ungated: false, ..EAGER },
                AUTO,
            ] {
                let (logits, counts) =
                    logits_behind_reply(&mut engine, &prompt, sampler, Some(drafting));
                assert!(logits == wanted, "{heads}, {drafting:?}, seed {seed}");
                totals = [totals[0] + counts[0], totals[1] + counts[1]];
            }
        }
        assert!(totals[0] > 20 && totals[1] > 20, "{heads}: {totals:?} kept and rejected");
    }
}

#[test]
fn every_stopping_point_is_the_full_models() {
    let (mut engine, prompt) = (engine("tiny-llama3"), cases("tiny-llama3").remove(1).prompt_ids);
    let whole = generate(&mut engine, &prompt, &request(32, None));
    let stop_texts = whole
        .tokens
        .iter()
        .filter(|token| !token.text.is_empty())
        .map(|token| vec![token.text.clone()]);
    let requests = (1..32)
        .map(|limit| request(limit, None))
        .chain(stop_texts.map(|stop_texts| Request { stop_texts, ..request(32, None) }));
    for full in requests {
        let early =
            generate(&mut engine, &prompt, &Request { drafting: Some(EAGER), ..full.clone() });
        assert!(is_identical(&generate(&mut engine, &prompt, &full), &early), "{full:?}");
        if let [stop] = &full.stop_texts[..] {
            assert_eq!(Some(early.text.as_str()), whole.text.split(stop).next());
        }
    }
    engine.plan.context = prompt.len() + 7;
    let cut = generate(&mut engine, &prompt, &request(32, Some(EAGER)));
    assert_eq!((&ids(&cut)[..], cut.stop_reason), (&ids(&whole)[..7], StopReason::Context));
}

#[test]
fn a_6000_token_prompt_gives_the_same_reply() {
    let folder = copy_of("tiny-qwen3");
    edit_json(
        folder.path(),
        "config.json",
        json!({"max_position_embeddings": 131_072, "num_hidden_layers": 1}),
    );
    let mut engine = load(&options(folder.path(), None)).unwrap();
    assert_eq!(engine.context(), 8192);
    let prompt: Vec<u32> =
        cases("tiny-qwen3")[2].prompt_ids.iter().copied().cycle().take(6000).collect();
    let [full, early] =
        [None, Some(EAGER)].map(|drafting| generate(&mut engine, &prompt, &request(60, drafting)));
    assert!(is_identical(&full, &early) && early.stats.drafted > 0);
}

#[test]
fn events_counters_and_json_agree_on_a_repeated_paragraph() {
    let (mut engine, prompt) =
        (engine("tiny-llama3"), cases("tiny-llama3")[2].prompt_ids.repeat(2));
    let mut events = Vec::new();
    let reply = engine
        .generate(&prompt[..].into(), &request(200, Some(EAGER)), &Watch::default(), &mut |event| {
            events.push(event)
        })
        .unwrap();
    let committed = events
        .iter()
        .filter_map(|event| if let Event::Committed(token) = event { Some(token) } else { None });
    assert!(committed.eq(&reply.tokens));
    let count = |wanted: fn(&Event) -> bool| events.iter().filter(|event| wanted(event)).count();
    assert_eq!(count(|event| matches!(event, Event::Drafted(_))), reply.stats.drafted);
    assert_eq!(count(|event| *event == Event::Accepted), reply.stats.accepted);

    let json = json!(reply);
    let tokens = json["tokens"].as_array().unwrap();
    let from = |source: &str| tokens.iter().filter(|token| token["source"] == source).count();
    assert!(from("head") > 0 && from("lookup") > 0);
    assert_eq!(from("head") + from("lookup"), reply.stats.accepted);
    assert_eq!(from("head"), reply.heads.iter().map(|head| head.accepted).sum::<usize>());
    assert_eq!(
        tokens.iter().filter(|token| !token["rejected"].is_null()).count(),
        count(|event| *event == Event::Rejected)
    );
    assert_eq!(
        tokens.iter().map(|token| token["text"].as_str().unwrap()).collect::<String>(),
        reply.text
    );
}

#[test]
fn a_reply_without_drafts_says_why_and_is_never_estimated_to_gain() {
    let mut engine = load(&options(&fixture("tiny-llama3"), None)).unwrap();
    let heads_alone = Some(Drafting { lookup: false, ..AUTO });
    let reply = generate(&mut engine, &[5, 6, 7], &request(20, heads_alone));
    assert!(
        reply.stats.drafted == 0 && reply.pauses[0].starts_with("Nothing was drafted, because")
    );
    assert_close(&[reply.stats.estimated_speedup.unwrap() as f32], &[1.0], 1e-3);
    assert!(generate(&mut engine, &[5, 6, 7], &request(20, None)).pauses.is_empty());
}

#[test]
fn cancelling_keeps_the_reply_so_far_and_the_engine_usable() {
    let (mut engine, case, watch) =
        (engine("tiny-llama3"), &cases("tiny-llama3")[1], Watch::default());
    let cancel_at_a_draft = &mut |event| {
        if matches!(event, Event::Drafted(_)) {
            watch.cancel();
        }
    };
    let reply = engine
        .generate(&case.prompt_ids[..].into(), &request(32, Some(EAGER)), &watch, cancel_at_a_draft)
        .unwrap();
    assert_eq!(reply.stop_reason, StopReason::Cancelled);
    assert!(!reply.tokens.is_empty() && case.ids.starts_with(&ids(&reply)));
    assert_follows_transformers(&mut engine, case, Some(EAGER));
}

#[test]
fn nearest_level_is_used_and_no_calibration_means_auto() {
    let prompt = cases("tiny-qwen3").remove(0).prompt_ids;
    let asked = request(12, Some(Drafting { accuracy: Accuracy::Level(0.78), ..EAGER }));
    let calibrated = generate(&mut engine("tiny-qwen3"), &prompt, &asked);
    assert_eq!(calibrated.accuracy, Some(0.8));

    let heads = copy_of("tiny-qwen3/heads");
    std::fs::remove_file(heads.path().join("calibration.json")).unwrap();
    let mut engine = load(&options(&fixture("tiny-qwen3"), Some(heads.path()))).unwrap();
    assert!(engine.notes()[0].contains("no calibration"));
    let reply = generate(&mut engine, &prompt, &asked);
    assert!(reply.accuracy.is_none() && is_identical(&reply, &calibrated));
}

#[test]
fn empty_and_overlong_prompts_are_refused_with_their_sizes() {
    let engine = engine("tiny-llama3");
    let encode = |text: &str| {
        engine.encode(&Prompt::from_text(text).messages, Framing::Chat { thinking: false })
    };
    assert_refused(encode(" \n"), &["empty", "512"]);
    assert_refused(encode(&"~".repeat(600)), &["the prompt has 61", "context of 512"]);
    assert_refused(encode(&"~".repeat(1 << 20)), &["at least", "context of 512"]);
    assert_refused(encode(&"~".repeat(5 << 20)), &["4 MiB"]);
    assert_refused(
        Request { stop_texts: vec!["a".into(); 65], ..request(1, None) }.check(),
        &["64"],
    );
    assert_refused(
        Request { stop_texts: vec!["a".repeat(1025)], ..request(1, None) }.check(),
        &["1 KiB"],
    );
}
