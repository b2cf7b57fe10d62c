//! Makers' heads among other replies, and under a request's rules.

use serde_json::json;

use super::batch::batch_of;
use super::*;
use crate::draft::makers::tests::VARIANTS;
use crate::draft::store::HeadsSet;
use crate::engine::reply::Reply;
use crate::inspect::preview::Preview;
use crate::logits::LogitRules;
use crate::logits::shape::Shape;
use crate::sample::Sampler;
use crate::text::thinking::Thinking;

fn guesses(reply: &Reply) -> Vec<Option<u32>> {
    reply.tokens.iter().map(|token| token.looks.first().and_then(|look| look.guess)).collect()
}

#[test]
fn in_a_batch_with_sampling_and_schemas_they_guess_as_they_do_alone() {
    let mut random = fastrand::Rng::with_seed(0);
    for (name, model) in VARIANTS {
        let heads = fixture(&format!("makers/{name}"));
        let mut engine = load(&options(&fixture(model), Some(&heads))).unwrap();
        let shape = Shape::json(
            Thinking::Off,
            json!({"type": "array", "minItems": 30, "items": {"type": "integer"}}),
        );
        let grammar = engine.encoder().grammar(&shape).unwrap();
        let order = |number: usize| {
            let sampler = Sampler {
                temperature: (number % 2) as f32,
                seed: number as u64,
                ..Sampler::GREEDY
            };
            let rules = LogitRules {
                grammar: (number == 3).then(|| grammar.clone()),
                ..LogitRules::default()
            };
            let prompt = (0..random.usize(1..200)).map(|_| random.u32(3..384)).collect::<Vec<_>>();
            (prompt, Request { sampler, rules, ..request(14, Some(EAGER)) }, Watch::default())
        };
        let orders: Vec<_> = (0..5).map(order).collect();
        for (number, reply) in batch_of(&mut engine, 3, orders.clone()) {
            let ((prompt, request, _), reply) = (&orders[number], reply.unwrap());
            let full =
                generate(&mut engine, prompt, &Request { drafting: None, ..request.clone() });
            assert_eq!(ids(&reply), ids(&full), "{name}, request {number}");
            assert_eq!(guesses(&reply), guesses(&generate(&mut engine, prompt, request)), "{name}");
            // A schema may forbid every guess of random heads.
            assert!(
                number == 3
                    || reply.tokens.len() < 3
                    || guesses(&reply).iter().any(Option::is_some),
                "{name}"
            );
        }
    }
}

#[test]
fn the_sliders_preview_has_a_guess_of_theirs_for_every_token() {
    for (name, model) in VARIANTS {
        let heads = fixture(&format!("makers/{name}"));
        let mut engine = load(&options(&fixture(model), Some(&heads))).unwrap();
        let text: Vec<u32> = (3..200).collect();
        let preview = Preview::read(
            &mut engine,
            &text[..50],
            &text[50..],
            Sampler::GREEDY,
            &Watch::default(),
        );
        let exits = preview.unwrap().at(&[Some(2.0)]);
        assert_eq!(exits.kept + exits.rejected, text.len() - 51, "{name}");
    }
}

#[test]
fn damaged_files_of_theirs_run_or_are_refused_without_a_panic() {
    let (mut random, folder) = (fastrand::Rng::with_seed(0), tempfile::tempdir().unwrap());
    let (mut ran, mut refused) = (0, 0);
    for (name, model) in VARIANTS {
        let (mut engine, heads) = (engine(model), copy_of(&format!("makers/{name}")));
        let gguf = std::fs::read(fixture(&format!("makers/{name}.gguf"))).ok();
        let config = std::fs::read(heads.path().join("config.json")).unwrap();
        for turn in 0..80 {
            let (path, file, bytes) = match gguf.clone().filter(|_| turn % 2 == 0) {
                Some(mut bytes) => {
                    bytes[random.usize(..1500)] = random.u8(..40);
                    (folder.path().join("heads.gguf"), folder.path().join("heads.gguf"), bytes)
                }
                None => {
                    let mut bytes = config.clone();
                    let digits = bytes.iter_mut().filter(|byte| byte.is_ascii_digit());
                    random
                        .choice(Vec::from_iter(digits))
                        .into_iter()
                        .for_each(|digit| *digit = random.u8(b'0'..=b'9'));
                    (heads.path().to_owned(), heads.path().join("config.json"), bytes)
                }
            };
            std::fs::write(file, bytes).unwrap();
            match HeadsSet::in_folder(path).and_then(|set| engine.use_heads(&set)) {
                Ok(()) => {
                    ran += generate(&mut engine, &[5, 6, 7], &request(4, Some(EAGER)))
                        .tokens
                        .len()
                        .min(1)
                }
                Err(_) => refused += 1,
            }
        }
    }
    assert!(ran > 100 && refused > 100, "{ran} ran and {refused} were refused");
}
