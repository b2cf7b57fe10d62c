//! Colouring a block of code. A grammar takes many frames to compile, so another thread does the work, and
//! the code is plain until that has answered.

use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use crate::gui::theme::Syntax;

/// A longer line is no code that people read, and can take a grammar very long.
const LONGEST_LINE: usize = 1000;

/// TextMate's names for what is coloured. The first that matches the innermost scope counts.
const SCOPES: [(&str, Option<Syntax>); 12] = [
    ("comment", Some(Syntax::Comment)),
    ("string", Some(Syntax::String)),
    ("constant", Some(Syntax::Constant)),
    ("keyword.operator", None),
    ("keyword", Some(Syntax::Keyword)),
    ("storage", Some(Syntax::Keyword)),
    ("entity.name", Some(Syntax::Name)),
    ("entity.other", Some(Syntax::Constant)),
    ("support", Some(Syntax::Name)),
    ("variable.function", Some(Syntax::Name)),
    ("markup.inserted", Some(Syntax::String)),
    ("markup.deleted", Some(Syntax::Keyword)),
];

type Job = Box<dyn FnOnce(&SyntaxSet) + Send>;

static JOBS: LazyLock<Sender<Job>> = LazyLock::new(|| {
    let (jobs, queue) = mpsc::channel::<Job>();
    std::thread::spawn(move || {
        let grammars = two_face::syntax::extra_newlines();
        queue.into_iter().for_each(|job| job(&grammars));
    });
    jobs
});

/// One block's colours, as far as they are known.
#[derive(Default)]
pub struct Highlighting {
    known: Coloured,
    asked: Option<Receiver<Coloured>>,
}

#[derive(Clone, Default)]
struct Coloured {
    language: String,
    text: String,
    /// For each character.
    kinds: Vec<Option<Syntax>>,
    /// After the last whole line, so that a block that grows is read only once.
    parser: Option<Parser>,
}

#[derive(Clone)]
struct Parser {
    state: ParseState,
    scopes: ScopeStack,
    bytes: usize,
    characters: usize,
}

impl Highlighting {
    /// For as many of the first characters as are known. `window` is woken when more are.
    pub fn kinds(
        &mut self,
        language: &str,
        text: &str,
        window: Option<egui::Context>,
    ) -> &[Option<Syntax>] {
        match self.asked.as_ref().map(Receiver::try_recv) {
            Some(Ok(coloured)) => (self.known, self.asked) = (coloured, None),
            Some(Err(TryRecvError::Empty)) => {
                window.iter().for_each(|own| own.request_repaint_after_secs(0.05))
            }
            // A thread that has died is not asked again.
            Some(Err(TryRecvError::Disconnected)) | None => {}
        }
        let is_current = self.known.language == language && self.known.text == text;
        if self.asked.is_none() && !is_current && !language.is_empty() {
            let (sender, receiver) = mpsc::channel();
            let (known, language, text) =
                (self.known.clone(), language.to_owned(), text.to_owned());
            let job = move |grammars: &SyntaxSet| {
                sender.send(known.extended(language, text, grammars)).ok();
                window.iter().for_each(egui::Context::request_repaint);
            };
            JOBS.send(Box::new(job)).ok();
            self.asked = Some(receiver);
        }
        let shared =
            self.known.text.chars().zip(text.chars()).take_while(|(old, new)| old == new).count();
        &self.known.kinds[..shared.min(self.known.kinds.len())]
    }
}

impl Coloured {
    fn extended(mut self, language: String, text: String, grammars: &SyntaxSet) -> Self {
        let goes_on =
            |own: &Parser| self.language == language && text.starts_with(&self.text[..own.bytes]);
        let mut parser =
            self.parser.take().filter(goes_on).or_else(|| Parser::new(&language, grammars));
        if let Some(parser) = &mut parser {
            self.kinds.truncate(parser.characters);
            for line in text[parser.bytes..].split_inclusive('\n') {
                match line.ends_with('\n') {
                    true => parser.read(line, grammars, &mut self.kinds),
                    false => parser.clone().read(&format!("{line}\n"), grammars, &mut self.kinds),
                }
            }
        } else {
            self.kinds.clear();
        }
        Self { language, text, kinds: self.kinds, parser }
    }
}

impl Parser {
    fn new(language: &str, grammars: &SyntaxSet) -> Option<Self> {
        let name = match language {
            "shell" | "console" => "bash",
            "csharp" => "cs",
            "golang" => "go",
            other => other,
        };
        let state = ParseState::new(grammars.find_syntax_by_token(name)?);
        Some(Self { state, scopes: ScopeStack::new(), bytes: 0, characters: 0 })
    }

    fn read(&mut self, line: &str, grammars: &SyntaxSet, kinds: &mut Vec<Option<Syntax>>) {
        let is_short = line.len() <= LONGEST_LINE;
        let changes = is_short
            .then(|| self.state.parse_line(line, grammars).ok())
            .flatten()
            .unwrap_or_default();
        for (bytes, change) in ScopeRangeIterator::new(&changes, line) {
            self.scopes.apply(change).ok();
            kinds.extend(std::iter::repeat_n(kind_of(&self.scopes), line[bytes].chars().count()));
        }
        (self.bytes, self.characters) =
            (self.bytes + line.len(), self.characters + line.chars().count());
        kinds.resize(self.characters, None);
    }
}

fn kind_of(scopes: &ScopeStack) -> Option<Syntax> {
    static PREFIXES: LazyLock<Vec<(Scope, Option<Syntax>)>> = LazyLock::new(|| {
        SCOPES.into_iter().filter_map(|(name, kind)| Some((Scope::new(name).ok()?, kind))).collect()
    });
    let of_scope = |&scope: &Scope| PREFIXES.iter().find(|(prefix, _)| prefix.is_prefix_of(scope));
    scopes.as_slice().iter().rev().find_map(of_scope)?.1
}

#[test]
fn code_that_arrives_in_pieces_is_coloured_as_if_it_came_whole() {
    let grammars = &two_face::syntax::extra_newlines();
    let code = "def f():\n    return \"\"\"é\nif\"\"\" + 12  # if";
    let extend =
        |known: Coloured, text: &str| known.extended("python".into(), text.into(), grammars);
    let whole = extend(Coloured::default(), code);
    let pieces = code.char_indices().map(|(end, _)| &code[..end]).chain(["x\ny", code]);
    assert_eq!(pieces.fold(Coloured::default(), extend).kinds, whole.kinds);
    let kind_at = |text: &str| whole.kinds[code[..code.rfind(text).unwrap()].chars().count()];
    let kinds = [Syntax::Keyword, Syntax::Name, Syntax::String, Syntax::Constant, Syntax::Comment];
    assert_eq!(["def", "f(", "if\"", "12", "if"].map(kind_at), kinds.map(Some));
    assert!(whole.extended("no such".into(), code.into(), grammars).kinds.is_empty());
}
