//! What a kept draft saves, in plain steps.
//!
//! It is less than one, because the round that a kept draft spares would have yielded more than one
//! token. The better a reply's drafts do, the less time each token takes, and so the less one more saves.

/// Before anything is known of the reply.
pub const USUAL_WORTH: f32 = 0.8;
/// That first estimate counts for as much as this many tokens.
const PRIOR_TOKENS: f32 = 6.0;
/// A passage that is copied says little about the text after it.
const LEAST_WORTH: f32 = 0.5;

/// What a reply has cost so far, by the gate's own prices.
#[derive(Default)]
pub struct ReplyCost {
    pub steps: f32,
    pub tokens: usize,
}

impl ReplyCost {
    pub fn token_worth(&self) -> f32 {
        let steps = self.steps + PRIOR_TOKENS * USUAL_WORTH;
        (steps / (self.tokens as f32 + PRIOR_TOKENS)).clamp(LEAST_WORTH, USUAL_WORTH)
    }
}

#[test]
fn a_token_is_worth_what_the_replys_tokens_have_cost() {
    let worth = |(steps, tokens)| ReplyCost { steps, tokens }.token_worth();
    let worths = [(0.0, 0), (55.2, 94), (100.0, 100), (10.0, 100)].map(worth);
    crate::testing::assert_close(&worths, &[0.8, 0.6, 0.8, 0.5], 1e-6);
}
