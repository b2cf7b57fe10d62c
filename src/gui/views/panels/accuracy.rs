//! The accuracy slider, and the figures beside it that show what it does.

use egui::{Checkbox, Role, Slider, Ui, WidgetInfo, vec2};

use crate::draft::calibration::{LEVELS, nearest_index};
use crate::draft::store::HeadsSet;
use crate::engine::reply::per;
use crate::gui::action::{Actions, ViewAction};
use crate::gui::reply::{ReplyView, Verdict};
use crate::gui::settings::{Method, Settings};
use crate::gui::state::{Activity, State};
use crate::gui::theme::semibold;
use crate::gui::widgets::{at_right, hint, percent, short_hint};
use crate::gui::worker::ModelInfo;
use crate::inspect::preview::Exits;

/// The hint keeps this height whatever it says, so that the slider never moves under the pointer.
const HINT_HEIGHT: f32 = 52.0;
const UNKNOWN: &str = "–";

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let settings = &state.settings;
    let is_free = settings.early_exit && state.activity != Activity::Serving;
    let levels = levels(state.model.as_ref());
    if actions.edit_settings(state, |own, _| {
        ui.add_enabled_ui(is_free, |ui| slider(ui, own, &levels)).inner
    }) {
        actions.push(ViewAction::Preview(true));
    }
    ui.add_space(2.0);
    figures(ui, settings, state);
    ui.allocate_ui(vec2(ui.available_width(), HINT_HEIGHT), |ui| {
        ui.set_min_height(HINT_HEIGHT);
        hint(ui, about(settings, state));
    });
}

/// Heads that are still to be made will have the usual ones.
fn levels(model: Option<&ModelInfo>) -> Vec<f32> {
    match model.filter(|model| !model.lacks_quick_heads) {
        Some(model) => model.calibration.levels.iter().map(|level| level.accuracy).collect(),
        None => LEVELS.into(),
    }
}

/// It moves over the levels by index, so it snaps and arrow keys step a level. Returns whether it
/// was touched.
fn slider(ui: &mut Ui, settings: &mut Settings, levels: &[f32]) -> bool {
    let has_levels = !levels.is_empty();
    let mut index = nearest_index(levels.iter().copied(), settings.accuracy).unwrap_or(0);
    ui.horizontal(|ui| {
        ui.label(semibold("Accuracy"));
        if has_levels && !settings.auto {
            ui.label(percent(levels[index].into()));
        }
        at_right(ui, |ui| {
            let mut is_auto = settings.auto || !has_levels;
            let auto = ui.add_enabled(has_levels, Checkbox::new(&mut is_auto, "Auto"));
            if auto.on_hover_text("Draft whenever that is expected to save time.").changed() {
                if settings.method() == Some(Method::Paper) {
                    settings.set_method(Method::Fastest);
                }
                settings.auto = is_auto;
            }
        });
    });
    ui.spacing_mut().slider_width = ui.available_width();
    ui.spacing_mut().interact_size.y = 18.0;
    let slider = Slider::new(&mut index, 0..=levels.len().max(2) - 1).show_value(false);
    let slider = ui.add_enabled(has_levels, slider).accessible_name("Accuracy");
    let is_touched = slider.changed() || slider.drag_started();
    let Some(&level) = levels.get(index).filter(|_| is_touched) else { return false };
    // Beside the other drafters and behind the gate, a level changes too little to be seen.
    if settings.auto && settings.method() == Some(Method::Fastest) {
        settings.set_method(Method::Paper);
    }
    (settings.accuracy, settings.auto) = (level, false);
    true
}

/// What stands beside the slider, of a preview or of a reply as it ran.
#[derive(Default)]
struct Outcome {
    share: Option<f64>,
    promised: Option<f32>,
    reached: Option<f64>,
    speed: Option<String>,
}

impl Outcome {
    fn new(kept: usize, rejected: usize, tokens: usize) -> Self {
        Self {
            share: (tokens > 0).then(|| per(kept, tokens as f64)),
            reached: (kept + rejected > 0).then(|| per(kept, (kept + rejected) as f64)),
            ..Self::default()
        }
    }

    fn of_preview(exits: &Exits, model: &ModelInfo) -> Self {
        let are_quick = matches!(model.heads_in_use, HeadsSet::Quick(_));
        let verdict = exits.speedup.map(|speedup| {
            let speedup = if are_quick { speedup.min(1.0) } else { speedup };
            Verdict::estimated(speedup, exits.kept + exits.rejected)
        });
        let speed = verdict.map(|verdict| verdict.figure(false));
        Self { speed, ..Self::new(exits.kept, exits.rejected, exits.sources.len()) }
    }

    fn of_reply(reply: &ReplyView) -> Self {
        let answer = &reply.answer;
        let (drafts, is_measured) = (answer.head_drafts(), answer.is_measured());
        Self {
            promised: answer.setup.accuracy,
            speed: Verdict::of(answer).map(|verdict| verdict.figure(is_measured)),
            ..Self::new(drafts.kept, drafts.rejected, answer.tokens.len())
        }
    }
}

fn figures(ui: &mut Ui, settings: &Settings, state: &State) {
    let reply = state.chats.open.last_reply();
    let (title, speed, outcome) = match reply {
        Some(reply) if !state.is_previewing => {
            ("The last reply", "Speed", Outcome::of_reply(reply))
        }
        _ => {
            let exits = reply.and_then(|reply| reply.previewed.as_ref()).zip(state.model.as_ref());
            let outcome = exits.map(|(exits, model)| Outcome::of_preview(exits, model));
            let promised = Some(settings.accuracy).filter(|_| !settings.auto);
            let title = if reply.is_some() { "Preview of the last reply" } else { "No reply yet" };
            (title, "Expected speed", Outcome { promised, ..outcome.unwrap_or_default() })
        }
    };
    let rows = [
        ("Early exits", outcome.share.map(percent), "The share of tokens that an exit head gave."),
        (
            "Accuracy promised",
            outcome.promised.map(|level| percent(level.into())),
            "How often the level says that an exit head's drafts are right. Auto promises none.",
        ),
        (
            "Accuracy reached",
            outcome.reached.map(percent),
            "How often they were right. One short reply can be well off the promise.",
        ),
        (speed, outcome.speed, "Over that of the full model alone."),
    ];
    ui.spacing_mut().interact_size.y = 16.0;
    ui.label(semibold(title).small());
    for (name, value, about) in rows {
        let value = value.unwrap_or(UNKNOWN.into());
        ui.horizontal(|ui| {
            short_hint(ui, name).on_hover_text(about);
            at_right(ui, |ui| {
                let spoken = || WidgetInfo::labeled(Role::Label, true, format!("{name}: {value}"));
                ui.label(semibold(&value).small()).widget_info(spoken);
            });
        });
    }
}

fn about(settings: &Settings, state: &State) -> String {
    const USUAL: &str =
        "How often an exit head's drafts must be right. It never changes the reply.";
    let Some(model) = &state.model else { return USUAL.into() };
    let text = match () {
        _ if state.activity == Activity::Serving => {
            "The server uses these, so they are fixed while it runs."
        }
        _ if model.lacks_quick_heads && state.activity == Activity::MakingHeads => {
            "Exit heads are being made for this model, once. You can chat meanwhile."
        }
        _ if model.lacks_quick_heads => {
            "Move the slider to see early exit. Exit heads are then made for this model, in a few minutes."
        }
        _ if !model.can_use_heads() => "Exit heads are switched off in the Model tab.",
        _ if model.calibration.levels.is_empty() => {
            "These heads have no levels, so Auto is used. The Model tab can calibrate them."
        }
        _ if !state.is_previewing => USUAL,
        _ if state.activity == Activity::Previewing => "Reading the last reply for a preview…",
        _ if let Some(obstacle) = state.preview_obstacle() => return obstacle,
        _ if settings.method() != Some(Method::Paper) => {
            "This is a preview of “As in the paper”. Your method takes only the exits that save time."
        }
        _ => {
            "This is a preview. The colours show where each token would have left. Auto is the fastest."
        }
    };
    text.into()
}
