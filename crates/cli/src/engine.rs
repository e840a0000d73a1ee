//! The flag that describes the engine under test, where the server does not.

use serde_json::{Value, json};
use tokentime_record::Engine;

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub(crate) struct EngineArgs {
    /// Describe the engine for trtllm-bench's report, as in tp_size=2,dtype=bfloat16. What the
    /// server tells comes first
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',', value_parser = detail)]
    engine: Vec<Engine>,
}

impl EngineArgs {
    pub(crate) fn given(&self) -> Engine {
        self.engine.iter().fold(Engine::default(), |all, one| one.or(&all))
    }
}

fn detail(text: &str) -> Result<Engine, String> {
    let (name, value) = text.split_once('=').ok_or("write it like tp_size=2")?;
    let mut engine = Engine::default();
    for reading in [value.into(), value.parse().unwrap_or(Value::Null)] {
        engine.learn(&json!({name.replace('-', "_"): reading}));
    }
    let names = json!(Engine::default())
        .as_object()
        .into_iter()
        .flat_map(|all| all.keys())
        .cloned()
        .collect::<Vec<_>>();
    Some(engine)
        .filter(|engine| *engine != Engine::default())
        .ok_or(format!("the names are {}; sizes are whole numbers", names.join(", ")))
}
