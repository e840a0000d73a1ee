//! Jinja, as `transformers` sets it up. Only the sandbox's process runs this.

use std::time::SystemTime;

use chrono::{DateTime, Utc};
use minijinja::{Environment, Error, ErrorKind};

use super::Variables;

/// Real templates take some hundred steps for a message.
const MAX_STEPS: u64 = 5_000_000;
const NAME: &str = "chat template";

pub(super) struct Template(Environment<'static>);

impl Template {
    pub(super) fn compile(source: &str) -> Result<Self, String> {
        environment(source).map(Self).map_err(|error| error.to_string())
    }

    pub(super) fn render(&self, variables: &Variables) -> Result<String, String> {
        let text = self.0.get_template(NAME).and_then(|own| own.render(variables));
        text.map_err(|error| error.to_string())
    }
}

fn environment(source: &str) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    // As in Python, where nothing is not a list. Templates ask this of `tools`.
    environment.add_test("iterable", |value: minijinja::Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    environment.add_function("raise_exception", |message: String| {
        Err::<String, _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", |format: &str| {
        let mut text = String::new();
        let written = DateTime::<Utc>::from(SystemTime::now()).format(format).write_to(&mut text);
        written.map(|()| text).map_err(Error::from)
    });
    // `{% generation %}` only marks the assistant's text for training.
    let source = source.replace(" endgeneration ", " endwith ");
    let source = ["{% ", "{%- "].iter().fold(source, |source, start| {
        source.replace(&format!("{start}generation "), &format!("{start}with "))
    });
    environment.add_template_owned(NAME, source)?;
    Ok(environment)
}
