//! Reads a run's requests in the order of their rows, though they are stored as they ended.

use std::collections::BTreeMap;
use std::io;

use tokentime_analysis::Row;
use tokentime_record::{Request, Run};

/// What is held for requests that come before their turn. Past it, they are read again.
pub(crate) const MAX_EARLY_BYTES: usize = 16 << 20;
/// A map's entry and an allocation, beside the bytes themselves.
const ENTRY_BYTES: usize = 80;

/// Gives `visit` what `take` makes of the request of each of `rows`, which are sorted by index.
pub(crate) fn for_each_in_order(
    run: &Run,
    rows: &[Row],
    max_bytes: usize,
    mut take: impl FnMut(&Request) -> String,
    mut visit: impl FnMut(String) -> io::Result<()>,
) -> io::Result<()> {
    let mut next = 0;
    while next < rows.len() {
        let (first, mut end) = (next, rows.len());
        let (mut early, mut bytes, mut visited) = (BTreeMap::new(), 0, Ok(()));
        let read = run.for_each(|request| {
            // Another tool's file may give two requests one number.
            let start = next + rows[next..end].partition_point(|row| row.index < request.index);
            let mut own = (start..end).take_while(|&at| rows[at].index == request.index);
            let position = own.find(|at| !early.contains_key(at));
            let Some(position) = position.filter(|_| !request.warmup && visited.is_ok()) else {
                return;
            };
            let taken = take(request);
            bytes += ENTRY_BYTES + taken.len();
            early.insert(position, taken);
            while visited.is_ok()
                && let Some(taken) = early.remove(&next)
            {
                bytes -= ENTRY_BYTES + taken.len();
                visited = visit(taken);
                next += 1;
            }
            while bytes > max_bytes
                && let Some((last, dropped)) = early.pop_last()
            {
                bytes -= ENTRY_BYTES + dropped.len();
                end = last;
            }
        });
        read.map_err(io::Error::other).and(visited)?;
        if next == first {
            return Err(io::Error::other("the run changed while it was being read"));
        }
    }
    Ok(())
}

#[test]
fn the_order_holds_however_little_can_be_kept() {
    let request = |index| Request { index, ..Request::default() };
    let warmup = Request { warmup: true, input_tokens: Some(99), ..request(0) };
    let stored = [warmup].into_iter().chain([3, 5, 4, 1, 6, 2, 0].map(request)).collect();
    let run = Run::new(Default::default(), Vec::new(), stored);
    let rows = tokentime_summary::analyse(&run).unwrap().rows;
    for max_bytes in [0, 2 * ENTRY_BYTES + 2, MAX_EARLY_BYTES] {
        let mut seen = String::new();
        let take = |request: &Request| {
            (request.index + request.input_tokens.map_or(0, u64::from)).to_string()
        };
        for_each_in_order(&run, &rows, max_bytes, take, |own| {
            seen += &own;
            Ok(())
        })
        .unwrap();
        assert_eq!(seen, "0123456", "{max_bytes}");
    }
}
