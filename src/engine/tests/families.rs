//! What a Llama can do, on the models whose layers are not a Llama's.

use super::batch::batch_of;
use super::*;
use crate::inspect::lens;

#[test]
fn each_drafts_for_itself_in_a_batch_that_reuses_prompts() {
    for name in FAMILIES {
        let model = fixture(name);
        let draft_model = Some(model.to_string_lossy().into_owned());
        let mut engine =
            load(&LoadOptions { draft_model, ..options(&model, Some(&model.join("heads"))) })
                .unwrap();
        let (mut random, text) = (fastrand::Rng::with_seed(0), cases(name)[2].prompt_ids.repeat(3));
        let order = |number: usize| {
            let request = request(random.usize(1..30), [Some(EAGER), None, Some(AUTO)][number % 3]);
            let length = random.usize(1..if number.is_multiple_of(4) { 300 } else { 60 });
            (text[..length].to_vec(), Request { reuse_cache: true, ..request }, Watch::default())
        };
        let orders: Vec<_> = (0..12).map(order).collect();
        let alone = |(prompt, own, _): &(Vec<u32>, Request, Watch)| {
            generate(&mut engine, prompt, &request(own.max_tokens, None))
        };
        let wanted: Vec<_> = orders.iter().map(alone).collect();
        for sequences in [1, 4] {
            let mut by_draft_model = 0;
            for (number, reply) in batch_of(&mut engine, sequences, orders.clone()) {
                let reply = reply.unwrap();
                assert!(is_identical(&reply, &wanted[number]), "{name}, request {number}");
                by_draft_model += reply.draft_model.map_or(0, |report| report.accepted);
            }
            assert!(by_draft_model > 0, "{name}");
        }
    }
}

#[test]
fn a_recurrent_model_reuses_a_chat_up_to_the_last_message_that_it_shares() {
    let (mut engine, mut fresh) = (engine("tiny-qwen3.5"), engine("tiny-qwen3.5"));
    let mut reused = |texts: &[&str]| {
        let roles =
            [Role::System].into_iter().chain([Role::User, Role::Assistant].into_iter().cycle());
        let messages: Vec<Message> =
            roles.zip(texts).map(|(role, text)| Message::new(role, *text)).collect();
        let prompt = engine.encode(&messages, Framing::Chat { thinking: false }).unwrap().tokens;
        let reply = generate(
            &mut engine,
            &prompt,
            &Request { reuse_cache: true, ..request(8, Some(EAGER)) },
        );
        assert!(is_identical(&reply, &generate(&mut fresh, &prompt, &request(8, None))));
        // How many messages the reused part has.
        prompt[..reply.stats.cached_tokens].iter().filter(|&&token| token == 0).count()
    };
    assert_eq!(reused(&["Be brief.", "One"]), 0);
    assert_eq!(reused(&["Be brief.", "One"]), 2, "asked again");
    assert_eq!(reused(&["Be brief.", "One", "Yes", "Two"]), 2, "the next turn");
    assert_eq!(reused(&["Be brief.", "One", "Yes", "Three"]), 3, "the last message edited");
    assert_eq!(reused(&["Be brief.", "Four"]), 1, "a new chat");
}

#[test]
fn the_lens_ends_at_the_replys_tokens_and_names_their_experts() {
    for name in FAMILIES {
        let (mut engine, prompt) = (engine(name), cases(name).remove(2).prompt_ids);
        let reply = generate(&mut engine, &prompt, &request(9, Some(EAGER))).tokens;
        let used = engine.model().config().layers[0].experts().map(|experts| experts.used);
        for lens in
            lens::read(&mut engine, &prompt, &reply, 2..reply.len(), &Watch::default()).unwrap()
        {
            assert_eq!(lens.layers[5].rank, Some(1), "{name}");
            assert_eq!(
                lens.experts.iter().map(Vec::len).collect::<Vec<_>>(),
                used.map_or(vec![], |used| vec![used; 6])
            );
        }
    }
}

#[test]
fn a_quantised_copy_of_stacked_experts_gives_the_same_logits_as_none() {
    for name in ["tiny-granite-moe", "tiny-qwen3.5-moe", "tiny-gemma4"] {
        let (home, case) = (tempfile::tempdir().unwrap(), &cases(name)[0]);
        let options = LoadOptions { precision: Precision::Q4, ..options(&fixture(name), None) };
        let [without, with] = [None, Some(home.path().to_owned())].map(|cache_home| {
            let mut hub = offline_hub();
            hub.cache_home = cache_home;
            first_logits(
                &mut Engine::load(&options, &hub, &Watch::default()).unwrap(),
                &case.prompt_ids,
            )
        });
        assert!(without == with && home.path().join("quantised").is_dir());
    }
}
