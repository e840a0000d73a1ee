//! Collects what a reply says about where it was served.

use tokentime_record::{Facts, facts};

use crate::chunk::set;
use crate::http::Head;
use crate::json::{Cursor, JsonResult, Raw};

/// The members of one event that name its source. Most servers repeat them in every event.
#[derive(Default)]
pub(crate) struct Names<'a> {
    model: Option<Raw<'a>>,
    provider: Option<Raw<'a>>,
    service_tier: Option<Raw<'a>>,
    /// Dynamo's object of ids.
    pub(crate) workers: Option<Raw<'a>>,
}

impl<'a> Names<'a> {
    /// Takes such a member, and skips any other.
    pub(crate) fn read(&mut self, key: &str, cursor: &mut Cursor<'a>) -> JsonResult {
        match key {
            "model" => set(&mut self.model, cursor, Some),
            "provider" => set(&mut self.provider, cursor, Some),
            "service_tier" => set(&mut self.service_tier, cursor, Some),
            _ => cursor.skip(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct KnownFacts {
    pub(crate) all: Facts,
    /// These spare each later event a search.
    has_model: bool,
    has_workers: bool,
}

impl KnownFacts {
    pub(crate) fn add_headers(&mut self, head: &Head) {
        for name in facts::GATEWAY_HEADERS {
            self.add(name, head.header(name));
        }
    }

    pub(crate) fn add_names(&mut self, names: &Names) {
        if !self.has_model {
            let text = |raw: Option<Raw>| serde_json::from_str::<String>(raw?.0).ok();
            // Azure's first event has an empty name.
            if let Some(model) = text(names.model).filter(|name| !name.is_empty()) {
                self.has_model = true;
                self.add(facts::MODEL, Some(&model));
                self.add(facts::PROVIDER, text(names.provider).as_deref());
                self.add(facts::SERVICE_TIER, text(names.service_tier).as_deref());
            }
        }
        if let Some(workers) = names.workers.filter(|_| !self.has_workers) {
            self.has_workers = true;
            // The ids are too large for a float, so their digits are kept.
            _ = Cursor::document(workers.0, |key, cursor| {
                let id = Some(cursor.raw()?).filter(|id| id.number().is_some()).map(|id| id.0);
                match key {
                    "prefill_worker_id" => self.add(facts::PREFILL_WORKER, id),
                    "decode_worker_id" => self.add(facts::DECODE_WORKER, id),
                    "decode_dp_rank" => self.add(facts::DECODE_RANK, id),
                    _ => {}
                }
                Ok(())
            });
        }
    }

    fn add(&mut self, name: &str, value: Option<&str>) {
        if let Some(value) = value.filter(|text| (1..=facts::MAX_BYTES).contains(&text.len())) {
            self.all.insert(name.into(), value.into());
        }
    }
}
