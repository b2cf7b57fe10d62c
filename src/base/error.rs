//! The one error type. Every message names its cause and, where there is one, the remedy.

use super::remedy::Remedy;

use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cancelled")]
    Cancelled,
    #[error("cannot {action} {}: {source}. {}", path.display(), io_remedy(source))]
    Io { action: &'static str, path: PathBuf, source: std::io::Error },
    /// A file was read, but does not hold what it should.
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    /// A later version of dssd wrote it, so it must be left as it is.
    #[error(
        "{}: this {what} has version {version}, and this dssd reads up to {newest}. Update dssd.",
        path.display()
    )]
    Newer { path: PathBuf, what: &'static str, version: u64, newest: u64 },
    /// Something was asked for that cannot be done.
    #[error("{0}")]
    Request(String),
    #[error("{0}")]
    Download(String),
    #[error("{0}. {remedy}", remedy = Remedy::UseCpu)]
    Gpu(String),
    /// A JSON schema cannot be followed, which may show only in the middle of a reply.
    #[error("{0}")]
    Schema(String),
    /// More requests came than may wait.
    #[error("{0}")]
    Busy(String),
    /// A prompt leaves no room for a reply.
    #[error("{0}")]
    Overlong(String),
    /// The user can get past the error by changing a setting.
    #[error("{error} {remedy}")]
    Remedied { error: Box<Error>, remedy: Remedy },
    #[error("a tensor operation failed: {0}")]
    Tensor(#[from] candle_core::Error),
}

impl Error {
    pub fn file(path: &Path, problem: impl Into<String>) -> Self {
        Self::File { path: path.to_owned(), problem: problem.into() }
    }

    pub fn with(self, remedy: Remedy) -> Self {
        Self::Remedied { error: Box::new(self), remedy }
    }

    /// The error without its remedy.
    pub fn cause(&self) -> &Self {
        if let Self::Remedied { error, .. } = self { error } else { self }
    }

    /// The message, with its remedy in a front end's own words.
    pub fn worded(&self, word: impl Fn(&Remedy) -> String) -> String {
        match self {
            Self::Remedied { error, remedy } => format!("{error} {}", word(remedy)),
            Self::Gpu(problem) => format!("{problem}. {}", word(&Remedy::UseCpu)),
            _ => self.to_string(),
        }
    }

    /// The same error, as a problem at some place in a file.
    pub fn in_file(self, path: &Path, place: &str) -> Self {
        match self {
            Self::Remedied { error, remedy } => error.in_file(path, place).with(remedy),
            error => Self::file(path, format!("{place}: {error}")),
        }
    }
}

fn io_remedy(error: &std::io::Error) -> &'static str {
    use std::io::ErrorKind::*;
    match error.kind() {
        NotFound | IsADirectory | NotADirectory => "Check the path.",
        PermissionDenied | ReadOnlyFilesystem => "Check its permissions.",
        StorageFull | QuotaExceeded | FileTooLarge => "Free some disk space and try again.",
        InvalidData => "Save it as UTF-8 text.",
        _ => "Check it and try again.",
    }
}

/// Says which file an I/O error concerns.
pub trait IoContext<T> {
    fn reading(self, path: &Path) -> Result<T>;
    fn writing(self, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for std::io::Result<T> {
    fn reading(self, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { action: "read", path: path.to_owned(), source })
    }

    fn writing(self, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { action: "write", path: path.to_owned(), source })
    }
}

/// Returns early with a formatted [`Error::Request`], and with the remedy before a `=>` if there is one.
macro_rules! refuse {
    ($remedy:expr => $($message:tt)*) => {
        return Err($crate::base::error::Error::Request(format!($($message)*)).with($remedy))
    };
    ($($message:tt)*) => { return Err($crate::base::error::Error::Request(format!($($message)*))) };
}
pub(crate) use refuse;
