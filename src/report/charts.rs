//! A sweep's plots as plain data, which the window and the SVG export both draw.

use crate::bench::sweep::{Kind, Setting, Sweep, timed};
use crate::decode::Source;
use crate::engine::reply::describe_depth;
use crate::report::palette::{self, GREY, Rgb, STEEL, STONE};

/// A share of fewer drafts than this is luck, and is not plotted.
const FEWEST_DRAFTS: usize = 10;
/// Of the distance between two names.
const BARS_WIDTH: f64 = 0.8;

#[derive(Clone, Debug, PartialEq)]
pub struct Chart {
    pub title: &'static str,
    /// Which settings were measured for it.
    pub setting: String,
    pub x_label: &'static str,
    pub y_label: &'static str,
    /// Its y axis then ends at 1 or before.
    pub is_share: bool,
    /// Name `i` stands at `x = i`. With none, x is a number.
    pub names: Vec<String>,
    pub series: Vec<Series>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    /// Empty for one that needs no legend.
    pub name: String,
    pub colour: Rgb,
    pub style: Style,
    pub marks: Vec<Mark>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// Points, joined, each with its span as an interval.
    Line,
    /// Dashed, to judge the others by.
    Guide,
    /// Each covers its span.
    Bars { width: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub x: f64,
    pub y: f64,
    pub span: Option<[f64; 2]>,
}

/// Round values along an axis.
#[derive(Clone, Copy)]
pub struct Ticks {
    range: [f64; 2],
    pub step: f64,
}

impl Ticks {
    const MOST: f64 = 7.0;

    /// The step is 1, 2 or 5 times a power of ten.
    pub fn over(range: [f64; 2]) -> Self {
        let span = range[1] - range[0];
        let power = 10f64.powf((span / Self::MOST).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|factor| factor * power)
            .into_iter()
            .find(|step| span / step <= Self::MOST);
        Self { range, step: step.unwrap_or(10.0 * power) }
    }

    pub fn values(self) -> impl Iterator<Item = f64> {
        let Self { range: [low, high], step } = self;
        let steps = (low / step).ceil() as i64..=(high / step + 1e-9).floor() as i64;
        steps.take(100).map(move |count| count as f64 * step)
    }

    /// With as many decimals as the step has.
    pub fn label(self, value: f64) -> String {
        let decimals = ((-self.step.log10() - 1e-6).ceil() as usize).min(12);
        format!("{value:.decimals$}")
    }
}

impl Style {
    /// More points than this are a curve, and get no dots.
    pub const MOST_DOTS: usize = 40;
}

impl Mark {
    pub fn at(x: f64, y: f64) -> Self {
        Self { x, y, span: None }
    }

    fn bar(x: f64, base: f64, height: f64) -> Self {
        Self { x, y: base + height, span: Some([base, base + height]) }
    }
}

impl Series {
    pub fn line(name: &str, source: Option<Source>, marks: Vec<Mark>) -> Self {
        Self {
            name: name.into(),
            colour: source.map_or(STEEL, palette::fill),
            style: Style::Line,
            marks,
        }
    }

    pub fn guide(name: &str, from: [f64; 2], to: [f64; 2]) -> Self {
        let marks = [from, to].map(|[x, y]| Mark::at(x, y)).into();
        Self { name: name.into(), colour: GREY, style: Style::Guide, marks }
    }
}

impl Chart {
    /// `[x, y]` ranges that hold everything.
    pub fn ranges(&self) -> [[f64; 2]; 2] {
        let marks = || self.series.iter().flat_map(|series| &series.marks);
        let extent = |values: &mut dyn Iterator<Item = f64>| {
            let [low, high] = values
                .filter(|value| value.is_finite())
                .fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)]);
            if low > high { [0.0, 1.0] } else { [low, high.max(low + 0.01 * low.abs().max(1.0))] }
        };
        let [left, right] = extent(&mut marks().map(|mark| mark.x));
        let [low, high] = extent(&mut marks().flat_map(|mark| mark.span.unwrap_or([mark.y; 2])));
        let x = match self.names.len() {
            0 => [left - 0.04 * (right - left), right + 0.04 * (right - left)],
            count => [-0.5, count as f64 - 0.5],
        };
        let margin = 0.06 * (high - low);
        let top = if self.is_share { (high + margin).min(1.0) } else { high + margin };
        [x, [if low == 0.0 { low } else { low - margin }, top]]
    }

    pub fn x_ticks(&self) -> Ticks {
        let ticks = Ticks::over(self.ranges()[0]);
        if self.names.is_empty() { ticks } else { Ticks { step: 1.0, ..ticks } }
    }

    pub fn legend(&self) -> impl Iterator<Item = &Series> {
        self.series.iter().filter(|series| !series.name.is_empty())
    }

    /// The name at a whole x, and nothing between them.
    pub fn name_at(&self, x: f64) -> String {
        let name =
            self.names.get(x.round() as usize).filter(|_| x > -0.5 && (x - x.round()).abs() < 1e-6);
        // Without its zero, ten levels fit under a small plot. A category may be of any length.
        let name = name.map(|own| if own.starts_with("0.") { &own[1..] } else { own });
        name.map_or(String::new(), |name| {
            name.chars().filter(|letter| !letter.is_control()).take(12).collect()
        })
    }
}

pub fn of_sweep(sweep: &Sweep) -> Vec<Chart> {
    let charts = [speedup(sweep), agreement(sweep), sources(sweep), chain(sweep), time(sweep)];
    let has_data = |chart: &Chart| {
        chart.series.iter().any(|series| series.style != Style::Guide && !series.marks.is_empty())
    };
    charts.into_iter().filter(has_data).collect()
}

/// The levels and Auto or, where nothing else drafts, lookup.
fn main_settings(sweep: &Sweep) -> Vec<&Setting> {
    let has_auto = sweep.of_kind(Kind::Auto).next().is_some();
    sweep
        .settings
        .iter()
        .filter(|setting| !has_auto || matches!(setting.kind, Kind::Level | Kind::Auto))
        .collect()
}

fn names_of(settings: &[&Setting]) -> Vec<String> {
    settings.iter().map(|setting| setting.name.clone()).collect()
}

fn speedup(sweep: &Sweep) -> Chart {
    let settings = main_settings(sweep);
    let marks = |levels: bool| {
        let own = settings
            .iter()
            .enumerate()
            .filter(|(_, setting)| (setting.kind == Kind::Level) == levels);
        own.map(|(x, setting)| Mark {
            x: x as f64,
            y: setting.speedup,
            span: sweep.interval_of(setting),
        })
        .collect()
    };
    let level = Series::guide("", [-0.5, 1.0], [settings.len() as f64 - 0.5, 1.0]);
    let has_intervals = settings.iter().any(|setting| sweep.interval_of(setting).is_some());
    let intervals = if has_intervals { "with 95% intervals" } else { "too few runs for intervals" };
    Chart {
        title: "Speedup against accuracy",
        setting: format!("Each setting, {intervals}"),
        x_label: "accuracy asked",
        y_label: "speedup",
        is_share: false,
        names: names_of(&settings),
        series: vec![
            level,
            Series::line("", None, marks(true)),
            Series::line("", None, marks(false)),
        ],
    }
}

fn agreement(sweep: &Sweep) -> Chart {
    let heads = sweep.of_kind(Kind::Level).next().map_or(&[][..], |setting| &setting.heads);
    let lines = heads.iter().enumerate().map(|(head, result)| {
        let mark = |setting: &Setting| {
            let result = setting.heads.get(head).filter(|result| result.drafts >= FEWEST_DRAFTS)?;
            Some(Mark::at(setting.accuracy?.into(), result.agreement?))
        };
        let marks = sweep.of_kind(Kind::Level).filter_map(mark).collect();
        Series::line(&describe_depth(result.depth), Some(Source::Head(head)), marks)
    });
    Chart {
        title: "How often each exit head was right",
        setting: "Each accuracy level".into(),
        x_label: "accuracy asked",
        y_label: "accuracy reached",
        is_share: true,
        names: Vec::new(),
        series: [Series::guide("", [0.6; 2], [1.0; 2])].into_iter().chain(lines).collect(),
    }
}

fn sources(sweep: &Sweep) -> Chart {
    let full = vec![Some(1.0); sweep.categories.len()];
    let speedups = |setting: Option<&Setting>| setting.map(|setting| setting.by_category.clone());
    let groups = [
        ("full model", GREY, Some(full)),
        (
            "lookup only",
            palette::fill(Source::Lookup),
            speedups(sweep.of_kind(Kind::LookupOnly).next()),
        ),
        (
            "exit heads only",
            palette::fill(Source::Head(0)),
            speedups(sweep.of_kind(Kind::HeadsOnly).next()),
        ),
        ("all sources", STEEL, speedups(sweep.together())),
    ];
    let groups: Vec<_> = groups
        .into_iter()
        .filter_map(|(name, colour, values)| Some((name, colour, values?)))
        .collect();
    let width = BARS_WIDTH / groups.len() as f64;
    let series = groups.into_iter().enumerate().map(|(group, (name, colour, values))| {
        let offset = (group as f64 + 0.5) * width - BARS_WIDTH / 2.0;
        let marks = values
            .into_iter()
            .enumerate()
            .filter_map(|(x, value)| Some(Mark::bar(x as f64 + offset, 0.0, timed(value)?)));
        Series { name: name.into(), colour, style: Style::Bars { width }, marks: marks.collect() }
    });
    Chart {
        title: "Where the gain comes from",
        setting: sweep
            .together()
            .map_or("Each source alone".into(), |own| format!("At {}", own.spoken())),
        x_label: "category",
        y_label: "speedup",
        is_share: false,
        names: sweep.categories.clone(),
        series: series.collect(),
    }
}

fn chain(sweep: &Sweep) -> Chart {
    let shares = sweep.best().map_or(&[][..], |best| &best.acceptance_by_position);
    let marks =
        shares.iter().enumerate().map(|(x, &share)| Mark::bar(x as f64, 0.0, share)).collect();
    Chart {
        title: "Drafts kept, by their place in a round",
        setting: sweep.best().map_or(String::new(), |best| format!("At {}", best.spoken())),
        x_label: "draft in its round",
        y_label: "share kept",
        is_share: true,
        names: (1..=shares.len()).map(|position| position.to_string()).collect(),
        series: vec![Series {
            name: String::new(),
            colour: STEEL,
            style: Style::Bars { width: BARS_WIDTH },
            marks,
        }],
    }
}

fn time(sweep: &Sweep) -> Chart {
    let settings = main_settings(sweep);
    let parts = [("plain steps", GREY), ("checking drafts", STEEL), ("making drafts", STONE)];
    let stacked = parts.into_iter().enumerate().map(|(part, (name, colour))| {
        let marks = settings.iter().enumerate().map(|(x, setting)| {
            let shares = [setting.time.steps, setting.time.extra_rows, setting.time.probes];
            Mark::bar(x as f64, shares[..part].iter().sum(), shares[part])
        });
        Series {
            name: name.into(),
            colour,
            style: Style::Bars { width: BARS_WIDTH },
            marks: marks.collect(),
        }
    });
    let level = Series::guide("", [-0.5, 1.0], [settings.len() as f64 - 0.5, 1.0]);
    Chart {
        title: "Where the time went",
        setting: "Each setting".into(),
        x_label: "accuracy asked",
        y_label: "full model = 1",
        is_share: false,
        names: names_of(&settings),
        series: stacked.chain([level]).collect(),
    }
}

#[test]
fn a_tick_has_as_many_decimals_as_its_step() {
    let labels = |range: [f64; 2]| -> Vec<String> {
        let ticks = Ticks::over(range);
        ticks.values().map(|value| ticks.label(value)).collect()
    };
    assert_eq!(labels([0.34, 0.52]), ["0.35", "0.40", "0.45", "0.50"]);
    assert_eq!(labels([0.005, 0.045]), ["0.01", "0.02", "0.03", "0.04"]);
    assert_eq!(labels([0.9, 2.6]), ["1.0", "1.5", "2.0", "2.5"]);
    assert_eq!(labels([0.0, 65.0]), ["0", "10", "20", "30", "40", "50", "60"]);
}
