//! Serving the loaded model, and tuning its load to two latency limits.

use egui::{Button, Checkbox, DragValue, RichText, ScrollArea, Ui};

use super::run::chips::{self, Look};
use crate::bench::compare::Side;
use crate::decode::Source;
use crate::gui::actions::Action;
use crate::gui::plot;
use crate::gui::settings::Settings;
use crate::gui::state::{Activity, ServeView, State};
use crate::gui::theme::{self, hint, labelled, title};
use crate::report::charts::{Chart, Mark, Series};
use crate::serve::tune::controller::Trial;

pub fn show(ui: &mut Ui, settings: &mut Settings, state: &mut State) -> Option<Action> {
    let area = ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
        let from_server = theme::wide_card(ui, |ui| server(ui, settings, state));
        from_server.or(theme::wide_card(ui, |ui| tuner(ui, settings, state)))
    });
    area.inner
}

fn server(ui: &mut Ui, settings: &mut Settings, state: &mut State) -> Option<Action> {
    title(ui, "Server");
    let (mut is_on, mut action) = (state.activity == Activity::Serving, None);
    ui.horizontal(|ui| {
        if ui
            .add_enabled(
                is_on || state.can_start(),
                Checkbox::new(&mut is_on, "Serve the loaded model"),
            )
            .changed()
        {
            action = Some(if is_on { Action::Serve } else { Action::Stop });
        }
        ui.add_enabled_ui(!is_on, |ui| labelled(ui, "Port", DragValue::new(&mut settings.port)));
        if let Some(address) = state.serve.address {
            let url = format!("http://{address}/v1");
            ui.label(RichText::new(&url).monospace());
            if ui.button("Copy").accessible_name("Copy the address").clicked() {
                ui.ctx().copy_text(url);
            }
        }
    });
    let tuned = state.serve.tuned.as_ref().is_some_and(|tuned| tuned.meets_limits);
    hint(
        ui,
        format!(
            "It speaks the OpenAI API, to this machine only{}. The other tabs wait while it runs.",
            if tuned { ", with the load that the tuner found" } else { "" }
        ),
    );
    for (id, (prompt, reply, has_ended)) in state.serve.requests.iter_mut().rev() {
        ui.separator();
        let status = if *has_ended { "done" } else { "running" };
        let heading =
            format!("Request {}, {status}: {}", id + 1, prompt.replace(char::is_control, " "));
        ui.add(egui::Label::new(RichText::new(heading).small().weak()).truncate());
        let area = ScrollArea::vertical()
            .id_salt(id)
            .max_height(90.0)
            .min_scrolled_height(30.0)
            .auto_shrink([false, true]);
        area.stick_to_bottom(true).show(ui, |ui| {
            chips::show(ui, reply, Look { is_running: !*has_ended, ..Look::default() })
        });
    }
    action
}

fn tuner(ui: &mut Ui, settings: &mut Settings, state: &State) -> Option<Action> {
    title(ui, "Tuner");
    let mut action = None;
    ui.horizontal(|ui| {
        let is_tuning = state.activity == Activity::Tuning;
        if ui
            .add_enabled(
                is_tuning || state.can_start(),
                Button::new(if is_tuning { "Stop tuning" } else { "Tune" }),
            )
            .clicked()
        {
            action = Some(if is_tuning { Action::Stop } else { Action::Tune });
        }
        ui.add_enabled_ui(!is_tuning, |ui| {
            for (name, limit) in [
                ("Time to first token", &mut settings.ttft),
                ("Time per token", &mut settings.tpot),
            ] {
                labelled(
                    ui,
                    name,
                    DragValue::new(limit).range(0.001..=600.0).speed(0.005).suffix(" s"),
                );
            }
        });
    });
    match (&state.serve.tuned, state.activity) {
        (Some(tuned), _) => ui.label(tuned.verdict()),
        (None, Activity::Tuning) => {
            hint(ui, format!("Running trial {}…", state.serve.trials.len() + 1))
        }
        (None, _) => hint(
            ui,
            "It finds the most load that meets both limits, with early exit and without, by running real requests. That takes several minutes.",
        ),
    };
    if !state.serve.trials.is_empty() {
        let by_concurrency = |trial: &Trial| {
            trial
                .load
                .request_rate
                .is_none()
                .then(|| Mark::at(trial.load.concurrency as f64, trial.tpot_seconds))
        };
        let by_rate = |trial: &Trial| Some(Mark::at(trial.load.request_rate?, trial.ttft_seconds));
        let charts = [
            latency_chart(
                ["Time per token against load", "requests at once"],
                &state.serve,
                settings.tpot,
                by_concurrency,
            ),
            latency_chart(
                ["Time to first token against load", "requests a second"],
                &state.serve,
                settings.ttft,
                by_rate,
            ),
        ];
        plot::grid(ui, &charts, 220.0);
    }
    action
}

fn latency_chart(
    [title, x_label]: [&'static str; 2],
    view: &ServeView,
    limit: f64,
    mark: impl Fn(&Trial) -> Option<Mark>,
) -> Chart {
    let lines =
        [(Side::EarlyExit, None), (Side::Full, Some(Source::Head(3)))].map(|(side, colour)| {
            let mut marks: Vec<Mark> = view
                .trials
                .iter()
                .filter(|(own, _)| *own == side)
                .filter_map(|(_, trial)| mark(trial))
                .collect();
            marks.sort_by(|a, b| a.x.total_cmp(&b.x));
            Series::line(side.name(), colour, marks)
        });
    let most = lines.iter().flat_map(|line| &line.marks).map(|mark| mark.x).fold(1.0, f64::max);
    let series =
        lines.into_iter().chain([Series::guide("limit", [0.0, limit], [most, limit])]).collect();
    Chart { title, setting: String::new(), x_label, y_label: "seconds", names: Vec::new(), series }
}
