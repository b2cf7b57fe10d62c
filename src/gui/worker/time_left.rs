//! How long the stage that a job is in will still take, from its pace so far.

use std::time::{Duration, Instant};

use crate::base::watch::Progress;

/// Before this, the pace says too little.
const SHORTEST_SAMPLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct TimeLeft {
    /// The stage's first report.
    start: Option<(Instant, Progress)>,
}

impl TimeLeft {
    pub fn add_to(&mut self, progress: Progress, now: Instant) -> Progress {
        self.start
            .take_if(|(_, first)| (&first.label, first.total) != (&progress.label, progress.total));
        let (start, first) = self.start.get_or_insert_with(|| (now, progress.clone()));
        let (elapsed, gained) = (now - *start, progress.done.saturating_sub(first.done));
        let left = progress.total.saturating_sub(progress.done) as f64;
        let seconds_left = (gained > 0 && elapsed >= SHORTEST_SAMPLE)
            .then(|| (elapsed.as_secs_f64() * left / gained as f64).ceil() as u64);
        Progress { seconds_left, ..progress }
    }
}

#[test]
fn each_stage_goes_by_its_own_pace() {
    let (mut time_left, start) = (TimeLeft::default(), Instant::now());
    let mut at = |seconds, label: &str, done| {
        let unit = crate::base::watch::Unit::Steps;
        let progress = Progress {
            label: label.into(),
            done,
            total: 100,
            unit,
            seconds_left: None,
            agreement: None,
        };
        time_left.add_to(progress, start + Duration::from_secs(seconds)).seconds_left
    };
    assert_eq!(
        [at(0, "a", 20), at(5, "a", 30), at(6, "b", 0), at(8, "b", 50)],
        [None, Some(35), None, Some(2)]
    );
}
