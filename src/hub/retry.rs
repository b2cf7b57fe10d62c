//! When a failed request is tried again, and after how long.

use std::time::{Duration, Instant};

use crate::base::error::{Error, Result};
use crate::base::watch::{Unit, Watch};

/// Each pause is twice the last, up to this many times the first.
const LONGEST_PAUSE: u32 = 32;
/// A server that asks for a longer wait than this ends the download.
const LONGEST_WAIT_ASKED: Duration = Duration::from_secs(5 * 60);

pub enum Failure {
    /// Another try may work. `wait` is what the server asked for.
    Temporary {
        problem: String,
        wait: Option<Duration>,
    },
    Permanent(Error),
}

impl Failure {
    pub fn temporary(problem: impl Into<String>) -> Self {
        Self::Temporary { problem: problem.into(), wait: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

/// How much has worked so far, which decides how many failures in a row are waited out.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Contact {
    /// Somebody who has no network should hear so at once.
    None,
    Answered,
    /// Bytes of a large file have come, so the user may have walked away.
    Transferring,
}

impl Contact {
    /// With the usual first pause, these take 0.25 seconds, 24 seconds and 2 minutes.
    fn most_retries(self) -> u32 {
        match self {
            Self::None => 1,
            Self::Answered => 7,
            Self::Transferring => 19,
        }
    }
}

pub struct Backoff<'a> {
    watch: &'a Watch,
    first_pause: Duration,
    failures: u32,
}

impl<'a> Backoff<'a> {
    pub fn new(watch: &'a Watch, first_pause: Duration) -> Self {
        Self { watch, first_pause, failures: 0 }
    }

    /// A try that got further than any before it starts the count afresh.
    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Waits until the next try is due, or fails if there should be none.
    pub fn wait(&mut self, name: &str, failure: Failure, contact: Contact) -> Result<()> {
        let (problem, asked) = match failure {
            Failure::Temporary { problem, wait } => (problem, wait.unwrap_or_default()),
            Failure::Permanent(error) => return Err(error),
        };
        if asked > LONGEST_WAIT_ASKED {
            let minutes = asked.as_secs().div_ceil(60);
            return Err(Error::Download(format!(
                "{problem} It asks for a wait of {minutes} minutes."
            )));
        }
        if self.failures >= contact.most_retries() {
            return Err(Error::Download(problem));
        }
        let pause = asked.max(self.first_pause * LONGEST_PAUSE.min(1 << self.failures));
        self.failures += 1;
        let (label, start) = (format!("Waiting to ask for {name} again"), Instant::now());
        while let Some(left) = pause.checked_sub(start.elapsed()) {
            self.watch.report(&label, start.elapsed().as_secs(), pause.as_secs(), Unit::Seconds)?;
            std::thread::sleep(left.min(Duration::from_millis(100)));
        }
        Ok(())
    }
}

/// Reads a `Retry-After` header, which holds either seconds or a date.
pub fn parse_retry_after(value: &str) -> Option<Duration> {
    if let Ok(seconds) = value.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = chrono::DateTime::parse_from_rfc2822(value.trim()).ok()?;
    (date.to_utc() - chrono::Utc::now()).to_std().ok()
}

/// Reads a `RateLimit` header such as `"resolvers";r=0;t=55`. Where no request remains, `t` is the
/// seconds until more may come.
pub fn parse_rate_limit(value: &str) -> Option<Duration> {
    let wait = |policy: &str| {
        let number = |key: &str| {
            let mut parameters = policy.split(';').filter_map(|own| own.split_once('='));
            parameters.find(|(name, _)| name.trim() == key)?.1.trim().parse::<u64>().ok()
        };
        number("t").filter(|_| number("r") == Some(0))
    };
    value.split(',').filter_map(wait).max().map(Duration::from_secs)
}
