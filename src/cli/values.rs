//! Parsers for flags' values. Each error says what would do.

use std::time::Duration;

use clap::builder::RangedU64ValueParser;

use crate::engine::request::Accuracy;

pub fn count(most: usize) -> RangedU64ValueParser<usize> {
    match most {
        usize::MAX => RangedU64ValueParser::new().range(1..),
        _ => RangedU64ValueParser::new().range(1..=most as u64),
    }
}

pub fn number(least: f32, most: f32) -> impl Fn(&str) -> Result<f32, String> + Clone {
    move |text| {
        let in_range = text.parse().ok().filter(|value| (least..=most).contains(value));
        in_range.ok_or_else(|| format!("use a number from {least} to {most}"))
    }
}

pub fn accuracy(text: &str) -> Result<Accuracy, String> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(Accuracy::Auto);
    }
    number(0.0, 1.0)(text)
        .map(Accuracy::Level)
        .map_err(|remedy| format!("{remedy}, such as 0.75, or `auto`"))
}

pub fn minutes(text: &str) -> Result<Duration, String> {
    number(0.001, 1e6)(text).map(|minutes| Duration::from_secs_f32(minutes * 60.0))
}

/// A negative seed wraps around, as other programs' do.
pub fn seed(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.parse().or_else(|_| text.parse().map(i64::cast_unsigned))
}

/// Seconds. `none` is an infinite limit.
pub fn limit(text: &str) -> Result<f64, String> {
    let seconds = text.parse().ok().filter(|seconds: &f64| seconds.is_finite() && *seconds > 0.0);
    let none = text.eq_ignore_ascii_case("none").then_some(f64::INFINITY);
    seconds.or(none).ok_or_else(|| "use a number of seconds over 0, or `none`".into())
}

/// `LOW..HIGH`, or one value for both.
pub fn bounds<N>(least: N, most: N) -> impl Fn(&str) -> Result<[N; 2], String> + Clone
where
    N: std::str::FromStr + PartialOrd + Copy + std::fmt::Display,
{
    move |text| {
        let (low, high) = text.split_once("..").unwrap_or((text, text));
        match (low.trim().parse(), high.trim().parse()) {
            (Ok(low), Ok(high)) if least <= low && low <= high && high <= most => Ok([low, high]),
            _ => Err(format!("use a number from {least} to {most}, or two as LOW..HIGH")),
        }
    }
}

/// A bare number is bytes. `8G` counts in 1,024s, as GPUs are sold, and `8GB` in thousands.
pub fn size(text: &str) -> Result<u64, String> {
    let (amount, unit) =
        text.trim().split_at(text.trim().trim_end_matches(char::is_alphabetic).len());
    let unit = unit.to_ascii_uppercase();
    let scale = ["", "K", "M", "G", "T"].iter().zip(0..).find_map(|(prefix, power)| {
        match unit.strip_prefix(prefix)? {
            "" | "IB" => Some(1024f64.powi(power)),
            "B" => Some(1000f64.powi(power)),
            _ => None,
        }
    });
    let bytes = amount.trim().parse::<f64>().ok().zip(scale).map(|(amount, scale)| amount * scale);
    bytes
        .filter(|bytes| (0.0..1e18).contains(bytes))
        .map(|bytes| bytes as u64)
        .ok_or_else(|| "use a size such as 8GB or 512MiB".into())
}

#[test]
fn sizes_limits_and_bounds_are_read_or_refused() {
    assert_eq!(
        ["8GB", "8 gib", "1.5G", "0", "512mb"].map(|text| size(text).unwrap()),
        [8_000_000_000, 8 << 30, 3 << 29, 0, 512_000_000]
    );
    assert!(["", "GB", "-1G", "8XB", "NaN"].iter().all(|text| size(text).is_err()));
    assert!(["0", "-1", "NaN", "inf", ""].iter().all(|text| limit(text).is_err()));
    assert_eq!(["4", "2..16"].map(bounds(1, 64)), [Ok([4, 4]), Ok([2, 16])]);
    assert!(
        ["0", "9..2", "1..65", "NaN"]
            .into_iter()
            .map(bounds(0.5, 64.0))
            .all(|parsed| parsed.is_err())
    );
}
