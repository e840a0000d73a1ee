//! Whether and how the server's answers are checked.

use std::path::PathBuf;

use tokentime_record::Questions;

use crate::settings::{Content, path, switch};

/// With this share, a run of 250 requests has the 80 questions that show a fault in one of ten.
const SHARE: f64 = 0.25;

crate::settings! {
    pub struct AnswerSpec under "Answers" {
        /// Mix questions with known answers into the load, to find answers that go wrong under it
        check_answers: bool = switch();
        /// Check with your own questions: a table or JSON Lines with `question` and `expected`
        questions: Option<PathBuf> = path("FILE", Content::Input(&[]));
    }
}

impl AnswerSpec {
    pub(crate) fn describe(&self) -> Option<Questions> {
        let file = self.questions.as_ref().map(|path| path.display().to_string());
        (self.check_answers || file.is_some()).then_some(Questions { share: SHARE, file })
    }
}
