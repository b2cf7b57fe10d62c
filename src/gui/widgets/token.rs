//! What both views of a reply need: how a token is marked, and what is said about it.

use egui::{Color32, Rect, Response, Role, Shape, Stroke, StrokeKind, Ui, WidgetInfo};

use super::hint;
use crate::decode::Source;
use crate::engine::reply::{Token, describe_depth, spell_out};
use crate::gui::reply::Standing;
use crate::gui::theme::{colours, source_colour};

/// How to draw a reply.
#[derive(Clone, Copy, Default)]
pub struct TokenStyle {
    pub is_plain: bool,
    pub keeps_rejected: bool,
    pub highlight: Option<Source>,
    pub pinned: Option<usize>,
    /// Scroll to the pinned token.
    pub follows_pin: bool,
}

impl TokenStyle {
    /// What stands behind a kept token's text.
    pub fn tint(&self, ui: &Ui, source: Source) -> Option<Color32> {
        match self.highlight {
            Some(Source::Full) if source == Source::Full => Some(colours(ui).selection),
            Some(other) if other != source => None,
            None if self.is_plain => None,
            _ => colours(ui).tint(source),
        }
    }
}

impl Standing {
    pub fn ink(self, ui: &Ui) -> Color32 {
        match self {
            Self::Kept => colours(ui).text,
            Self::Pending => colours(ui).quiet,
            Self::Rejected => colours(ui).error,
        }
    }

    /// Dashes around a pending draft, and a line through a rejected one.
    pub fn mark(self, ui: &Ui, rect: Rect, source: Source) {
        match self {
            Self::Kept => {}
            Self::Pending => {
                let edge = rect.shrink(0.5);
                let corners =
                    [edge.left_top(), edge.right_top(), edge.right_bottom(), edge.left_bottom()];
                let outline: Vec<_> = corners.into_iter().cycle().take(5).collect();
                let stroke = Stroke::new(1.2, source_colour(source));
                ui.painter().extend(Shape::dashed_line(&outline, stroke, 3.0, 2.5));
            }
            Self::Rejected => {
                ui.painter().rect_filled(rect, 3, self.ink(ui).gamma_multiply(0.12));
                ui.painter().hline(rect.x_range(), rect.center().y + 1.0, (1.2, self.ink(ui)));
            }
        }
    }

    /// Names a token to screen readers.
    pub fn announce(self, response: &Response, index: usize, token: &Token) {
        let kind = match self {
            Self::Kept => "Token",
            Self::Pending => "Pending draft",
            Self::Rejected => "Rejected draft",
        };
        response.widget_info(|| {
            let (text, source) = (spell_out(&token.text), token.source.name());
            WidgetInfo::labeled(
                Role::Label,
                true,
                format!("{kind} {}: {text}, {source}", index + 1),
            )
        });
    }
}

pub fn mark_pinned(ui: &Ui, rect: Rect) {
    ui.painter().rect_stroke(rect, 3, Stroke::new(1.5, colours(ui).text), StrokeKind::Outside);
}

/// A source as the subject of a sentence.
fn subject(token: &Token) -> String {
    match token.source {
        Source::Head(_) => format!("{}, {},", token.source.name(), describe_depth(token.depth)),
        other => other.label().subject.into(),
    }
}

/// What happened to a token in the run, in a sentence.
pub fn reason(token: &Token, index: usize, standing: Standing) -> String {
    let who = subject(token);
    match (standing, token.source, token.rejected.as_deref()) {
        (Standing::Pending, ..) => {
            format!("{who} drafted this, and the full model has not checked it yet.")
        }
        (Standing::Rejected, ..) => format!("{who} drafted this, and the full model rejected it."),
        (_, Source::Full, Some(draft)) => format!(
            "{} drafted “{}” here, but the full model chose this instead.",
            subject(draft),
            spell_out(&draft.text)
        ),
        (_, Source::Full, None) if index == 0 => {
            "The full model chose this first token as it read the prompt.".into()
        }
        (_, Source::Full, None) => {
            "The full model chose this itself, because nothing was drafted for this place.".into()
        }
        _ if token.depth > 0 => format!("{who} drafted this, and the full model agreed."),
        _ => format!("{who} drafted this, and the full model agreed, which saved it a step."),
    }
}

/// What a token's tint means while a preview is on show.
pub fn in_preview(source: Source) -> String {
    match source {
        Source::Full => "In the preview, it would have gone through the full model.".into(),
        head => format!("In the preview, it would have left at {}.", head.name().to_lowercase()),
    }
}

pub fn tooltip(
    ui: &mut Ui,
    token: &Token,
    index: usize,
    standing: Standing,
    previewed: Option<Source>,
) {
    ui.spacing_mut().item_spacing.y = 4.0;
    ui.monospace(spell_out(&token.text));
    if let Some(source) = previewed {
        ui.label(in_preview(source));
    }
    ui.label(reason(token, index, standing));
    if let Some(uncertainty) = token.uncertainty {
        hint(ui, format!("The head's uncertainty was {uncertainty:.2}."));
    }
}

pub fn explain(source: Source, head_depths: &[usize]) -> String {
    let checked = "The full model checked each of its drafts.";
    match source {
        Source::Head(head) => {
            let depth = head_depths.get(head).copied().unwrap_or_default();
            format!(
                "A small network that guesses the next token {} of the model. {checked}",
                describe_depth(depth)
            )
        }
        Source::Full => source.label().explanation.into(),
        other => format!("{} {checked}", other.label().explanation),
    }
}
