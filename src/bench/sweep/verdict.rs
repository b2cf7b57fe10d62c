//! What a sweep found, in words. The answer comes first.

use super::{Kind, Setting, Sweep, TimeShares};
use crate::bench::gain;

impl Sweep {
    /// The best setting, if it is faster than the full model by more than the noise.
    pub fn winner(&self) -> Option<&Setting> {
        let lowest = |best: &Setting| self.interval_of(best).map_or(best.speedup, |[low, _]| low);
        self.best().filter(|best| self.identical && lowest(best) > 1.0)
    }

    pub fn headline(&self) -> String {
        match self.winner() {
            Some(best) => format!("Use {}: {:.2}× faster", best.spoken(), best.speedup),
            None if self.identical => "Nothing clearly pays here".into(),
            None => "The replies differ".into(),
        }
    }

    pub fn judge(&self) -> String {
        format!("{}. {}", self.headline(), self.reasons())
    }

    pub fn reasons(&self) -> String {
        let Some(best) = self.best().filter(|_| self.identical) else {
            return "That is a bug in dssd. Please report it with this run.".into();
        };
        let mut sentences = vec![self.describe_sample(best)];
        if self.winner().is_some() {
            sentences.extend(self.describe_ties(best));
            sentences.push(gain::describe(&best.sources));
            sentences.extend(self.describe_sources_alone());
        } else {
            sentences.push(describe_loss(best));
        }
        sentences.push("Every reply was the full model's.".into());
        sentences.retain(|sentence| !sentence.is_empty());
        sentences.join(" ")
    }

    fn describe_sample(&self, best: &Setting) -> String {
        let runs = if self.runs() == 1 { "once".into() } else { format!("{} times", self.runs()) };
        let spread = match self.interval_of(best) {
            Some([low, high]) => {
                format!("and the best one's 95% interval is {low:.2} to {high:.2}")
            }
            None => "which is too few for an interval".into(),
        };
        let tokens = self.setup.max_tokens;
        format!("Each setting was timed {runs} on up to {tokens} tokens, {spread}.")
    }

    fn describe_ties(&self, best: &Setting) -> Option<String> {
        let [low, _] = self.interval_of(best)?;
        let close = self.settings.iter().filter(|own| own.name != best.name && own.speedup >= low);
        let names: Vec<&str> = close.map(|setting| setting.name.as_str()).collect();
        (!names.is_empty()).then(|| format!("These are about as fast: {}.", names.join(", ")))
    }

    fn describe_sources_alone(&self) -> Option<String> {
        let heads = self.of_kind(Kind::HeadsOnly).next()?.speedup;
        let lookup = self.of_kind(Kind::LookupOnly).next()?.speedup;
        Some(format!("Exit heads alone give {heads:.2}×, and lookup alone {lookup:.2}×."))
    }
}

fn describe_loss(best: &Setting) -> String {
    let TimeShares { steps, probes, extra_rows } = best.time;
    let [saved, making, checking] = [1.0 - steps, probes, extra_rows].map(|share| 100.0 * share);
    format!(
        "The best is {}, at {:.2}×. Drafts spare {saved:.0}% of the steps, but making them adds \
         {making:.0}% and checking them adds {checking:.0}%.",
        best.spoken(),
        best.speedup
    )
}
