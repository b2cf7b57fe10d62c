//! The speedup that a machine's costs of rows allow, for drafts of a usual quality.

use serde::Serialize;

/// How well some kind of text can be drafted.
struct Text {
    name: &'static str,
    /// That a draft is right, if those before it were.
    chance: f64,
    /// Of making one draft, in plain steps.
    draft_cost: f64,
}

/// The first two are drafted by a model a twentieth of the size, and the last by lookup.
const TEXTS: [Text; 3] = [
    Text { name: "hard text", chance: 0.45, draft_cost: 0.07 },
    Text { name: "usual text", chance: 0.62, draft_cost: 0.07 },
    Text { name: "copied text", chance: 0.9, draft_cost: 0.0 },
];

#[derive(Serialize)]
pub struct Expectation {
    pub text: &'static str,
    pub chance: f64,
    /// How many drafts a round pay best.
    pub drafts: usize,
    /// Of decoding.
    pub speedup: f64,
}

/// `row_costs` are the times of steps of one row, two rows and so on, in plain steps.
pub fn expectations(row_costs: &[f64]) -> Vec<Expectation> {
    TEXTS.iter().map(|text| best_round(text, row_costs)).collect()
}

fn best_round(text: &Text, row_costs: &[f64]) -> Expectation {
    let mut best = Expectation { text: text.name, chance: text.chance, drafts: 0, speedup: 1.0 };
    let (mut tokens, mut chain) = (1.0, 1.0);
    for (drafts, step) in row_costs.iter().enumerate().skip(1) {
        chain *= text.chance;
        tokens += chain;
        let speedup = tokens / (step + drafts as f64 * text.draft_cost);
        if speedup > best.speedup {
            best = Expectation { drafts, speedup, ..best };
        }
    }
    best
}

#[test]
fn the_best_round_is_found_and_dear_rows_give_no_gain() {
    let text = Text { name: "", chance: 0.5, draft_cost: 0.1 };
    let best = best_round(&text, &[1.0, 1.0, 1.05, 2.0]);
    assert!(best.drafts == 2 && (best.speedup - 1.75 / 1.25).abs() < 1e-9);
    assert!(expectations(&[1.0, 2.0, 3.0]).iter().all(|own| (own.drafts, own.speedup) == (0, 1.0)));
}
