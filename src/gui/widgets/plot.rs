//! A [`Chart`] in the window.

use egui::{FontId, ScrollArea, Ui};
use egui_plot::{AxisHints, Bar, BarChart, GridMark, Line, LineStyle, Plot, PlotUi, Points};

use super::{at_left, at_right, card, export_button, short_hint, swatch};
use crate::gui::theme;
use crate::report::charts::{Chart, Series, Style, Ticks};

/// Two or three cards to a row. Returns a chart that is to be exported, with the format's extension.
pub fn grid<'a>(
    ui: &mut Ui,
    charts: &'a [Chart],
    height: f32,
) -> Option<(&'a Chart, &'static str)> {
    let mut exported = None;
    let per_row = if ui.available_width() > 1100.0 && charts.len() > 2 { 3 } else { 2 };
    for row in charts.chunks(per_row) {
        ui.columns(per_row, |columns| {
            for (ui, chart) in columns.iter_mut().zip(row) {
                let extension = card(ui, |ui| show(ui, chart, height));
                exported = exported.or(extension.map(|own| (chart, own)));
            }
        });
    }
    exported
}

/// Every chart takes the same room, whatever it has for a legend. Returns a format to export it in.
pub fn show(ui: &mut Ui, chart: &Chart, height: f32) -> Option<&'static str> {
    let mut extension = None;
    ui.scope(|ui| {
        ui.spacing_mut().item_spacing.y = 2.0;
        ui.spacing_mut().interact_size.y = 20.0;
        ui.horizontal(|ui| {
            at_right(ui, |ui| {
                extension = export_button(ui, chart.title);
                at_left(ui, |ui| ui.add(egui::Label::new(theme::semibold(chart.title)).truncate()));
            });
        });
        short_hint(ui, &chart.setting);
        ui.style_mut().override_text_style = Some(egui::TextStyle::Small);
        ScrollArea::horizontal().id_salt(chart.title).show(ui, |ui| {
            ui.horizontal(|ui| {
                ui.allocate_space([0.0, 20.0].into());
                chart
                    .legend()
                    .for_each(|series| swatch(ui, theme::rgb(series.colour), &series.name));
            });
        });
        let [[left, right], [low, high]] = chart.ranges();
        let (x_ticks, y_ticks) = (chart.x_ticks(), Ticks::over([low, high]));
        let mut x_axis = axis(AxisHints::new_x(), chart.x_label, 36.0, x_ticks);
        let y_axis = axis(AxisHints::new_y(), chart.y_label, 44.0, y_ticks);
        if !chart.names.is_empty() {
            x_axis = x_axis.formatter(|mark, _| chart.name_at(mark.value));
        }
        let plot = Plot::new(chart.title)
            .height(height)
            .custom_x_axes(vec![x_axis])
            .custom_y_axes(vec![y_axis])
            .x_grid_spacer(|_| grid_marks(x_ticks))
            .y_grid_spacer(|_| grid_marks(y_ticks))
            .grid_color(ui.visuals().weak_text_color().gamma_multiply(0.5))
            .show_grid([false, true])
            .show_background(false)
            .allow_drag(false)
            .allow_zoom(false)
            .allow_scroll(false)
            .allow_boxed_zoom(false)
            .allow_axis_zoom_drag(false);
        let drawn = plot.show(ui, |plot| {
            plot.set_plot_bounds_x(left..=right);
            plot.set_plot_bounds_y(low..=high);
            chart.series.iter().for_each(|series| draw(plot, series));
        });
        drawn.response.accessible_name(format!("Plot: {}", chart.title));
    });
    extension
}

fn axis<'a>(hints: AxisHints<'a>, label: &str, thickness: f32, ticks: Ticks) -> AxisHints<'a> {
    hints
        .label(label)
        .min_thickness(thickness)
        .formatter(move |mark, _| ticks.label(mark.value))
        .label_spacing(0.0..=1.0)
        .tick_label_font(FontId::proportional(11.0))
}

/// egui_plot's own step by tens, which leaves a small plot one label.
fn grid_marks(ticks: Ticks) -> Vec<GridMark> {
    ticks.values().map(|value| GridMark { value, step_size: ticks.step }).collect()
}

fn draw(plot: &mut PlotUi, series: &Series) {
    let colour = theme::rgb(series.colour);
    let points: Vec<[f64; 2]> = series.marks.iter().map(|mark| [mark.x, mark.y]).collect();
    let spans = series.marks.iter().filter_map(|mark| Some((mark.x, mark.span?)));
    match series.style {
        Style::Guide => plot
            .line(Line::new(&series.name, points).color(colour).style(LineStyle::dashed_loose())),
        Style::Bars { width } => {
            let bars = spans.map(|(x, [base, top])| {
                Bar::new(x, top - base).base_offset(base).width(width).fill(colour)
            });
            plot.bar_chart(BarChart::new(&series.name, bars.collect()).color(colour));
        }
        Style::Line => {
            spans.for_each(|(x, [low, high])| {
                plot.line(Line::new("", vec![[x, low], [x, high]]).color(colour))
            });
            if points.len() <= Style::MOST_DOTS {
                plot.points(Points::new("", points.clone()).color(colour).radius(3.0));
            }
            plot.line(Line::new(&series.name, points).color(colour).width(2.0));
        }
    }
}
