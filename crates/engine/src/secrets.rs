//! Keeps keys out of everything that is shown or stored, even when a server echoes them.

use tokentime_record::Request;

pub const HIDDEN: &str = "[hidden]";
/// A shorter value is a placeholder, and hiding it would mangle ordinary words.
const MIN_CHARS: usize = 4;
/// Enough for a server's explanation, and short enough to store with every failed request.
const MAX_MESSAGE_CHARS: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// For a value such as `Bearer KEY`, the key is hidden on its own too.
    pub fn add(&mut self, value: &str) {
        let last_word = value.split_whitespace().last().unwrap_or_default();
        self.0.extend(
            [value, last_word].into_iter().filter(|v| v.len() >= MIN_CHARS).map(String::from),
        );
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    pub fn add_all(&mut self, others: &Self) {
        for secret in &others.0 {
            self.add(secret);
        }
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, secret| text.replace(secret, HIDDEN))
    }

    /// Hides keys in every text that is stored with a request.
    pub fn hide_in(&self, request: &mut Request) {
        let texts = [
            &mut request.prompt,
            &mut request.reply,
            &mut request.response_id,
            &mut request.finish_reason,
        ];
        for text in texts.into_iter().flatten().chain(request.facts.values_mut()) {
            *text = self.hide(text);
        }
        if let Some(failure) = &mut request.error {
            failure.message = self.message(&failure.message);
        }
    }

    /// Hides keys in a server's message and shortens it. Hiding comes first, so that the cut cannot
    /// leave half a key.
    pub fn message(&self, text: &str) -> String {
        let text = self.hide(text);
        match text.char_indices().nth(MAX_MESSAGE_CHARS) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        }
    }
}

#[test]
fn a_key_is_hidden_in_a_stored_prompt_and_reply() {
    let mut secrets = Secrets::default();
    secrets.add("sk-123");
    let with_text = |text: &str| Request {
        prompt: Some(text.into()),
        reply: Some(text.into()),
        ..Request::default()
    };
    let mut request = with_text("my key is sk-123");
    secrets.hide_in(&mut request);
    assert_eq!(request, with_text("my key is [hidden]"));
}

#[test]
fn a_key_is_hidden_with_or_without_its_scheme() {
    let mut secrets = Secrets::default();
    secrets.add("Bearer sk-123");
    secrets.add("a");
    assert_eq!(secrets.hide("bad Bearer sk-123, sk-123"), "bad [hidden], [hidden]");
    assert!(!secrets.message(&format!("{}sk-123", "x".repeat(496))).contains("sk-"));
}
