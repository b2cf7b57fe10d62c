//! Logits and replies against those of other programs.

use super::*;

#[test]
fn prompts_replies_logits_and_head_entropies_follow_transformers() {
    for name in all_models() {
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
            model.catch_up(0, rest, &Watch::default()).unwrap();
            model.start_rows(0, &[last], Place { sequence: 0, position: rest.len() }).unwrap();
            assert_eq!(heads.depths(), [2, 4, 5]);
            for (head, layers) in [0..2, 2..4, 4..5].into_iter().enumerate() {
                layers.for_each(|layer| model.run_layer(layer, 0..1, Wanted::all(&[])).unwrap());
                let seen = ProbeInput {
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
    assert_raw_replies_follow("SmolLM3-3B", "smollm3-3b", DeviceChoice::Cpu);
}

#[test]
#[ignore = "downloads two Granite models, which are 8 GB"]
fn real_granites_follow_transformers() {
    for name in ["granite-3.1-1b-a400m-instruct", "granite-3.3-2b-instruct"] {
        for device in [DeviceChoice::Cpu, DeviceChoice::Candle] {
            assert_raw_replies_follow(&format!("ibm-granite/{name}"), name, device);
        }
    }
}

fn assert_raw_replies_follow(model: &str, answers: &str, device: DeviceChoice) {
    let options = LoadOptions { model: model.into(), device, ..LoadOptions::default() };
    let mut engine = Engine::load(&options, &Hub::from_env(), &Watch::default()).unwrap();
    for case in expected(&format!("{answers}.raw.expected.json")) {
        assert_eq!(engine.loaded.tokenizer.encode_raw(&case.prompt).unwrap(), case.prompt_ids);
        let [full, early] =
            [None, Some(AUTO)].map(|drafting| assert_reply_follows(&mut engine, &case, drafting));
        assert!(is_identical(&full, &early));
    }
}
