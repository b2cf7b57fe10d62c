//! The files that are attached to the message in the composer.

use std::path::{Path, PathBuf};

use super::App;
use crate::base::error::{Error, Result};
use crate::engine::encoder::Encoder;
use crate::gui::state::{Field, Tab};
use crate::gui::worker::Finding;
use crate::text::document::Document;
use crate::text::prompts::PROMPT_LIMIT;

impl App {
    pub(super) fn attach(&mut self, path: PathBuf) {
        let encoder = self.state.model.as_ref().map(|model| model.encoder.clone());
        self.state.attaching.push(path.clone());
        (self.state.tab, self.state.focus) = (Tab::Chat, Some(Field::Composer));
        let own = path.clone();
        let read = move || {
            let document = Document::read(&own, encoder.as_ref().map(Encoder::most_bytes))?;
            match encoder {
                Some(encoder) => encoder.measure(document),
                None => Ok(document),
            }
        };
        self.errands.run(read, |document| Finding::Attached(path, document));
    }

    pub(super) fn add_attachment(&mut self, path: &Path, document: Result<Document>) {
        let state = &mut self.state;
        state.attaching.retain(|own| own != path);
        let attached = &mut state.settings.attachments;
        let bytes: usize = attached.iter().map(|own| own.text.len()).sum();
        let tokens: usize = attached.iter().chain(&document).filter_map(|own| own.tokens).sum();
        let context = state.model.as_ref().map_or(usize::MAX, |model| model.context);
        match document {
            Ok(new)
                if attached.iter().any(|own| (&own.name, &own.text) == (&new.name, &new.text)) => {}
            Ok(new) if bytes + new.text.len() > PROMPT_LIMIT => {
                let problem =
                    "with it, the message would be over the limit of 4 MiB. Remove another file.";
                state.error = Some(Error::file(path, problem));
            }
            Ok(_) if tokens >= context => {
                let problem = format!(
                    "with it, the files have {tokens} tokens, and the context has room for {context}. \
                     Remove another file, or raise the context in the Model tab."
                );
                state.error = Some(Error::file(path, problem));
            }
            Ok(new) => {
                attached.push(new);
                state.chats.open.is_being_written = true;
            }
            Err(error) => state.error = Some(error),
        }
    }

    /// Those that were attached before the model was loaded have no size yet.
    pub(super) fn count_attachments(&mut self) {
        let attached = &self.state.settings.attachments;
        let is_due = self.errands.is_idle() && attached.iter().any(|own| own.tokens.is_none());
        let Some(model) = self.state.model.as_ref().filter(|_| is_due) else { return };
        let (encoder, attached) = (model.encoder.clone(), attached.clone());
        // A text that the tokenizer refuses counts as nothing, and is reported when it is sent.
        let count = move |own: Document| Document {
            tokens: Some(encoder.count_text(&own.text).unwrap_or(0)),
            ..own
        };
        let work = move || Ok(attached.into_iter().map(count).collect());
        self.errands.run(work, |counted| Finding::Counted(counted.unwrap_or_default()));
    }

    pub(super) fn take_counts(&mut self, counted: &[Document]) {
        for own in &mut self.state.settings.attachments {
            if let Some(same) = counted.iter().find(|other| other.text == own.text) {
                own.tokens = same.tokens;
            }
        }
    }
}
