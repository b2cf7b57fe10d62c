//! An empty chat, which says what drafting and verifying are.

use egui::{Align2, FontId, Rect, RichText, Role, ScrollArea, Sense, Ui, WidgetInfo, pos2, vec2};

use crate::decode::Source;
use crate::gui::action::{Actions, ChatAction, ViewAction};
use crate::gui::reply::Standing;
use crate::gui::state::{Field, State};
use crate::gui::theme::{colours, semibold};
use crate::gui::widgets::token::TokenStyle;
use crate::gui::widgets::{Icon, card, chips, column, quiet_button};
use crate::gui::worker::ModelInfo;

const WIDTH: f32 = 580.0;
const HEIGHT: f32 = 480.0;
const EXPLANATION: &str = "Cheap drafters guess the next few tokens, and the full model verifies them all in \
    one step. Right guesses are kept and tinted, so you get exactly the full model's reply, in fewer steps.";
const SUGGESTIONS: [(&str, &str); 3] = [
    ("Explain something", "Why does ice float on water?"),
    ("Write some code", "Write a Python function that counts the words in a file."),
    ("Make a plan", "Plan three simple dinners for a busy week."),
];

/// One round, in three steps.
const STEPS: [(&str, &str); 3] = [
    ("Draft", "three quick guesses"),
    ("Verify", "one step checks them all"),
    ("Keep", "three tokens for that step"),
];
const WORDS: [&str; 5] = ["The", "cat", "sat", "on", "a"];

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let above = ((ui.available_height() - HEIGHT) / 2.0).max(12.0);
    ScrollArea::vertical().id_salt("welcome").auto_shrink(false).show(ui, |ui| {
        ui.add_space(above);
        column(ui, WIDTH, |ui| {
            ui.label(semibold("The full model's reply, sooner").size(26.0));
            ui.label(RichText::new(EXPLANATION).size(15.0).line_height(Some(23.0)).weak());
            ui.add_space(8.0);
            let drafters = drafters(state.model.as_ref());
            card(ui, |ui| {
                picture(ui, &drafters);
                ui.separator();
                drafters.iter().for_each(|&source| key(ui, source));
            });
            ui.add_space(4.0);
            ui.horizontal_wrapped(|ui| {
                for (name, prompt) in SUGGESTIONS {
                    if ui
                        .add_enabled(state.settings.prompt.is_empty(), egui::Button::new(name))
                        .clicked()
                    {
                        actions.edit_settings(state, |settings, _| settings.prompt = prompt.into());
                        actions.push(ViewAction::Focus(Field::Composer));
                    }
                }
                if quiet_button(ui, false, "Watch a recorded run").clicked() {
                    actions.push(ChatAction::PlayRecorded);
                }
            });
        });
    });
}

/// Those whose colours this model's replies will have. The default model has heads.
fn drafters(model: Option<&ModelInfo>) -> Vec<Source> {
    let has_draft_model = model.is_some_and(|model| model.draft_model.name().is_some());
    let mut drafters = Vec::from_iter(has_draft_model.then_some(Source::DraftModel));
    drafters.extend(model.is_none_or(ModelInfo::can_use_heads).then_some(Source::Head(0)));
    drafters.push(Source::Lookup);
    drafters
}

fn key(ui: &mut Ui, source: Source) {
    ui.spacing_mut().interact_size.y = 18.0;
    ui.horizontal(|ui| {
        let swatch = ui.allocate_space(vec2(22.0, 16.0)).1;
        chips::paint(ui, swatch, "", source, Standing::Kept, TokenStyle::default());
        ui.label(RichText::new(source.label().explanation).size(13.0).weak());
    });
}

fn picture(ui: &mut Ui, drafters: &[Source]) {
    let (area, response) =
        ui.allocate_exact_size(vec2(ui.available_width(), 132.0), Sense::hover());
    let label =
        "Picture: three tokens are drafted, two are kept, and the full model replaces the third.";
    response.widget_info(|| WidgetInfo::labeled(Role::Image, true, label));
    let (colours, painter) = (colours(ui), ui.painter());
    for (step, (name, about)) in STEPS.into_iter().enumerate() {
        let middle = area.top() + 20.0 + 46.0 * step as f32;
        let write = |x, text: &str, size, colour| {
            painter.text(
                pos2(x, middle),
                Align2::LEFT_CENTER,
                text,
                FontId::proportional(size),
                colour,
            )
        };
        write(area.left() + 4.0, &format!("{}  {name}", step + 1), 14.0, colours.text);
        let mut left = area.left() + 92.0;
        for (place, word) in WORDS.into_iter().enumerate() {
            let drafter = drafters[place.saturating_sub(2) % drafters.len()];
            let (word, source, standing) = match (step, place) {
                (_, 0 | 1) => (word, Source::Full, Standing::Kept),
                (0, _) => (word, drafter, Standing::Pending),
                (1, 4) => (word, drafter, Standing::Rejected),
                (_, 4) => ("the", Source::Full, Standing::Kept),
                _ => (word, drafter, Standing::Kept),
            };
            let chip = Rect::from_min_size(pos2(left, middle - 13.0), vec2(44.0, 26.0));
            chips::paint(ui, chip, word, source, standing, TokenStyle::default());
            if step == 1 && place >= 2 {
                let icon = if standing == Standing::Kept { Icon::Tick } else { Icon::Close };
                painter.circle(
                    chip.right_top() + vec2(-3.0, -2.0),
                    8.5,
                    colours.card,
                    (1.0, colours.border),
                );
                icon.paint(painter, chip.right_top() + vec2(-3.0, -2.0), standing.ink(ui));
            }
            left += 50.0;
        }
        if left + 170.0 < area.right() {
            write(left + 14.0, about, 13.0, colours.quiet);
        }
    }
}
