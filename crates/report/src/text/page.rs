//! Lays text out in 80 columns. Everything that passes through is made safe for a terminal.

use crate::printable;

const WIDTH: usize = 80;
pub(super) const LABEL_WIDTH: usize = 13;

#[derive(Default)]
pub(crate) struct Page(pub(crate) String);

impl Page {
    /// Ends a section, if there is one.
    pub(crate) fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    pub(crate) fn line(&mut self, text: &str) {
        self.0.extend([printable(text).trim_end(), "\n"]);
    }

    /// Wraps `text`, with `lead` before its first line and as much space before the others.
    pub(crate) fn hanging(&mut self, lead: &str, text: &str) {
        let indent = " ".repeat(lead.chars().count());
        let options = textwrap::Options::new(WIDTH).initial_indent(lead).subsequent_indent(&indent);
        // A flag or a URL that is cut in two cannot be copied.
        let options =
            options.word_splitter(textwrap::WordSplitter::NoHyphenation).break_words(false);
        self.0.extend([&textwrap::fill(&printable(text), options), "\n"]);
    }

    /// The first row is the header, and the first column is set left.
    pub(crate) fn table(&mut self, rows: &[Vec<String>]) {
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
        let cell = |(column, text): (usize, &String)| match column {
            0 => format!("{text:0$}", widths[0]),
            _ => format!("{text:>0$}", widths[column] + 2),
        };
        self.gap();
        rows.iter()
            .for_each(|row| self.line(&row.iter().enumerate().map(cell).collect::<String>()));
        self.gap();
    }

    /// A field of whichever parts there are, or nothing if there are none.
    pub(crate) fn parts(
        &mut self,
        label: &str,
        parts: impl IntoIterator<Item = Option<String>>,
        separator: &str,
    ) {
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        if !parts.is_empty() {
            self.field(label, &parts.join(separator));
        }
    }

    pub(crate) fn finish(self) -> String {
        self.0.trim_end().to_owned() + "\n"
    }

    pub(crate) fn field(&mut self, label: &str, text: &str) {
        self.hanging(&format!("{label:LABEL_WIDTH$}"), text);
    }
}
