//! Line icons, drawn on a grid of 16 by 16.

use egui::{Color32, Painter, Pos2, Rect, Shape, Stroke, vec2};

#[derive(Clone, Copy)]
pub enum Icon {
    Attach,
    Close,
    Continue,
    Copy,
    Delete,
    Down,
    Edit,
    Help,
    Left,
    More,
    Regenerate,
    Right,
    Send,
    Settings,
    Stop,
    Tick,
}

struct Pen<'a> {
    painter: &'a Painter,
    corner: Pos2,
    stroke: Stroke,
}

impl Pen<'_> {
    fn at(&self, x: f32, y: f32) -> Pos2 {
        self.corner + vec2(x, y)
    }

    /// `coordinates` are x and y in turn.
    fn points(&self, coordinates: &[f32]) -> Vec<Pos2> {
        coordinates.chunks(2).map(|point| self.at(point[0], point[1])).collect()
    }

    fn line(&self, coordinates: &[f32]) {
        self.painter.line(self.points(coordinates), self.stroke);
    }

    fn outline(&self, coordinates: &[f32]) {
        self.painter.add(Shape::closed_line(self.points(coordinates), self.stroke));
    }

    /// Clockwise, in degrees from three o'clock.
    fn arc(&self, [x, y]: [f32; 2], radius: f32, [from, to]: [f32; 2]) {
        let point = |step: u8| {
            let angle = egui::lerp(from..=to, f32::from(step) / 20.0).to_radians();
            self.at(x, y) + radius * egui::Vec2::angled(angle)
        };
        self.painter.line((0..=20).map(point).collect::<Vec<_>>(), self.stroke);
    }

    fn ring(&self, x: f32, y: f32, radius: f32) {
        self.painter.circle_stroke(self.at(x, y), radius, self.stroke);
    }

    fn dot(&self, x: f32, y: f32, radius: f32) {
        self.painter.circle_filled(self.at(x, y), radius, self.stroke.color);
    }
}

impl Icon {
    pub fn paint(self, painter: &Painter, centre: Pos2, colour: Color32) {
        let corner = centre.round() - vec2(8.0, 8.0);
        let pen = Pen { painter, corner, stroke: Stroke::new(1.35, colour) };
        match self {
            Self::Attach => {
                pen.outline(&[3.5, 1.5, 9.0, 1.5, 12.5, 5.0, 12.5, 14.5, 3.5, 14.5]);
                pen.line(&[5.5, 9.0, 10.5, 9.0]);
                pen.line(&[8.0, 6.5, 8.0, 11.5]);
            }
            Self::Close => {
                pen.line(&[4.0, 4.0, 12.0, 12.0]);
                pen.line(&[12.0, 4.0, 4.0, 12.0]);
            }
            Self::Continue => pen.outline(&[4.5, 3.0, 13.0, 8.0, 4.5, 13.0]),
            Self::Copy => {
                pen.outline(&[2.5, 5.5, 10.5, 5.5, 10.5, 13.5, 2.5, 13.5]);
                pen.line(&[5.5, 5.5, 5.5, 2.5, 13.5, 2.5, 13.5, 10.5, 10.5, 10.5]);
            }
            Self::Delete => {
                pen.line(&[2.5, 4.5, 13.5, 4.5]);
                pen.line(&[4.0, 4.5, 4.7, 13.5, 11.3, 13.5, 12.0, 4.5]);
                pen.line(&[6.0, 4.5, 6.0, 2.5, 10.0, 2.5, 10.0, 4.5]);
            }
            Self::Down => pen.line(&[4.0, 6.0, 8.0, 10.0, 12.0, 6.0]),
            Self::Edit => {
                pen.outline(&[2.5, 13.5, 3.2, 10.3, 11.0, 2.5, 13.5, 5.0, 5.7, 12.8]);
                pen.line(&[9.2, 4.3, 11.7, 6.8]);
            }
            Self::Help => {
                pen.ring(8.0, 8.0, 6.5);
                pen.arc([8.0, 6.5], 2.0, [180.0, 450.0]);
                pen.line(&[8.0, 8.2, 8.0, 9.6]);
                pen.dot(8.0, 11.6, 0.9);
            }
            Self::Left => pen.line(&[10.0, 4.0, 6.0, 8.0, 10.0, 12.0]),
            Self::More => [3.5, 8.0, 12.5].into_iter().for_each(|x| pen.dot(x, 8.0, 1.2)),
            Self::Regenerate => {
                pen.arc([8.0, 8.0], 5.3, [20.0, 330.0]);
                pen.line(&[13.3, 2.0, 13.3, 5.8, 9.5, 5.8]);
            }
            Self::Right => pen.line(&[6.0, 4.0, 10.0, 8.0, 6.0, 12.0]),
            Self::Send => {
                pen.line(&[8.0, 13.5, 8.0, 3.0]);
                pen.line(&[3.5, 7.5, 8.0, 3.0, 12.5, 7.5]);
            }
            Self::Settings => {
                for (knob, y) in [(5.5, 4.5), (10.5, 11.5)] {
                    pen.line(&[1.5, y, knob - 2.0, y]);
                    pen.ring(knob, y, 1.8);
                    pen.line(&[knob + 2.0, y, 14.5, y]);
                }
            }
            Self::Stop => {
                painter.rect_filled(Rect::from_center_size(centre, vec2(10.0, 10.0)), 2, colour);
            }
            Self::Tick => pen.line(&[3.0, 8.5, 6.5, 12.0, 13.0, 4.5]),
        }
    }
}
