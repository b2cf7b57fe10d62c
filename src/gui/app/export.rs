//! Writing a chat, a run or a figure to a file.

use std::path::PathBuf;

use super::App;
use crate::base::error::{Result, refuse};
use crate::gui::chat::Command;
use crate::gui::figures::{self, layers, timeline};
use crate::gui::files::{Export, Subject};
use crate::gui::worker::Finding;
use crate::report::export::export;
use crate::report::figure::Figure;

impl App {
    pub(super) fn export(&mut self, what: Export, to: PathBuf) -> Result<()> {
        self.state.dialog = None;
        let news = format!("Exported to {}", to.display());
        match (what, &self.state.benchmark.sweep) {
            (Export::Chat(path), _) => self.store.send(Command::Export { path, to }),
            (Export::Run(_), Some(sweep)) => {
                export(sweep, &to)?;
                self.state.notify(news);
            }
            (Export::Run(_), None) => {}
            (Export::Figure(subject, _), _) => {
                let Some(figure) = self.figure(&subject) else {
                    refuse!("the reply has changed since its figure was shown. Export it again.");
                };
                self.errands
                    .run(move || figures::export(&figure, &to).map(|()| news), Finding::Done);
            }
        }
        Ok(())
    }

    fn figure(&self, subject: &Subject) -> Option<Figure> {
        let open = &self.state.chats.open;
        match subject {
            Subject::Chart(chart) => Some(Figure::of_chart(chart)),
            Subject::Timeline => open.inspected().map(timeline::figure),
            Subject::Layers => {
                let tokens = open.inspected()?.tokens().iter().enumerate();
                let tokens = tokens.map(|(index, token)| {
                    Some((open.inspection.lenses.get(&index)?, token.source))
                });
                Some(layers::figure(
                    &tokens.collect::<Option<Vec<_>>>()?,
                    self.state.settings.lens_scale(),
                ))
            }
        }
    }
}
