//! From a model's scores to tokens: CTC's greedy search, or a prefix beam search.

mod beam;
mod frames;
mod hotwords;

use beam::Beam;
pub use frames::Frames;
pub use hotwords::Hotwords;

/// Frames in a row that have the same best class.
pub struct FrameRun {
    pub token: Token,
    pub frames: usize,
    /// Whether any of them is sure.
    pub is_sure: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Token {
    pub class: usize,
    /// Its highest probability in any of its frames.
    pub confidence: f64,
    /// In seconds, or in the file's pixels.
    pub span: [f64; 2],
}

/// What the model reads in one file.
#[derive(Default)]
pub struct Reading {
    /// The best path.
    pub runs: Vec<FrameRun>,
    /// The likeliest text, if a beam has searched for it.
    pub searched: Option<Vec<Token>>,
}

pub struct BeamSettings {
    pub width: usize,
    pub blank: usize,
    pub hotwords: Hotwords,
}

/// Takes a file's frames in order.
pub struct Search<'s> {
    runs: Vec<FrameRun>,
    beam: Option<Beam<'s>>,
}

impl<'s> Search<'s> {
    pub fn new(settings: Option<&'s BeamSettings>) -> Self {
        Self { runs: Vec::new(), beam: settings.map(Beam::new) }
    }

    pub fn extend(&mut self, frames: &Frames, range: std::ops::Range<usize>) {
        for at in range {
            let (token, is_sure) = (frames.token(at, frames.best_class(at)), frames.is_sure(at));
            match self.runs.last_mut().filter(|run| run.token.class == token.class) {
                Some(run) => {
                    *run = FrameRun {
                        token: run.token.joined(token),
                        frames: run.frames + 1,
                        is_sure: run.is_sure | is_sure,
                    };
                }
                None => self.runs.push(FrameRun { token, frames: 1, is_sure }),
            }
            if let Some(beam) = &mut self.beam {
                beam.advance(frames, at);
            }
        }
    }

    pub fn finish(self) -> Reading {
        Reading { runs: self.runs, searched: self.beam.map(Beam::finish) }
    }
}

impl Token {
    fn joined(self, later: Self) -> Self {
        let confidence = self.confidence.max(later.confidence);
        Self { confidence, span: [self.span[0], later.span[1]], ..self }
    }
}

impl Reading {
    /// The class of each run.
    pub fn classes(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.runs.iter().map(|it| it.token.class)
    }

    /// Those of the best path include its blanks.
    pub fn tokens(&self) -> Vec<Token> {
        self.searched.clone().unwrap_or_else(|| self.runs.iter().map(|it| it.token).collect())
    }
}
