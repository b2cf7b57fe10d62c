//! A [`Chart`] in the window.

use egui::{Color32, RichText, Ui};
use egui_plot::{Bar, BarChart, Corner, GridMark, Legend, Line, LineStyle, Plot, PlotUi, Points};

use super::theme;
use crate::measure::charts::{Chart, Series, Style};

/// More points than this are a curve, and get no dots.
const MOST_DOTS: usize = 40;

/// Two to a row where there is room.
pub fn grid(ui: &mut Ui, charts: &[Chart], height: f32) {
    let per_row = if ui.available_width() > 1100.0 && charts.len() > 2 { 3 } else { 2 };
    for row in charts.chunks(per_row) {
        ui.columns(per_row, |columns| {
            columns.iter_mut().zip(row).for_each(|(ui, chart)| show(ui, chart, height))
        });
    }
}

pub fn show(ui: &mut Ui, chart: &Chart, height: f32) {
    theme::card(ui).inner_margin(8).show(ui, |ui| {
        ui.add(egui::Label::new(RichText::new(chart.title).small().strong()).truncate());
        ui.style_mut().override_text_style = Some(egui::TextStyle::Small);
        let [[left, right], [low, high]] = chart.ranges();
        let legend = Legend::default()
            .position(Corner::LeftTop)
            .text_style(egui::TextStyle::Small)
            .follow_insertion_order(true)
            .background_alpha(0.0);
        let mut plot = Plot::new(chart.title)
            .height(height)
            .legend(legend)
            .x_axis_label(chart.x_label)
            .y_axis_label(chart.y_label)
            .y_axis_min_width(28.0)
            .grid_spacing(12.0..=120.0)
            .show_grid([false, true])
            .show_background(false)
            .allow_drag(false)
            .allow_zoom(false)
            .allow_scroll(false)
            .allow_boxed_zoom(false)
            .allow_axis_zoom_drag(false);
        if !chart.names.is_empty() {
            // A large step keeps every name at full strength, however close they stand.
            let marks = |_| {
                (0..chart.names.len())
                    .map(|x| GridMark { value: x as f64, step_size: 100.0 })
                    .collect()
            };
            plot = plot.x_grid_spacer(marks).x_axis_formatter(|mark, _| chart.name_at(mark.value));
        }
        let drawn = plot.show(ui, |plot| {
            plot.set_plot_bounds_x(left..=right);
            plot.set_plot_bounds_y(low..=high);
            chart.series.iter().for_each(|series| draw(plot, series));
        });
        drawn.response.accessible_name(format!("Plot: {}", chart.title));
    });
}

fn draw(plot: &mut PlotUi, series: &Series) {
    let colour = Color32::from_rgb(series.colour[0], series.colour[1], series.colour[2]);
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
            if points.len() <= MOST_DOTS {
                plot.points(Points::new("", points.clone()).color(colour).radius(3.0));
            }
            plot.line(Line::new(&series.name, points).color(colour).width(2.0));
        }
    }
}
