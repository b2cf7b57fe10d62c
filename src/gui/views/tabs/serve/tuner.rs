//! Tuning the server's load to two limits on latency.

use egui::{Button, DragValue, Ui};

use crate::bench::compare::Side;
use crate::decode::Source;
use crate::gui::action::{Action, Actions};
use crate::gui::settings::Settings;
use crate::gui::state::server::ServerState;
use crate::gui::state::{Activity, State};
use crate::gui::views::export_chart;
use crate::gui::widgets::{card, hint, labelled, paragraph, plot, title};
use crate::report::charts::{Chart, Mark, Series};
use crate::serve::tune::controller::Trial;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    actions.edit_settings(state, |own, actions| card(ui, |ui| controls(ui, own, state, actions)));
    if state.serve.trials.is_empty() {
        return;
    }
    let by_concurrency = |trial: &Trial| {
        let is_closed = trial.load.request_rate.is_none();
        is_closed.then(|| Mark::at(trial.load.concurrency as f64, trial.tpot_seconds))
    };
    let by_rate = |trial: &Trial| Some(Mark::at(trial.load.request_rate?, trial.ttft_seconds));
    let charts = [
        latency_chart(
            "Time per token",
            "requests at once",
            &state.serve,
            state.settings.tpot,
            by_concurrency,
        ),
        latency_chart(
            "Time to first token",
            "requests a second",
            &state.serve,
            state.settings.ttft,
            by_rate,
        ),
    ];
    actions.extend(plot::grid(ui, &charts, 220.0).map(export_chart));
}

fn controls(ui: &mut Ui, settings: &mut Settings, state: &State, actions: &mut Actions) {
    title(ui, "Tuner");
    let is_tuning = state.activity == Activity::Tuning;
    match &state.serve.tuned {
        Some(tuned) => paragraph(ui, tuned.verdict()),
        None if is_tuning => hint(ui, format!("Running trial {}…", state.serve.trials.len() + 1)),
        None => hint(
            ui,
            "It finds the most load that meets both limits, with drafting and without, by running real requests. That takes several minutes.",
        ),
    };
    ui.horizontal_wrapped(|ui| {
        let button = Button::new(if is_tuning { "Stop tuning" } else { "Tune" });
        if ui.add_enabled(is_tuning || state.can_start(), button).clicked() {
            actions.push(if is_tuning { Action::Stop } else { Action::Tune });
        }
        ui.add_enabled_ui(!is_tuning, |ui| {
            for (name, limit) in [
                ("Time to first token", &mut settings.ttft),
                ("Time per token", &mut settings.tpot),
            ] {
                ui.add_space(8.0);
                labelled(
                    ui,
                    name,
                    DragValue::new(limit).range(0.001..=600.0).speed(0.005).suffix(" s"),
                );
            }
        });
    });
}

fn latency_chart(
    title: &'static str,
    x_label: &'static str,
    view: &ServerState,
    limit: f64,
    mark: impl Fn(&Trial) -> Option<Mark>,
) -> Chart {
    let lines =
        [(Side::EarlyExit, None), (Side::Full, Some(Source::Full))].map(|(side, colour)| {
            let own = view.trials.iter().filter(|(own, _)| *own == side);
            let mut marks: Vec<Mark> = own.filter_map(|(_, trial)| mark(trial)).collect();
            marks.sort_by(|a, b| a.x.total_cmp(&b.x));
            Series::line(side.name(), colour, marks)
        });
    let most = lines.iter().flat_map(|line| &line.marks).map(|mark| mark.x).fold(1.0, f64::max);
    let series =
        lines.into_iter().chain([Series::guide("", [0.0, limit], [most, limit])]).collect();
    let setting = "Against load. The dashed line is the limit.".into();
    Chart {
        title,
        setting,
        x_label,
        y_label: "seconds",
        is_share: false,
        names: Vec::new(),
        series,
    }
}
