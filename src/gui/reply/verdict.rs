//! What a reply's speedup may be called. Every view takes its words from here, so none contradicts
//! another.

use super::saved::Answer;

/// No single reply is timed more closely than this.
const LEAST_NOISE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    NoDrafts,
    WithinNoise,
    Faster(f64),
    /// The timing claims more than the tokens a round, which is all that drafts can give.
    AtMost(f64),
    Slower(f64),
}

impl Verdict {
    /// Absent if the reply was not meant to draft, or was not timed.
    pub fn of(answer: &Answer) -> Option<Self> {
        let figures = answer.figures.as_ref().filter(|_| answer.setup.drafts)?;
        let speedup = figures.speedup().filter(|_| figures.tokens_per_second.is_some())?;
        let Some(measured) = figures.measured_speedup else {
            return Some(Self::estimated(speedup, figures.drafted));
        };
        let noise = figures.noise.unwrap_or(0.0).max(LEAST_NOISE);
        let verdict = Self::beyond(noise, measured, figures.drafted);
        let estimate = figures.estimated_speedup.map(|own| Self::estimated(own, figures.drafted));
        Some(match (verdict, estimate) {
            // Only a change in the machine's load between the two runs can turn the sign.
            (Self::Slower(_), Some(Self::Faster(_))) | (Self::Faster(_), Some(Self::Slower(_))) => {
                Self::WithinNoise
            }
            (Self::Faster(_), _) if figures.tokens_per_round <= 1.0 + noise => Self::WithinNoise,
            (Self::Faster(_), _) if measured > figures.tokens_per_round => {
                Self::AtMost(figures.tokens_per_round)
            }
            _ => verdict,
        })
    }

    pub fn estimated(speedup: f64, drafted: usize) -> Self {
        Self::beyond(LEAST_NOISE, speedup, drafted)
    }

    fn beyond(noise: f64, speedup: f64, drafted: usize) -> Self {
        match speedup {
            _ if drafted == 0 => Self::NoDrafts,
            _ if (speedup - 1.0).abs() <= noise => Self::WithinNoise,
            ..1.0 => Self::Slower(speedup),
            _ => Self::Faster(speedup),
        }
    }

    pub fn words(self, is_measured: bool) -> String {
        match (self, is_measured) {
            (Self::NoDrafts, _) => "No drafts, so no gain".into(),
            (Self::WithinNoise, true) => "The same speed, within the noise".into(),
            (Self::WithinNoise, false) => "Estimated to be as fast".into(),
            (Self::Faster(speedup), true) => format!("{speedup:.2}× faster"),
            (Self::Faster(speedup), false) => format!("Estimated {speedup:.1}× faster"),
            (Self::AtMost(most), _) => format!("At most {most:.2}× faster"),
            (Self::Slower(speedup), true) => format!("{speedup:.2}× the speed"),
            (Self::Slower(speedup), false) => format!("Estimated {speedup:.1}× the speed"),
        }
    }

    /// For a table, in which a heading says how it was found.
    pub fn figure(self, is_measured: bool) -> String {
        let digits = if is_measured { 2 } else { 1 };
        match self {
            Self::NoDrafts | Self::WithinNoise => "no gain".into(),
            Self::Faster(speedup) | Self::Slower(speedup) => format!("{speedup:.digits$}×"),
            Self::AtMost(most) => format!("at most {most:.2}×"),
        }
    }
}

/// How far the machine's speed moved during a run of the full model, whose steps are all alike: the
/// difference between the run's two halves. `seconds` has each token's time.
pub fn noise_of(seconds: &[f32]) -> Option<f64> {
    let half = seconds.len().checked_sub(1)? / 2;
    let first = f64::from(seconds[half] - seconds[0]);
    let second = f64::from(seconds[2 * half] - seconds[half]);
    (first > 0.0 && second > 0.0).then(|| (first - second).abs() / first.max(second))
}

#[test]
fn noise_is_called_noise() {
    use super::saved::{Figures, Setup};
    let verdict = |drafted, estimated, measured, noise| {
        let figures = Figures {
            tokens_per_second: Some(10.0),
            tokens_per_round: 1.76,
            drafted,
            estimated_speedup: Some(estimated),
            measured_speedup: measured,
            noise,
            ..Figures::default()
        };
        let setup = Setup { drafts: true, ..Setup::default() };
        Verdict::of(&Answer { setup, figures: Some(figures), ..Answer::default() }).unwrap()
    };
    assert_eq!(verdict(0, 1.2, None, None), Verdict::NoDrafts);
    assert_eq!(verdict(0, 1.0, Some(0.68), None), Verdict::NoDrafts);
    assert_eq!(verdict(9, 1.5, Some(2.05), None), Verdict::AtMost(1.76));
    assert_eq!(verdict(9, 1.5, Some(0.8), None), Verdict::WithinNoise);
    assert_eq!(verdict(9, 1.2, Some(1.2), Some(0.01)), Verdict::Faster(1.2));
    let unsteady = noise_of(&[0.0, 1.0, 2.0, 4.0, 6.0]);
    assert_eq!((unsteady, verdict(9, 1.2, Some(1.2), unsteady)), (Some(0.5), Verdict::WithinNoise));
    assert_eq!([noise_of(&[]), noise_of(&[0.0, 1.0])], [None; 2]);
}
