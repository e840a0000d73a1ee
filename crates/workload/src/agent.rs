//! What every session of a synthetic agent starts with: a system prompt and tools.

use serde_json::{Value, json};

use crate::{Synthetic, TokenizerError};

/// About the length of the system prompt.
pub const AGENT_SYSTEM_TOKENS: u32 = 2_000;
const INSTRUCTIONS: &str = "You are a coding agent. Call one tool in each reply. Project notes:";
const INSTRUCTION_TOKENS: u32 = 16;

/// Each tool's name, its description, and its one parameter.
const TOOLS: [(&str, &str, &str); 4] = [
    ("read_file", "Read a file of the project.", "path"),
    ("list_folder", "List the files in a folder.", "path"),
    ("search", "Find a text in the project's files.", "text"),
    ("run_command", "Run a shell command and give its output.", "command"),
];

/// The same in every run, as a real agent's is.
pub fn agent_system_prompt() -> Result<String, TokenizerError> {
    let notes = Synthetic::new(0, None)?.text(0, AGENT_SYSTEM_TOKENS - INSTRUCTION_TOKENS);
    Ok(format!("{INSTRUCTIONS} {notes}"))
}

/// In the form of OpenAI's chat API.
pub fn agent_tools() -> Value {
    let tool = |(name, description, parameter): (&str, &str, &str)| {
        let parameters = json!({
            "type": "object",
            "properties": {parameter: {"type": "string"}},
            "required": [parameter],
        });
        json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
    };
    TOOLS.map(tool).into()
}

/// Keeps the loop going after a reply that called no tool.
pub(crate) fn stand_in_call() -> Value {
    let (name, _, parameter) = TOOLS[0];
    let arguments = json!({parameter: "notes.txt"}).to_string();
    json!({"id": null, "type": "function", "function": {"name": name, "arguments": arguments}})
}
