//! Keeps an even sample of a log's scrapes, so that a watch of many days opens in bounded memory.
//! Counters are totals since the start, so only gauges are lost.

use std::collections::BTreeMap;

use crate::{Entry, ServerSample};

/// Between half of this and all of it is kept, of all the pages together.
const MAX_SCRAPES: usize = 16_384;
/// However many pages there are.
const MIN_SCRAPES: usize = 256;

#[derive(Default)]
pub(super) struct Scrapes(BTreeMap<Option<u16>, Page>);

#[derive(Default)]
struct Page {
    kept: Vec<ServerSample>,
    seen: u64,
    /// One scrape in two to this power is kept.
    halvings: u32,
    last: Option<ServerSample>,
}

impl Scrapes {
    pub(super) fn add(&mut self, sample: &ServerSample) {
        let most = (MAX_SCRAPES / self.0.len().max(1)).max(MIN_SCRAPES);
        let page = self.0.entry(sample.page.map(|page| page.min(u8::MAX.into()))).or_default();
        page.last = Some(sample.clone());
        if page.seen.is_multiple_of(1 << page.halvings) {
            page.kept.extend(page.last.take());
        }
        page.seen += 1;
        if page.kept.len() > most {
            page.last = page.last.take().or(page
                .kept
                .last()
                .cloned()
                .filter(|_| page.kept.len().is_multiple_of(2)));
            page.kept = std::mem::take(&mut page.kept).into_iter().step_by(2).collect();
            page.halvings += 1;
        }
    }

    pub(super) fn into_entries(self) -> impl Iterator<Item = Entry> {
        let all = self.0.into_values().flat_map(|page| page.kept.into_iter().chain(page.last));
        all.map(|sample| Entry::Server(sample.into()))
    }
}

#[test]
fn a_week_of_scrapes_keeps_its_ends_and_an_even_spacing() {
    let mut scrapes = Scrapes::default();
    for resets in 0..604_800 {
        scrapes.add(&ServerSample { resets, ..ServerSample::default() });
    }
    let kept = scrapes
        .into_entries()
        .map(|entry| if let Entry::Server(own) = entry { own.resets } else { 0 });
    assert_eq!(Vec::from_iter(kept), Vec::from_iter((0..604_800).step_by(64).chain([604_799])));
}
