//! Which fields of a dataset's entry give the prompt and the length of its reply, and which go unused.

use serde_json::Value;
use tokentime_input::{Row, column_key, member};
use tokentime_record::Lengths;

use super::entry::{Entry, ReplyLength, json_in_text, list_in_text};
use super::{Replay, Selection, body};
use crate::PromptFormat;
use crate::columns::{column_of, lookup};
use crate::media::{Media, MediaFolders};
use crate::unused_fields::is_set;

/// The usual names, the likeliest first. Each may hold text, messages or token ids.
pub(super) const PROMPT_COLUMNS: [&str; 18] = [
    "prompt",
    "messages",
    "text",
    "conversations",
    "conversation",
    "question",
    "instruction",
    "query",
    "problem",
    "turns",
    "input",
    "inputs",
    "content",
    "items",
    "data",
    "chat",
    "dialog",
    "dialogue",
];
const TOKEN_ID_COLUMNS: [&str; 3] = ["input_ids", "logits", "prompt_token_ids"];
const LENGTH_COLUMNS: [&str; 7] = [
    "output_tokens",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "output_len",
    "output_length",
];
const REPLY_COLUMNS: [&str; 7] =
    ["completion", "response", "answer", "output", "reply", "solution", "target"];
const UNSUPPORTED_COLUMNS: [&str; 2] = ["media_paths", "lora_request"];
/// Four million tokens of text, the most that any prompt may have, fit in this.
const MAX_PROMPT_BYTES: usize = 32 << 20;

/// The columns that the user names, in place of the usual ones.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    pub prompt: Option<String>,
    /// The length of the reply, or a reply of that length.
    pub output: Option<String>,
    /// Makes the prompt of several columns, in place of `prompt`.
    pub format: Option<PromptFormat>,
    /// Those that hold images, audio or video.
    pub media: Vec<String>,
}

/// An entry, and how it was made from its row.
pub(super) struct ParsedRow<'a> {
    pub(super) entry: Entry,
    pub(super) prompt_fields: Vec<&'a str>,
    pub(super) length_field: Option<&'a str>,
    pub(super) left_out: Vec<&'a str>,
}

/// A line of an OpenAI batch file wraps its request.
pub(super) fn request(row: &Row) -> &Value {
    member(&row.value, &["body"]).filter(|body| body.is_object()).unwrap_or(&row.value)
}

/// `None` if the row holds no prompt.
pub(super) fn read<'a>(
    row: &'a Row,
    selection: &Selection,
    folders: &MediaFolders,
) -> Result<Option<ParsedRow<'a>>, String> {
    let columns = &selection.columns;
    let request = request(row);
    let is_given = |name: &&str| request.get(name).is_some_and(|given| !given.is_null());
    if let Some(name) = UNSUPPORTED_COLUMNS.into_iter().find(is_given) {
        return Err(format!("`{name}` is not supported; remove it"));
    }
    let text = match &columns.format {
        Some(format) => ParsedRow::from_format(request, format),
        None => ParsedRow::from_column(request, selection)?,
    };
    let only_media = columns.format.is_none() && !columns.media.is_empty();
    let Some(mut parsed_row) =
        text.or_else(|| only_media.then(|| ParsedRow::of_text(String::new())))
    else {
        return Ok(None);
    };
    parsed_row.add_media(request, &columns.media, folders)?;
    if let Some((length, field)) = given_length(row, request, columns)? {
        // A limit that a whole session was recorded with is not the length of its first reply.
        if !parsed_row.entry.is_recorded || matches!(parsed_row.entry.length, ReplyLength::Unknown)
        {
            parsed_row.entry.length = length;
            parsed_row.length_field = key_of(request, field);
        }
    }
    if parsed_row.entry.prompt.text.len() > MAX_PROMPT_BYTES {
        return Err(format!("its prompt is over the limit of {} MiB", MAX_PROMPT_BYTES >> 20));
    }
    parsed_row.list_unused_fields(&row.value, request);
    if selection.replay != Replay::Never {
        parsed_row.take_body(row, request)?;
    }
    let Entry { prompt, media, .. } = &parsed_row.entry;
    let is_empty = prompt.text.trim().is_empty() && media.is_empty();
    Ok((!is_empty).then_some(parsed_row))
}

fn prompt_field<'a>(request: &'a Value, columns: &Columns) -> Option<&'a Value> {
    if let Some(name) = &columns.prompt {
        return member(request, &[name]).or_else(|| lookup(request, name));
    }
    member(request, &TOKEN_ID_COLUMNS)
        .or(member(request, &["messages", "conversations"])
            .filter(|field_value| field_value.is_array()))
        .or(member(request, &PROMPT_COLUMNS))
        .or((!request.is_object()).then_some(request))
}

fn key_of<'a>(object: &'a Value, field: &Value) -> Option<&'a str> {
    let (key, _) = object.as_object()?.iter().find(|(_, value)| std::ptr::eq(*value, field))?;
    Some(key)
}

impl<'a> ParsedRow<'a> {
    fn of_text(text: String) -> Self {
        let entry = Entry::from_text(text);
        Self { entry, prompt_fields: Vec::new(), length_field: None, left_out: Vec::new() }
    }

    fn from_format(request: &'a Value, format: &PromptFormat) -> Option<Self> {
        let prompt_fields = format.paths().filter_map(|path| column_of(request, path)).collect();
        Some(Self { prompt_fields, ..Self::of_text(format.fill(request)?) })
    }

    fn from_column(request: &'a Value, selection: &Selection) -> Result<Option<Self>, String> {
        let Some(field_value) = prompt_field(request, &selection.columns) else { return Ok(None) };
        let mut left_out = Vec::new();
        let Some(entry) = Entry::from_field(field_value, selection, &mut left_out)? else {
            return Ok(None);
        };
        let prompt_fields = Vec::from_iter(key_of(request, field_value));
        let has_length = !matches!(entry.length, ReplyLength::Unknown);
        let length_field = key_of(request, field_value).filter(|_| has_length);
        let mut parsed_row = Self { entry, prompt_fields, length_field, left_out };
        if member(request, &["instruction"]) == Some(field_value)
            && parsed_row.entry.is_plain_text()
        {
            parsed_row.add_input(request)?;
        }
        Ok(Some(parsed_row))
    }

    fn add_media(
        &mut self,
        request: &'a Value,
        paths: &[String],
        folders: &MediaFolders,
    ) -> Result<(), String> {
        for path in paths {
            if let Some(cell) = lookup(request, path).filter(|cell| is_set(cell)) {
                // A table holds a list as the text of its JSON.
                let parsed = cell.as_str().map(json_in_text).transpose()?.flatten();
                Media::in_cell(parsed.as_ref().unwrap_or(cell), folders, &mut self.entry.media)?;
                self.prompt_fields.extend(column_of(request, path));
            }
        }
        Ok(())
    }

    /// An instruction goes with a text to work on: Alpaca's `input`, Dolly's `context`, or the
    /// first of Self-Instruct's `instances`.
    fn add_input(&mut self, request: &'a Value) -> Result<(), String> {
        if let Some(field @ Value::String(text)) = member(request, &["input", "context"]) {
            self.append(text);
            self.prompt_fields.extend(key_of(request, field));
        } else if let Some(field) = member(request, &["instances"]) {
            let parsed = field.as_str().map(list_in_text).transpose()?.flatten();
            let instances = parsed.as_ref().unwrap_or(field);
            let inputs = instance_texts(instances, "input");
            let Some(input) = inputs.first() else { return Ok(()) };
            self.append(input);
            self.prompt_fields.extend(key_of(request, field));
            if inputs.len() > 1 {
                self.left_out.push("instances after the first");
            }
            if let Some(&reply) =
                instance_texts(instances, "output").first().filter(|text| !text.is_empty())
            {
                self.entry.length = ReplyLength::OfText(reply.into());
                self.length_field = key_of(request, field);
            }
        }
        Ok(())
    }

    fn append(&mut self, input: &str) {
        if !input.trim().is_empty() {
            self.entry.prompt.text.extend(["\n\n", input]);
        }
    }

    /// Sends the entry's other fields too, and Anthropic's `system` beside its messages.
    fn take_body(&mut self, row: &Row, request: &'a Value) -> Result<(), String> {
        let system = member(request, &["system", "system_prompt"]).filter(|system| is_set(system));
        if let Some(system) = system.filter(|_| self.entry.prompt.messages.is_some()) {
            self.entry.add_system(system);
            self.left_out.retain(|name| Some(*name) != key_of(request, system));
        }
        let is_limit = |name: &&str| LENGTH_COLUMNS.contains(name);
        let (limits, mut others): (Vec<_>, _) = self.left_out.drain(..).partition(is_limit);
        let is_body = !std::ptr::eq(&row.value, request);
        let fields = body::take_fields(row, request, is_body, &mut others)?;
        self.entry.prompt.fields = (!fields.is_empty()).then(|| fields.into());
        self.left_out = [others, limits].concat();
        Ok(())
    }

    fn list_unused_fields(&mut self, row: &'a Value, request: &'a Value) {
        let wrapper = row.as_object().filter(|_| !std::ptr::eq(row, request));
        let outer = wrapper.into_iter().flatten().filter(|(_, value)| {
            !std::ptr::eq(*value, request) && value.as_str() != Some("/v1/chat/completions")
        });
        // A reply is never sent, so its absence from the request is no loss.
        let inner = request.as_object().into_iter().flatten().filter(|(key, _)| {
            !self.prompt_fields.contains(&key.as_str())
                && self.length_field != Some(key.as_str())
                && !REPLY_COLUMNS.contains(&column_key(key).as_str())
        });
        let unused = inner.chain(outer).filter(|(_, value)| is_set(value));
        self.left_out.extend(unused.map(|(key, _)| key.as_str()));
    }
}

/// One field of each instance, up to the first that is not text. Parquet keeps a list for each field.
fn instance_texts<'a>(instances: &'a Value, name: &str) -> Vec<&'a str> {
    let fields = match (instances, &instances[name]) {
        (Value::Array(items), _) => items.iter().map(|item| &item[name]).collect(),
        (_, Value::Array(fields)) => fields.iter().collect(),
        (_, field) => vec![field],
    };
    fields.into_iter().map_while(Value::as_str).collect()
}

/// The reply's length from a column of its own, and the field that gives it.
fn given_length<'a>(
    row: &Row,
    request: &'a Value,
    columns: &Columns,
) -> Result<Option<(ReplyLength, &'a Value)>, String> {
    let (limit, reply) = match columns.output.as_ref().map(|name| member(request, &[name])) {
        Some(named) => (
            named.filter(|field_value| {
                row.number(field_value).is_some() || row.integer(field_value).is_some()
            }),
            named,
        ),
        None => (member(request, &LENGTH_COLUMNS), member(request, &REPLY_COLUMNS)),
    };
    let Some(limit) = limit else {
        return Ok(
            reply.and_then(|reply| Some((ReplyLength::OfText(reply.as_str()?.into()), reply)))
        );
    };
    match row.integer(limit).filter(|tokens| (1..=Lengths::MAX.into()).contains(tokens)) {
        Some(tokens) => Ok(Some((ReplyLength::Tokens(tokens as u32), limit))),
        None => Err(format!(
            "the output length must be a plain whole number from 1 to 4 million, not {:.40}",
            limit.to_string()
        )),
    }
}
